//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long anything may take before a test fails. Long, because the machine may be overloaded;
/// a test that passes never waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// Polls until `condition` holds. `what` completes "gave up waiting until …".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Polls until `probe` finds something, and returns it.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "gave up waiting until {what}");
        // Quick at first; later, slow enough that probes which start a process leave CPU for the rest.
        std::thread::sleep(
            (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}
