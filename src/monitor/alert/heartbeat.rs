//! A dead daemon sends no alert. So a healthy host says so regularly, to a service that raises the
//! alarm on silence.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::sender::until_edited;
use super::webhook;
use crate::config::Alert;
use crate::engine::Handle;
use crate::monitor::scale::share_of_lifetime;
use crate::monitor::warning::Warning;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Heartbeat {
    warning: Warning,
}

impl Heartbeat {
    pub fn new() -> Self {
        Self {
            warning: Warning::about("heartbeat"),
        }
    }

    pub async fn keep_beating(mut self, handle: Handle) {
        loop {
            let alert = handle.config().alert.clone();
            if alert.as_ref().is_none_or(|alert| alert.heartbeat.is_none()) {
                self.warning.set(&handle, None);
                until_edited(&handle, alert.as_ref()).await;
                continue;
            }

            // An engine that does not answer is not healthy, whatever it last reported.
            let does_answer = timeout(LONGEST_PAUSE, handle.ping()).await.is_ok();
            let has_beaten = does_answer && self.beat(&handle).await;

            let pause = share_of_lifetime(&handle.report(), 60, SHORTEST_PAUSE..=LONGEST_PAUSE);
            let next_beat = Instant::now() + pause;
            if has_beaten {
                let _ = timeout_at(next_beat, until_edited(&handle, alert.as_ref())).await;
            } else if timeout_at(next_beat, handle.changed()).await.is_ok() {
                // The first beat after a start or a recovery is not put off. The short pause keeps
                // a busy host from making a report for each change.
                sleep(SHORTEST_PAUSE).await;
            }
        }
    }

    /// Says whether a heartbeat was due.
    pub async fn beat(&mut self, handle: &Handle) -> bool {
        let config = handle.config();
        let Some(
            alert @ Alert {
                heartbeat: Some(url),
                ..
            },
        ) = &config.alert
        else {
            return false;
        };

        if handle.report().healthy {
            handle.refresh_for_probe().await;
        }
        if !handle.report().healthy {
            return false;
        }

        let sent = webhook::beat(alert, url).await;
        self.warning.set(handle, sent.err());
        true
    }

    pub fn has_failed(&self) -> bool {
        self.warning.is_set()
    }
}
