//! `certkeeper run`: the engine, kept running, with all that serves it.

pub mod discovery;
pub mod guard;
mod mounts;
pub mod notify;
pub mod owner;
pub mod socket;
pub mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::owner::Owner;
use crate::command::Connection;
use crate::config::Config;
use crate::engine::{Handle, Mode};
use crate::jobs::state_lock;
use crate::model::{Problem, text};
use crate::os::signals::{Signal, Signals};
use crate::store::db::StoreError;
use crate::store::files::StateDir;

const LOCK_RETRY: Duration = Duration::from_millis(50);
const DISK_RETRY: Duration = Duration::from_secs(2);
/// How long a state directory that has vanished is waited for, before a new one is made.
const RETURN_LIMIT: Duration = Duration::from_secs(10);

/// Returns after SIGTERM or SIGINT.
pub async fn run(mut config: Arc<Config>) -> Result<(), Problem> {
    let mut signals =
        Signals::catch_for_daemon().map_err(|error| format!("cannot catch signals: {error}"))?;
    let mut was_lost = false;
    loop {
        let mut is_stale = was_lost;
        let mut owner = {
            let taking = take_state(&config, was_lost);
            tokio::pin!(taking);
            loop {
                tokio::select! {
                    taken = &mut taking => {
                        let (owner, has_waited) = taken?;
                        is_stale |= has_waited;
                        break owner;
                    }
                    signal = signals.next() => match signal {
                        Signal::Stop => return Ok(()),
                        Signal::Hangup => is_stale = true,
                    },
                }
            }
        };
        if is_stale {
            owner.handle().reload();
        }
        drop(config);
        let was_asked = serve(&mut owner, &mut signals).await;
        let loss = owner.loss().await.filter(|_| !was_asked);
        if loss.is_none() {
            notify::stopping();
        }
        config = owner.handle().config();
        owner.close().await;
        match loss {
            Some(loss) => tracing::error!("{loss}; starting again"),
            None if was_asked => break,
            None => {
                return Err(
                    "the engine ended unexpectedly; the next start goes on from here".into(),
                );
            }
        }
        was_lost = true;
    }
    tracing::info!("stopped");
    Ok(())
}

/// Returns when the engine has ended, or, with `true`, when a signal asks for that.
async fn serve(owner: &mut Owner, signals: &mut Signals) -> bool {
    let (handle, config) = (owner.handle().clone(), owner.handle().config());
    let (certificates, state) = (
        text::count(config.certificates.len(), "certificate"),
        config.state_dir.display(),
    );
    tracing::info!(
        "certkeeper {} is looking after {certificates} in {state}",
        env!("CARGO_PKG_VERSION")
    );
    config
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{}", warning.summary()));

    let mut helpers = JoinSet::new();
    helpers.spawn(notify::run(handle.clone()));
    helpers.spawn(mounts::follow(handle.clone()));
    helpers.spawn(watch_while_wanted(handle.clone()));
    helpers.spawn(crate::monitor::attend(handle.clone()));
    let shining = discovery::advertise_state_dir(config.path.clone(), config.state_dir.clone());
    helpers.spawn(async { drop(shining.await) });
    drop(config);

    let was_asked = loop {
        tokio::select! {
            signal = signals.next() => match signal {
                Signal::Hangup => handle.reload(),
                Signal::Stop => break true,
            },
            _ = owner.ended() => break false,
        }
    };
    helpers.shutdown().await;
    was_asked
}

/// A directory that is being moved or copied back must not be taken half done, or be replaced by an empty one.
async fn await_return(state: &StateDir) {
    let (began, mut earlier) = (Instant::now(), None);
    loop {
        sleep(DISK_RETRY / 2).await;
        let seen = state
            .exists()
            .then(|| state.folders().ok().map(|folders| folders.len()));
        if (seen.is_some() && seen == earlier) || (seen.is_none() && began.elapsed() > RETURN_LIMIT)
        {
            return;
        }
        earlier = seen;
    }
}

/// Waits for a one-shot, and for a disk that is full or read-only, and says whether it had to.
/// It holds no lock meanwhile, so that other commands get their own clear error.
async fn take_state(config: &Arc<Config>, was_lost: bool) -> Result<(Owner, bool), Problem> {
    let state = StateDir::new(&config.state_dir);
    if was_lost {
        await_return(&state).await;
    }
    let mut told = None;
    loop {
        state.format()?;
        let (reason, pause) = match state.try_lock() {
            Ok(Some(lock)) => {
                state_lock::claim(&state, &config.path).map_err(|other| other.to_string())?;
                match Owner::start(config.clone(), lock, Mode::Daemon).await {
                    Ok(owner) => return Ok((owner, told.is_some())),
                    Err(error @ StoreError::Newer { .. }) => return Err(error.into()),
                    Err(error) => (error.to_string(), DISK_RETRY),
                }
            }
            Ok(None)
                if Connection::open(&state)
                    .await
                    .is_ok_and(|owner| owner.is_daemon()) =>
            {
                return Err(Problem::from(format!(
                    "another certkeeper daemon is already running for {}",
                    state.path().display()
                )));
            }
            Ok(None) => (
                format!(
                    "waiting for the command that owns {} to finish",
                    state.path().display()
                ),
                LOCK_RETRY,
            ),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                return Err(error.into());
            }
            Err(error) => (error.to_string(), DISK_RETRY),
        };
        match told.replace(reason.clone()) {
            Some(earlier) if earlier == reason => {}
            _ if pause == LOCK_RETRY => tracing::info!("{reason}"),
            _ => tracing::error!("{reason}"),
        }
        sleep(pause).await;
    }
}

/// Follows the `watch` key as it changes.
async fn watch_while_wanted(handle: Handle) {
    loop {
        let (path, is_wanted) = (handle.config().path.clone(), handle.config().watch);
        let watching = async {
            if is_wanted {
                watch::run(path, || handle.reload()).await;
            }
            std::future::pending::<()>().await;
        };
        let key_changes = async {
            while handle.config().watch == is_wanted {
                handle.changed().await;
            }
        };
        tokio::select! {
            () = watching => {}
            () = key_changes => {}
        }
    }
}
