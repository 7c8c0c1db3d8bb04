//! Failing fast while a CA answers nothing. Ten thousand certificates then learn of it in seconds,
//! instead of each waiting for its own time-out.

use std::time::Duration;

use tokio::time::Instant;

/// So many time-outs in a row are no accident.
const TIMEOUTS_IN_A_ROW: u32 = 12;
/// Long enough for the waiting requests to fail, and short enough to notice a recovery at once.
const FAIL_FAST_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct HangDetector {
    timeouts_in_a_row: u32,
    last_timeout: Option<Instant>,
}

impl HangDetector {
    pub fn is_hanging(&self) -> bool {
        self.timeouts_in_a_row >= TIMEOUTS_IN_A_ROW
            && self
                .last_timeout
                .is_some_and(|at| at.elapsed() < FAIL_FAST_FOR)
    }

    pub fn note_timeout(&mut self) {
        self.timeouts_in_a_row = self.timeouts_in_a_row.saturating_add(1);
        self.last_timeout = Some(Instant::now());
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
