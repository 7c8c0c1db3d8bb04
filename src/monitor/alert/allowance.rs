//! How many messages a channel may get: a token bucket.

use std::time::Duration;

use tokio::time::Instant;

/// A small host's certificates can all fail at once, and each still gets a message of its own.
pub const BURST: u32 = 10;
/// A message about several certificates costs one for each, up to this many. More are likely to
/// follow it, and they are better gathered than sent as they fall due.
const HIGHEST_COST: usize = 5;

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
        let elapsed = now.saturating_duration_since(self.counted_at);
        self.messages = (self.messages + elapsed.div_duration_f64(spacing)).min(BURST.into());
        self.counted_at = now;

        if self.messages < 1.0 {
            return Err(spacing.mul_f64(1.0 - self.messages));
        }
        Ok(self.messages as usize)
    }

    pub fn spend(&mut self, certificates: usize) {
        let cost = certificates.min(HIGHEST_COST) as f64;
        self.messages = (self.messages - cost).max(0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_flood_is_spaced_by_the_lifetime_of_the_moment() {
        let now = Instant::now();
        let mut allowance = Allowance::full(now);

        allowance.spend(1);
        assert_eq!(allowance.room(60 * SECOND, now), Ok(9));

        allowance.spend(30);
        allowance.spend(3000);
        assert_eq!(allowance.room(60 * SECOND, now), Err(60 * SECOND));
        assert_eq!(allowance.room(SECOND, now + 2 * SECOND), Ok(2));
        assert_eq!(allowance.room(SECOND, now + 999 * SECOND), Ok(10));
    }
}
