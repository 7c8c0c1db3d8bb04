//! How a daemon takes the state: it waits for a one-shot, and for a disk that is full or read-only.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::owner::Owner;
use crate::command;
use crate::config::Config;
use crate::engine::Mode;
use crate::jobs::state_lock;
use crate::model::Problem;
use crate::os::file::FileError;
use crate::os::sync::blocking;
use crate::store::db::StoreError;
use crate::store::files::{StateDir, StateLock};

/// Short, so that the daemon follows a one-shot with no gap that anyone would notice.
const LOCK_RETRY: Duration = Duration::from_millis(50);
/// A disk takes a person to repair, and each try opens the store.
const DISK_RETRY: Duration = Duration::from_secs(2);
/// How long a state directory that is coming back must stay the same to count as whole.
const RETURN_QUIET: Duration = Duration::from_secs(1);
/// How long a state directory that has vanished is waited for, before a new one is made.
const RETURN_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Taken {
    pub owner: Owner,
    /// If so, the config may have been edited meanwhile.
    pub has_waited: bool,
}

/// Why the state cannot be taken yet.
#[derive(PartialEq)]
enum Obstacle {
    OneShot,
    Disk(Problem),
}

/// No lock is held between the tries, so that other commands get their own clear error.
pub(super) async fn take_state(config: &Arc<Config>) -> Result<Taken, Problem> {
    let state = StateDir::new(&config.state_dir);
    let mut last_obstacle = None;
    loop {
        let obstacle = match try_to_take(config, &state).await? {
            Ok(owner) => {
                return Ok(Taken {
                    owner,
                    has_waited: last_obstacle.is_some(),
                });
            }
            Err(obstacle) => obstacle,
        };

        if last_obstacle.as_ref() != Some(&obstacle) {
            obstacle.log(&state);
        }
        sleep(obstacle.pause()).await;
        last_obstacle = Some(obstacle);
    }
}

/// The outer error is one that no waiting can cure.
async fn try_to_take(
    config: &Arc<Config>,
    state: &StateDir,
) -> Result<Result<Owner, Obstacle>, Problem> {
    let lock = match lock_and_claim(config, state).await? {
        Ok(Some(lock)) => lock,
        Ok(None) if command::is_daemon_running(state).await => {
            return Err(Problem::new(format!(
                "another certkeeper daemon is already running for {}",
                state.path().display()
            )));
        }
        Ok(None) => return Ok(Err(Obstacle::OneShot)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error.into()),
        Err(error) => return Ok(Err(Obstacle::Disk(error.into()))),
    };

    match Owner::start(config.clone(), lock, Mode::Daemon).await {
        Ok(owner) => Ok(Ok(owner)),
        Err(error @ StoreError::Newer { .. }) => Err(error.into()),
        Err(error) => Ok(Err(Obstacle::Disk(error.into()))),
    }
}

/// Gives the result of locking, unless the state is a newer release's or another config's.
async fn lock_and_claim(
    config: &Config,
    state: &StateDir,
) -> Result<Result<Option<StateLock>, FileError>, Problem> {
    let state = state.clone();
    let config = config.path.clone();
    blocking(move || {
        state.format()?;
        let lock = state.try_lock();
        if matches!(lock, Ok(Some(_))) {
            state_lock::claim(&state, &config)?;
        }
        Ok(lock)
    })
    .await
}

impl Obstacle {
    fn log(&self, state: &StateDir) {
        match self {
            Self::OneShot => tracing::info!(
                "waiting for the command that owns {} to finish",
                state.path().display()
            ),
            Self::Disk(problem) => tracing::error!("{problem}"),
        }
    }

    fn pause(&self) -> Duration {
        match self {
            Self::OneShot => LOCK_RETRY,
            Self::Disk(_) => DISK_RETRY,
        }
    }
}

/// How much of the state directory is there.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Missing,
    Unreadable,
    Certificates(usize),
}

/// A directory that is being moved or copied back must not be taken half done, or be replaced by
/// an empty one.
pub(super) async fn await_return(config: &Config) {
    let began = Instant::now();
    let mut earlier = Extent::Missing;
    loop {
        sleep(RETURN_QUIET).await;
        let state = StateDir::new(&config.state_dir);
        let extent = blocking(move || Ok(measure(&state))).await;
        let extent = extent.unwrap_or(Extent::Unreadable);

        let is_over = match extent {
            Extent::Missing => began.elapsed() > RETURN_LIMIT,
            _ => extent == earlier,
        };
        if is_over {
            return;
        }
        earlier = extent;
    }
}

fn measure(state: &StateDir) -> Extent {
    if !state.exists() {
        return Extent::Missing;
    }
    match state.folders() {
        Ok(folders) => Extent::Certificates(folders.len()),
        Err(_) => Extent::Unreadable,
    }
}
