//! The system's resolvers.
//!
//! hickory's reader of this file drops the interface from a link-local address such as
//! `fe80::1%eth0`, which many routers announce, and gives no server if a `search` line is odd.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::net::netdevice::name_to_index;

use super::DNS_PORT;
use crate::os::file;
use crate::os::sync::blocking;

const PATH: &str = "/etc/resolv.conf";
const SIZE_LIMIT: u64 = 1 << 20;

/// As resolv.conf(5) has it: three servers at most, and this host if there is none.
const MAX_SERVERS: usize = 3;
pub const THIS_HOST: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), DNS_PORT);

pub async fn servers() -> Vec<SocketAddr> {
    // It is read as bytes, since the C library does not mind a comment in Latin-1 either.
    let bytes = blocking(|| Ok(file::read(Path::new(PATH), SIZE_LIMIT)?)).await;
    parse(&String::from_utf8_lossy(&bytes.unwrap_or_default()))
}

fn parse(text: &str) -> Vec<SocketAddr> {
    let mut servers: Vec<_> = text
        .lines()
        .filter_map(server_in)
        .take(MAX_SERVERS)
        .collect();
    if servers.is_empty() {
        servers.push(THIS_HOST);
    }
    servers
}

fn server_in(line: &str) -> Option<SocketAddr> {
    let mut words = line.split_whitespace();
    if words.next()? != "nameserver" {
        return None;
    }

    let address = words.next()?;
    let Some((address, interface)) = address.split_once('%') else {
        return Some(SocketAddr::new(address.parse().ok()?, DNS_PORT));
    };
    let scope = interface_index(interface)?;
    Some(SocketAddrV6::new(address.parse().ok()?, DNS_PORT, 0, scope).into())
}

fn interface_index(interface: &str) -> Option<u32> {
    if let Ok(index) = interface.parse() {
        return Some(index);
    }

    // The kernel answers this question on any socket.
    name_to_index(UnixDatagram::unbound().ok()?, interface).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers_in(text: &str) -> Vec<String> {
        parse(text).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn resolv_conf_gives_its_servers_or_this_host() {
        let text = "#nameserver 192.0.2.9\n\
                    search a\n\
                    nameserver\t192.0.2.1 # x\n\
                    nameserver bad\n\
                    nameserver 2001:db8::1";
        assert_eq!(servers_in(text), ["192.0.2.1:53", "[2001:db8::1]:53"]);
        assert_eq!(servers_in("nameserver fe80::1%lo"), ["[fe80::1%1]:53"]);
        assert_eq!(servers_in(""), ["127.0.0.1:53"]);
    }
}
