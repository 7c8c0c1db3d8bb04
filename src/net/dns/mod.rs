//! A DNS client without a cache. Names go in and come out in lower case, with no trailing dot.

pub mod wire;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use futures_util::future::join_all;
use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::model::text;
use crate::os::file;
use crate::os::sync::blocking;

pub const DNS_PORT: u16 = 53;
/// Fits in any network's packets, so that none is fragmented.
const UDP_PAYLOAD: u16 = 1232;
/// More than resolvers follow.
const MAX_ALIASES: usize = 16;
/// The root zone has 13.
const MAX_NAME_SERVERS: usize = 16;

/// Asks its servers in order, until one gives an answer.
#[derive(Clone, Debug)]
pub struct Resolver {
    servers: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("\"{0}\" is not a name that DNS can hold")]
    BadName(String),
    #[error("{server} gave no answer for {name}: {reason}")]
    Silent {
        server: SocketAddr,
        name: String,
        reason: String,
    },
    #[error("{server} answered {code} for {name}")]
    Refused {
        server: SocketAddr,
        name: String,
        code: String,
    },
    #[error("the CNAME records from {0} on form a loop, or a chain of more than {MAX_ALIASES}")]
    EndlessAliases(String),
}

impl LookupError {
    /// Whether the answer was SERVFAIL, as for broken name servers or DNSSEC.
    pub fn is_server_failure(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == mnemonic(ResponseCode::ServFail))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caa {
    pub critical: bool,
    /// Often set by mistake for `critical`, and taken for that by some CAs.
    pub has_flag_one: bool,
    /// Such as `issue`, in lower case.
    pub tag: String,
    /// Foreign text.
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameServer {
    pub name: String,
    /// Empty when the name does not resolve.
    pub addresses: Vec<IpAddr>,
}

/// A lookup of a name that does not exist, or has no such record, succeeds with nothing.
impl Resolver {
    /// With no servers given, those of `/etc/resolv.conf`.
    pub async fn new(servers: &[SocketAddr]) -> Self {
        if !servers.is_empty() {
            return Self {
                servers: servers.to_vec(),
            };
        }
        let read = blocking(|| Ok(file::read(Path::new("/etc/resolv.conf"), 1 << 20)?)).await;
        Self::from_resolv_conf(&String::from_utf8_lossy(&read.unwrap_or_default()))
    }

    pub fn servers(&self) -> &[SocketAddr] {
        &self.servers
    }

    pub async fn a(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        Ok(self
            .lookup(name, RecordType::A)
            .await?
            .answers
            .iter()
            .filter_map(|record| record.data.ip_addr())
            .collect())
    }

    pub async fn aaaa(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        Ok(self
            .lookup(name, RecordType::AAAA)
            .await?
            .answers
            .iter()
            .filter_map(|record| record.data.ip_addr())
            .collect())
    }

    /// At this name alone; a CA goes on to its parents when there are none (RFC 8659, section 3).
    pub async fn caa(&self, name: &str) -> Result<Vec<Caa>, LookupError> {
        let answers = self.lookup(name, RecordType::CAA).await?.answers;
        let caa = |record: Record| match record.data {
            RData::CAA(caa) => Some(Caa {
                critical: caa.issuer_critical,
                has_flag_one: caa.reserved_flags & 1 == 1,
                tag: caa.tag.to_ascii_lowercase(),
                value: String::from_utf8_lossy(&caa.value).into(),
            }),
            _ => None,
        };
        Ok(answers.into_iter().filter_map(caa).collect())
    }

    /// The values are foreign text.
    /// The `3 1 1` records: each key's digest, and the TTL.
    pub async fn tlsa(
        &self,
        name: &str,
    ) -> Result<Vec<(String, std::time::Duration)>, LookupError> {
        let digest = |record: Record| match record.data {
            RData::TLSA(it)
                if (
                    u8::from(it.cert_usage),
                    u8::from(it.selector),
                    u8::from(it.matching),
                ) == (3, 1, 1) =>
            {
                Some((
                    crate::model::text::hex(&it.cert_data),
                    std::time::Duration::from_secs(record.ttl.into()),
                ))
            }
            _ => None,
        };
        Ok(self
            .lookup(name, RecordType::TLSA)
            .await?
            .answers
            .into_iter()
            .filter_map(digest)
            .collect())
    }

    pub async fn txt(&self, name: &str) -> Result<Vec<String>, LookupError> {
        Ok(txt_values(&self.lookup(name, RecordType::TXT).await?))
    }

    pub async fn cname(&self, name: &str) -> Result<Option<String>, LookupError> {
        Ok(alias_of(name, &self.lookup(name, RecordType::CNAME).await?))
    }

    /// The zone that holds the name, by its SOA record. The root is never one.
    pub async fn zone(&self, name: &str) -> Result<Option<String>, LookupError> {
        for candidate in std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1)) {
            let message = self.lookup(candidate, RecordType::SOA).await?;
            if let Some(zone) = zone_in(candidate, &message) {
                return Ok(Some(zone));
            }
        }
        Ok(None)
    }

    /// The zone's NS records, with their addresses.
    pub async fn name_servers(&self, zone: &str) -> Result<Vec<NameServer>, LookupError> {
        let message = self.lookup(zone, RecordType::NS).await?;
        let names = message
            .answers
            .iter()
            .filter_map(|record| match &record.data {
                RData::NS(server) if text_of(&record.name) == zone => Some(text_of(server)),
                _ => None,
            });
        let servers = names.take(MAX_NAME_SERVERS).map(|name| async {
            NameServer {
                addresses: self.addresses(&name).await,
                name,
            }
        });
        Ok(join_all(servers).await)
    }

