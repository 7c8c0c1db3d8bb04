//! The ports of a container that has a network of its own. It blocks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::Value;

use super::expect::Rules;
use super::held::{HeldSocket, held_by};
use super::{ReadWebServer, processes};
use crate::os::procfs;
use crate::os::sockets::{self, ListeningSocket};
use crate::plan::delivery::search::{Holder, OwnPort, Socket, reach};

/// Its first process, if we can see that. `description` is what the engine says of the container.
pub fn first_process(description: &Value) -> Option<u32> {
    let pid = u32::try_from(description["State"]["Pid"].as_u64()?).ok()?;
    // From inside another container, the number means nothing.
    let is_inside = procfs::is_in_container(pid);
    let shares_our_numbers = description["HostConfig"]["PidMode"] == "host";
    (is_inside || shares_our_numbers || !is_contained()).then_some(pid)
}

fn is_contained() -> bool {
    let marks = ["/.dockerenv", "/run/.containerenv"];
    marks.iter().any(|mark| std::path::Path::new(mark).exists())
}

/// Each port where it is published, or else at the container's own address.
pub fn ports(description: &Value, ours: &[ListeningSocket], read: ReadWebServer) -> Vec<OwnPort> {
    let own_address = own_address(description);

    let mut ports = Vec::new();
    for held in inner_sockets(description, read) {
        let inner = held.socket.address;
        if inner.ip().is_loopback() {
            continue;
        }
        let at_own_address = own_address
            .filter(|ip| inner.ip().is_unspecified() || inner.ip() == *ip)
            .map(|ip| SocketAddr::new(ip, inner.port()));
        let Some(address) = published(description, inner.port(), ours).or(at_own_address) else {
            continue;
        };
        ports.push(OwnPort {
            address,
            socket: held.socket.inode,
            expected: held.expected,
            proxy_protocol: held.proxy_protocol,
        });
    }
    ports
}

/// As `/proc` shows them, or else as the container declares them.
fn inner_sockets(description: &Value, read: ReadWebServer) -> Vec<HeldSocket> {
    if let Some(pid) = first_process(description).filter(|pid| procfs::is_in_container(*pid)) {
        let pids = processes::with_descendants(&[pid]);
        let held = held_by(&pids, &sockets::listening_beside(pid), read);
        if held.hidden.is_empty() {
            return held.sockets;
        }
    }

    // As in `docker.io/library/haproxy:3.0`.
    let image = description["Config"]["Image"].as_str().unwrap_or_default();
    let rules = Rules::by_name(image.rsplit('/').next().unwrap_or_default());

    let declared = description["NetworkSettings"]["Ports"].as_object();
    let numbers = declared.into_iter().flatten();
    numbers
        .filter_map(|(key, _)| key.strip_suffix("/tcp")?.parse().ok())
        .map(|port| ListeningSocket {
            address: SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)),
            uid: 0,
            inode: 0,
        })
        .map(|socket| HeldSocket::new(socket, &rules))
        .collect()
}

/// The engine holds a socket for each port that it publishes, even where the kernel forwards it.
/// Without one, the engine's host is not our network namespace.
fn published(description: &Value, port: u16, ours: &[ListeningSocket]) -> Option<SocketAddr> {
    let bindings = description["NetworkSettings"]["Ports"][format!("{port}/tcp")].as_array()?;
    bindings.iter().find_map(|binding| {
        let ip: Option<IpAddr> = binding["HostIp"].as_str().and_then(|ip| ip.parse().ok());
        let ip = ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let port: u16 = binding["HostPort"].as_str()?.parse().ok()?;

        let is_engines = |bound: SocketAddr| {
            let is_wildcard = bound.ip().is_unspecified() && ip.is_unspecified();
            bound.port() == port && (bound.ip() == ip || is_wildcard)
        };
        let sockets: Vec<Socket> = ours
            .iter()
            .map(|socket| Socket {
                address: socket.address,
                holder: if is_engines(socket.address) {
                    Holder::Service
                } else {
                    Holder::OtherProgram
                },
            })
            .collect();
        let engines = sockets.iter().find(|socket| is_engines(socket.address))?;
        reach(&sockets, engines.address, sockets::is_local)
    })
}

/// Its address on a network that we are on too. That of a rootless container would lead elsewhere.
fn own_address(description: &Value) -> Option<IpAddr> {
    let networks = description["NetworkSettings"]["Networks"].as_object()?;
    networks.values().find_map(|network| {
        let ip: Ipv4Addr = network["IPAddress"].as_str()?.parse().ok()?;
        let IpAddr::V4(source) = sockets::source_for(ip.into())? else {
            return None;
        };
        let shared_bits = (ip.to_bits() ^ source.to_bits()).leading_zeros();
        let prefix = network["IPPrefixLen"].as_u64().filter(|bits| *bits > 0)?;
        (u64::from(shared_bits) >= prefix).then_some(ip.into())
    })
}
