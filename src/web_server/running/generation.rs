//! Whether a running server has taken a reload.
//!
//! A signal gives no answer. But both servers start new workers only once they have loaded the new
//! config, and an nginx that cannot load it keeps its old ones.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use super::instance::masters_with;
use super::process::Master;
use crate::model::WebServer;
use crate::os::{procfs, sockets};

/// After a reload, Apache may have no workers for a second.
const LONGEST_GAP: Duration = Duration::from_secs(2);
const POLL_PAUSE: Duration = Duration::from_millis(10);

/// The workers that a server had at one moment.
pub(in crate::web_server) struct Generation {
    server: WebServer,
    main: PathBuf,
    /// The master's. Another user's process is no successor.
    users: Vec<u32>,
    children: Vec<u32>,
}

impl Generation {
    /// `None` if we see no master with this main file that has workers. It blocks.
    pub fn of(server: WebServer, main: &Path) -> Option<Self> {
        let master = masters_with(server, main).next()?;

        // The workers of an earlier reload must not pass for those of the next.
        let deadline = Instant::now() + LONGEST_GAP;
        loop {
            let children = master.children();
            if any_accepts(server, &children) {
                return Some(Self {
                    server,
                    main: main.to_owned(),
                    users: master.users,
                    children,
                });
            }
            if Instant::now() > deadline {
                return None;
            }
            thread::sleep(POLL_PAUSE);
        }
    }

    /// Whether new connections now go to new workers only, after a reload or a restart. It blocks.
    pub fn is_replaced(&self) -> bool {
        if any_accepts(self.server, &self.children) {
            return false;
        }
        masters_with(self.server, &self.main).any(|master| self.is_succeeded_by(&master))
    }

    fn is_succeeded_by(&self, master: &Master) -> bool {
        let mut children = master.children();
        children.retain(|pid| !self.children.contains(pid));
        (master.users == self.users || master.is_trusted()) && any_accepts(self.server, &children)
    }
}

/// Whether one of these children of a master takes new connections.
fn any_accepts(server: WebServer, children: &[u32]) -> bool {
    let is_alive = |pid: &u32| procfs::inspect(*pid).is_some_and(|process| !process.is_zombie);
    let mut alive = children.iter().copied().filter(is_alive);

    match server {
        WebServer::Nginx => alive.any(|pid| is_active_title(&procfs::command_line(pid).join(" "))),
        WebServer::Apache => {
            // Under every MPM, an old worker closes these at once, and then ends its requests.
            let listening = sockets::listening();
            let inodes: HashSet<u64> = listening.iter().map(|socket| socket.inode).collect();
            alive.any(|pid| may_hold_any(pid, &inodes))
        }
    }
}

fn is_active_title(title: &str) -> bool {
    title.contains(": worker process") && !title.contains("shutting down")
}

/// A worker whose sockets we may not see is taken to hold them until it ends.
fn may_hold_any(pid: u32, inodes: &HashSet<u64>) -> bool {
    match procfs::sockets(pid) {
        Ok(held) => held.iter().any(|inode| inodes.contains(inode)),
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::process;

    use super::*;

    #[test]
    fn only_an_nginx_worker_that_is_not_shutting_down_accepts() {
        assert!(is_active_title("nginx: worker process"));
        assert!(!is_active_title("nginx: worker process is shutting down"));
        assert!(!is_active_title("nginx: cache manager process"));
    }

    #[test]
    fn an_apache_worker_accepts_while_it_holds_a_listening_socket() {
        let _listener = TcpListener::bind("127.0.0.1:0").unwrap();

        assert!(any_accepts(WebServer::Apache, &[process::id()]));
        assert!(!any_accepts(WebServer::Apache, &[u32::MAX]));
    }

    #[test]
    fn a_config_that_no_server_runs_by_has_no_generation() {
        let main = tempfile::NamedTempFile::new().unwrap();

        for server in WebServer::ALL {
            assert!(Generation::of(server, main.path()).is_none());
        }
    }
}
