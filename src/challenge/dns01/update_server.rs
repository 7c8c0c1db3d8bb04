//! The server that takes a section's RFC 2136 updates, which is usually its zones' primary.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::model::{Problem, text};
use crate::net::dns;
use crate::net::dns::{DNS_PORT, ServerRole};

/// The C library's own tries end before this.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// The default has no address, and so answers nothing.
#[derive(Default)]
pub struct UpdateServer {
    pub addresses: Vec<SocketAddr>,
}

pub struct AuthoritativeAnswer {
    pub from: SocketAddr,
    pub message: Message,
}

impl UpdateServer {
    /// `server` is a name or an address, with or without a port.
    pub async fn resolve(server: &str) -> Result<Self, Problem> {
        if let Ok(address) = server.parse::<IpAddr>() {
            let addresses = vec![SocketAddr::new(address, DNS_PORT)];
            return Ok(Self { addresses });
        }

        let with_port = if server.contains(':') {
            server.to_owned()
        } else {
            format!("{server}:{DNS_PORT}")
        };
        let found = timeout(LOOKUP_TIMEOUT, lookup_host(with_port))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()));

        match found {
            Ok(addresses) => Ok(Self {
                addresses: addresses.collect(),
            }),
            Err(error) => Err(Problem::new(format!(
                "cannot find the `server` {}: {error}",
                text::one_line(server, 260)
            ))),
        }
    }

    /// The first answer from any of its addresses, if it is given with authority.
    pub async fn ask(&self, name: &str, kind: RecordType) -> Option<AuthoritativeAnswer> {
        for &from in &self.addresses {
            match dns::ask(from, name, kind, ServerRole::Authority).await {
                Ok(message) if message.authoritative => {
                    return Some(AuthoritativeAnswer { from, message });
                }
                Ok(_) => return None,
                Err(_) => {}
            }
        }
        None
    }
}
