//! Which of a service's own ports are asked for a certificate, and which are verified.
//!
//! A port is asked when it is new. One that presents a revision of the certificate is verified
//! until the running service no longer listens there. While none does, a port that answers for one
//! of the names with another certificate is verified, and so fails.

mod own_ports;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::net::SocketAddr;

pub use self::own_ports::{Expected, Holder, OwnPort, OwnPorts, Presence, Socket, Spoken, reach};
use super::verification::Probe;
use super::{Check, Purpose, is_pending};
use crate::config::{Protocol, ServerUse, SiteAddress, VerifyTarget};
use crate::model::search::{PortAnswer, Search};
use crate::model::{Draft, Identifier, Record, Reload, Service, Signal, TargetId};

/// Each name costs a connection, and a mail server counts those of a client.
const NAMES_TO_ASK: usize = 16;
const NAMES_TO_ASK_MAIL: usize = 4;

/// Why a service is being looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It should have loaded the certificate just now.
    Reload,
    /// The last look has failed.
    Retry,
    Routine,
}

impl Occasion {
    pub fn of(record: &Record, check: &Check) -> Self {
        if check.delivery.failures(record).is_some() {
            Self::Retry
        } else if check.purpose == Purpose::Verify && is_pending(record, &check.delivery) {
            Self::Reload
        } else {
            Self::Routine
        }
    }
}

pub fn remember(draft: &mut Draft, target: &TargetId, search: &Search) {
    let delivery = draft.deliveries.entry(target.clone()).or_default();
    delivery.search = (!search.ports.is_empty()).then(|| Box::new(search.clone()));
}

/// Forgets the ports that the running service no longer listens on, or only passes on.
pub fn keep_open(search: &mut Search, own: &[OwnPort]) {
    search.ports.retain(|address, _| {
        own.iter()
            .any(|port| port.address == *address && port.expected != Expected::NoTls)
    });
}

pub fn has_found(search: &Search) -> bool {
    found(search).next().is_some()
}

/// Whether it was found somewhere, and listens at none of those addresses now.
pub fn has_lost_all(search: &Search, own: &[OwnPort]) -> bool {
    let is_open = |address| own.iter().any(|port| port.address == address);
    has_found(search) && !found(search).any(is_open)
}

/// A server that cannot load a certificate may run on without the ports that need it. So if a reload
/// has cost it all of them, they are not forgotten. Returns one of them.
pub fn keep_lost(
    search: &mut Search,
    earlier: &Search,
    own: &[OwnPort],
    occasion: Occasion,
) -> Option<SocketAddr> {
    if occasion == Occasion::Routine || has_found(search) || !has_lost_all(earlier, own) {
        return None;
    }
    for (address, answer) in &earlier.ports {
        if matches!(answer, PortAnswer::Ours { .. }) {
            search.ports.insert(*address, answer.clone());
        }
    }
    found(search).next()
}

fn found(search: &Search) -> impl Iterator<Item = SocketAddr> {
    let ports = search.ports.iter();
    ports.filter_map(|(address, answer)| {
        matches!(answer, PortAnswer::Ours { .. }).then_some(*address)
    })
}

/// Whether a port is asked which certificate it presents.
pub fn is_to_ask(search: &Search, port: &OwnPort, occasion: Occasion) -> bool {
    if matches!(port.expected, Expected::NoTls | Expected::Doubtful) {
        return false;
    }

    match search.ports.get(&port.address) {
        None => true,
        // It may have been given to another certificate.
        Some(PortAnswer::Ours { .. }) => occasion == Occasion::Retry,
        // An operator often points a server at our files only once they exist.
        Some(PortAnswer::Rival { .. } | PortAnswer::Other { .. }) => {
            occasion == Occasion::Reload || !has_found(search)
        }
        Some(PortAnswer::NoTls { socket }) => {
            let is_configured = matches!(port.expected, Expected::Configured(_));
            is_configured || (*socket != port.socket && !has_found(search))
        }
    }
}

/// Whether a port that spoke no TLS is tried again, after the others were asked.
pub fn is_to_try_again(search: &Search, port: &OwnPort, occasion: Occasion) -> bool {
    let had_no_tls = matches!(
        search.ports.get(&port.address),
        Some(PortAnswer::NoTls { .. })
    );
    had_no_tls && occasion == Occasion::Reload && !has_found(search)
}

