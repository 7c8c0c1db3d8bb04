//! How many orders a CA is given at once, when nobody has fixed that number.
//!
//! It works as TCP's congestion control does. The level rises fast until the first sign of overload, and slowly
//! after it. The signs are a refusal, and answers that take much longer than their kind did at best.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::load::{Answered, RequestKind};

/// Enough to keep a private CA busy, and few enough not to swamp it.
const START: usize = 16;
/// The rise for each good answer, until the first sign of overload.
const FAST_STEP: usize = 12;
/// Each order holds a connection and its buffers.
pub(super) const MOST: usize = 256;
/// With two, one name that is slow to validate does not hold up all others.
const LEAST: usize = 2;
/// A CA that is slow with so few is slow by itself, and fewer would not help.
const LEAST_FOR_DELAYS: usize = 4;
/// Delays below this are the noise of a busy host.
const NOISE: Duration = Duration::from_millis(15);
/// So many answers of one kind in a row must be late to stop the rise, and to cause a fall. One may be chance.
const LATE_TO_HOLD: u32 = 3;
const LATE_TO_FALL: u32 = 8;

pub(super) struct Level {
    orders: usize,
    has_fallen: bool,
    /// Good answers since the last slow rise.
    credit: usize,
    /// So many answers may still be to requests from before the last refusal.
    outdated: usize,
    delays: BTreeMap<RequestKind, Delays>,
}

struct Delays {
    best: Duration,
    /// The latest answers in a row that were late, and that were very late.
    late: u32,
    very_late: u32,
}

impl Default for Level {
    fn default() -> Self {
        Self {
            orders: START,
            has_fallen: false,
            credit: 0,
            outdated: 0,
            delays: BTreeMap::new(),
        }
    }
}

impl Level {
    pub(super) fn orders(&self) -> usize {
        self.orders
    }

    /// For the first order after a pause. What the CA took before says little now, but what it refused still counts.
    pub(super) fn resume(&mut self) {
        let is_low = self.orders < START;
        *self = Self {
            orders: (self.orders + 1).min(START),
            has_fallen: is_low,
            ..Self::default()
        };
    }

    /// For requests whose own answers are not judged.
    pub(super) fn follow(&mut self, orders: usize) {
        self.orders = orders;
    }

    /// `running` is how many orders are in flight.
    pub(super) fn take(&mut self, answered: Answered, running: usize) {
        let is_news = self.outdated == 0;
        self.outdated = self.outdated.saturating_sub(1);
        match answered {
            Answered::Overloaded if is_news => {
                self.fall_to((self.orders.min(running.max(START)) / 2).max(LEAST));
                self.outdated = running.saturating_sub(1);
            }
            Answered::Overloaded => {}
            Answered::After(kind, delay) => self.take_delay(kind, delay, running),
        }
    }

    fn take_delay(&mut self, kind: RequestKind, delay: Duration, running: usize) {
        let delays = self.delays.entry(kind).or_insert(Delays {
            best: delay,
            late: 0,
            very_late: 0,
        });
        delays.best = delays.best.min(delay);
        let count = |row: u32, limit: Duration| {
            if delay > limit {
                row.saturating_add(1)
            } else {
                0
            }
        };
        delays.late = count(delays.late, delays.best * 3 / 2 + NOISE);
        delays.very_late = count(delays.very_late, delays.best * 2 + NOISE * 3);
        // Until the orders above the level have ended, the last fall cannot show.
        if delays.very_late >= LATE_TO_FALL && running <= self.orders {
            delays.very_late = 0;
            match running > LEAST_FOR_DELAYS {
                true => self.fall_to((running * 3 / 4).max(LEAST_FOR_DELAYS)),
                false => delays.best = delay,
            }
        } else if delays.late == 0 && running >= self.orders && self.outdated == 0 {
            let best = delays.best;
            self.rise(kind, best);
        }
    }

