//! What is known of a service's listening sockets, without a connection to any.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use crate::config::Protocol;
use crate::model::{Fingerprint, Problem};

#[derive(Clone, Debug)]
pub struct OwnPorts {
    pub presence: Presence,
    pub ports: Vec<OwnPort>,
    /// All that listen in our network namespace.
    pub sockets: Vec<Socket>,
    /// Where it listens although the address is not this host's, as a standby does.
    pub elsewhere: Vec<SocketAddr>,
    /// Changes when `sockets` does. Without one, this list is good for one use.
    pub stamp: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    Running,
    /// It is down on purpose.
    Stopped,
    /// Nothing tells which processes are the service's, or we may not see their sockets.
    Unknown,
    /// No process runs the program that it is named after. It may stand for another.
    NoProcess,
    /// It is down, but not on purpose.
    Failed(Problem),
    /// Whoever knows its processes did not answer.
    Unanswered(Problem),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnPort {
    /// Where a connection from this host reaches it, and no other program.
    pub address: SocketAddr,
    /// The socket's inode, or 0 if we cannot see it.
    pub socket: u64,
    pub expected: Expected,
    pub proxy_protocol: bool,
}

/// What a port speaks, by its program, its number and the program's config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    /// The config says that it ends TLS there.
    Configured(Protocol),
    /// It speaks this, but may have TLS turned off.
    Likely(Protocol),
    /// It is taken for TLS unless it greets within this time.
    Anything { greeting_within: Duration },
    /// It has no TLS of its own. It may pass connections on, so it gets none.
    NoTls,
    /// It is a proxy's, whose config cannot be read.
    Doubtful,
}

/// What one connection has shown of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spoken {
    Tls(Protocol),
    NoTls,
    /// It is down or busy for now.
    NoAnswer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socket {
    pub address: SocketAddr,
    pub holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Service,
    OtherProgram,
    Unknown,
}

impl OwnPorts {
    pub fn without_ports(presence: Presence) -> Self {
        Self {
            presence,
            ports: Vec::new(),
            sockets: Vec::new(),
            elsewhere: Vec::new(),
            stamp: None,
        }
    }

    /// A running service whose config has TLS at each of these.
    #[cfg(test)]
    pub fn listening(addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        let port = |address| OwnPort {
            address,
            socket: 0,
            expected: Expected::Configured(Protocol::Tls),
            proxy_protocol: false,
        };
        Self {
            ports: addresses.into_iter().map(port).collect(),
            ..Self::without_ports(Presence::Running)
        }
    }

    /// Whether a connection to this address could reach another program.
    pub fn is_taken(&self, address: SocketAddr) -> bool {
        let receivers = receivers(&self.sockets, address);
        receivers
            .iter()
            .any(|socket| socket.holder == Holder::OtherProgram)
    }
}

/// Where a connection reaches the service's socket that is bound to `bound`, and no other program.
/// `is_local` says whether this host has an address.
pub fn reach(
    sockets: &[Socket],
    bound: SocketAddr,
    is_local: impl Fn(IpAddr) -> bool,
) -> Option<SocketAddr> {
    // The second is for when another socket has the first for itself.
    const LOOPBACK: [IpAddr; 2] = [
        IpAddr::V4(Ipv4Addr::LOCALHOST),
        IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2)),
    ];

    let candidates = match bound.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => LOOPBACK.to_vec(),
        // Many a host has no `::1`, and many a server takes both families on one socket.
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) if !is_local(Ipv6Addr::LOCALHOST.into()) => {
            LOOPBACK.to_vec()
        }
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => vec![Ipv6Addr::LOCALHOST.into()],
        ip => vec![ip],
    };

    let is_only_this = |address: &SocketAddr| {
        let receivers = receivers(sockets, *address);
        let is_this =
            |socket: &&Socket| socket.address == bound && socket.holder == Holder::Service;
        receivers.iter().all(is_this) && is_local(address.ip())
    };
    candidates
        .into_iter()
        .map(|ip| SocketAddr::new(ip, bound.port()))
        .find(is_only_this)
}

/// The sockets among which the kernel chooses for a connection to `address`.
fn receivers(sockets: &[Socket], address: SocketAddr) -> Vec<&Socket> {
    let ip = address.ip().to_canonical();
    let mut best_first = vec![ip];
    if ip.is_ipv4() {
        best_first.push(Ipv4Addr::UNSPECIFIED.into());
    }
    // `[::]` also takes IPv4 unless it was bound for IPv6 only, which `/proc` does not tell.
    best_first.push(Ipv6Addr::UNSPECIFIED.into());

    let bound_to = |ip: IpAddr| -> Vec<&Socket> {
        let is_bound = |socket: &&Socket| {
            socket.address.port() == address.port() && socket.address.ip().to_canonical() == ip
        };
        sockets.iter().filter(is_bound).collect()
    };
    let mut choices = best_first.into_iter().map(bound_to);
    choices.find(|found| !found.is_empty()).unwrap_or_default()
}
