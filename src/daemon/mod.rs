//! `certkeeper run`: the engine, kept running, with all that serves it.

pub mod notify;
pub mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::config::Config;
use crate::control::signals::{Signal, Signals};
use crate::control::{Connection, Owner, beacon};
use crate::engine::{Handle, Mode};
use crate::model::text;
use crate::state::StateDir;
use crate::store::StoreError;

const LOCK_RETRY: Duration = Duration::from_millis(50);
const DISK_RETRY: Duration = Duration::from_secs(2);

/// Returns after SIGTERM or SIGINT.
pub async fn run(config: Arc<Config>) -> Result<(), String> {
    let mut signals = Signals::catch().map_err(|error| format!("cannot catch signals: {error}"))?;
    let mut is_stale = false;
    let mut owner = {
        let taking = take_state(&config);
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
    let handle = owner.handle().clone();
    let (certificates, state) = (text::count(config.certificates.len(), "certificate"), config.state_dir.display());
    tracing::info!("certkeeper {} is looking after {certificates} in {state}", env!("CARGO_PKG_VERSION"));
    if is_stale {
        handle.reload();
    }

    let mut helpers = JoinSet::new();
    helpers.spawn(notify::run(handle.clone()));
    helpers.spawn(watch_while_wanted(handle.clone()));
    helpers.spawn(crate::monitor::attend(handle.clone()));
    let shining = beacon::shine(config.path.clone(), config.state_dir.clone());
    helpers.spawn(async { drop(shining.await) });
    drop(config);

    let result = loop {
        tokio::select! {
            signal = signals.next() => match signal {
                Signal::Hangup => handle.reload(),
                Signal::Stop => break Ok(()),
            },
            _ = owner.ended() => break Err("the engine ended unexpectedly; the next start goes on from here".into()),
        }
    };
    notify::stopping();
    helpers.shutdown().await;
    drop(handle);
    owner.close().await;
    tracing::info!("stopped");
    result
}

/// Waits for a one-shot, and for a disk that is full or read-only, and says whether it had to.
/// It holds no lock meanwhile, so that other commands get their own clear error.
async fn take_state(config: &Arc<Config>) -> Result<(Owner, bool), String> {
    let state = StateDir::new(&config.state_dir);
    let mut told = None;
    loop {
        state.format()?;
        let (reason, pause) = match state.try_lock() {
            Ok(Some(lock)) => match Owner::start(config.clone(), lock, Mode::Daemon).await {
                Ok(owner) => return Ok((owner, told.is_some())),
                Err(error @ StoreError::Newer { .. }) => return Err(error.into()),
                Err(error) => (error.to_string(), DISK_RETRY),
            },
            Ok(None) if Connection::open(&state).await.is_ok_and(|owner| owner.is_daemon()) => {
                return Err(format!("another certkeeper daemon is already running for {}", state.path().display()));
            }
            Ok(None) => (format!("waiting for the command that owns {} to finish", state.path().display()), LOCK_RETRY),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Err(error.into()),
            Err(error) => (error.to_string(), DISK_RETRY),
        };
        match told.replace(reason.clone()) {
            Some(earlier) if earlier == reason => {}
            _ if pause == LOCK_RETRY => tracing::info!("{reason}"),
            _ => tracing::error!("{reason}"),
        }
        tokio::time::sleep(pause).await;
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
