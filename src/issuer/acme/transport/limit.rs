//! How many requests may be in flight to one CA: start high, halve when the CA refuses, and
//! recover once it has stopped refusing.
//!
//! A CA's capacity is found by passing it. That must cost no certificate its turn, so a request
//! that was refused among many is made again. This file has the rules, and reads no clock.

use std::time::Duration;

use tokio::time::Instant;

/// A refusal among so few requests is not caused by their number.
const MIN_LIMIT: usize = 2;
/// The limit is lifted when no request has been refused for this long.
const RECOVERY: Duration = Duration::from_secs(60);
/// A CA that has done no work for this long is down rather than busy.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// A longer `Retry-After` is a rate limit, which is stored and shown rather than waited for.
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub struct ConcurrencyLimit {
    ceiling: usize,
    in_flight: usize,
    reduction: Option<Reduction>,
    /// Tells the requests that were admitted before the last halving from those after it.
    halvings: u64,
    paused_until: Option<Instant>,
    last_success: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Reduction {
    limit: usize,
    until: Instant,
}

/// The circumstances in which a request was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The requests in flight, itself included, when it began or when it ended: the greater count.
    in_flight: usize,
    halvings: u64,
}

/// A request must wait until another ends, or at most until this time.
#[derive(Debug, PartialEq, Eq)]
pub struct WaitUntil(pub Instant);

impl ConcurrencyLimit {
    pub fn new(ceiling: usize) -> Self {
        Self {
            ceiling: ceiling.max(MIN_LIMIT),
            in_flight: 0,
            reduction: None,
            halvings: 0,
            paused_until: None,
            last_success: None,
        }
    }

    pub fn admit(&mut self, now: Instant) -> Result<Admission, WaitUntil> {
        if let Some(until) = self.paused_until
            && until > now
        {
            return Err(WaitUntil(until));
        }
        if self.in_flight >= self.limit(now) {
            let lifted_at = self.reduction(now).map(|reduction| reduction.until);
            return Err(WaitUntil(lifted_at.unwrap_or(now + RECOVERY)));
        }

        self.in_flight += 1;
        Ok(Admission {
            in_flight: self.in_flight,
            halvings: self.halvings,
        })
    }

    /// The admission of a request that is about to be released, counting those that began later.
    pub fn at_end(&self, admission: Admission) -> Admission {
        Admission {
            in_flight: admission.in_flight.max(self.in_flight),
            ..admission
        }
    }

