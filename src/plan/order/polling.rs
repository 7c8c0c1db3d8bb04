//! How long to wait before asking the CA about an order again.

use std::time::Duration;

use super::progress::OrderProgress;
use crate::plan::backoff::{MINUTE, SECOND};

/// The first guess at how long a CA takes. `usual_delay` learns the truth.
pub const FIRST_GUESS: Duration = Duration::from_millis(15);
/// An order that has waited this long is at a slow CA.
pub const SLOW: Duration = Duration::from_secs(2);

/// The pause before the next poll. It starts at the CA's `usual` delay, and grows with the wait.
pub fn pause(
    waited: Duration,
    retry_after: Option<Duration>,
    usual: Duration,
    lifetime: Option<Duration>,
) -> Duration {
    let own = if waited < SECOND {
        usual.max(waited * 2)
    } else {
        (waited / 3).max(SECOND)
    };

    // `Retry-After` on a poll is only a hint, and some CAs send a day.
    let mut cap = (10 * SECOND + waited / 2).min(MINUTE);
    if let Some(lifetime) = lifetime {
        cap = cap.min((lifetime / 20).max(2 * SECOND));
    }

    own.max(retry_after.unwrap_or_default()).min(cap)
}

/// The next guess at how long a CA takes, such that about one first poll in ten comes too early.
///
/// `tried` is the guess that this order went by. The new one stays near it, since all the orders
/// that overlap with this one bring the same news.
pub fn usual_delay(latest: Duration, tried: Duration, progress: &OrderProgress) -> Duration {
    let guess = if progress.polls <= 1 {
        latest.mul_f64(0.95).max(tried.mul_f64(0.8)).min(latest)
    } else {
        tried.mul_f64(1.5).max(progress.waited / 4).max(latest)
    };
    guess.clamp(Duration::from_millis(2), 5 * SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::DAY;

    #[test]
    fn retry_after_is_obeyed_up_to_a_cap_that_grows_with_the_wait() {
        // In seconds: the wait so far, the CA's hint, the lifetime, and the pause.
        let cases = [
            (0, 3, DAY, 3),
            (0, 999, DAY, 10),
            (500, 999, DAY, 60),
            (0, 999, MINUTE, 3),
        ];
        for (waited, hint, lifetime, expected) in cases {
            let pause = pause(
                waited * SECOND,
                Some(hint * SECOND),
                FIRST_GUESS,
                Some(lifetime),
            );
            assert_eq!(pause, expected * SECOND);
        }
    }

    #[test]
    fn orders_that_overlap_move_the_guess_at_a_delay_only_once() {
        let tried = Duration::from_millis(20);
        for (polls, waited, expected) in [(2, 3 * tried, 30), (1, tried, 16)] {
            let progress = OrderProgress {
                polls,
                waited,
                ..OrderProgress::default()
            };
            let guess = (0..32).fold(tried, |latest, _| usual_delay(latest, tried, &progress));

            assert_eq!(guess, Duration::from_millis(expected));
        }
    }
}
