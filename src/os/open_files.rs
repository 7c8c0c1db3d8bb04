//! The limit on open files, and how it is shared out. Whatever can run many times at once has a
//! [`Share`] here, so that all of it together stays within the limit.

use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Enough for the largest pools. It is no higher because hooks inherit it, and some close every
/// possible descriptor when they start.
const WANTED: u64 = 65_536;
/// For the store, the lock, the listeners, signals and the log. They take about 25.
const RESERVED: usize = 36;
/// The rest is divided into this many parts.
const PARTS: usize = 64;

/// An order has a connection to its CA, and runs a command or writes four files.
pub const ORDERS: Share = Share::new(20, 5);
/// Requests for renewal information.
pub const RENEWAL_INFO: Share = Share::new(2, 1);
/// The requests that go side by side with an order's own.
pub const EXTRA_REQUESTS: Share = Share::new(2, 1);
/// Connections to the challenge listeners. The fewest are enough for a few validations.
pub const CHALLENGE_CLIENTS: Share = Share::new(11, 1).at_least(16);
pub const METRICS_CLIENTS: Share = Share::new(2, 1).at_least(2);
/// A query that gets no answer has four UDP sockets and a TCP one. The checks alone never have all
/// of these.
pub const DNS_QUERIES: Share = Share::new(5, 5).at_least(2);
/// The checks' lookups. The C library opens a socket for each of up to three servers.
pub const CHECK_LOOKUPS: Share = Share::new(2, 3);
/// The checks' fetches of test responses.
pub const CHECK_FETCHES: Share = Share::new(1, 1);
pub const INSPECTIONS: Share = Share::new(1, 2);
/// Steps that write files: those that deliver, and those that sync with a fleet.
pub const FILE_STEPS: Share = Share::new(2, 2 * 2);
/// Hooks, clean-up and reloads have this many each, and a command takes four files.
pub const COMMANDS: Share = Share::new(9, 3 * 4);
pub const VERIFICATIONS: Share = Share::new(3, 1);
/// Slow jobs that have given their place to another.
pub const OVERFLOW: Share = Share::new(3, 4);

/// One kind of work's part of the open files.
#[derive(Clone, Copy)]
pub struct Share {
    parts: usize,
    files_each: usize,
    fewest: usize,
}

impl Share {
    const fn new(parts: usize, files_each: usize) -> Self {
        Self {
            parts,
            files_each,
            fewest: 1,
        }
    }

    const fn at_least(self, fewest: usize) -> Self {
        Self { fewest, ..self }
    }

    /// How many may run at once in this process.
    pub fn at_once(self) -> usize {
        self.within(limit())
    }

    pub fn within(self, limit: usize) -> usize {
        let files = limit.saturating_sub(RESERVED) * self.parts / PARTS;
        (files / self.files_each).max(self.fewest)
    }
}

/// Keeps work that no pool of the scheduler bounds within its shares, throughout the process.
pub struct Gate {
    shares: &'static [Share],
    places: OnceLock<Semaphore>,
}

impl Gate {
    pub const fn new(shares: &'static [Share]) -> Self {
        Self {
            shares,
            places: OnceLock::new(),
        }
    }

    /// Waits in line for a place. Call it before a time-out starts, since the wait is no peer's
    /// fault.
    pub async fn enter(&'static self) -> Option<SemaphorePermit<'static>> {
        let size = || self.shares.iter().map(|share| share.at_once()).sum();
        let places = self.places.get_or_init(|| Semaphore::new(size()));

        // The semaphore is never closed.
        places.acquire().await.ok()
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Share; 13] = [
        ORDERS,
        RENEWAL_INFO,
        EXTRA_REQUESTS,
        CHALLENGE_CLIENTS,
        METRICS_CLIENTS,
        DNS_QUERIES,
        CHECK_LOOKUPS,
        CHECK_FETCHES,
        INSPECTIONS,
        FILE_STEPS,
        COMMANDS,
        VERIFICATIONS,
        OVERFLOW,
    ];

    /// Below 128, the fewest of every kind fit only as long as they do not all run at once.
    #[test]
    fn all_shares_together_fit_into_the_limit() {
        for limit in 128..=WANTED as usize {
            let files = ALL.map(|share| share.within(limit) * share.files_each);
            assert!(RESERVED + files.iter().sum::<usize>() <= limit, "{limit}");
        }
    }

    #[test]
    fn the_checks_leave_dns_queries_for_the_orders() {
        for limit in 0..=WANTED as usize {
            let lookups = CHECK_LOOKUPS.within(limit);
            assert!(lookups < DNS_QUERIES.within(limit), "{limit}");
        }
    }
}