    fn rise(&mut self, kind: RequestKind, best: Duration) {
        // A nonce costs a CA next to nothing. And only a new order asks for one, so a late one would hold for good.
        let counts = |kind: &RequestKind| *kind != RequestKind::Nonce;
        if !counts(&kind)
            || self
                .delays
                .iter()
                .any(|(kind, delays)| counts(kind) && delays.late >= LATE_TO_HOLD)
        {
            return;
        }
        self.credit += 1;
        let step = match kind {
            _ if self.has_fallen => usize::from(self.credit >= self.orders),
            RequestKind::Finalize => FAST_STEP,
            // Signing is a CA's hardest work, and the last that it is asked for. Until that shows, the level only
            // makes up for the distance, to about two thousand requests a second.
            _ => (START + 2 * best.as_millis() as usize)
                .saturating_sub(self.orders)
                .min(FAST_STEP),
        };
        if step > 0 {
            (self.orders, self.credit) = ((self.orders + step).min(MOST), 0);
        }
    }

    fn fall_to(&mut self, orders: usize) {
        (self.orders, self.has_fallen, self.credit) = (orders, true, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(milliseconds: usize) -> Answered {
        Answered::After(
            RequestKind::Finalize,
            Duration::from_millis(milliseconds as u64),
        )
    }

    /// The level after each of 3,000 answers, with work always waiting. An order ends at every seventh.
    fn levels(level: &mut Level, answer: impl Fn(usize) -> Answered) -> Vec<usize> {
        let mut running = 0;
        let step = |count: usize| {
            running = level
                .orders()
                .min(running + 1)
                .max(running - usize::from(count % 7 == 6));
            level.take(answer(running), running);
            level.orders()
        };
        (0..3000).map(step).collect()
    }

    #[test]
    fn it_rises_to_the_most_at_a_distant_ca_that_keeps_up() {
        assert_eq!(levels(&mut Level::default(), |_| after(100))[300], MOST);
    }

    #[test]
    fn easy_requests_prove_little() {
        let highest = |kind| {
            levels(&mut Level::default(), |_| Answered::After(kind, NOISE))
                .into_iter()
                .max()
        };
        assert_eq!(
            (highest(RequestKind::Nonce), highest(RequestKind::NewOrder)),
            (Some(START), Some(START + 30))
        );
    }

    #[test]
    fn late_nonces_do_not_hold_it_for_good() {
        let mut level = Level::default();
        for delay in [1, 4, 4, 4] {
            level.take(Answered::After(RequestKind::Nonce, NOISE * delay), START);
        }
        assert_eq!(levels(&mut level, |_| after(100)).last(), Some(&MOST));
    }

    #[test]
    fn it_does_not_rise_while_its_places_are_unused() {
        let mut level = Level::default();
        (0..1000).for_each(|_| level.take(after(100), 3));
        assert_eq!(level.orders(), START);
    }

    #[test]
    fn it_falls_at_a_ca_that_answers_one_request_at_a_time() {
        let levels = levels(&mut Level::default(), |running| after(20 * running));
        assert!(levels.iter().all(|level| *level <= START));
        assert!(levels[500..].iter().all(|level| *level <= 8), "{levels:?}");
    }

    #[test]
    fn it_stays_near_what_a_ca_takes_without_refusing() {
        let levels = levels(&mut Level::default(), |running| {
            if running > 40 {
                Answered::Overloaded
            } else {
                after(9)
            }
        });
        assert!(
            levels[500..].iter().all(|level| (5..=42).contains(level)),
            "{levels:?}"
        );
    }

    #[test]
    fn refusals_of_one_burst_halve_it_once_and_it_never_reaches_zero() {
        let mut level = Level::default();
        (0..START).for_each(|_| level.take(Answered::Overloaded, START));
        assert_eq!(level.orders(), START / 2);
        assert_eq!(
            levels(&mut level, |_| Answered::Overloaded).last(),
            Some(&LEAST)
        );
    }

    #[test]
    fn it_recovers_at_a_ca_that_has_become_slower_for_good() {
        let mut level = Level::default();
        level.take(after(10), 1);
        assert!(levels(&mut level, |_| after(500)).last() > Some(&START));
    }

    #[test]
    fn after_a_pause_it_starts_no_higher_than_at_first() {
        let mut level = Level::default();
        levels(&mut level, |_| after(100));
        level.resume();
        assert_eq!(level.orders(), START);
    }
}