/// Whether a port that presents another certificate may only be slow to finish its reload.
pub fn may_still_switch(search: &Search, occasion: Occasion) -> bool {
    let is_other = |answer: &PortAnswer| matches!(answer, PortAnswer::Other { .. });
    occasion == Occasion::Reload && !has_found(search) && search.ports.values().any(is_other)
}

/// The protocol of a port, if no connection is needed to learn it.
pub fn known_protocol(search: &Search, port: &OwnPort) -> Option<Protocol> {
    if let Expected::Configured(protocol) = port.expected {
        return Some(protocol);
    }
    match search.ports.get(&port.address)? {
        PortAnswer::Ours { protocol, .. }
        | PortAnswer::Rival { protocol, .. }
        | PortAnswer::Other { protocol, .. } => Some(*protocol),
        PortAnswer::NoTls { .. } => None,
    }
}

/// The names to ask a port for, until one of them gets the certificate.
pub fn names_to_ask<'a>(
    earlier: Option<&'a PortAnswer>,
    protocol: Protocol,
    names: &'a [Identifier],
    occasion: Occasion,
) -> Vec<&'a Identifier> {
    let limit = match (earlier, protocol) {
        (Some(PortAnswer::Ours { name, .. }), _) if names.contains(name) => return vec![name],
        (Some(PortAnswer::Rival { name, .. }), _)
            if occasion == Occasion::Routine && names.contains(name) =>
        {
            return vec![name];
        }
        (Some(PortAnswer::Other { .. }), _) if occasion == Occasion::Routine => 1,
        _ if protocol.has_one_certificate() => 1,
        (_, Protocol::Tls | Protocol::Xmpp) => NAMES_TO_ASK,
        _ => NAMES_TO_ASK_MAIL,
    };

    let mut names: Vec<_> = names.iter().collect();
    names.sort_by_key(|name| (matches!(name, Identifier::Ip(_)), name.is_wildcard()));
    names.truncate(limit);
    names
}

/// What to verify: one probe for each port that has presented the certificate, or else a rival.
pub fn probes(search: &Search, own: &[OwnPort], names: &[Identifier]) -> Vec<Probe> {
    let mut probes = Vec::new();
    for port in own {
        let answer = search.ports.get(&port.address);
        let (protocol, name) = match answer {
            Some(PortAnswer::Ours { protocol, name }) => (protocol, name),
            Some(PortAnswer::Rival { protocol, name }) if !has_found(search) => (protocol, name),
            _ => continue,
        };
        // If the certificate has lost that name, any of the others may stand in for it.
        for asked in names_to_ask(answer, *protocol, names, Occasion::Routine) {
            probes.push(Probe {
                address: target(port, *protocol, asked),
                is_known_name: asked == name,
            });
        }
    }
    probes
}

pub fn target(port: &OwnPort, protocol: Protocol, name: &Identifier) -> VerifyTarget {
    let host = port.address.ip().to_string();
    VerifyTarget {
        name: Some(name.clone()),
        proxy_protocol: port.proxy_protocol,
        ..VerifyTarget::new(protocol, host, port.address.port())
    }
}

pub fn site_probe(site: &SiteAddress) -> Probe {
    Probe {
        address: site.target.clone(),
        is_known_name: site.is_known_name,
    }
}

/// A command does not tell which processes are its service's, but the pid file of its web server
/// does. What this returns is only for finding them.
pub fn as_located<'a>(service: &'a Service, server: Option<&ServerUse>) -> Cow<'a, Service> {
    let pid_file = server.and_then(|server| server.instance.pid_file.as_ref());
    let (Reload::Command(_), Some(pid_file)) = (&service.reload, pid_file) else {
        return Cow::Borrowed(service);
    };
    Cow::Owned(Service {
        reload: Reload::Signal {
            pid_file: pid_file.clone(),
            signal: Signal::SIGHUP,
        },
        ..service.clone()
    })
}

/// The address of a probe, if another program than the service listens there.
pub fn taken_address(own: &OwnPorts, probe: &Probe) -> Option<SocketAddr> {
    socket_address(probe).filter(|address| own.is_taken(*address))
}

/// Whether the service listens on the address of a probe, which this host does not have now.
pub fn is_on_another_host(own: &OwnPorts, probe: &Probe) -> bool {
    socket_address(probe).is_some_and(|address| own.elsewhere.contains(&address))
}

fn socket_address(probe: &Probe) -> Option<SocketAddr> {
    let VerifyTarget { host, port, .. } = &probe.address;
    let host = if host == "localhost" {
        "127.0.0.1"
    } else {
        host
    };
    Some(SocketAddr::new(host.parse().ok()?, *port))
}
