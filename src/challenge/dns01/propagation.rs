//! Waiting until every server that a CA might ask has the records.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::Txt;
use super::view::View;
use crate::model::dns::DnsSettings;
use crate::model::{Problem, text};
use crate::net::dns;
use crate::net::dns::{Ask, LookupError, NameServer, Resolver};

/// A server next door has the record at once; a hosted one takes seconds to minutes.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// For a name server that is restarting. One that stays silent is passed over, as a CA's resolver does.
const PATIENCE: Duration = Duration::from_secs(30);
/// For the questions that are under way when the time is up.
const OVERTIME: Duration = Duration::from_secs(30);
/// Each takes a socket for every address of its name servers.
const ZONES_AT_ONCE: usize = 4;

pub async fn wait(records: &[Txt<'_>], name_server_port: u16) -> Result<(), Problem> {
    let mut sections: Vec<(&DnsSettings, Vec<Txt<'_>>)> = Vec::new();
    for txt in records
        .iter()
        .filter(|txt| !txt.dns.propagation_timeout.is_zero())
    {
        match sections.iter_mut().find(|(dns, _)| *dns == txt.dns) {
            Some((_, records)) => records.push(*txt),
            None => sections.push((txt.dns, vec![*txt])),
        }
    }
    let started = Instant::now();
    for (dns, records) in sections {
        let watch = Watch {
            dns,
            view: View::of(dns).await,
            started,
            name_server_port,
        };
        let watched = timeout(
            dns.propagation_timeout.saturating_add(OVERTIME),
            watch.section(records),
        )
        .await;
        watched.unwrap_or_else(|_| Err("the DNS servers answer too slowly".into())).map_err(|reason| {
            let waited = text::span(dns.propagation_timeout);
            format!("after {waited}, {reason}; see `propagation_timeout` and `resolvers` in [dns.{}]", dns.name)
        })?;
    }
    Ok(())
}

struct Watch<'a> {
    dns: &'a DnsSettings,
    view: View,
    started: Instant,
    name_server_port: u16,
}

enum Sight {
    Has,
    /// With how long it may go on saying so from a cache.
    Lacks {
        reason: String,
        cached_for: Duration,
    },
    /// No answer, or none with authority.
    Silent(String),
}

impl Watch<'_> {
    async fn section(&self, records: Vec<Txt<'_>>) -> Result<(), Problem> {
        let mut zones: BTreeMap<Option<String>, Vec<Txt<'_>>> = BTreeMap::new();
        for txt in records {
            let zone = match txt.zone {
                Some(zone) => Some(zone.to_owned()),
                None => self.view.zone(txt.fqdn).await.ok().flatten(),
            };
            zones.entry(zone).or_default().push(txt);
        }
        let seats = Semaphore::new(ZONES_AT_ONCE);
        let watches = zones.iter().map(|(zone, records)| async {
            let _seat = seats.acquire().await;
            self.zone(zone.as_deref(), records).await
        });
        try_join_all(watches).await.map(drop)
    }

    /// The name servers come first: a resolver that is asked too early remembers the miss.
    async fn zone(&self, zone: Option<&str>, records: &[Txt<'_>]) -> Result<(), Problem> {
        let (servers, primary) = match zone {
            Some(zone) => (
                self.view.name_servers(zone).await,
                self.view.primary_of(zone).await,
            ),
            None => (Vec::new(), None),
        };
        let silences = match try_join_all(
            servers
                .iter()
                .map(|server| self.name_server(server, records)),
        )
        .await
        {
            Err(lack) if self.seen_from_outside(records).await => {
                tracing::warn!(
                    "going on, since the `resolvers` of [dns.{}] see the records, though {lack}",
                    self.dns.name
                );
                return Ok(());
            }
            silences => silences?,
        };
        let silences: Vec<String> = silences.into_iter().flatten().collect();
        let some_have_them = silences.len() < servers.len();
        if !self.dns.resolvers.is_empty() {
            let all_have_them = some_have_them && silences.is_empty();
            return self
                .resolvers(&self.dns.resolvers, records, all_have_them)
                .await;
        }
        match (some_have_them, primary, silences.first()) {
            (true, ..) => {}
            (false, Some(primary), _) => self.resolvers(&[primary], records, false).await?,
            (false, None, Some(silence)) => {
                return Err(Problem::from(format!(
                    "no name server could be asked: {silence}"
                )));
            }
            (false, None, None) => {
                self.resolvers(self.view.resolver.servers(), records, false)
                    .await?
            }
        }
        for silence in silences {
            tracing::warn!("going on without a name server: {silence}");
        }
        Ok(())
    }

    /// Succeeds with the reason if the server stayed silent. One that ever answered is awaited to the end.
    async fn name_server(
        &self,
        server: &NameServer,
        records: &[Txt<'_>],
    ) -> Result<Option<String>, Problem> {
        if server.addresses.is_empty() {
            return Ok(Some(format!("{} has no address", server.name)));
        }
        // Whoever gives `resolvers` may have no way to the name servers at all.
        let patience = if self.dns.resolvers.is_empty() {
            PATIENCE
        } else {
            Duration::ZERO
        };
        let address = |ip: &_| {
            (
                SocketAddr::new(*ip, self.name_server_port),
                records.to_vec(),
                None,
            )
        };
        let mut addresses: Vec<(SocketAddr, Vec<Txt<'_>>, Option<String>)> =
            server.addresses.iter().map(address).collect();
        let mut pause = FIRST_PAUSE;
        loop {
            let looks = addresses
                .iter_mut()
                .map(|(address, missing, lack)| async move {
                    match self.look(*address, missing, Ask::Authority).await {
                        Sight::Has => *lack = None,
                        Sight::Lacks { reason, .. } => *lack = Some(reason),
                        Sight::Silent(reason) => return Some(reason),
                    }
                    None
                });
            let silences = join_all(looks).await;
            let verdict = match addresses.iter().find_map(|(.., lack)| lack.as_ref()) {
                Some(lack) => Err(format!("{} at {lack}", server.name)),
                // Its other addresses may be of a family that this host cannot reach.
                None if silences.contains(&None) => return Ok(None),
                None => Ok(silences
                    .into_iter()
                    .flatten()
                    .next()
                    .map(|silence| format!("{} at {silence}", server.name))),
            };
            if (verdict.is_ok() && self.started.elapsed() >= patience)
                || !self.pause(&mut pause).await
            {
                return verdict.map_err(Problem::from);
            }
        }
    }

    /// With `published`, all name servers have the records, and a cache that would outlast the wait is passed over.
    async fn resolvers(
        &self,
        addresses: &[SocketAddr],
        records: &[Txt<'_>],
        published: bool,
    ) -> Result<(), Problem> {
        let watches = addresses.iter().map(|address| async move {
            let (mut missing, mut pause) = (records.to_vec(), FIRST_PAUSE);
            loop {
                let reason = match self.look(*address, &mut missing, Ask::Resolver).await {
                    Sight::Has => return Ok(()),
                    Sight::Lacks { cached_for, .. }
                        if published && cached_for > self.time_left() =>
                    {
                        return Ok(());
                    }
                    Sight::Lacks { reason, .. } | Sight::Silent(reason) => reason,
                };
                if !self.pause(&mut pause).await {
                    return Err(reason);
                }
            }
        });
        try_join_all(watches).await.map(drop).map_err(Problem::from)
    }

    /// A name server with views may show this host another zone than it shows the world. Only
    /// `resolvers` that had to ask it themselves can vouch for that; a primary speaks for itself alone.
    async fn seen_from_outside(&self, records: &[Txt<'_>]) -> bool {
        for address in &self.dns.resolvers {
            for txt in records {
                let Ok(message) =
                    dns::ask(*address, txt.fqdn, RecordType::TXT, Ask::Resolver).await
                else {
                    return false;
                };
                if !is_second_hand(&message)
                    || !dns::txt_values(&message)
                        .iter()
                        .any(|value| value == txt.value)
                {
                    return false;
                }
            }
        }
        !self.dns.resolvers.is_empty()
    }

    /// Takes from `missing` those that the server has.
    async fn look(&self, address: SocketAddr, missing: &mut Vec<Txt<'_>>, whom: Ask) -> Sight {
        while let Some(&Txt { fqdn, value, .. }) = missing.first() {
            let message = match dns::ask(address, fqdn, RecordType::TXT, whom).await {
                Ok(message) if whom == Ask::Resolver || message.authoritative => message,
                Ok(_) => {
                    return Sight::Silent(format!(
                        "{address} does not answer for {fqdn} with authority"
                    ));
                }
                Err(error) => return Sight::Silent(error.to_string()),
            };
            let values = values_behind(fqdn, &message, &self.view.resolver)
                .await
                .unwrap_or_default();
            if !values.iter().any(|found| found == value) {
                let reason = format!("{address} still lacks the TXT record \"{value}\" at {fqdn}");
                return Sight::Lacks {
                    reason,
                    cached_for: cached_for(&message),
                };
            }
            missing
                .retain(|txt| txt.fqdn != fqdn || !values.iter().any(|found| found == txt.value));
        }
        Sight::Has
    }

    /// Says whether there was time left.
    async fn pause(&self, pause: &mut Duration) -> bool {
        let left = self.time_left();
        sleep(left.min(*pause)).await;
        *pause = LONGEST_PAUSE.min(*pause * 3 / 2);
        !left.is_zero()
    }

    fn time_left(&self) -> Duration {
        self.dns
            .propagation_timeout
            .saturating_sub(self.started.elapsed())
    }
}

/// A CA follows an alias even where `follow_cname` is off, as it is for a script that follows it itself.
async fn values_behind(
    name: &str,
    message: &Message,
    resolver: &Resolver,
) -> Result<Vec<String>, LookupError> {
    let values = dns::txt_values(message);
    match dns::alias_of(name, message) {
        Some(target) if values.is_empty() => {
            let end =
                dns::follow_aliases(&target, |name| async move { resolver.cname(&name).await })
                    .await?;
            resolver.txt(&end).await
        }
        _ => Ok(values),
    }
}

/// RFC 2308, section 5: a miss is kept for the TTL of the SOA record that comes with it.
fn cached_for(message: &Message) -> Duration {
    let soa = message
        .authorities
        .iter()
        .filter(|record| record.record_type() == RecordType::SOA);
    let ttl = message
        .answers
        .iter()
        .chain(soa)
        .map(|record| record.ttl)
        .min();
    Duration::from_secs(ttl.filter(|_| is_second_hand(message)).unwrap_or(0).into())
}

fn is_second_hand(message: &Message) -> bool {
    message.recursion_available && !message.authoritative
}
