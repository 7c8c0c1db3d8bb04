//! How many messages a channel may get: a token bucket.

use std::time::Duration;

use tokio::time::Instant;

/// A small host's certificates can all fail at once, and each still gets a message of its own.
pub const BURST: u32 = 10;
/// A message about several certificates heralds more, which are better gathered than sent as they fall due.
const MOST_PER_MESSAGE: usize = 5;

pub struct Allowance {
    messages: f64,
    counted_at: Instant,
}

impl Allowance {
    pub fn full(now: Instant) -> Self {
        Self {
            messages: BURST.into(),
            counted_at: now,
        }
    }

    /// How many may go out now, or else how long until one may. One is earned for each `spacing`.
    pub fn room(&mut self, spacing: Duration, now: Instant) -> Result<usize, Duration> {
        let earned = now
            .saturating_duration_since(self.counted_at)
            .div_duration_f64(spacing);
        *self = Self {
            messages: (self.messages + earned).min(BURST.into()),
            counted_at: now,
        };
        if self.messages >= 1.0 {
            Ok(self.messages as usize)
        } else {
            Err(spacing.mul_f64(1.0 - self.messages))
        }
    }

    pub fn spend(&mut self, certificates: usize) {
        self.messages = (self.messages - certificates.min(MOST_PER_MESSAGE) as f64).max(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_spaced_by_the_lifetime_of_the_moment() {
        let (now, second) = (Instant::now(), Duration::from_secs(1));
        let mut allowance = Allowance::full(now);
        allowance.spend(1);
        assert_eq!(allowance.room(60 * second, now), Ok(9));
        allowance.spend(30);
        allowance.spend(3000);
        assert_eq!(allowance.room(60 * second, now), Err(60 * second));
        assert_eq!(allowance.room(second, now + 2 * second), Ok(2));
        assert_eq!(allowance.room(second, now + 999 * second), Ok(10));
    }
}
