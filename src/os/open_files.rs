//! The limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Enough for the largest pools. Hooks inherit it, and some close every possible descriptor when they start.
const WANTED: u64 = 65_536;

/// The usual soft limit of 1,024 is only a default, which a process may raise to the hard one.
pub fn raise_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(WANTED)), hard);
    }
}

pub fn limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(WANTED) as usize)
}
