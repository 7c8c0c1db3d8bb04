//! How many requests go at once to a CA that has refused some for being too many.
//!
//! The level of orders finds a CA's limit by passing it. That must cost no certificate its turn, so those requests
//! are made again, fewer at a time.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::os::sync::locked;

/// So few are no crowd.
const NARROWEST: usize = 2;
/// For so long after a refusal, the window stays narrow.
const MEMORY: Duration = Duration::from_secs(60);
/// A CA that has done no work for so long is down rather than busy.
const SILENCE: Duration = Duration::from_secs(5);
/// A longer `Retry-After` is a rate limit, which is stored and shown.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Window {
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    /// The width, and until when it holds.
    narrowed: Option<(usize, Instant)>,
    closed_until: Option<Instant>,
    worked_at: Option<Instant>,
}

/// One request's place.
pub(super) struct Place<'a> {
    window: &'a Window,
    at_first: usize,
}

/// The most requests that were in flight with one, itself included.
#[derive(Clone, Copy)]
pub(super) struct Crowd(usize);

impl Window {
    pub async fn enter(&self) -> Place<'_> {
        loop {
            let freed = self.freed.notified();
            let entered = locked(&self.state).enter(Instant::now());
            match entered {
                Ok(at_first) => {
                    return Place {
                        window: self,
                        at_first,
                    };
                }
                Err(until) => drop(tokio::time::timeout_at(until, freed).await),
            }
        }
    }

    pub fn note_work(&self) {
        locked(&self.state).worked_at = Some(Instant::now());
    }

    /// After a 429 or a 503: the pause before that request is made again, if the crowd is the likely cause.
    pub fn refused(&self, crowd: Crowd, retry_after: Option<Duration>) -> Option<Duration> {
        let pause = locked(&self.state).refused(crowd, retry_after, Instant::now())?;
        Some(pause + Duration::from_millis(fastrand::u64(100..500)))
    }
}

impl State {
    /// How many are then in flight, or the latest time to look again.
    fn enter(&mut self, now: Instant) -> Result<usize, Instant> {
        let full_until = self
            .narrowed
            .filter(|(width, _)| self.in_flight >= *width)
            .map(|(_, until)| until);
        match [self.closed_until, full_until]
            .into_iter()
            .flatten()
            .find(|until| *until > now)
        {
            Some(until) => Err(until),
            None => {
                self.in_flight += 1;
                Ok(self.in_flight)
            }
        }
    }

    fn refused(
        &mut self,
        Crowd(crowd): Crowd,
        retry_after: Option<Duration>,
        now: Instant,
    ) -> Option<Duration> {
        let pause =
            Some(retry_after.unwrap_or_default()).filter(|pause| *pause <= LONGEST_PAUSE)?;
        let width = self
            .narrowed
            .filter(|(_, until)| *until > now)
            .map(|(width, _)| width);
        let is_busy = width.is_some() && self.worked_at.is_some_and(|at| now - at < SILENCE);
        if crowd <= NARROWEST && !is_busy {
            return None;
        }
        self.narrowed = Some((
            (crowd / 2).clamp(NARROWEST, width.unwrap_or(usize::MAX)),
            now + MEMORY,
        ));
        self.closed_until = self.closed_until.max(Some(now + pause));
        Some(pause)
    }
}

impl Place<'_> {
    pub fn leave(self) -> Crowd {
        Crowd(self.at_first.max(locked(&self.window.state).in_flight))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        locked(&self.window.state).in_flight -= 1;
        self.window.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_refused_crowd_is_halved_for_a_while_after_the_pause_that_was_asked_for() {
        let (mut state, now) = (State::default(), Instant::now());
        assert_eq!(state.refused(Crowd(6), Some(SECOND), now), Some(SECOND));
        assert_eq!(state.enter(now), Err(now + SECOND));
        assert_eq!(
            [(); 4].map(|()| state.enter(now + SECOND)),
            [Ok(1), Ok(2), Ok(3), Err(now + MEMORY)]
        );
        assert_eq!(state.enter(now + MEMORY), Ok(4));
    }

    #[test]
    fn other_refusals_stand() {
        let (mut state, now) = (
            State {
                worked_at: Some(Instant::now()),
                ..State::default()
            },
            Instant::now(),
        );
        assert_eq!(state.refused(Crowd(1), None, now), None);
        assert_eq!(state.refused(Crowd(50), Some(60 * SECOND), now), None);
        assert!(
            state.refused(Crowd(50), None, now).is_some()
                && state.refused(Crowd(1), None, now).is_some()
        );
        assert_eq!(state.refused(Crowd(2), None, now + SILENCE), None);
    }
}
