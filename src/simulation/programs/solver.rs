//! The ways to answer a challenge: the listeners, a webroot, a command and a DNS zone.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Port80, Programs};
use crate::challenge::{Lease, ListenError, Port, Solver};
use crate::checks::simulated::{Network, Route};
use crate::config::Method;
use crate::model::{ChallengeResponse, Identifier, Problem};
use crate::simulation::internet::value;

const SLOW_DNS: Duration = Duration::from_secs(120);

#[async_trait]
impl Solver for Programs {
    async fn listen(&self, port: Port) -> Result<Lease, ListenError> {
        if port == Port::Http && self.state().port_80 == Port80::Taken {
            let problem = Problem::new("another program has port 80");
            return Err(ListenError::Taken(problem));
        }

        let mut facts = self.world.facts();
        let listener = facts.internet.listeners.entry(port).or_default();
        let lease = listener.upgrade().unwrap_or_default();
        *listener = Arc::downgrade(&lease);
        Ok(lease)
    }

    async fn locate(
        &self,
        method: Method<'_>,
        name: &Identifier,
        token: &str,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem> {
        let token = token.to_owned();
        let key_authorization = key_authorization.to_owned();

        Ok(match method {
            Method::HttpListener => ChallengeResponse::Http {
                token,
                key_authorization,
            },
            Method::TlsAlpnListener => ChallengeResponse::TlsAlpn {
                identifier: name.clone(),
                key_authorization,
            },
            Method::Webroot(webroot) => ChallengeResponse::Webroot {
                path: webroot.join(token),
                key_authorization,
                folders: Vec::new(),
            },
            Method::HttpCommand(command) => ChallengeResponse::HttpCommand {
                command: command.clone(),
                name: name.clone(),
                token,
                key_authorization,
            },
            Method::Dns(_) if self.route(name) == Route::Elsewhere => {
                return Err(Problem::new("the provider has no such zone"));
            }
            Method::Dns(dns) => ChallengeResponse::Txt {
                fqdn: format!("_acme-challenge.{}", name.base()),
                zone: None,
                value: key_authorization,
                dns: dns.clone(),
            },
            Method::DnsPersist => unreachable!("no name is validated by dns-persist-01"),
        })
    }

    async fn publish(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        let world = &self.world;
        world.facts().internet.publish(response);
        if !response.is_outside() {
            return Ok(());
        }

        world.latency().await;
        world.may_fail("failed publishing", 30, "the answer was lost")
    }

    async fn await_visible(&self, responses: &[ChallengeResponse]) -> Result<(), Problem> {
        let is_record = |response| matches!(response, &ChallengeResponse::Txt { .. });
        if responses.iter().any(is_record) {
            self.world.may_hang("slow DNS", 10, SLOW_DNS).await;
        }
        Ok(())
    }

    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        let world = &self.world;
        if response.is_outside() {
            world.may_hang("slow withdrawal", 20, SLOW_DNS).await;
            world.may_fail("failed withdrawal", 15, "the server is down")?;
        }

        world.facts().internet.withdraw(response);
        world.latency().await;
        Ok(())
    }
}

impl Network for Programs {
    fn route(&self, name: &Identifier) -> Route {
        self.world.facts().internet.route(name)
    }

    fn serves(&self, response: &ChallengeResponse) -> bool {
        self.world.facts().internet.answers_with(value(response))
    }
}
