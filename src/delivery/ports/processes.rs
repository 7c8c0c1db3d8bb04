//! Which processes are a service's. All of it blocks.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::expect::{APACHE, NGINX};
use super::program::Program;
use crate::delivery::reload;
use crate::os::procfs;

/// A server that has a predefined service.
pub struct KnownServer {
    /// The name of that service, and of its units less `.service`.
    names: &'static [&'static str],
    pub programs: &'static [&'static str],
    /// Where its packages put them. Each may be a pattern.
    pid_files: &'static [&'static str],
}

const KNOWN_SERVERS: [KnownServer; 6] = [
    KnownServer {
        names: &["nginx"],
        programs: &NGINX,
        pid_files: reload::NGINX_PID_FILES,
    },
    KnownServer {
        names: &["apache", "apache2", "httpd"],
        programs: &APACHE,
        pid_files: reload::APACHE_PID_FILES,
    },
    KnownServer {
        names: &["haproxy"],
        programs: &["haproxy"],
        pid_files: &["/run/haproxy.pid"],
    },
    KnownServer {
        names: &["postfix"],
        programs: &["postfix"],
        pid_files: &["/var/spool/postfix/pid/master.pid"],
    },
    KnownServer {
        names: &["dovecot"],
        programs: &["dovecot"],
        pid_files: &["/run/dovecot/master.pid"],
    },
    KnownServer {
        names: &["postgresql"],
        programs: &["postgres", "postmaster"],
        pid_files: &["/run/postgresql/*.pid"],
    },
];

impl KnownServer {
    /// By the name of a service or a unit.
    pub fn named(name: &str) -> Option<&'static Self> {
        let name = name.strip_suffix(".service").unwrap_or(name);
        KNOWN_SERVERS
            .iter()
            .find(|server| server.names.contains(&name))
    }

    /// The processes that run its program outside a container, in any installation.
    pub fn all_processes(&self) -> Vec<u32> {
        let runs_it = |pid: &u32| {
            Program::of(*pid).is_some_and(|program| self.programs.contains(&program.name.as_str()))
        };
        procfs::pids()
            .filter(runs_it)
            .filter(|pid| !procfs::is_in_container(*pid))
            .collect()
    }

    /// The masters of the packaged installation, or else that of the only one which runs.
    pub fn masters(&self) -> Vec<u32> {
        let pid_files = self.pid_files.iter().copied().flat_map(glob::glob);
        let packaged: Vec<u32> = pid_files
            .flatten()
            .flatten()
            .filter_map(|pid_file| reload::process_named_by(&pid_file))
            .collect();
        if !packaged.is_empty() {
            return packaged;
        }

        let all = self.all_processes();
        let is_master = |pid: &u32| procfs::parent_of(*pid).is_none_or(|up| !all.contains(&up));
        let masters: Vec<u32> = all.iter().copied().filter(is_master).collect();
        if masters.len() == 1 {
            return masters;
        }
        Vec::new()
    }
}

/// These processes and their descendants, each after its parent.
pub fn with_descendants(masters: &[u32]) -> Vec<u32> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for pid in procfs::pids() {
        if let Some(parent) = procfs::parent_of(pid) {
            children.entry(parent).or_default().push(pid);
        }
    }

    let mut found = masters.to_vec();
    let mut next = 0;
    while let Some(pid) = found.get(next).copied() {
        found.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The processes in these control groups and below them, each after its parent.
pub fn in_groups(groups: &[PathBuf]) -> Vec<u32> {
    let is_inside = |path: &Path| groups.iter().any(|group| path.starts_with(group));
    let members: Vec<u32> = procfs::pids()
        .filter(|pid| procfs::control_group(*pid).is_some_and(|path| is_inside(&path)))
        .collect();

    let mut masters = members.clone();
    masters.retain(|pid| procfs::parent_of(*pid).is_none_or(|up| !members.contains(&up)));
    let mut ordered = with_descendants(&masters);
    // A child may have been moved to another group, as a login session or a container is.
    ordered.retain(|pid| members.contains(pid));
    ordered
}
