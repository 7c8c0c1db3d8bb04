//! Where a name leads, by DNS and by the system's resolver.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Mutex;
use std::time::Duration;

use super::exam::{Exam, has_public_ca};
use super::memo::Memo;
use super::{Level, Verdict};
use crate::challenge::resolver::{Caa, LookupError, Resolver};
use crate::config::{Certificate, Method};
use crate::host::sync::locked;
use crate::model::Identifier;
use crate::model::text::some_of;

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
    by_system: Vec<IpAddr>,
    error: Option<LookupError>,
}

#[derive(Default)]
struct Silence {
    has_answered: bool,
    errors: Vec<LookupError>,
}

/// Nothing for a name that the CA does not connect to.
pub async fn check(exam: &Exam, certificate: &Certificate, name: &Identifier) -> Option<Verdict> {
    if matches!(certificate.challenge.method(name), Method::Dns(_) | Method::DnsPersist) {
        return None;
    }
    let resolved = exam.lookups.resolve(exam.resolvers_for(certificate), name).await;
    let (addresses, is_public) = (resolved.addresses(), has_public_ca(certificate));
    let shown = some_of(addresses, 8);
    let add_record = format!("give {name} an A or AAAA record that leads to this host, or validate it by DNS-01");
    let fix_dns = "fix the zone's name servers or its DNSSEC; if this host's resolver is at fault, try `--resolver`";
    // A resolver that does not answer says nothing about the name.
    if exam.background.is_some() && addresses.is_empty() && matches!(resolved.error, Some(LookupError::Silent { .. })) {
        return Some(Verdict::unknown("resolve", format!("no resolver answers for {name}"), fix_dns));
    }
    Some(match &resolved.error {
        Some(error) if addresses.is_empty() => {
            Verdict::error("resolve", format!("{name} does not resolve: {error}"), fix_dns)
        }
        None if addresses.is_empty() => {
            Verdict::error("resolve", format!("{name} does not resolve: it has no A or AAAA record"), add_record)
        }
        _ if resolved.in_dns.is_empty() => Verdict::new(
            if is_public { Level::Warning } else { Level::Unknown },
            "resolve",
            format!("{name} resolves to {shown} on this host, as by /etc/hosts, but DNS gives no address for it"),
            format!("unless the CA knows it in the same way, {add_record}"),
        ),
        Some(error) => Verdict::warning("resolve", format!("{name} resolves to {shown}, but {error}"), fix_dns),
        None if is_public && addresses.iter().all(|address| is_private(*address)) => Verdict::warning(
            "resolve",
            format!("{name} leads only to {shown}, which a public CA cannot reach"),
            "if the world sees other records, check with `--resolver`; else publish a public address, or use DNS-01",
        ),
        None if matches!(name, Identifier::Ip(_)) => return None,
        None => Verdict::ok("resolve", format!("{name} resolves to {shown}")),
    })
}

/// Whether an interface of this host has the address.
pub fn is_local(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).is_ok()
}

impl Resolved {
    /// DNS wins, since that is what a CA goes by.
    pub fn addresses(&self) -> &[IpAddr] {
        if self.in_dns.is_empty() { &self.by_system } else { &self.in_dns }
    }
}

impl Lookups {
    /// With `servers`, only those are asked. Without, the system's resolver has a say where DNS has no address.
    pub async fn resolve(&self, servers: &[SocketAddr], name: &Identifier) -> Resolved {
        let name = match name {
            Identifier::Dns(name) => name,
            Identifier::Ip(address) => return Resolved { in_dns: vec![*address], ..Resolved::default() },
        };
        let look_up = async {
            let resolver = self.resolver(servers).await;
            let (v4, v6) = tokio::join!(self.ask(servers, resolver.a(name)), self.ask(servers, resolver.aaaa(name)));
            let error = v4.clone().and(v6.clone()).err();
            let in_dns = distinct([v4, v6].into_iter().flatten().flatten());
            let by_system = if in_dns.is_empty() && servers.is_empty() { by_system(name).await } else { Vec::new() };
            Resolved { in_dns, by_system, error }
        };
        self.addresses.get((servers.to_vec(), name.clone()), look_up).await
    }

    pub async fn caa(&self, servers: &[SocketAddr], name: &str) -> Result<Vec<Caa>, LookupError> {
        let look_up = async { self.ask(servers, self.resolver(servers).await.caa(name)).await };
        self.caa.get((servers.to_vec(), name.to_owned()), look_up).await
    }

    pub async fn zone(&self, servers: &[SocketAddr], name: &str) -> Option<String> {
        self.ask(servers, self.resolver(servers).await.zone(name)).await.ok().flatten()
    }

    pub async fn resolver(&self, servers: &[SocketAddr]) -> Resolver {
        self.resolvers.get(servers.to_vec(), Resolver::new(servers)).await
    }

    async fn ask<T>(
        &self,
        servers: &[SocketAddr],
        question: impl Future<Output = Result<T, LookupError>>,
    ) -> Result<T, LookupError> {
        let is_dead = |silence: &&Silence| !silence.has_answered && silence.errors.len() >= SILENCES;
        let earlier = locked(&self.silences).get(servers).filter(is_dead).and_then(|it| it.errors.first().cloned());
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
    distinct(found.into_iter().flatten().flatten().map(|address| address.ip()))
}

fn distinct(addresses: impl Iterator<Item = IpAddr>) -> Vec<IpAddr> {
    addresses.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn is_private(address: IpAddr) -> bool {
    match address {
        // 100.64.0.0/10 is for carriers' NAT (RFC 6598).
        IpAddr::V4(v4) => {
            v4.is_private()
                || v4.is_loopback()
                || v4.is_link_local()
                || matches!(v4.octets(), [100, 64..128, ..] | [0, ..])
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
