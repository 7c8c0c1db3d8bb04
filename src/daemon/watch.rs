//! Notices saved edits of the config.
//!
//! inotify only says when to look. Whether anything changed is decided by comparing surveys of the files.

mod alarm;
mod survey;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::time::ClockId;
use tokio::time::{Instant, sleep};

use self::alarm::Alarm;
use self::survey::Survey;

/// Longer than the gap within an editor's save, and short enough to feel immediate.
const QUIET: Duration = Duration::from_secs(1);
/// Edits that never pause, or a file that is never closed, are taken as they are after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often the files are looked at without inotify.
const POLL: Duration = Duration::from_secs(5);

/// Calls `on_change` each time the main file or `conf.d/` has changed and settled. It never returns.
pub async fn run(config: PathBuf, on_change: impl Fn()) {
    let first = survey(&config).await;
    // The config was read before the store was opened, and may have been edited since.
    let is_stale = process_start().is_some_and(|start| first.last_change > start);
    follow(
        &config,
        if is_stale { Survey::default() } else { first },
        on_change,
        Alarm::set,
    )
    .await;
}

async fn follow(
    config: &Path,
    mut known: Survey,
    on_change: impl Fn(),
    set_alarm: impl Fn(&Survey) -> io::Result<Alarm>,
) {
    let mut is_polling = false;
    loop {
        let mut alarm = match set_alarm(&known) {
            Ok(alarm) => Some(alarm),
            // What has gone since the survey is found by the next one.
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                if !std::mem::replace(&mut is_polling, true) {
                    tracing::warn!(
                        "cannot watch the config ({error}); looking at it every {POLL:?} instead"
                    );
                }
                None
            }
        };
        is_polling &= alarm.is_none();

        // The first look finds what happened before the alarm was set.
        let mut seen = survey(config).await;
        if seen == known {
            let rang = match &mut alarm {
                Some(alarm) => alarm.ring().await.is_ok(),
                None => false,
            };
            if !rang {
                sleep(POLL).await;
            }
            seen = survey(config).await;
        }
        // The alarm is set afresh even so: a link may have been replaced by one just like it.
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

/// Half a file can be valid, and would retire the certificates of the other half. So a writer is waited for, too.
async fn settle(config: &Path, mut last: Survey, mut alarm: Option<Alarm>) -> Survey {
    let began = Instant::now();
    loop {
        sleep(QUIET).await;
        let is_being_written = alarm.as_mut().is_some_and(Alarm::sees_a_writer);
        let seen = survey(config).await;
        if (seen == last && !is_being_written) || began.elapsed() >= PATIENCE {
            return seen;
        }
        last = seen;
    }
}

/// Since 1970. Up to a tick late, so that a config which was written just before the start is no edit.
fn process_start() -> Option<Duration> {
    const MILLIS_PER_TICK: u64 = 10;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks: u64 = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()?;
    let uptime = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    let boot = UNIX_EPOCH.elapsed().ok()?.checked_sub(uptime)?;
    Some(boot + Duration::from_millis((ticks + 1) * MILLIS_PER_TICK))
}

/// Off the runtime's thread, since `conf.d/` may hold very many files.
async fn survey(config: &Path) -> Survey {
    let config = config.to_owned();
    crate::os::sync::blocking(move || Ok(Survey::take(&config)))
        .await
        .unwrap_or_default()
}
