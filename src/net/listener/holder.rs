//! Who listens on a port, as far as `/proc` shows it to us.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use crate::model::text::one_line;
use crate::os::sync::blocking;
use crate::os::{procfs, sockets, users};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortHolder {
    /// The program's name and its pid. Another user's process shows them only to root.
    pub process: Option<(String, u32)>,
    /// A name, or a number that has none.
    pub user: String,
}

impl fmt::Display for PortHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.process {
            Some((program, pid)) => write!(f, "{} (pid {pid})", one_line(program, 64)),
            None => write!(f, "a program of user {}", one_line(&self.user, 64)),
        }
    }
}

/// Words that complete "the port is in use by …".
pub async fn describe_port_holder(address: SocketAddr) -> String {
    match blocking(move || Ok(port_holder(address))).await {
        Ok(Some(holder)) => holder.to_string(),
        _ => "another program".into(),
    }
}

/// Whoever listens on a TCP address that overlaps this one. It blocks while it reads `/proc`.
pub fn port_holder(address: SocketAddr) -> Option<PortHolder> {
    let sockets = sockets::listening();

    // `[::]` also takes IPv4 unless it was bound for IPv6 only, which `/proc` does not tell.
    let dual_stack = SocketAddr::from((Ipv6Addr::UNSPECIFIED, address.port()));
    let socket = sockets
        .iter()
        .find(|socket| overlap(socket.address, address))
        .or_else(|| sockets.iter().find(|socket| socket.address == dual_stack))?;

    Some(PortHolder {
        process: process_with_socket(socket.inode),
        user: users::user_name(socket.uid),
    })
}

/// Whether two sockets of one family cannot both listen.
pub fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let one_ip = one.ip().to_canonical();
    let other_ip = other.ip().to_canonical();

    one.port() == other.port()
        && one_ip.is_ipv4() == other_ip.is_ipv4()
        && (one_ip == other_ip || one_ip.is_unspecified() || other_ip.is_unspecified())
}

/// The one with the lowest pid, which for a server with workers is usually their master.
fn process_with_socket(inode: u64) -> Option<(String, u32)> {
    let mut pids: Vec<u32> = procfs::pids().collect();
    pids.sort_unstable();

    let pid = pids
        .into_iter()
        .find(|pid| procfs::sockets(*pid).is_ok_and(|open| open.contains(&inode)))?;
    Some((procfs::program_name(pid)?, pid))
}
