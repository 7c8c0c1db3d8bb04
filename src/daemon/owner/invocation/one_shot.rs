//! Owning the state for as long as one command lasts, because no daemon runs.

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Invocation;
use crate::command::{CommandError, CommandOutcome, Console, Progress, Submission};
use crate::config::Config;
use crate::daemon::owner::Owner;
use crate::engine::{Handle, Mode};
use crate::model::Problem;
use crate::monitor;
use crate::os::signals::Signals;
use crate::os::sync::{blocking, free_in_background};
use crate::store::files::{StateDir, StateLock};

/// Often enough for the spinner to look alive.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// Whose command an owner works for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// It has just read the config.
    ThisProcess,
    /// It may edit the config between its requests.
    Parent,
}

/// Runs an engine for this one request.
pub(super) async fn ask(
    invocation: &Invocation,
    lock: StateLock,
    submission: Submission,
) -> Result<CommandOutcome, CommandError> {
    let console = invocation.console;
    let work = |handle| ask_with_progress(handle, submission, console);
    let result = own(invocation.loaded()?, lock, Caller::ThisProcess, work).await;
    console.progress(None);

    let interrupted = || Problem::new("interrupted").with_fix("the next run goes on from here");
    Ok(result?.flatten().ok_or_else(interrupted)?)
}

/// The `Helper`'s side: owns the state until the command that started it hangs up.
pub async fn own_for_parent(invocation: &Invocation) -> Result<(), CommandError> {
    let config = invocation.loaded()?;
    let Some(lock) = StateDir::new(&config.state_dir).try_lock()? else {
        return Ok(());
    };

    let parent_ends = |_| {
        blocking(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            Ok::<_, Problem>(())
        })
    };
    own(config, lock, Caller::Parent, parent_ends).await?;
    Ok(())
}

/// `None` if the engine stopped first.
async fn ask_with_progress(
    handle: Handle,
    submission: Submission,
    console: &dyn Console,
) -> Option<CommandOutcome> {
    let (sender, progress) = watch::channel(Progress::default());
    let answer = handle.ask(submission, sender);

    tokio::pin!(answer);
    loop {
        tokio::select! {
            outcome = &mut answer => return outcome,
            () = sleep(PROGRESS_INTERVAL) => console.progress(Some(*progress.borrow())),
        }
    }
}

/// Runs the engine until `work` is done, and the requests of other commands are too. `None` if a
/// signal cut it off.
async fn own<T, F: Future<Output = T>>(
    config: Arc<Config>,
    lock: StateLock,
    caller: Caller,
    work: impl FnOnce(Handle) -> F,
) -> Result<Option<T>, Problem> {
    let mut signals =
        Signals::catch().map_err(|error| Problem::new(error).context("cannot catch signals"))?;

    let is_config_fresh = caller == Caller::ThisProcess;
    if is_config_fresh {
        for warning in &config.warnings {
            tracing::warn!("{}", warning.summary());
        }
    }

    let mut owner = Owner::start(config, lock, Mode::OneShot { is_config_fresh }).await?;
    let result = tokio::select! {
        result = work_and_drain(&mut owner, work) => Some(result),
        _ = signals.next() => None,
    };

    let memory = owner.handle().shared().hold_memory();
    owner.close().await;
    free_in_background(memory);
    Ok(result)
}

async fn work_and_drain<T, F: Future<Output = T>>(
    owner: &mut Owner,
    work: impl FnOnce(Handle) -> F,
) -> T {
    let result = work(owner.handle().clone()).await;
    owner.handle().drain();
    owner.ended().await;

    if owner.handle().shared().has_worked() {
        monitor::conclude(owner.handle()).await;
    }
    result
}

/// A child that owns another user's state for root, as that user, while this command lasts.
#[derive(Default)]
pub(super) struct Helper(RefCell<Option<Child>>);

impl Helper {
    /// Starts it, or starts it again if it has found the state locked and has ended.
    pub fn keep_running(&self, config: &Path) -> Result<(), Problem> {
        let mut child = self.0.borrow_mut();
        match child.as_mut().map(Child::try_wait) {
            Some(Ok(None)) => return Ok(()),
            Some(Ok(Some(status))) if !status.success() => {
                return Err(Problem::new(
                    "cannot open the state as the user who owns it",
                ));
            }
            _ => {}
        }

        let started = Command::new("/proc/self/exe")
            .args(["own-state", "--config"])
            .arg(config)
            .stdin(Stdio::piped())
            .spawn()
            .map_err(|error| {
                Problem::new(error).context("cannot start a process for the state's user")
            })?;
        *child = Some(started);
        Ok(())
    }

    /// `wait` closes the child's input, which ends it. It has stored everything once it is gone.
    pub fn stop(&self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.wait();
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop();
    }
}
