//! Telling others about the certificates' health: metrics, health endpoints and alerts.
//! All of it is derived from the same report as `status`.

pub mod alert;
mod endpoints;
mod metrics;
mod server;
mod textfile;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use self::textfile::Textfile;
use crate::engine::Handle;
use crate::health::{Health, Report, State};
use crate::model::{Problem, text};
use crate::os::sync::KeyedMutex;

const FILE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs for the daemon's life. Each part follows the config by itself, so none can hold up another.
pub async fn attend(handle: Handle) {
    tokio::join!(
        server::serve(handle.clone()),
        textfile::keep_fresh(handle.clone()),
        alert::heartbeat::keep_beating(handle.clone()),
        alert::keep_watch(handle)
    );
}

/// Runs when a one-shot's engine has ended, while the store is still open.
pub async fn conclude(handle: &Handle) {
    let mut textfile = Textfile::default();
    // First, because an alert can be slow; and again, to show that it failed.
    textfile.refresh(handle).await;
    let is_written = textfile.is_up_to_date();
    let mut heartbeat_failure = None;
    let (is_sent, _) = tokio::join!(
        alert::send_due(handle),
        alert::heartbeat::beat(handle, &mut heartbeat_failure)
    );
    if (!is_sent || heartbeat_failure.is_some()) && is_written {
        textfile.refresh(handle).await;
    }
}

fn declared(report: &Report) -> impl Iterator<Item = &Health> {
    report
        .certificates
        .iter()
        .filter(|health| health.state != State::Retired)
}

/// A share of the shortest lifetime, within bounds. With no certificate yet, it is the upper one.
fn share_of_life(report: &Report, divisor: u32, least: Duration, most: Duration) -> Duration {
    declared(report)
        .filter_map(Health::lifetime)
        .min()
        .map_or(most, |life| (life / divisor).clamp(least, most))
}

/// How soon to look again when nothing happens, since health also changes with the clock alone.
fn look_interval(report: &Report) -> Duration {
    share_of_life(
        report,
        60,
        Duration::from_millis(500),
        Duration::from_secs(300),
    )
}

/// Sets or clears a warning for `status` and the metrics, and logs it when it is news.
fn warn(handle: &Handle, subject: &str, earlier: &mut Option<String>, warning: Option<String>) {
    if *earlier != warning {
        warning
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        handle.shared().set_warning(subject, warning.clone());
        *earlier = warning;
    }
}

/// Gives work on a file a deadline. Its thread must keep the guard, so that a mount that hangs costs only one thread.
async fn with_deadline<T, F: Future<Output = Result<T, Problem>>>(
    path: PathBuf,
    work: impl FnOnce(OwnedMutexGuard<()>) -> F,
) -> Result<T, Problem> {
    static BUSY: LazyLock<KeyedMutex<PathBuf>> = LazyLock::new(KeyedMutex::default);
    let done = tokio::time::timeout(FILE_TIMEOUT, async {
        work(BUSY.lock(path.clone()).await).await
    })
    .await;
    done.unwrap_or_else(|_| {
        Err(Problem::from(format!(
            "the file system of {} did not answer within {}",
            text::path(&path),
            text::span(FILE_TIMEOUT)
        )))
    })
}

async fn sleep_or_never(pause: Option<Duration>) {
    match pause {
        Some(pause) => tokio::time::sleep(pause).await,
        None => std::future::pending().await,
    }
}
