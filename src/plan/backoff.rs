//! How long to pause after a failure, and other spans that scale with a certificate's lifetime.

use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Clean-up that has failed this often is a leftover: about 35 minutes of trying.
pub const CLEANUP_TRIES: u32 = 12;

/// What a failed try has cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// Nothing that is rationed: an outage, a busy port, a failed reload.
    Free,
    /// An order, and perhaps a failed validation.
    Order,
    /// A whole certificate, of which a CA may allow five a week.
    Issuance,
}

/// The pause after `count` failures in a row. It doubles up to a thirtieth of the lifetime, so that a
/// renewal due at half or two thirds of it gets at least ten tries. `jitter` is drawn from 0 to 1.
///
/// | Cost     | First pause: 24 hours, 90 days | Longest: 24 hours, 90 days |
/// |----------|--------------------------------|----------------------------|
/// | free     | 2 s, 2 s                       | 15 min, 15 min             |
/// | order    | 86 s, 2 min                    | 48 min, 6 h                |
/// | issuance | 14 min, 6 h                    | 48 min, 36 h               |
pub fn pause(cost: Cost, count: u32, lifetime: Option<Duration>, jitter: f64) -> Duration {
    let (first, longest) = match (cost, lifetime) {
        // Someone is probably waiting for a first certificate, and mending what stands in its way.
        (Cost::Free, None) => (SECOND, 15 * MINUTE),
        (Cost::Order, None) => (15 * SECOND, 6 * HOUR),
        (Cost::Issuance, None) => (10 * MINUTE, 36 * HOUR),
        (Cost::Free, Some(life)) => ((life / 100).min(2 * SECOND), (life / 30).min(15 * MINUTE)),
        (Cost::Order, Some(life)) => (
            (life / 1000).clamp(SECOND, 2 * MINUTE),
            (life / 30).min(6 * HOUR),
        ),
        (Cost::Issuance, Some(life)) => (
            (life / 100).clamp(SECOND, 6 * HOUR),
            (life / 30).min(36 * HOUR),
        ),
    };
    let full = doubled(first.max(SECOND / 4), count).min(longest.max(SECOND));
    full.mul_f64(1.0 - jitter.clamp(0.0, 1.0) / 4.0)
}

/// The pause before clean-up is tried again.
pub fn cleanup_pause(count: u32) -> Duration {
    doubled(SECOND, count).min(HOUR)
}

/// How often a certificate's files, and the servers that use it, are looked at again.
pub fn inspection_interval(lifetime: Duration) -> Duration {
    (lifetime / 20).clamp(2 * SECOND, 10 * MINUTE)
}

fn doubled(first: Duration, count: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(count.saturating_sub(1)))
}
