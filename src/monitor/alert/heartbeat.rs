//! A dead daemon sends no alert. So a healthy host says so regularly, to a service that raises the alarm on silence.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::webhook;
use crate::engine::Handle;
use crate::monitor::{share_of_life, warn};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(in crate::monitor) async fn keep_beating(handle: Handle) {
    let mut warning = None;
    loop {
        let alert = handle.config().alert.clone();
        let mut pause = LONGEST_PAUSE;
        let mut has_beaten = false;
        if alert
            .as_ref()
            .is_some_and(|alert| alert.heartbeat.is_some())
        {
            // An engine that does not answer is not healthy, whatever it last reported.
            has_beaten = timeout(LONGEST_PAUSE, handle.ping()).await.is_ok()
                && beat(&handle, &mut warning).await;
            pause = share_of_life(&handle.report(), 60, Duration::from_secs(1), LONGEST_PAUSE);
        } else {
            warn(&handle, "heartbeat", &mut warning, None);
        }
        let end = Instant::now() + pause;
        while timeout_at(end, handle.changed()).await.is_ok() && handle.config().alert == alert {
            if !has_beaten
                && alert
                    .as_ref()
                    .is_some_and(|alert| alert.heartbeat.is_some())
            {
                // The first beat after a start or a recovery is not put off, and a busy host makes few reports.
                tokio::time::sleep(Duration::from_secs(1)).await;
                break;
            }
        }
    }
}

/// Says whether a heartbeat was due.
pub(in crate::monitor) async fn beat(handle: &Handle, warning: &mut Option<String>) -> bool {
    let config = handle.config();
    let Some((alert, url)) = config
        .alert
        .as_ref()
        .and_then(|alert| Some((alert, alert.heartbeat.as_ref()?)))
    else {
        return false;
    };
    if handle.report().healthy {
        handle.refresh_for_probe().await;
    }
    let is_healthy = handle.report().healthy;
    if is_healthy {
        warn(
            handle,
            "heartbeat",
            warning,
            webhook::beat(alert, url).await.err().map(String::from),
        );
    }
    is_healthy
}
