//! The sockets that a config has the server bind, and whether it can have the new ones. Apache ends
//! when a reload cannot have a port. nginx keeps its old config without a word, and cannot start
//! again.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::sites::{ANY, Address, Layout};
use super::{apache, nginx};
use crate::config::WebServer;
use crate::delivery::ports::{APACHE, NGINX};
use crate::model::Problem;
use crate::net::listener::{PortHolder, overlap, port_holder};

/// An address of nginx's `stream` or `mail`, which no site can share.
pub(super) struct Proxy {
    pub address: Address,
    /// As `path:line`.
    place: String,
}

pub(super) fn of_proxies(layout: &Layout) -> Vec<Proxy> {
    let modules = layout.root.all("stream").chain(layout.root.all("mail"));
    let servers = modules.flat_map(|module| module.all("server"));

    let mut proxies = Vec::new();
    for node in servers.flat_map(|server| server.all("listen")) {
        if let Some(listen) = nginx::listen(node) {
            proxies.push(Proxy {
                address: listen.address,
                place: layout.files.place_of(node),
            });
        }
    }
    proxies
}

pub(super) fn of_sites(layout: &Layout) -> Vec<Address> {
    match layout.server {
        WebServer::Nginx => layout.groups.keys().cloned().collect(),
        WebServer::Apache => apache::listened(&layout.root),
    }
}

/// Fails unless the server can bind each address that is not among the `old` ones, now and at a
/// fresh start.
pub(super) fn check_new(old: &[Address], layout: &Layout) -> Result<(), Problem> {
    let proxies = of_proxies(layout);
    for address in of_sites(layout).iter().filter(|new| !old.contains(new)) {
        let port = address.port;
        if let Some(proxy) = proxies.iter().find(|proxy| clash(&proxy.address, address)) {
            let what = format!(
                "the site needs port {port}, which the proxy at {} has",
                proxy.place
            );
            return Err(Problem::new(what).with_fix(
                "give the site a `listen … ssl` on the address that the proxy passes TLS to",
            ));
        }
        if let Some(holder) = other_holder(layout.server, address) {
            let what = format!("the site needs port {port}, which is in use by {holder}");
            return Err(Problem::new(what)
                .with_fix("free the port, or have the site listen on one address that is free"));
        }
    }
    Ok(())
}

/// Another program that listens there. The server itself may still run with a config that had it.
pub(super) fn other_holder(server: WebServer, address: &Address) -> Option<PortHolder> {
    let own_programs: &[&str] = match server {
        WebServer::Nginx => &NGINX,
        WebServer::Apache => &APACHE,
    };

    let holder = port_holder(socket_address(address)?)?;
    let program = holder.process.as_ref().map(|(program, _)| program.as_str());
    if program.is_some_and(|program| own_programs.contains(&program)) {
        return None;
    }
    Some(holder)
}

fn clash(one: &Address, other: &Address) -> bool {
    match (socket_address(one), socket_address(other)) {
        (Some(one), Some(other)) => overlap(one, other),
        _ => one == other,
    }
}

/// `None` for a host's name.
fn socket_address(address: &Address) -> Option<SocketAddr> {
    let ip: IpAddr = match address.host.as_str() {
        ANY => Ipv4Addr::UNSPECIFIED.into(),
        host => host.trim_matches(['[', ']']).parse().ok()?,
    };
    Some(SocketAddr::new(ip, address.port))
}
