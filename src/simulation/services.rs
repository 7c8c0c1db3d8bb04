//! The host's other programs: a disk, a firewall, a hook, a web server and a DNS zone.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use super::world::{Stuck, World, label};
use crate::challenge::{Lease, ListenError, Port, Solver};
use crate::config::{Method, Service, VerifyTarget};
use crate::delivery::reload::{Batch, Reloaded};
use crate::jobs::Effects;
use crate::model::{ChallengeResponse, Command, Identifier, Problem, Request, Timestamp};
use crate::pki::{Chain, Leaf};

const MINUTE: Duration = Duration::from_secs(60);

#[async_trait]
impl Effects for World {
    fn now(&self) -> Timestamp {
        self.facts().now()
    }

    fn jitter(&self) -> f64 {
        self.facts().rng.f64()
    }

    async fn sleep(&self, span: Duration) {
        self.wait(span).await;
    }

    async fn offload(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), Problem> {
        self.latency().await;
        self.may_hang("hung disk", 250, 20 * MINUTE).await;
        if self.strikes("disk error", 200) {
            return Err("the disk is read-only".into());
        }
        work();
        self.latency().await;
        self.may_hang("hung disk", 250, 20 * MINUTE).await;
        if self.strikes("failed sync", 200) {
            Err("the sync failed".into())
        } else {
            Ok(())
        }
    }

    async fn run(&self, command: &Command, _: Duration) -> Result<(), Problem> {
        self.latency().await;
        if self.strikes("failed command", 25) {
            return Err("the firewall is busy".into());
        }
        self.facts().services.is_firewall_open = command.to_string().contains("open-firewall");
        self.latency().await;
        Ok(())
    }

    async fn hook(
        &self,
        _: &Command,
        lineage: &Path,
        names: &[Identifier],
        timeout: Duration,
    ) -> Result<(), Problem> {
        let name = label(names);
        self.while_stuck(Stuck::Hook, &name).await;
        let is_slow = self
            .facts()
            .stuck
            .is_some_and(|stuck| stuck == (Stuck::SlowHook, &name));
        if is_slow || self.strikes("hook that times out", 25) {
            tokio::time::sleep(timeout).await;
            return Err("the hook timed out".into());
        }
        self.may_hang("hung hook", 15, 30 * MINUTE).await;
        let leaf = leaf_in(lineage)?;
        self.facts().services.hooked.insert(name, leaf);
        self.latency().await;
        Ok(())
    }

    async fn reload(&self, _: &Service, batch: Batch<'_>) -> Result<Reloaded, Problem> {
        self.latency().await;
        self.may_hang("slow reload", 15, 2 * MINUTE).await;
        self.facts().services.reloads += 1;
        if self.strikes("failed reload", 12) {
            return Err("the reload failed".into());
        }
        if !self.strikes("reload that does nothing", 12) {
            for name in batch.certificates {
                let leaf = leaf_in(&batch.certs_dir.join(name.as_str()))?;
                self.facts().services.served.insert(name.to_string(), leaf);
            }
        }
        self.latency().await;
        Ok(Reloaded::Done)
    }

    async fn tlsa(
        &self,
        _: &[std::net::SocketAddr],
        _: &str,
    ) -> Result<Vec<(String, Duration)>, Problem> {
        let records = self
            .facts()
            .services
            .announced
            .iter()
            .map(|digest| (digest.clone(), Duration::from_secs(300)))
            .collect();
        if self.strikes("TLSA lookup fails", 20) {
            Err("SERVFAIL".into())
        } else {
            Ok(records)
        }
    }

    async fn is_stopped(&self, _: &Service) -> bool {
        false
    }

    async fn served(
        &self,
        _: &VerifyTarget,
        request: &Request,
        _: Duration,
    ) -> Result<Leaf, Problem> {
        let name = label(&request.names);
        self.while_stuck(Stuck::Verification, &name).await;
        self.facts()
            .services
            .served
            .get(&name)
            .cloned()
            .ok_or("connection refused".into())
    }
}

#[async_trait]
impl Solver for World {
    async fn listen(&self, _: Port) -> Result<Lease, ListenError> {
        unreachable!("every name is validated by DNS")
    }

    async fn locate(
        &self,
        method: Method<'_>,
        name: &Identifier,
        _: &str,
        value: &str,
    ) -> Result<ChallengeResponse, Problem> {
        let Method::Dns(dns) = method else {
            unreachable!("every name is validated by DNS")
        };
        Ok(ChallengeResponse::Txt {
            fqdn: name.to_string(),
            zone: None,
            value: value.into(),
            dns: dns.clone(),
        })
    }

    async fn publish(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        self.facts()
            .services
            .zone
            .insert(value(response).to_owned());
        self.latency().await;
        if self.strikes("DNS error", 30) {
            Err("the DNS server's answer was lost".into())
        } else {
            Ok(())
        }
    }

    async fn await_visible(&self, _: &[ChallengeResponse]) -> Result<(), Problem> {
        self.may_hang("slow DNS", 10, 2 * MINUTE).await;
        Ok(())
    }

    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        self.may_hang("slow DNS", 20, 2 * MINUTE).await;
        if self.strikes("DNS error", 15) {
            return Err("the DNS server is down".into());
        }
        self.facts().services.zone.remove(value(response));
        self.latency().await;
        Ok(())
    }
}

pub(super) fn value(response: &ChallengeResponse) -> &str {
    let ChallengeResponse::Txt { value, .. } = response else {
        unreachable!("every name is validated by DNS")
    };
    value
}

fn leaf_in(folder: &Path) -> Result<Leaf, Problem> {
    let pem = std::fs::read(folder.join("cert.pem")).map_err(|error| error.to_string())?;
    Ok(Chain::from_pem(&pem)?.leaf().clone())
}
