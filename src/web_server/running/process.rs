//! The master processes of nginx and Apache, as `/proc` shows them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::model::WebServer;
use crate::os::{file, procfs};

/// No host runs more servers. Root's come first, so that no user can crowd them out.
const MASTER_LIMIT: usize = 256;
/// For a command line, an environment, or a list of control groups.
const TEXT_LIMIT: u64 = 1 << 20;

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

fn master(pid: u32) -> Option<Master> {
    let server = server_of(pid)?;
    let status = text_of(pid, "status")?;
    let numbers = |name: &str| -> Vec<u32> {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let words = line.unwrap_or_default().split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    };

    let is_worker = server_of(*numbers("PPid:").first()?) == Some(server);
    let has_own_pid_namespace = numbers("NSpid:").len() > 1;
    if is_worker || has_own_pid_namespace || !shares_our_network(pid) {
        return None;
    }
    Some(Master {
        pid,
        server,
        users: numbers("Uid:"),
    })
}

fn server_of(pid: u32) -> Option<WebServer> {
    let name = procfs::program_name(pid)?;
    match name.split(['-', '.']).next()? {
        "nginx" | "openresty" => Some(WebServer::Nginx),
        // mod_perl renames the process after its path, of which the kernel keeps 15 bytes.
        "apache2" | "httpd" | "/usr/sbin/apach" | "/usr/sbin/httpd" => Some(WebServer::Apache),
        _ => None,
    }
}

/// Each network namespace has files of its own under `net`. Unlike `ns/net`, any user may see them.
fn shares_our_network(pid: u32) -> bool {
    let inode = |path: PathBuf| fs::metadata(path).map(|found| found.ino()).ok();
    inode(entry(pid, "net/dev"))
        .is_some_and(|theirs| Some(theirs) == inode("/proc/thread-self/net/dev".into()))
}

impl Master {
    /// Its arguments, or the title that it has put in their place.
    pub fn command_line(&self) -> Vec<String> {
        self.words("cmdline")
    }

    /// The variables with which Debian's scripts tell Apache its user and its folders.
    pub fn apache_variables(&self) -> Vec<(String, String)> {
        let words = self.words("environ");
        let pairs = words.iter().filter_map(|word| word.split_once('='));
        pairs
            .filter(|(name, _)| name.starts_with("APACHE_"))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    /// The path of its program, where an upgrade may have put a new one since.
    pub fn program(&self) -> Option<PathBuf> {
        let path = fs::read_link(entry(self.pid, "exe")).ok()?;
        let path = path.to_str()?;
        Some(path.strip_suffix(" (deleted)").unwrap_or(path).into())
    }

    pub fn working_folder(&self) -> Option<PathBuf> {
        fs::read_link(entry(self.pid, "cwd")).ok()
    }

    /// Whether it has the same file at this path as we have. `None` if we may not see that.
    ///
    /// The mount namespaces may differ all the same, since systemd gives many units their own.
    pub fn sees_same(&self, path: &Path) -> Option<bool> {
        let root = entry(self.pid, "root");
        fs::metadata(&root).ok()?;

        let identity = |path: &Path| {
            fs::metadata(path)
                .map(|found| (found.dev(), found.ino()))
                .ok()
        };
        let real = path.canonicalize().ok()?;
        let theirs = identity(&root.join(real.strip_prefix("/").ok()?));
        Some(theirs.is_some() && theirs == identity(&real))
    }

    /// The system's unit that it runs in. That of a user's own systemd lies inside `user@.service`.
    pub fn unit(&self) -> Option<String> {
        let groups = text_of(self.pid, "cgroup")?;
        let mut names = groups.lines().flat_map(|line| line.split('/'));
        names
            .find(|name| name.ends_with(".service"))
            .map(String::from)
    }

    fn words(&self, name: &str) -> Vec<String> {
        let text = text_of(self.pid, name).unwrap_or_default();
        let words = text.split('\0').filter(|word| !word.is_empty());
        words.map(String::from).collect()
    }
}

fn entry(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

fn text_of(pid: u32, name: &str) -> Option<String> {
    let bytes = file::read(&entry(pid, name), TEXT_LIMIT).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
