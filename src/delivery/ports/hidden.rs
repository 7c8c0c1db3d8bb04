//! The sockets of another user's processes, which `/proc` shows only to root. A socket's control
//! group and its user are no secret. It blocks.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use super::ReadWebServer;
use super::expect::Rules;
use super::held::{HeldSocket, master_of};
use crate::os::sockets::ListeningSocket;
use crate::os::{procfs, socket_groups};

/// What can be told of the processes whose sockets we may not see.
#[derive(Default)]
pub struct Hidden {
    /// The users that their sockets may belong to.
    users: HashSet<u32>,
    /// The IDs of the groups that their sockets may have been made in, if all are known.
    groups: Option<HashSet<u64>>,
    /// By ID, the groups that hold no other process than the service's, with those processes.
    own_groups: HashMap<u64, Vec<u32>>,
    /// By inode.
    socket_groups: HashMap<u64, u64>,
}

impl Hidden {
    /// `all` are the service's processes, and `hidden` those among them.
    pub fn of(hidden: &[u32], all: &[u32]) -> Self {
        if hidden.is_empty() {
            return Self::default();
        }

        let processes = hidden.iter().filter_map(|pid| procfs::inspect(*pid));
        let mut users: HashSet<u32> = processes.flat_map(|process| process.users).collect();
        // A server may have bound its ports before it gave up root.
        users.insert(0);

        let mut members: HashMap<Option<PathBuf>, Vec<u32>> = HashMap::new();
        for pid in procfs::pids() {
            members
                .entry(procfs::control_group(pid))
                .or_default()
                .push(pid);
        }

        let mut groups = Some(HashSet::new());
        let mut own_groups = HashMap::new();
        for (path, pids) in members {
            let has_hidden = pids.iter().any(|pid| hidden.contains(pid));
            // systemd makes the sockets of a service that it starts on demand.
            let is_systemds = path.is_some() && pids.contains(&1);
            if !has_hidden && !is_systemds {
                continue;
            }
            let Some(id) = path.and_then(|path| socket_groups::id_of(&path)) else {
                groups = None;
                continue;
            };
            if let Some(groups) = &mut groups {
                groups.insert(id);
            }
            if pids.iter().all(|pid| all.contains(pid)) {
                own_groups.insert(id, pids);
            }
        }

        Self {
            users,
            groups,
            own_groups,
            socket_groups: socket_groups::of_listening_sockets(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    pub fn may_hold(&self, socket: &ListeningSocket) -> bool {
        let is_from_elsewhere = match (&self.groups, self.socket_groups.get(&socket.inode)) {
            (Some(groups), Some(group)) => !groups.contains(group),
            _ => false,
        };
        self.users.contains(&socket.uid) && !is_from_elsewhere
    }

    /// Those of `listening` that were made in a group of the service's own.
    pub fn held(&self, listening: &[ListeningSocket], read: ReadWebServer) -> Vec<HeldSocket> {
        let mut held = Vec::new();
        for (group, pids) in &self.own_groups {
            let Some(rules) = rules_of_group(pids, read) else {
                continue;
            };
            for socket in listening {
                if self.socket_groups.get(&socket.inode) == Some(group) {
                    held.push(HeldSocket::new(*socket, &rules));
                }
            }
        }
        held
    }
}

/// Any of its programs may hold a socket, so a proxy among them decides.
fn rules_of_group(pids: &[u32], read: ReadWebServer) -> Option<Rules> {
    let mut masters: Vec<_> = pids
        .iter()
        .filter_map(|pid| master_of(*pid, pids))
        .collect();
    masters.sort_by_key(|master| master.pid);
    masters.dedup_by_key(|master| master.pid);

    let rules = masters.iter().map(|master| Rules::of(master, read));
    rules.min_by_key(|rules| match rules {
        Rules::Config(_) => 0,
        Rules::Always(_) => 1,
        Rules::ByPort { .. } => 2,
    })
}
