//! Reloading a web server's unit on a host that has no systemd: by its pid file, where its
//! packages put it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::model::{Reload, Signal};
use crate::os::procfs;
use crate::os::sync::blocking;

pub const NGINX_PID_FILES: &[&str] = &["/run/nginx.pid", "/run/nginx/nginx.pid"];
pub const APACHE_PID_FILES: &[&str] = &[
    "/run/apache2/apache2.pid",
    "/run/httpd/httpd.pid",
    "/run/apache2/httpd.pid",
];

struct Server {
    /// Each is the name of a unit, less `.service`, and of the server's processes.
    names: &'static [&'static str],
    pid_files: &'static [&'static str],
    graceful_reload: Signal,
}

const SERVERS: [Server; 2] = [
    Server {
        names: &["nginx"],
        pid_files: NGINX_PID_FILES,
        graceful_reload: Signal::SIGHUP,
    },
    Server {
        names: &["apache2", "httpd"],
        pid_files: APACHE_PID_FILES,
        graceful_reload: Signal::SIGUSR1,
    },
];

/// What stands in for a reload of these units. `None` under systemd, and if the server runs with
/// another pid file.
pub async fn by_signal(units: &[String]) -> Option<Reload> {
    let server = SERVERS.iter().find(|server| server.is_among(units))?;
    blocking(move || Ok(server.reload())).await.ok()?
}

pub async fn has_systemd() -> bool {
    blocking(|| Ok(is_booted_by_systemd())).await == Ok(true)
}

/// As in sd_booted(3).
fn is_booted_by_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

impl Server {
    fn is_among(&self, units: &[String]) -> bool {
        let mut names = units
            .iter()
            .filter_map(|unit| unit.strip_suffix(".service"));
        names.any(|name| self.names.contains(&name))
    }

    fn reload(&self) -> Option<Reload> {
        if is_booted_by_systemd() {
            return None;
        }

        let is_written = |path: &&&str| fs::metadata(path).is_ok_and(|file| file.len() > 0);
        let pid_file = match self.pid_files.iter().find(is_written) {
            Some(written) => written,
            None if self.is_running() => return None,
            None => self.pid_files.first()?,
        };
        Some(Reload::Signal {
            pid_file: pid_file.into(),
            signal: self.graceful_reload,
        })
    }

    /// A server in a container has another root, and does not count.
    fn is_running(&self) -> bool {
        let ours = run_folder_of("self");
        procfs::pids().any(|pid| {
            let name = procfs::program_name(pid).unwrap_or_default();
            self.names.contains(&name.as_str())
                && run_folder_of(&pid.to_string()).is_none_or(|theirs| Some(theirs) == ours)
        })
    }
}

/// The device and inode of `/run`, as a process sees it.
fn run_folder_of(process: &str) -> Option<(u64, u64)> {
    let folder = fs::metadata(format!("/proc/{process}/root/run")).ok()?;
    Some((folder.dev(), folder.ino()))
}
