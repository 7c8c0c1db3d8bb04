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
use std::time::{Duration, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};
use tokio::time::{Instant, sleep};

use self::alarm::{Alarm, AlarmError};
use self::scan::Scan;
use crate::os::file;
use crate::os::sync::blocking;

/// Longer than the gap within an editor's save, and short enough to feel immediate.
const QUIET: Duration = Duration::from_secs(1);
/// Edits that never pause, or a file that is never closed, are taken as they are after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often the files are looked at without inotify.
const POLL: Duration = Duration::from_secs(5);

/// Calls `on_change` each time the main file or `conf.d/` has changed and settled. It never
/// returns.
pub(super) async fn run(config: PathBuf, on_change: impl Fn()) {
    let mut known = scan(&config).await;

    // The config was read before the store was opened, and may have been edited since. Any scan
    // differs from the empty one.
    let started = blocking(|| Ok(process_start())).await.ok().flatten();
    if started.is_some_and(|started| known.last_change > started) {
        known = Arc::default();
    }

    let alarms = Alarms::new(Alarm::set);
    follow(&config, known, on_change, alarms).await;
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

/// When this process started, since 1970. It is up to a tick late, so that a config which was
/// written just before the start is no edit. (The time in `os::procfs` is up to a second early.)
/// It blocks.
fn process_start() -> Option<Duration> {
    const MILLIS_PER_TICK: u64 = 10;
    /// The place of `starttime` among the fields that follow the program's name; see proc(5).
    const START_FIELD: usize = 19;
    const STAT_LIMIT: u64 = 4096;

    let stat = file::read_text(Path::new("/proc/self/stat"), STAT_LIMIT).ok()?;
    let (_, fields) = stat.rsplit_once(')')?;
    let ticks: u64 = fields.split_whitespace().nth(START_FIELD)?.parse().ok()?;

    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    let boot = UNIX_EPOCH.elapsed().ok()?.checked_sub(uptime)?;
    Some(boot + Duration::from_millis((ticks + 1) * MILLIS_PER_TICK))
}
