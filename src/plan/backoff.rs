//! How long to pause after a failure, and other spans that scale with a certificate's lifetime.

use std::time::Duration;

pub(super) const SECOND: Duration = Duration::from_secs(1);
pub(super) const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const DAY: Duration = Duration::from_secs(86_400);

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

/// The pause after `count` failures in a row. It doubles up to a thirtieth of the lifetime, so that
/// a renewal due at half or two thirds of it gets at least ten tries. `jitter`, drawn from 0 to 1,
/// takes up to a quarter off.
///
/// | Cost     | First pause: 24 hours, 90 days | Longest: 24 hours, 90 days |
/// |----------|--------------------------------|----------------------------|
/// | free     | 2 s, 2 s                       | 15 min, 15 min             |
/// | order    | 86 s, 2 min                    | 48 min, 6 h                |
/// | issuance | 14 min, 6 h                    | 48 min, 36 h               |
pub fn pause(cost: Cost, count: u32, lifetime: Option<Duration>, jitter: f64) -> Duration {
    let first = first_pause(cost, lifetime).max(SECOND / 4);
    let longest = longest_pause(cost, lifetime).max(SECOND);

    let full = doubled(first, count).min(longest);
    full.mul_f64(1.0 - jitter.clamp(0.0, 1.0) / 4.0)
}

/// The pause before clean-up is tried again.
pub fn cleanup_pause(count: u32) -> Duration {
    doubled(SECOND, count).min(HOUR)
}

/// How often a certificate's files, and the servers that use it, are inspected.
pub fn inspection_interval(lifetime: Duration) -> Duration {
    (lifetime / 20).clamp(2 * SECOND, 10 * MINUTE)
}

fn first_pause(cost: Cost, lifetime: Option<Duration>) -> Duration {
    let Some(lifetime) = lifetime else {
        // Someone is probably waiting for this first certificate, and fixing what is in its way.
        return match cost {
            Cost::Free => SECOND,
            Cost::Order => 15 * SECOND,
            Cost::Issuance => 10 * MINUTE,
        };
    };

    match cost {
        Cost::Free => (lifetime / 100).min(2 * SECOND),
        Cost::Order => (lifetime / 1000).clamp(SECOND, 2 * MINUTE),
        Cost::Issuance => (lifetime / 100).clamp(SECOND, 6 * HOUR),
    }
}

fn longest_pause(cost: Cost, lifetime: Option<Duration>) -> Duration {
    let limit = match cost {
        Cost::Free => 15 * MINUTE,
        Cost::Order => 6 * HOUR,
        Cost::Issuance => 36 * HOUR,
    };
    lifetime.map_or(limit, |lifetime| (lifetime / 30).min(limit))
}

/// `first` for a count of one, and twice as much for each count after that.
fn doubled(first: Duration, count: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(count.saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::plan::tests::repeatable_cases;

    #[test]
    fn a_costlier_failure_waits_longer() {
        let cases = [
            (Cost::Free, 2 * SECOND, 15 * MINUTE),
            (Cost::Order, 2 * MINUTE, 6 * HOUR),
            (Cost::Issuance, 6 * HOUR, 36 * HOUR),
        ];
        for (cost, first, longest) in cases {
            assert_eq!(pause(cost, 1, Some(90 * DAY), 0.0), first);
            assert_eq!(pause(cost, 2, Some(90 * DAY), 0.0), 2 * first);
            assert_eq!(pause(cost, 99, Some(90 * DAY), 0.0), longest);
        }
    }

    proptest! {
        #![proptest_config(repeatable_cases())]

        #[test]
        fn every_lifetime_gets_ten_tries_after_it_is_due(seconds in 30u64..400 * 86_400) {
            let lifetime = Duration::from_secs(seconds);
            for cost in [Cost::Free, Cost::Order, Cost::Issuance] {
                let pauses = (1..10).map(|count| pause(cost, count, Some(lifetime), 0.0));
                prop_assert!(pauses.sum::<Duration>() <= lifetime / 3);
                prop_assert!(!pause(cost, u32::MAX, Some(lifetime), 1.0).is_zero());
            }
        }
    }
}