    pub fn release(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub fn note_success(&mut self, now: Instant) {
        self.last_success = Some(now);
    }

    /// Takes in a 429, a 503 or a time-out.
    pub fn note_overload(&mut self, request: Admission, now: Instant) {
        if !self.is_load_to_blame(request, now) {
            return;
        }

        // The requests of one burst are refused together, and only the first of them counts.
        let mut limit = self.limit(now);
        if request.halvings == self.halvings {
            // A limit that was not reached says nothing, so what was in flight is halved.
            limit = (limit.min(request.in_flight) / 2).max(MIN_LIMIT);
            self.halvings += 1;
        }
        self.reduction = Some(Reduction {
            limit,
            until: now + RECOVERY,
        });
    }

    /// Decides whether a refused request is made again, and after what pause. No other request is
    /// admitted during that pause.
    pub fn pause_for_retry(
        &mut self,
        request: Admission,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> Option<Duration> {
        let pause = retry_after.unwrap_or_default();
        if pause > MAX_PAUSE || !self.is_load_to_blame(request, now) {
            return None;
        }

        self.paused_until = self.paused_until.max(Some(now + pause));
        Some(pause)
    }

    /// Either the request was one of many, or the CA was lately overloaded and is still working.
    fn is_load_to_blame(&self, request: Admission, now: Instant) -> bool {
        let is_working = self.last_success.is_some_and(|at| now - at < MAX_SILENCE);
        request.in_flight > MIN_LIMIT || (self.reduction(now).is_some() && is_working)
    }

    fn limit(&self, now: Instant) -> usize {
        self.reduction(now)
            .map_or(self.ceiling, |reduction| reduction.limit)
    }

    fn reduction(&self, now: Instant) -> Option<Reduction> {
        self.reduction.filter(|reduction| reduction.until > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CEILING: usize = 64;
    const SECOND: Duration = Duration::from_secs(1);

    /// Starts as many of `wanted` requests as are admitted, and then ends them all.
    fn burst(limit: &mut ConcurrencyLimit, wanted: usize, now: Instant) -> Vec<Admission> {
        let admitted: Vec<_> = (0..wanted).filter_map(|_| limit.admit(now).ok()).collect();

        let mut ended = Vec::new();
        for admission in admitted {
            ended.push(limit.at_end(admission));
            limit.release();
        }
        ended
    }

    fn refuse_burst(limit: &mut ConcurrencyLimit, wanted: usize, now: Instant) {
        for request in burst(limit, wanted, now) {
            limit.note_overload(request, now);
        }
    }

    #[test]
    fn each_refused_burst_halves_the_limit_once() {
        let cases: [(&[usize], usize); 7] = [
            (&[], CEILING),
            (&[1000], 32),
            (&[1000, 1000], 16),
            (&[20], 10),
            (&[20, 6], 3),
            (&[20, 20, 20, 20, 20], MIN_LIMIT),
            (&[1, 2], CEILING),
        ];

        for (bursts, expected) in cases {
            let now = Instant::now();
            let mut limit = ConcurrencyLimit::new(CEILING);
            for &wanted in bursts {
                refuse_burst(&mut limit, wanted, now);
            }
            assert_eq!(burst(&mut limit, 1000, now).len(), expected, "{bursts:?}");
        }
    }

    #[test]
    fn the_limit_recovers_a_while_after_the_last_refusal() {
        let start = Instant::now();
        let mut limit = ConcurrencyLimit::new(CEILING);
        refuse_burst(&mut limit, 20, start);
        refuse_burst(&mut limit, 20, start + SECOND);

        for (elapsed, expected) in [(RECOVERY, 5), (RECOVERY + SECOND, CEILING)] {
            assert_eq!(burst(&mut limit, 1000, start + elapsed).len(), expected);
        }
    }

    #[test]
    fn a_request_is_made_again_only_if_it_was_one_of_many_and_the_pause_is_short() {
        for (in_flight, retry_after, expected) in [
            (50, None, Some(Duration::ZERO)),
            (3, Some(MAX_PAUSE), Some(MAX_PAUSE)),
            (50, Some(MAX_PAUSE + SECOND), None),
            (2, None, None),
            (1, Some(SECOND), None),
        ] {
            let now = Instant::now();
            let mut limit = ConcurrencyLimit::new(CEILING);
            limit.note_success(now);
            let request = burst(&mut limit, in_flight, now)[0];
            limit.note_overload(request, now);

            let pause = limit.pause_for_retry(request, retry_after, now);
            assert_eq!(pause, expected, "{in_flight} with {retry_after:?}");
        }
    }

    #[test]
    fn after_an_overload_a_lone_request_is_made_again_while_the_ca_still_works() {
        for (silence, is_retried) in [(SECOND, true), (MAX_SILENCE, false)] {
            let start = Instant::now();
            let mut limit = ConcurrencyLimit::new(CEILING);
            limit.note_success(start);
            refuse_burst(&mut limit, 20, start);

            let now = start + silence;
            let request = burst(&mut limit, 1, now)[0];
            let pause = limit.pause_for_retry(request, None, now);
            assert_eq!(pause.is_some(), is_retried, "after {silence:?}");
        }
    }

    #[test]
    fn no_request_is_admitted_during_the_pause_that_the_ca_asked_for() {
        let now = Instant::now();
        let mut limit = ConcurrencyLimit::new(CEILING);
        let request = burst(&mut limit, 6, now)[0];
        limit.pause_for_retry(request, Some(SECOND), now);

        assert_eq!(limit.admit(now), Err(WaitUntil(now + SECOND)));
        assert!(limit.admit(now + SECOND).is_ok());
    }
}
