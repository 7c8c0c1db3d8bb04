//! Waiting for a turn at the state: until its owner answers, or its lock is ours.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Invocation;
use crate::command::{CommandError, Connection, ConnectionError};
use crate::jobs::state_lock::is_same;
use crate::model::Problem;
use crate::os::privileges;
use crate::store::files::{StateDir, StateLock};

/// How long a command waits for the lock before it says so.
const SILENT_WAIT: Duration = Duration::from_secs(10);
/// Most owners are about to listen or to end, so the first pauses are short.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Any owner will do.
    Read,
    /// The owner must run with this command's config.
    Change,
}

/// Who has the state.
pub(super) enum Turn {
    Other(Connection),
    Ours(StateLock),
}

pub(super) async fn wait(
    invocation: &Invocation,
    state: &StateDir,
    purpose: Purpose,
    deadline: Instant,
) -> Result<Turn, CommandError> {
    state.format()?;

    let mut pause = FIRST_PAUSE;
    let mut warn_at = Some(Instant::now() + SILENT_WAIT);
    loop {
        if let Some(turn) = try_turn(invocation, state, purpose).await? {
            return Ok(turn);
        }
        if Instant::now() >= deadline {
            return Err(ConnectionError::Stuck.explain(state).into());
        }
        if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
            warn_of_wait(state);
        }

        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn try_turn(
    invocation: &Invocation,
    state: &StateDir,
    purpose: Purpose,
) -> Result<Option<Turn>, CommandError> {
    let connection = match Connection::open(state).await {
        Ok(connection) => connection,
        Err(ConnectionError::Gone) => return try_to_own(invocation, state),
        Err(error) => return Err(error.explain(state).into()),
    };

    if purpose == Purpose::Read || is_same(connection.config(), &invocation.config) {
        return Ok(Some(Turn::Other(connection)));
    }

    // A command with another config ends by itself, unless it is waiting for this very process.
    if connection.is_daemon() || connection.is_from_hook() {
        let problem = Problem::new(format!(
            "the certkeeper that owns {} runs with the config {}",
            state.path().display(),
            connection.config().display()
        ));
        return Err(CommandError::misuse(
            problem.with_fix("use that one, or another `state_dir`"),
        ));
    }
    Ok(None)
}

fn try_to_own(invocation: &Invocation, state: &StateDir) -> Result<Option<Turn>, CommandError> {
    // An owner needs a good config.
    invocation.loaded()?;

    if privileges::foreign_owner(state.path()).is_some() {
        invocation.helper.keep_running(&invocation.config)?;
        return Ok(None);
    }
    Ok(state.try_lock()?.map(Turn::Ours))
}

fn warn_of_wait(state: &StateDir) {
    let holder = match state.lock_holder() {
        Some(pid) => format!("process {pid}"),
        None => "another process".into(),
    };
    let state = state.path().display();
    tracing::warn!("waiting for {holder}, which has locked {state}");
}
