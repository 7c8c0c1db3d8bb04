//! Something that has failed, and its back-off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Timestamp, Wait};

/// Failures to issue, since the last success.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IssuanceFailure {
    #[serde(rename = "trouble")]
    pub retry: RetryState,
    /// The directories that failed in this round of fallbacks, in order.
    pub tried: Vec<String>,
    /// Whether an order was spent in vain since the last edit.
    pub wasted_order: bool,
}

/// Something that failed, and when it is tried again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RetryState {
    pub error: String,
    /// Failures in a row.
    pub count: u32,
    /// The first of them.
    pub since: Timestamp,
    pub wait: Wait,
    /// The settings and content that failed. When they change, the wait is over.
    #[serde(rename = "about")]
    pub inputs: Fingerprint,
}

impl RetryState {
    /// The trouble after one more failure. `pause` turns the count into the back-off.
    pub fn after(
        earlier: Option<&Self>,
        error: &str,
        about: Fingerprint,
        now: Timestamp,
        pause: impl FnOnce(u32) -> Duration,
    ) -> Self {
        let count = earlier
            .filter(|it| it.inputs == about)
            .map_or(1, |it| it.count.saturating_add(1));
        Self {
            error: super::text::one_line(error, 2000),
            count,
            since: earlier.map_or(now, |it| it.since.min(now)),
            wait: Wait::new(now, pause(count)),
            inputs: about,
        }
    }

    /// Ends the wait.
    pub fn clear_backoff(&mut self) {
        self.wait.until = self.wait.since;
    }

    pub fn is_backoff_cleared(&self) -> bool {
        self.wait.until <= self.wait.since
    }
}