    /// Of both families; none if the lookups fail.
    pub async fn addresses(&self, name: &str) -> Vec<IpAddr> {
        let (v4, v6) = tokio::join!(self.a(name), self.aaaa(name));
        [v4, v6].into_iter().flatten().flatten().collect()
    }

    pub async fn lookup(&self, name: &str, kind: RecordType) -> Result<Message, LookupError> {
        let mut result = Err(LookupError::BadName(text::one_line(name, 253)));
        for server in &self.servers {
            result = ask(*server, name, kind, Ask::Resolver).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    fn from_resolv_conf(text: &str) -> Self {
        let listed = text.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            let address = words
                .next()
                .filter(|word| *word == "nameserver")
                .and(words.next())?;
            let Some((address, interface)) = address.split_once('%') else {
                return Some(SocketAddr::new(address.parse().ok()?, DNS_PORT));
            };
            let scope = interface
                .parse()
                .ok()
                .or_else(|| nix::net::if_::if_nametoindex(interface).ok())?;
            Some(std::net::SocketAddrV6::new(address.parse().ok()?, DNS_PORT, 0, scope).into())
        });
        // As resolv.conf(5) has it: three at most, and this host if there is none.
        let mut servers: Vec<_> = listed.take(3).collect();
        if servers.is_empty() {
            servers.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
        }
        Self { servers }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Resolver,
    /// For what the server itself holds.
    Authority,
}

/// "No such name" is an answer too.
pub async fn ask(
    server: SocketAddr,
    name: &str,
    kind: RecordType,
    whom: Ask,
) -> Result<Message, LookupError> {
    let mut request = Message::query();
    request.metadata.recursion_desired = whom == Ask::Resolver;
    request.add_query(Query::query(parse_name(name)?, kind));
    request
        .edns
        .insert(Edns::new())
        .set_max_payload(UDP_PAYLOAD);
    let mut answer = wire::query(server, &request).await;
    // RFC 6891, section 7: that is how a server without EDNS answers.
    if answer
        .as_ref()
        .is_ok_and(|message| message.response_code == ResponseCode::FormErr)
    {
        request.edns = None;
        answer = wire::query(server, &request).await;
    }
    let message = answer.map_err(|error| LookupError::Silent {
        server,
        name: name.into(),
        reason: error.to_string(),
    })?;
    match message.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(message),
        code => Err(LookupError::Refused {
            server,
            name: name.into(),
            code: mnemonic(code),
        }),
    }
}

/// The end of the chain of CNAME records from `name`, each found by `step`.
pub async fn follow_aliases<F>(
    name: &str,
    step: impl Fn(String) -> F,
) -> Result<String, LookupError>
where
    F: Future<Output = Result<Option<String>, LookupError>>,
{
    let mut end = name.to_owned();
    for _ in 0..=MAX_ALIASES {
        match step(end.clone()).await? {
            Some(target) => end = target,
            None => return Ok(end),
        }
    }
    Err(LookupError::EndlessAliases(name.into()))
}

pub fn txt_values(message: &Message) -> Vec<String> {
    let value = |record: &Record| match &record.data {
        RData::TXT(txt) => Some(String::from_utf8_lossy(&txt.txt_data.concat()).into()),
        _ => None,
    };
    message.answers.iter().filter_map(value).collect()
}

pub fn alias_of(name: &str, message: &Message) -> Option<String> {
    message
        .answers
        .iter()
        .find_map(|record| match &record.data {
            RData::CNAME(target) if text_of(&record.name) == name => Some(text_of(target)),
            _ => None,
        })
}

/// The SOA record that comes with an alias is that of its target.
pub fn zone_in(name: &str, message: &Message) -> Option<String> {
    let records = message.answers.iter().chain(&message.authorities);
    let mut zones = records
        .filter(|record| record.record_type() == RecordType::SOA)
        .map(|record| text_of(&record.name));
    zones
        .find(|zone| is_within(name, zone))
        .filter(|_| alias_of(name, message).is_none())
}

pub fn is_within(name: &str, zone: &str) -> bool {
    !zone.is_empty()
        && name
            .strip_suffix(zone)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Takes only what is harmless in a URL, an argument and a log: a CNAME's target is foreign text.
pub fn parse_name(name: &str) -> Result<Name, LookupError> {
    let is_plain = name.starts_with(|c: char| c != '-')
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b));
    let parsed = Name::from_ascii(format!("{name}."))
        .ok()
        .filter(|_| is_plain);
    parsed.ok_or_else(|| LookupError::BadName(text::one_line(name, 300)))
}

/// As `dig` prints it.
pub fn mnemonic(code: ResponseCode) -> String {
    format!("{code:?}").to_ascii_uppercase()
}

fn text_of(name: &Name) -> String {
    name.to_ascii().trim_end_matches('.').to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolv_conf_gives_its_servers_or_this_host() {
        let servers = |text| {
            Resolver::from_resolv_conf(text)
                .servers
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
        };
        let text = "#nameserver 192.0.2.9\nsearch a\nnameserver\t192.0.2.1 # x\nnameserver bad\nnameserver 2001:db8::1";
        assert_eq!(servers(text), ["192.0.2.1:53", "[2001:db8::1]:53"]);
        assert_eq!(servers("nameserver fe80::1%lo"), ["[fe80::1%1]:53"]);
        assert_eq!(servers(""), ["127.0.0.1:53"]);
    }

    #[test]
    fn a_name_that_could_be_taken_for_something_else_is_refused() {
        for name in ["", "-rf.test", "a/b.test", "a\\032b.test", "a..test", "a?b"] {
            assert!(parse_name(name).is_err(), "{name}");
        }
        assert!(parse_name("_acme-challenge.xn--bcher-kva.test").is_ok());
    }
}
