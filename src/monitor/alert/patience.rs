//! When a failure stops being a blip, and needs a person.

use std::time::Duration;

use crate::health::{Health, HealthState, Report, Severity};
use crate::model::Timestamp;
use crate::monitor::scale::share_of_lifetime;

/// Outlasts a CA's maintenance, and leaves nearly all the time that a renewal has.
const RENEWAL: Duration = Duration::from_secs(12 * 3600);
/// A reload or an output that keeps failing is this host's own fault, and rarely mends itself.
const DELIVERY: Duration = Duration::from_secs(3600);
/// Critical, and it has failed again: enough for the first few retries.
const CRITICAL: Duration = Duration::from_secs(20);
/// The try that may mend it is not over: enough for a slow DNS challenge.
const ONE_TRY: Duration = Duration::from_secs(600);
/// Enough for a deployment that writes several config files.
const HOST: Duration = Duration::from_secs(30);
/// A daemon that has just started gets to try before it complains of an old failure.
const START: Duration = Duration::from_secs(5);
/// A timer retries so seldom that this many failures are no blip.
const FAILED_RUNS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watcher {
    Daemon {
        started: Timestamp,
    },
    /// Cannot know when, or whether, anyone looks again.
    OneShot,
}

impl Watcher {
    /// A clock that was set back must not put alerts off by as much.
    pub fn follow_clock(&mut self, now: Timestamp) {
        if let Self::Daemon { started } = self {
            *started = now.min(*started);
        }
    }
}

/// When a certificate whose failure was first seen at `noticed` needs a person.
pub fn for_certificate(health: &Health, noticed: Timestamp, watcher: Watcher) -> Timestamp {
    let patience = patience_with(health);

    // What ran out or fell due while the host was off has not been tried since then.
    let has_failed_since = health.failures > 0 && health.state != HealthState::Expired;
    let since = match health.since {
        Some(since) if has_failed_since => since.min(noticed),
        _ => noticed,
    };

    let cannot_wait = health.severity == Severity::Critical || health.failures >= FAILED_RUNS;
    match watcher {
        Watcher::Daemon { started } => (since + patience).max(started + patience.min(START)),
        Watcher::OneShot if cannot_wait => since,
        Watcher::OneShot => since + patience,
    }
}

/// A share of the lifetime, up to what suits the kind of failure.
fn patience_with(health: &Health) -> Duration {
    let (divisor, longest) = match (health.severity, health.state) {
        (Severity::Critical, _) if health.failures > 1 => (20, CRITICAL),
        (Severity::Critical, _) => (20, ONE_TRY),
        (_, HealthState::Undelivered) => (10, DELIVERY),
        // The early warning has ruled out a glitch already.
        (_, HealthState::AtRisk) => return Duration::ZERO,
        _ => (10, RENEWAL),
    };

    match health.lifetime() {
        Some(lifetime) => longest.min(lifetime / divisor),
        None => longest.min(ONE_TRY),
    }
}

/// When an error of the whole host needs a person.
pub fn for_host(report: &Report, noticed: Timestamp, watcher: Watcher) -> Timestamp {
    match watcher {
        Watcher::Daemon { .. } => noticed + share_of_lifetime(report, 10, Duration::ZERO..=HOST),
        Watcher::OneShot => noticed,
    }
}
