//! The listening sockets that some processes hold, with what each speaks. It blocks.

use std::collections::HashMap;
use std::io::ErrorKind;

use super::ReadWebServer;
use super::expect::Rules;
use super::hidden::Hidden;
use super::program::Program;
use crate::os::procfs;
use crate::os::sockets::ListeningSocket;
use crate::plan::delivery::search::Expected;

pub struct HeldSocket {
    pub socket: ListeningSocket,
    pub expected: Expected,
    pub proxy_protocol: bool,
}

pub struct Held {
    pub sockets: Vec<HeldSocket>,
    pub hidden: Hidden,
}

/// Those of `listening` that the processes hold. Each of `pids` must come after its parent.
pub fn held_by(pids: &[u32], listening: &[ListeningSocket], read: ReadWebServer) -> Held {
    let mut unclaimed: HashMap<u64, ListeningSocket> = listening
        .iter()
        .map(|socket| (socket.inode, *socket))
        .collect();
    let mut sockets = Vec::new();
    let mut hidden = Vec::new();

    // A child goes first, since a supervisor may hold a socket only to hand it down.
    let mut rules_by_master: HashMap<u32, Rules> = HashMap::new();
    for pid in pids.iter().rev().filter(|pid| **pid != std::process::id()) {
        let inodes = match procfs::sockets(*pid) {
            Ok(inodes) => inodes,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                hidden.push(*pid);
                continue;
            }
            Err(_) => continue,
        };
        if !inodes.iter().any(|inode| unclaimed.contains_key(inode)) {
            continue;
        }
        let Some(program) = master_of(*pid, pids) else {
            continue;
        };

        let rules = rules_by_master
            .entry(program.pid)
            .or_insert_with(|| Rules::of(&program, read));
        for socket in inodes.iter().filter_map(|inode| unclaimed.remove(inode)) {
            sockets.push(HeldSocket::new(socket, rules));
        }
    }

    let hidden = Hidden::of(&hidden, pids);
    sockets.extend(hidden.held(&Vec::from_iter(unclaimed.into_values()), read));
    sockets.sort_by_key(|held| held.socket.address);
    Held { sockets, hidden }
}

impl HeldSocket {
    pub fn new(socket: ListeningSocket, rules: &Rules) -> Self {
        let (expected, proxy_protocol) = rules.expected_at(socket.address);
        Self {
            socket,
            expected,
            proxy_protocol,
        }
    }
}

/// The program that a process works for: a worker has its master's name, but the daemons of Postfix
/// and Dovecot have their own.
pub fn master_of(pid: u32, pids: &[u32]) -> Option<Program> {
    let mut program = Program::of(pid)?;
    for _ in pids {
        let parent = procfs::parent_of(program.pid).filter(|parent| pids.contains(parent));
        match parent.and_then(Program::of) {
            Some(parent) if [&program.name, "postfix", "dovecot"].contains(&&*parent.name) => {
                program = parent;
            }
            _ => break,
        }
    }
    Some(program)
}
