//! A host and a port, as a server's config names them.

use std::fmt;
use std::net::Ipv6Addr;

pub(in crate::web_server) const ANY: &str = "*";
pub(in crate::web_server) const ANY_IPV6: &str = "[::]";

pub(in crate::web_server) const HTTP_PORT: u16 = 80;
pub(in crate::web_server) const HTTPS_PORT: u16 = 443;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::web_server) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn is_wildcard(&self) -> bool {
        [ANY, ANY_IPV6].contains(&self.host.as_str())
    }

    pub fn is_loopback(&self) -> bool {
        self.host.starts_with("127.") || ["[::1]", "localhost"].contains(&self.host.as_str())
    }

    pub fn is_ipv6(&self) -> bool {
        self.host.starts_with('[')
    }

    /// Gives each address one spelling.
    pub fn new(host: &str, port: u16) -> Self {
        let host = match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(ipv6) => format!("[{ipv6}]"),
            Err(_) if ["", "0.0.0.0", "_default_"].contains(&host) => ANY.into(),
            Err(_) => host.to_ascii_lowercase(),
        };
        Self { host, port }
    }

    pub fn with_port(&self, port: u16) -> Self {
        Self {
            host: self.host.clone(),
            port,
        }
    }

    pub fn reach(&self) -> String {
        match self.host.as_str() {
            ANY => "127.0.0.1".into(),
            ANY_IPV6 => "::1".into(),
            host => host.trim_matches(['[', ']']).into(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `host:port`, `host` or `port`.
pub(in crate::web_server) fn split_address(text: &str) -> (&str, Option<u16>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()),
        _ => text.parse().map_or((text, None), |port| (ANY, Some(port))),
    }
}
