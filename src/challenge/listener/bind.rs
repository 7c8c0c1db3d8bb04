//! Binding one address, and what to tell the operator when that fails.

use std::io;
use std::io::ErrorKind;
use std::net::SocketAddr;

use nix::libc::{EAFNOSUPPORT, EPROTONOSUPPORT};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::port_holder;
use crate::challenge::{ListenError, Port};

/// Linux's default ceiling. A full queue drops the CA's SYN, which costs a second.
const BACKLOG: i32 = 4096;

pub fn bind(address: SocketAddr) -> Result<TcpListener, BindError> {
    let listen = || {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        if address.is_ipv6() {
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    };
    listen().map_err(|error| BindError::At(address, error))
}

pub enum BindError {
    At(SocketAddr, io::Error),
    NoAddress,
}

impl BindError {
    pub fn is_lack_of_ipv6(&self) -> bool {
        let Self::At(SocketAddr::V6(address), error) = self else {
            return false;
        };
        let on_every_host = address.ip().is_unspecified() || address.ip().is_loopback();
        matches!(error.raw_os_error(), Some(EAFNOSUPPORT | EPROTONOSUPPORT))
            || (on_every_host && error.kind() == ErrorKind::AddrNotAvailable)
    }

    pub async fn explain(self, port: Port) -> ListenError {
        let (section, ways_out) = match port {
            Port::Http => (
                "[http01]",
                "set `webroot` to the folder that it serves, have it proxy /.well-known/acme-challenge/ to another `listen` address in [http01]",
            ),
            Port::TlsAlpn => (
                "[tlsalpn01]",
                "use another `challenge`, have it pass acme-tls/1 connections to another `listen` address in [tlsalpn01]",
            ),
        };
        let Self::At(address, error) = self else {
            return ListenError::Other(format!(
                "`listen` in {section} has no address; give one, or leave the key out"
            ));
        };
        let advice = match error.kind() {
            ErrorKind::AddrInUse => {
                let holder = tokio::task::spawn_blocking(move || port_holder(address))
                    .await
                    .ok()
                    .flatten();
                let holder = holder.map_or("another program".into(), |holder| holder.to_string());
                return ListenError::Taken(format!(
                    "cannot listen on {address}: the port is in use by {holder}; {ways_out}, \
                     or stop and start it with `before` and `after` in [http01]"
                ));
            }
            ErrorKind::PermissionDenied => format!(
                "; a port below 1024 needs root or CAP_NET_BIND_SERVICE (in a systemd unit, \
                 `AmbientCapabilities=CAP_NET_BIND_SERVICE`), or forward the port to a higher `listen` address in {section}"
            ),
            ErrorKind::AddrNotAvailable => {
                format!("; set `listen` in {section} to an address of this host")
            }
            _ => String::new(),
        };
        ListenError::Other(format!("cannot listen on {address}: {error}{advice}"))
    }
}

#[cfg(test)]
mod tests {
    use nix::libc::{EACCES, EADDRINUSE, EADDRNOTAVAIL};

    use super::*;

    fn failure(address: &str, errno: i32) -> BindError {
        BindError::At(
            address.parse().unwrap(),
            io::Error::from_raw_os_error(errno),
        )
    }

    #[test]
    fn only_a_missing_family_is_forgiven() {
        assert!(failure("[::]:80", EAFNOSUPPORT).is_lack_of_ipv6());
        assert!(failure("[::1]:80", EADDRNOTAVAIL).is_lack_of_ipv6());
        assert!(!failure("[2001:db8::1]:80", EADDRNOTAVAIL).is_lack_of_ipv6());
        assert!(!failure("[::]:80", EADDRINUSE).is_lack_of_ipv6());
        assert!(!failure("127.0.0.1:80", EADDRNOTAVAIL).is_lack_of_ipv6());
    }

    #[tokio::test]
    async fn a_denied_port_says_how_to_get_the_right() {
        let error = failure("0.0.0.0:80", EACCES).explain(Port::Http).await;
        assert!(matches!(error, ListenError::Other(text) if text.contains("CAP_NET_BIND_SERVICE")));
    }
}
