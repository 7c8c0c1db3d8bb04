//! `certkeeper run`: the engine, kept running, with all that serves it.

pub mod discovery;
mod guard;
mod mounts;
mod notify;
pub mod owner;
pub mod socket;
mod startup;
mod watch;

use std::sync::Arc;

use tokio::task::JoinSet;

pub use self::owner::Owner;
pub use self::watch::Baseline;
use crate::config::Config;
use crate::engine::Handle;
use crate::model::{Problem, text};
use crate::monitor;
use crate::os::signals::{Signal, Signals};

/// Why the daemon takes the state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    First,
    /// The state directory was deleted or replaced under the running engine.
    AfterLoss,
}

/// Why the daemon has stopped serving.
enum End {
    Signal,
    EngineEnded,
}

/// Returns after SIGTERM or SIGINT.
pub async fn run(mut config: Arc<Config>, baseline: Baseline) -> Result<(), Problem> {
    let mut signals = Signals::catch_for_daemon()
        .map_err(|error| Problem::new(error).context("cannot catch signals"))?;

    let mut start = Start::First;
    loop {
        let Some(mut owner) = become_owner(config, start, &mut signals).await? else {
            return Ok(());
        };

        let end = serve(&mut owner, &baseline, &mut signals).await;
        let loss = match end {
            End::Signal => None,
            End::EngineEnded => owner.loss().await,
        };
        if loss.is_none() {
            notify::stopping();
        }
        config = owner.handle().config();
        owner.close().await;

        match (end, loss) {
            (End::Signal, _) => break,
            (End::EngineEnded, Some(loss)) => tracing::error!("{loss}; starting again"),
            (End::EngineEnded, None) => {
                return Err(Problem::new("the engine ended unexpectedly")
                    .with_fix("the next start goes on from here"));
            }
        }
        start = Start::AfterLoss;
    }
    tracing::info!("stopped");
    Ok(())
}

/// `None` if a signal stops the daemon first. The config is taken by value, so that its memory is
/// freed when the engine reads a new one.
async fn become_owner(
    config: Arc<Config>,
    start: Start,
    signals: &mut Signals,
) -> Result<Option<Owner>, Problem> {
    let taking = async {
        if start == Start::AfterLoss {
            startup::await_return(&config).await;
        }
        startup::take_state(&config).await
    };
    tokio::pin!(taking);

    let mut is_config_old = start == Start::AfterLoss;
    let taken = loop {
        tokio::select! {
            taken = &mut taking => break taken?,
            signal = signals.next() => match signal {
                Signal::Stop => return Ok(None),
                Signal::Hangup => is_config_old = true,
            },
        }
    };

    if is_config_old || taken.has_waited {
        taken.owner.handle().reload();
    }
    Ok(Some(taken.owner))
}

async fn serve(owner: &mut Owner, baseline: &Baseline, signals: &mut Signals) -> End {
    let handle = owner.handle().clone();
    log_start(&handle.config());
    let mut tasks = start_tasks(&handle, baseline);

    let end = loop {
        tokio::select! {
            signal = signals.next() => match signal {
                Signal::Hangup => handle.reload(),
                Signal::Stop => break End::Signal,
            },
            _ = owner.ended() => break End::EngineEnded,
        }
    };
    tasks.shutdown().await;
    end
}

fn log_start(config: &Config) {
    tracing::info!(
        "certkeeper {} is looking after {} in {}",
        env!("CARGO_PKG_VERSION"),
        text::count(config.certificates.len(), "certificate"),
        config.state_dir.display()
    );
    for warning in &config.warnings {
        tracing::warn!("{}", warning.summary());
    }
}

/// What only a daemon runs beside its engine.
fn start_tasks(handle: &Handle, baseline: &Baseline) -> JoinSet<()> {
    let config = handle.config();
    let advertise = discovery::advertise_state_dir(config.path.clone(), config.state_dir.clone());

    let mut tasks = JoinSet::new();
    tasks.spawn(notify::run(handle.clone()));
    tasks.spawn(mounts::follow(handle.clone()));
    tasks.spawn(watch_while_wanted(handle.clone(), baseline.clone()));
    tasks.spawn(monitor::attend(handle.clone()));
    tasks.spawn(async {
        let _ = advertise.await;
    });
    tasks
}

/// Follows the `watch` key as it changes.
async fn watch_while_wanted(handle: Handle, baseline: Baseline) {
    loop {
        let path = handle.config().path.clone();
        let is_wanted = handle.config().watch;
        let key_changes = async {
            while handle.config().watch == is_wanted {
                handle.changed().await;
            }
        };
        tokio::select! {
            () = watch::run(path, baseline.clone(), || handle.reload()), if is_wanted => {}
            () = key_changes => {}
        }
    }
}
