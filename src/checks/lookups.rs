//! The DNS lookups of one run, each made once.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Mutex;
use std::time::Duration;

use super::memo::Memo;
use crate::model::Identifier;
use crate::net::dns::{Caa, LookupError, Resolver};
use crate::os::sync::locked;

/// The C library's two tries of five seconds, and some more.
const SYSTEM_TIMEOUT: Duration = Duration::from_secs(15);

/// A resolver that was silent this often, and has never answered, is not asked again.
const SILENCES: usize = 16;

type Servers = Vec<SocketAddr>;

#[derive(Default)]
pub struct Lookups {
    resolvers: Memo<Servers, Resolver>,
    addresses: Memo<(Servers, String), Resolved>,
    caa: Memo<(Servers, String), Result<Vec<Caa>, LookupError>>,
    silences: Mutex<HashMap<Servers, Silence>>,
}

#[derive(Clone, Default)]
pub struct Resolved {
    pub in_dns: Vec<IpAddr>,
    /// By `/etc/hosts`, or whatever else the system is set up to ask.
    pub by_system: Vec<IpAddr>,
    pub error: Option<LookupError>,
}

#[derive(Default)]
struct Silence {
    has_answered: bool,
    errors: Vec<LookupError>,
}

impl Resolved {
    /// DNS wins, since that is what a CA goes by.
    pub fn addresses(&self) -> &[IpAddr] {
        if self.in_dns.is_empty() {
            &self.by_system
        } else {
            &self.in_dns
        }
    }
}

impl Lookups {
    /// With `servers`, only those are asked. Without, the system's resolver has a say where DNS has no address.
    pub async fn resolve(&self, servers: &[SocketAddr], name: &Identifier) -> Resolved {
        let name = match name {
            Identifier::Dns(name) => name,
            Identifier::Ip(address) => {
                return Resolved {
                    in_dns: vec![*address],
                    ..Resolved::default()
                };
            }
        };
        let look_up = async {
            let resolver = self.resolver(servers).await;
            let (v4, v6) = tokio::join!(
                self.ask(servers, resolver.a(name)),
                self.ask(servers, resolver.aaaa(name))
            );
            let error = v4.clone().and(v6.clone()).err();
            let in_dns = distinct([v4, v6].into_iter().flatten().flatten());
            let by_system = if in_dns.is_empty() && servers.is_empty() {
                by_system(name).await
            } else {
                Vec::new()
            };
            Resolved {
                in_dns,
                by_system,
                error,
            }
        };
        self.addresses
            .get((servers.to_vec(), name.clone()), look_up)
            .await
    }

    pub async fn caa(&self, servers: &[SocketAddr], name: &str) -> Result<Vec<Caa>, LookupError> {
        let look_up = async {
            self.ask(servers, self.resolver(servers).await.caa(name))
                .await
        };
        self.caa
            .get((servers.to_vec(), name.to_owned()), look_up)
            .await
    }

    pub async fn zone(&self, servers: &[SocketAddr], name: &str) -> Option<String> {
        self.ask(servers, self.resolver(servers).await.zone(name))
            .await
            .ok()
            .flatten()
    }

    pub async fn resolver(&self, servers: &[SocketAddr]) -> Resolver {
        self.resolvers
            .get(servers.to_vec(), Resolver::new(servers))
            .await
    }

    async fn ask<T>(
        &self,
        servers: &[SocketAddr],
        question: impl Future<Output = Result<T, LookupError>>,
    ) -> Result<T, LookupError> {
        let is_dead =
            |silence: &&Silence| !silence.has_answered && silence.errors.len() >= SILENCES;
        let earlier = locked(&self.silences)
            .get(servers)
            .filter(is_dead)
            .and_then(|it| it.errors.first().cloned());
        if let Some(error) = earlier {
            return Err(error);
        }
        let answer = question.await;
        let mut silences = locked(&self.silences);
        let silence = silences.entry(servers.to_vec()).or_default();
        match &answer {
            Err(error @ LookupError::Silent { .. }) => silence.errors.push(error.clone()),
            _ => silence.has_answered = true,
        }
        answer
    }
}

async fn by_system(name: &str) -> Vec<IpAddr> {
    let found = tokio::time::timeout(SYSTEM_TIMEOUT, tokio::net::lookup_host((name, 0))).await;
    distinct(
        found
            .into_iter()
            .flatten()
            .flatten()
            .map(|address| address.ip()),
    )
}

fn distinct(addresses: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    addresses
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}
