//! The master processes of nginx and Apache.

use std::path::Component;

use crate::delivery::ports::{APACHE, NGINX};
use crate::model::WebServer;
use crate::os::{procfs, users};

/// No host runs more servers. Root's come first, so that no user can crowd them out.
const MASTER_LIMIT: usize = 256;

pub(super) struct Master {
    pub pid: u32,
    pub server: WebServer,
    /// The real, effective, saved and file-system user.
    pub users: Vec<u32>,
}

/// Those in our own network and among our own processes, so none in a container. It blocks.
pub(super) fn masters() -> Vec<Master> {
    let mut masters: Vec<_> = procfs::pids().filter_map(master).collect();
    masters.sort_by(|one, other| (&one.users, one.pid).cmp(&(&other.users, other.pid)));
    masters.truncate(MASTER_LIMIT);
    masters
}

pub(super) fn master(pid: u32) -> Option<Master> {
    let server = server_of(pid)?;
    let is_worker = procfs::parent_of(pid).and_then(server_of) == Some(server);
    if is_worker || procfs::is_in_container(pid) || !procfs::shares_our_network(pid) {
        return None;
    }

    Some(Master {
        pid,
        server,
        users: procfs::inspect(pid)?.users,
    })
}

fn server_of(pid: u32) -> Option<WebServer> {
    let name = procfs::program_name(pid)?;
    // As in `nginx-debug` and `httpd.worker`.
    let name = name.split(['-', '.']).next()?;

    if NGINX.contains(&name) {
        Some(WebServer::Nginx)
    } else if APACHE.contains(&name) {
        Some(WebServer::Apache)
    } else {
        None
    }
}

impl Master {
    /// Whether it runs as root or as we do. Any user can start a process that looks like a server.
    pub fn is_trusted(&self) -> bool {
        let trusted = [0, users::effective_user_id()];
        self.users.iter().all(|user| trusted.contains(user))
    }

    /// Those that run the server's own program, so not a piped logger.
    pub fn children(&self) -> Vec<u32> {
        procfs::pids()
            .filter(|pid| server_of(*pid) == Some(self.server))
            .filter(|pid| procfs::parent_of(*pid) == Some(self.pid))
            .collect()
    }

    /// The system's unit that it runs in. That of a user's own systemd lies inside `user@.service`.
    pub fn unit(&self) -> Option<String> {
        let group = procfs::control_group(self.pid)?;
        let mut names = group.components().map(Component::as_os_str);
        let unit = names.find_map(|name| name.to_str().filter(|name| name.ends_with(".service")));
        unit.map(String::from)
    }
}
