//! Who listens on a port, as far as `/proc` shows it to us.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::model::text::one_line;
use crate::os::sync::blocking;
use crate::os::{procfs, users};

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
    let mut sockets = listening_sockets("tcp");
    sockets.extend(listening_sockets("tcp6"));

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
        .find(|pid| procfs::has_socket(*pid, inode))?;
    Some((procfs::program_name(pid)?, pid))
}

struct ListeningSocket {
    address: SocketAddr,
    uid: u32,
    inode: u64,
}

fn listening_sockets(table: &str) -> Vec<ListeningSocket> {
    let Ok(file) = File::open(format!("/proc/self/net/{table}")) else {
        return Vec::new();
    };

    // The kernel lists listening sockets first, so a busy host's connections are never read.
    let rows = BufReader::new(file).lines().map_while(Result::ok);
    rows.map(|row| parse_row(&row))
        .skip_while(Option::is_none)
        .map_while(|socket| socket)
        .collect()
}

/// `None` for the heading, and for a socket that does not listen.
fn parse_row(row: &str) -> Option<ListeningSocket> {
    const LISTEN: &str = "0A";

    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, uid, _, inode, ..] = fields[..] else {
        return None;
    };

    let (ip, port) = local.split_once(':')?;
    Some(ListeningSocket {
        address: SocketAddr::new(parse_ip(ip)?, u16::from_str_radix(port, 16).ok()?),
        uid: uid.parse().ok()?,
        inode: inode.parse().ok()?,
    })
}

/// The address is printed as 32-bit words in the host's byte order.
fn parse_ip(hex: &str) -> Option<IpAddr> {
    const DIGITS_PER_WORD: usize = 8;

    let mut bytes = Vec::new();
    for start in (0..hex.len()).step_by(DIGITS_PER_WORD) {
        let word = hex.get(start..start + DIGITS_PER_WORD)?;
        bytes.extend(u32::from_str_radix(word, 16).ok()?.to_ne_bytes());
    }

    match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => Some(v4.into()),
        Err(bytes) => Some(<[u8; 16]>::try_from(bytes).ok()?.into()),
    }
}
