//! Whom a `[dns.*]` section asks about aliases, zones and name servers.

use std::net::SocketAddr;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;

use super::rfc2136;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::net::dns;
use crate::net::dns::{Ask, LookupError, NameServer, Resolver};

/// `resolvers` have the first word. Without them, a server that takes updates has it for its own
/// zones, since the system's resolvers may not know those, and would remember a miss.
pub struct View {
    pub resolver: Resolver,
    primary: Vec<SocketAddr>,
    primary_first: bool,
}

impl View {
    pub async fn of(dns: &DnsSettings) -> Self {
        let primary = match &dns.provider {
            DnsProvider::Rfc2136 { server, .. } => {
                rfc2136::addresses(server).await.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        Self {
            resolver: Resolver::new(&dns.resolvers).await,
            primary,
            primary_first: dns.resolvers.is_empty(),
        }
    }

    pub async fn cname(&self, name: &str) -> Result<Option<String>, LookupError> {
        match self.first_word(name, RecordType::CNAME).await {
            Some((_, message)) => Ok(dns::alias_of(name, &message)),
            None => self.resolver.cname(name).await,
        }
    }

    pub async fn zone(&self, name: &str) -> Result<Option<String>, LookupError> {
        let zone_in = |(_, message)| dns::zone_in(name, &message);
        if let Some(zone) = self
            .first_word(name, RecordType::SOA)
            .await
            .and_then(zone_in)
        {
            return Ok(Some(zone));
        }
        match self.resolver.zone(name).await {
            Ok(Some(zone)) => Ok(Some(zone)),
            missed => self
                .ask_primary(name, RecordType::SOA)
                .await
                .and_then(zone_in)
                .map_or(missed, |zone| Ok(Some(zone))),
        }
    }

    /// None when they cannot be found.
    pub async fn name_servers(&self, zone: &str) -> Vec<NameServer> {
        let Some(primary) = self.primary_of(zone).await else {
            return self.resolver.name_servers(zone).await.unwrap_or_default();
        };
        let mut servers = Resolver::new(&[primary])
            .await
            .name_servers(zone)
            .await
            .unwrap_or_default();
        for server in servers
            .iter_mut()
            .filter(|server| server.addresses.is_empty())
        {
            server.addresses = self.resolver.addresses(&server.name).await;
        }
        servers
    }

    /// The address of the server that takes updates, if it has the first word on this zone.
    pub async fn primary_of(&self, zone: &str) -> Option<SocketAddr> {
        self.first_word(zone, RecordType::SOA)
            .await
            .map(|(address, _)| address)
    }

    async fn first_word(&self, name: &str, kind: RecordType) -> Option<(SocketAddr, Message)> {
        if self.primary_first {
            self.ask_primary(name, kind).await
        } else {
            None
        }
    }

    /// Only what it answers with authority.
    async fn ask_primary(&self, name: &str, kind: RecordType) -> Option<(SocketAddr, Message)> {
        for &address in &self.primary {
            if let Ok(message) = dns::ask(address, name, kind, Ask::Authority).await {
                return message.authoritative.then_some((address, message));
            }
        }
        None
    }
}
