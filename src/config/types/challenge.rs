//! How names are validated.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::model::dns::DnsSettings;
use crate::model::{ChallengeKind, Command, Identifier};

/// How a certificate's names are validated, with the defaults of `[http01]` filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Challenge {
    pub preferred: ChallengeKind,
    pub webroot: Option<PathBuf>,
    /// Webroots of single names; they win over `webroot`.
    pub webroots: BTreeMap<Identifier, PathBuf>,
    pub dns: Option<Arc<DnsSettings>>,
    /// DNS sections of single names; they win over every other way.
    pub dns_by_name: BTreeMap<Identifier, Arc<DnsSettings>>,
    /// Frees the listener's port when it is taken.
    pub before: Option<Command>,
    /// Always follows `before`.
    pub after: Option<Command>,
    /// `webroot` is certkeeper's own (see `own_webroot`), and `attach` makes the web server answer from it.
    pub is_routed: bool,
    /// Publishes HTTP-01 answers for the names that have no entry in `webroots`.
    pub http_command: Option<Command>,
    /// They run before the challenges of every order.
    pub before_order: Vec<Command>,
    /// They run after every order, whatever its outcome.
    pub after_order: Vec<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method<'a> {
    HttpListener,
    Webroot(&'a Path),
    TlsAlpnListener,
    Dns(&'a Arc<DnsSettings>),
    HttpCommand(&'a Command),
    DnsPersist,
}

impl Challenge {
    /// A name that the preferred way cannot validate uses the other: wildcards DNS, addresses HTTP.
    pub fn method(&self, name: &Identifier) -> Method<'_> {
        let is_address = matches!(name, Identifier::Ip(_));
        if let Some(dns) = self.dns_by_name.get(name) {
            return Method::Dns(dns);
        }
        match (&self.dns, self.preferred) {
            (_, ChallengeKind::DnsPersist01) if !is_address => Method::DnsPersist,
            (Some(dns), _) if name.is_wildcard() => Method::Dns(dns),
            (Some(dns), ChallengeKind::Dns01) if !is_address => Method::Dns(dns),
            (_, ChallengeKind::TlsAlpn01) => Method::TlsAlpnListener,
            _ => match (
                self.webroots.get(name).or(self.webroot.as_ref()),
                &self.http_command,
            ) {
                (Some(webroot), _) => Method::Webroot(webroot),
                (None, Some(command)) => Method::HttpCommand(command),
                (None, None) => Method::HttpListener,
            },
        }
    }

    /// certkeeper's own webroot, if this name is validated through it.
    pub fn route(&self, name: &Identifier) -> Option<&Path> {
        match self.method(name) {
            Method::Webroot(webroot) if self.is_routed && !self.webroots.contains_key(name) => {
                Some(webroot)
            }
            _ => None,
        }
    }
}

impl Method<'_> {
    pub fn kind(self) -> ChallengeKind {
        match self {
            Self::HttpListener | Self::Webroot(_) | Self::HttpCommand(_) => ChallengeKind::Http01,
            Self::TlsAlpnListener => ChallengeKind::TlsAlpn01,
            Self::Dns(_) => ChallengeKind::Dns01,
            Self::DnsPersist => ChallengeKind::DnsPersist01,
        }
    }
}
