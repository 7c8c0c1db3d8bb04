//! What a server's config says about the addresses that it listens on.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use crate::plan::delivery::search::Expected;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bind {
    pub host: BindHost,
    pub ports: RangeInclusive<u16>,
    pub expected: Expected,
    pub proxy_protocol: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BindHost {
    Ip(IpAddr),
    /// `0.0.0.0` or `[::]`.
    Wildcard,
    /// A name, or whatever another setting says.
    Unknown,
}

impl BindHost {
    pub fn parse(text: &str) -> Self {
        match text.trim_matches(['[', ']']) {
            "" | "*" => Self::Wildcard,
            host => host.parse().map_or(Self::Unknown, Self::Ip),
        }
    }
}

impl Bind {
    fn may_be(&self, socket: SocketAddr) -> bool {
        let is_host = match self.host {
            BindHost::Ip(ip) => ip.to_canonical() == socket.ip().to_canonical(),
            BindHost::Wildcard => socket.ip().is_unspecified(),
            BindHost::Unknown => true,
        };
        is_host && self.ports.contains(&socket.port())
    }
}

/// What a socket speaks, and whether it wants a PROXY header. Every bind that it may be must agree.
pub fn expected_at(binds: &[Bind], socket: SocketAddr) -> (Expected, bool) {
    let mut answers = binds
        .iter()
        .filter(|bind| bind.may_be(socket))
        .map(|bind| (bind.expected, bind.proxy_protocol));

    match answers.next() {
        Some(first) if answers.all(|other| other == first) => first,
        _ => (Expected::Doubtful, false),
    }
}
