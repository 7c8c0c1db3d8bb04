//! The host's other programs: a disk, a firewall, a hook, a web server and a DNS zone.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use super::world::{Stuck, World, label};
use crate::challenge::{Lease, ListenError, Port, Solver};
use crate::config::Survey;
use crate::config::{Method, VerifyTarget};
use crate::delivery::target::{Batch, HookTarget, ReloadTarget, Reloaded, Renewal};
use crate::delivery::verify::{Presented, ProbeError};
use crate::jobs::Effects;
use crate::model::{ChallengeResponse, Command, Identifier, Problem, Request, Timestamp};
use crate::pki::{Chain, Leaf};
use crate::plan::delivery::verification::ProbeErrorKind;
use crate::web_server::SurveyRequest;

const MINUTE: Duration = Duration::from_secs(60);

#[async_trait]
impl Effects for World {
    async fn web_servers(&self, _: SurveyRequest) -> Survey {
        Survey::default()
    }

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
        self.wait_for_disk().await;
        self.may_fail("disk error", 200, "the disk is read-only")?;

        work();

        self.wait_for_disk().await;
        self.may_fail("failed sync", 200, "the sync failed")
    }

    async fn run(
        &self,
        command: &Command,
        _: &[(String, OsString)],
        _: Duration,
    ) -> Result<(), Problem> {
        self.latency().await;
        self.may_fail("failed command", 25, "the firewall is busy")?;

        self.facts().services.is_firewall_open = command.to_string().contains("open-firewall");
        self.latency().await;
        Ok(())
    }

    async fn tlsa(&self, _: &[SocketAddr], _: &str) -> Result<Vec<(String, Duration)>, Problem> {
        self.may_fail("TLSA lookup fails", 20, "SERVFAIL")?;

        let facts = self.facts();
        let digests = facts.services.announced.iter();
        Ok(digests.map(|digest| (digest.clone(), 5 * MINUTE)).collect())
    }

    async fn hook<'a>(&self, _: &HookTarget<'a>, renewal: Renewal<'a>) -> Result<(), Problem> {
        let name = label(renewal.names);
        self.while_stuck(Stuck::Hook, &name).await;

        let is_slow = self.facts().stuck == Some((Stuck::SlowHook, name.as_str()));
        if is_slow || self.strikes("hook that times out", 25) {
            tokio::time::sleep(renewal.timeout).await;
            return Err(Problem::new("the hook timed out"));
        }

        self.may_hang("hung hook", 15, 30 * MINUTE).await;
        let leaf = leaf_in(renewal.lineage)?;
        self.facts().services.hooked.insert(name, leaf);
        self.latency().await;
        Ok(())
    }

    async fn reload<'a>(
        &self,
        _: &ReloadTarget<'a>,
        batch: Batch<'a>,
    ) -> Result<Reloaded, Problem> {
        self.latency().await;
        self.may_hang("slow reload", 15, 2 * MINUTE).await;
        self.facts().services.reloads += 1;
        self.may_fail("failed reload", 12, "the reload failed")?;

        if !self.strikes("reload that does nothing", 12) {
            for name in batch.certificates {
                let leaf = leaf_in(&batch.certs_dir.join(name.as_str()))?;
                self.facts().services.served.insert(name.to_string(), leaf);
            }
        }
        self.latency().await;
        Ok(Reloaded::Done)
    }

    async fn is_stopped<'a>(&self, _: &ReloadTarget<'a>) -> bool {
        false
    }

    async fn presented(
        &self,
        address: &VerifyTarget,
        request: &Request,
        _: Duration,
    ) -> Result<Presented, ProbeError> {
        let name = label(&request.names);
        self.while_stuck(Stuck::Verification, &name).await;

        match self.facts().services.served.get(&name) {
            Some(leaf) => Ok(Presented {
                leaf: leaf.clone(),
                issuers: None,
            }),
            None => Err(ProbeError {
                kind: ProbeErrorKind::Other,
                problem: Problem::new("connection refused").context(address),
            }),
        }
    }
}

impl World {
    async fn wait_for_disk(&self) {
        self.latency().await;
        self.may_hang("hung disk", 250, 20 * MINUTE).await;
    }

    /// Fails with `error` one time in `odds`.
    fn may_fail(&self, fault: &'static str, odds: u32, error: &str) -> Result<(), Problem> {
        if self.strikes(fault, odds) {
            return Err(Problem::new(error));
        }
        Ok(())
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
        self.may_fail("DNS error", 30, "the DNS server's answer was lost")
    }

    async fn await_visible(&self, _: &[ChallengeResponse]) -> Result<(), Problem> {
        self.may_hang("slow DNS", 10, 2 * MINUTE).await;
        Ok(())
    }

    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        self.may_hang("slow DNS", 20, 2 * MINUTE).await;
        self.may_fail("DNS error", 15, "the DNS server is down")?;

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
    let pem = fs::read(folder.join("cert.pem")).map_err(Problem::new)?;
    Ok(Chain::from_pem(&pem)?.leaf().clone())
}
