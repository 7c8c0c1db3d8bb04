//! Reloading a web server's unit on a host that has no systemd: by its pid file, where its packages put it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::signal::Signal;

use crate::config::Reload;
use crate::os::sync::blocking;

struct Server {
    /// Each is the name of a unit, less `.service`, and of the server's processes.
    names: &'static [&'static str],
    pid_files: &'static [&'static str],
    graceful_reload: Signal,
}

const SERVERS: [Server; 2] = [
    Server {
        names: &["nginx"],
        pid_files: &["/run/nginx.pid", "/run/nginx/nginx.pid"],
        graceful_reload: Signal::SIGHUP,
    },
    Server {
        names: &["apache2", "httpd"],
        pid_files: &[
            "/run/apache2/apache2.pid",
            "/run/httpd/httpd.pid",
            "/run/apache2/httpd.pid",
        ],
        graceful_reload: Signal::SIGUSR1,
    },
];

/// What stands in for a reload of these units. `None` under systemd, and if the server runs with another pid file.
pub(super) async fn by_signal(units: &[String]) -> Option<Reload> {
    let has = |server: &&Server| {
        units.iter().any(|unit| {
            unit.strip_suffix(".service")
                .is_some_and(|name| server.names.contains(&name))
        })
    };
    let server = SERVERS.iter().find(has)?;
    blocking(move || Ok(server.reload())).await.ok()?
}

impl Server {
    fn reload(&self) -> Option<Reload> {
        // As in sd_booted(3).
        if Path::new("/run/systemd/system").exists() {
            return None;
        }
        let written = self
            .pid_files
            .iter()
            .find(|path| std::fs::metadata(path).is_ok_and(|found| found.len() > 0));
        let pid_file = written.or_else(|| self.pid_files.first().filter(|_| !self.is_running()))?;
        Some(Reload::Signal {
            pid_file: pid_file.into(),
            signal: self.graceful_reload,
        })
    }

    /// A server in a container has another root, and does not count.
    fn is_running(&self) -> bool {
        let run_of = |process: &Path| {
            process
                .join("root/run")
                .metadata()
                .ok()
                .map(|it| (it.dev(), it.ino()))
        };
        let ours = run_of(Path::new("/proc/self"));
        std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .any(|process| {
                std::fs::read_to_string(process.join("comm"))
                    .is_ok_and(|name| self.names.contains(&name.trim_end()))
                    && run_of(&process).is_none_or(|theirs| Some(theirs) == ours)
            })
    }
}
