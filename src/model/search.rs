//! What a service's own ports have answered when they were asked for one certificate.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Identifier};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    /// By the address at which this host reaches them.
    pub ports: BTreeMap<SocketAddr, PortAnswer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortAnswer {
    /// It has presented a revision of the certificate for this name, and is verified.
    Ours {
        protocol: Protocol,
        name: Identifier,
    },
    /// It has presented a certificate for this name that is not renewed here. It is verified while
    /// no port presents a revision.
    Rival {
        protocol: Protocol,
        name: Identifier,
    },
    Other {
        protocol: Protocol,
        /// `None` if it refused the handshake.
        certificate: Option<Fingerprint>,
    },
    NoTls {
        /// The socket's inode, which changes when the server is restarted.
        socket: u64,
    },
}

/// What is spoken before TLS starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Tls,
    /// Nothing, but the server greets once TLS has started, and expects a goodbye (RFC 8314).
    ImplicitTls,
    Smtp,
    Imap,
    Postgres,
    Mysql,
    Pop3,
    Ldap,
    Ftp,
    Xmpp,
}

impl Protocol {
    /// Whether its servers present the same certificate for every name.
    pub fn has_one_certificate(self) -> bool {
        matches!(self, Self::Postgres | Self::Mysql)
    }
}
