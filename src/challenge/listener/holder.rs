//! Who listens on a port, as far as `/proc` shows it to us.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::{fmt, fs};

use nix::unistd::{Uid, User};

use crate::model::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// The program's name and its pid. Another user's process shows them only to root.
    pub process: Option<(String, u32)>,
    /// A name, or a number that has none.
    pub user: String,
}

/// Whoever listens on a TCP address that overlaps this one. It blocks while it reads `/proc`.
pub fn port_holder(address: SocketAddr) -> Option<Holder> {
    // `[::]` also takes IPv4 unless it was bound for IPv6 only, which /proc does not tell.
    let may_be_dual =
        |bound: SocketAddr| bound.port() == address.port() && bound.ip() == Ipv6Addr::UNSPECIFIED;
    let sockets: Vec<_> = ["tcp", "tcp6"].into_iter().flat_map(listening).collect();
    let socket = (sockets
        .iter()
        .find(|socket| overlap(socket.address, address)))
    .or_else(|| sockets.iter().find(|socket| may_be_dual(socket.address)))?;
    let user = User::from_uid(Uid::from_raw(socket.uid)).ok().flatten();
    Some(Holder {
        process: process_with(socket.inode),
        user: user.map_or(socket.uid.to_string(), |user| user.name),
    })
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.process {
            Some((program, pid)) => write!(f, "{} (pid {pid})", text::one_line(program, 64)),
            None => write!(f, "a program of user {}", text::one_line(&self.user, 64)),
        }
    }
}

/// Whether two sockets of one family cannot both listen.
pub(super) fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let (x, y) = (a.ip().to_canonical(), b.ip().to_canonical());
    a.port() == b.port()
        && x.is_ipv4() == y.is_ipv4()
        && (x == y || x.is_unspecified() || y.is_unspecified())
}

struct Listening {
    address: SocketAddr,
    uid: u32,
    inode: u64,
}

/// The kernel lists listening sockets first, so a busy host's connections are never read.
fn listening(table: &str) -> Vec<Listening> {
    let Ok(file) = File::open(format!("/proc/self/net/{table}")) else {
        return Vec::new();
    };
    let rows = BufReader::new(file).lines().map_while(Result::ok).skip(1);
    rows.map(|row| parse(&row))
        .skip_while(Option::is_none)
        .map_while(|socket| socket)
        .collect()
}

fn parse(row: &str) -> Option<Listening> {
    const LISTEN: &str = "0A";
    let fields: Vec<&str> = row.split_whitespace().collect();
    let [_, local, _, LISTEN, _, _, _, uid, _, inode, ..] = fields[..] else {
        return None;
    };
    let (host, port) = local.split_once(':')?;
    // The address is printed as 32-bit words in the host's byte order.
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(
            u32::from_str_radix(host.get(start..start + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        );
    }
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    let address = SocketAddr::new(ip.ok()?, u16::from_str_radix(port, 16).ok()?);
    Some(Listening {
        address,
        uid: uid.parse().ok()?,
        inode: inode.parse().ok()?,
    })
}

/// The lowest pid, which for a server with workers is usually their master.
fn process_with(inode: u64) -> Option<(String, u32)> {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut pids: Vec<u32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    pids.sort_unstable();
    let pid = pids.into_iter().find(|pid| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        descriptors
            .any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == socket))
    })?;
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some((String::from_utf8_lossy(&name).trim_end().to_owned(), pid))
}
