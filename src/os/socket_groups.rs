//! The control group of each listening TCP socket, which the kernel tells any user (sock_diag(7),
//! since Linux 5.9). All of it blocks.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// `NLM_F_REQUEST | NLM_F_DUMP`.
const DUMP_REQUEST: u16 = 0x0301;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u32 = 10;
const INET_DIAG_CGROUP_ID: u16 = 21;

/// The sizes of `nlmsghdr`, `inet_diag_req_v2`, `inet_diag_msg` and `rtattr`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const MESSAGE: usize = 72;
const ATTRIBUTE_HEADER: usize = 4;
/// The kernel sends no more at a time.
const BUFFER: usize = 32 * 1024;

/// By the socket's inode, the ID of the group in which it was made. Empty if the kernel does not
/// tell.
pub fn of_listening_sockets() -> HashMap<u64, u64> {
    let mut groups = HashMap::new();
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        let _ = dump(family, &mut groups);
    }
    groups
}

/// The ID of a group, by its path as `/proc/PID/cgroup` has it.
pub fn id_of(group: &Path) -> Option<u64> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let below_root = group.strip_prefix("/").ok()?;

    mounts.lines().find_map(|line| {
        let [_, folder, "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Path::new(folder).join(below_root).metadata().ok()?.ino())
    })
}

fn dump(family: AddressFamily, groups: &mut HashMap<u64, u64>) -> io::Result<()> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        // The kernel has each part of its answer ready before we ask for it.
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        Some(netlink::SOCK_DIAG),
    )?;
    net::send(&socket, &request(family), SendFlags::empty())?;

    let mut buffer = vec![0; BUFFER];
    loop {
        let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = buffer.get(..length).unwrap_or_default();
        while !rest.is_empty() {
            // Any other message ends the answer.
            let Some((message, after)) = next_socket(rest) else {
                return Ok(());
            };
            groups.extend(inode_and_group(message));
            rest = after;
        }
    }
}

fn request(family: AddressFamily) -> Vec<u8> {
    let mut request = Vec::from(((HEADER + REQUEST) as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(DUMP_REQUEST.to_ne_bytes());
    request.resize(HEADER, 0);

    request.extend([family.as_raw() as u8, IPPROTO_TCP, 0, 0]);
    request.extend((1_u32 << TCP_LISTEN).to_ne_bytes());
    request.resize(HEADER + REQUEST, 0);
    request
}

/// The body of the first message if that describes a socket, and what follows it.
fn next_socket(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = u32::from_ne_bytes(field(bytes, 0)?) as usize;
    if u16::from_ne_bytes(field(bytes, 4)?) != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    Some((bytes.get(HEADER..length)?, after(bytes, length)))
}

fn inode_and_group(message: &[u8]) -> Option<(u64, u64)> {
    // The inode is the last field, and the attributes follow.
    let inode = u32::from_ne_bytes(field(message, MESSAGE - 4)?);

    let mut attributes = message.get(MESSAGE..)?;
    loop {
        if u16::from_ne_bytes(field(attributes, 2)?) == INET_DIAG_CGROUP_ID {
            let group = u64::from_ne_bytes(field(attributes, ATTRIBUTE_HEADER)?);
            return Some((inode.into(), group));
        }
        let length = usize::from(u16::from_ne_bytes(field(attributes, 0)?));
        attributes = after(attributes, length.max(ATTRIBUTE_HEADER));
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Messages and attributes are padded to four bytes.
fn after(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(4)..).unwrap_or_default()
}
