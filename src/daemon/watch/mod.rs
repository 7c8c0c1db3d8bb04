//! Notices saved edits of the config.
//!
//! inotify only says when to look. Whether anything has changed is decided by comparing two scans
//! of the files.

mod alarm;
mod scan;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use self::alarm::{Alarm, AlarmError};
use self::scan::Scan;
use crate::os::sync::blocking;

/// Longer than the gap within an editor's save, and short enough to feel immediate.
const QUIET: Duration = Duration::from_secs(1);
/// Edits that never pause, or a file that is never closed, are taken as they are after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often the files are looked at without inotify.
const POLL: Duration = Duration::from_secs(5);

/// The config's files as they were just before they were read. Their times could not tell an edit
/// that follows the reading at once, since they go by a coarse clock.
#[derive(Clone)]
pub struct Baseline(Arc<Scan>);

impl Baseline {
    /// It blocks.
    pub fn take(config: &Path) -> Self {
        Self(Arc::new(Scan::take(config)))
    }
}

/// Calls `on_change` each time the main file or `conf.d/` has changed and settled. It never
/// returns.
pub(super) async fn run(config: PathBuf, baseline: Baseline, on_change: impl Fn()) {
    follow(&config, baseline.0, on_change, Alarms::new(Alarm::set)).await;
}

async fn follow(config: &Path, mut known: Arc<Scan>, on_change: impl Fn(), mut alarms: Alarms) {
    loop {
        // The alarm is set afresh even after no change: a link may have been replaced by one just
        // like it.
        let mut alarm = alarms.set(&known).await;

        // The first look finds what happened before the alarm was set.
        let mut seen = scan(config).await;
        if seen == known {
            ring_or_poll(alarm.as_mut()).await;
            seen = scan(config).await;
        }
        if seen == known {
            continue;
        }

        let settled = settle(config, seen, alarm).await;
        if settled.files != known.files {
            on_change();
        }
        known = settled;
    }
}

async fn ring_or_poll(alarm: Option<&mut Alarm>) {
    if let Some(alarm) = alarm
        && alarm.ring().await.is_ok()
    {
        return;
    }
    sleep(POLL).await;
}

/// Waits until the files have stayed the same for a moment. Half a file can be valid, and would
/// retire the certificates of the other half, so a writer is waited for too.
async fn settle(config: &Path, mut last: Arc<Scan>, mut alarm: Option<Alarm>) -> Arc<Scan> {
    let began = Instant::now();
    loop {
        sleep(QUIET).await;
        let is_being_written = alarm.as_mut().is_some_and(Alarm::sees_a_writer);
        let seen = scan(config).await;
        if (seen == last && !is_being_written) || began.elapsed() >= PATIENCE {
            return seen;
        }
        last = seen;
    }
}

async fn scan(config: &Path) -> Arc<Scan> {
    let config = config.to_owned();
    let scan = blocking(move || Ok(Scan::take(&config))).await;
    Arc::new(scan.unwrap_or_default())
}

/// Sets one alarm after another, and warns once for each stretch in which that fails.
struct Alarms {
    /// It blocks.
    set: fn(&Scan) -> Result<Alarm, AlarmError>,
    has_warned: bool,
}

impl Alarms {
    fn new(set: fn(&Scan) -> Result<Alarm, AlarmError>) -> Self {
        Self {
            set,
            has_warned: false,
        }
    }

    async fn set(&mut self, scan: &Arc<Scan>) -> Option<Alarm> {
        let set = self.set;
        let scan = scan.clone();
        match blocking(move || Ok(set(&scan))).await.ok()? {
            Ok(alarm) => {
                self.has_warned = false;
                return Some(alarm);
            }
            // What has gone since the scan is found by the next one.
            Err(AlarmError::Vanished) => {}
            Err(_) if self.has_warned => {}
            Err(error) => {
                self.has_warned = true;
                tracing::warn!(
                    "cannot watch the config ({error}); looking at it every {POLL:?} instead"
                );
            }
        }
        None
    }
}
