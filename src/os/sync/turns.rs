//! Threads that take turns at costly work, which may hang.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::locked;

/// A lock that is lost when it is held for too long.
pub struct Turns {
    longest: Duration,
    /// Of the turn that is under way.
    began: Mutex<Option<Instant>>,
    ended: Condvar,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    began: Instant,
}

impl Turns {
    pub const fn new(longest: Duration) -> Self {
        Self {
            longest,
            began: Mutex::new(None),
            ended: Condvar::new(),
        }
    }

    /// It blocks.
    pub fn take(&self) -> Turn<'_> {
        let mut current = locked(&self.began);
        while let Some(began) = *current
            && let Some(left) = self.longest.checked_sub(began.elapsed())
        {
            let woken = self.ended.wait_timeout(current, left);
            (current, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }

        let began = Instant::now();
        *current = Some(began);
        Turn { turns: self, began }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.turns.began).take_if(|began| *began == self.began);
        self.turns.ended.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    #[test]
    fn one_thread_works_at_a_time() {
        let turns = Turns::new(Duration::from_secs(3600));
        let working = AtomicUsize::new(0);
        let work = || {
            let _turn = turns.take();
            assert_eq!(working.fetch_add(1, Ordering::SeqCst), 0);
            thread::yield_now();
            working.fetch_sub(1, Ordering::SeqCst);
        };

        thread::scope(|scope| {
            for _ in 0..32 {
                scope.spawn(work);
            }
        });
    }

    #[test]
    fn a_turn_that_hangs_is_lost_and_its_end_frees_no_other() {
        let turns = Turns::new(Duration::from_millis(1));
        let hung = turns.take();
        let next = turns.take();

        drop(hung);
        assert_eq!(*locked(&turns.began), Some(next.began));
    }
}
