//! The limit on open files.

use rustix::process::{Resource, getrlimit, setrlimit};

/// Enough for the largest pools. It is no higher because hooks inherit it, and some close every
/// possible descriptor when they start.
const WANTED: u64 = 65_536;

/// The usual soft limit of 1,024 is only a default, which a process may raise to the hard one.
pub fn raise_limit() {
    let mut limits = getrlimit(Resource::Nofile);
    let allowed = capped(limits.maximum);
    if capped(limits.current) < allowed {
        limits.current = Some(allowed);
        let _ = setrlimit(Resource::Nofile, limits);
    }
}

/// How many open files the process may plan for.
pub fn limit() -> usize {
    capped(getrlimit(Resource::Nofile).current) as usize
}

/// To rustix, `None` means no limit.
fn capped(limit: Option<u64>) -> u64 {
    limit.unwrap_or(u64::MAX).min(WANTED)
}
