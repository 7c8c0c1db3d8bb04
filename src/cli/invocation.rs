//! Getting a command's request to the owner of the state: another process, or else this one.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::{CliError, Exit, log};
use crate::command::{Asked, Connection, Outcome, Progress, Request, Unanswered, status};
use crate::config::{Config, Rejected};
use crate::daemon::{Owner, discovery};
use crate::engine::Shared;
use crate::jobs::state_lock::is_same;
use crate::model::{CertificateName, Timestamp};
use crate::os::privileges;
use crate::os::signals::Signals;
use crate::store::files::{Lock, StateDir};
use crate::{config, engine};

/// How long a command waits for a lock whose holder does not answer: a backup or restore, or a slow start.
const TURN_LIMIT: Duration = Duration::from_secs(600);
/// `status` would rather read the snapshot than wait longer than this.
const STATUS_TURN_LIMIT: Duration = Duration::from_secs(5);
/// How long a command waits for the lock before it says so.
const SILENT_WAIT: Duration = Duration::from_secs(10);

pub struct Invocation {
    /// The main config file.
    pub config: PathBuf,
    started_at: Timestamp,
    loaded: RefCell<Option<Result<Arc<Config>, Rejected>>>,
    /// The child that owns the state for root, while this command lasts.
    helper: RefCell<Option<std::process::Child>>,
}

/// Who has the state.
pub(super) enum Turn {
    Other(Connection),
    Ours(Lock),
}

impl Invocation {
    pub(super) fn new(config: PathBuf) -> Self {
        let config = std::path::absolute(&config).unwrap_or(config);
        Self {
            config,
            started_at: crate::os::now(),
            loaded: RefCell::default(),
            helper: RefCell::default(),
        }
    }

    /// Reads the config afresh.
    pub fn load(&self) -> Result<Arc<Config>, CliError> {
        self.loaded.take();
        self.loaded()
    }

    /// The config as this command last read it.
    pub(super) fn loaded(&self) -> Result<Arc<Config>, CliError> {
        Ok(self.attempt_load()?)
    }

    /// Works whether or not a daemon runs. If this process becomes the owner, others are served meanwhile.
    pub async fn ask(&self, request: Request) -> Result<Outcome, CliError> {
        let mut asked = Asked {
            request,
            at: self.started_at,
            again: false,
        };
        // A command that changes something goes by the config as it is now; one that reads can do without.
        let state = match asked.request.only_reads() {
            true => self.state().await?,
            false => StateDir::new(&self.load()?.state_dir),
        };
        let is_status = matches!(asked.request, Request::Status { .. });
        let deadline = Instant::now()
            + if is_status {
                STATUS_TURN_LIMIT
            } else {
                TURN_LIMIT
            };
        loop {
            match self
                .turn(&state, deadline, !asked.request.only_reads())
                .await?
            {
                Turn::Ours(lock) if asked.request.only_reads() => {
                    return Ok(self.open(&lock).await?.read(asked.request).await.0);
                }
                Turn::Ours(lock) => return self.ask_own_engine(lock, asked).await,
                Turn::Other(mut connection) => {
                    let answer = connection.ask(&asked, show_progress).await;
                    log::progress(None);
                    match answer {
                        Ok(outcome) => return Ok(outcome),
                        Err(Unanswered::Gone) => asked.again = true,
                        Err(unanswered) => return Err(explain(unanswered, &state)),
                    }
                }
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// The health of these certificates, by the best means that this user has.
    /// Without `may_lock`, it never takes the state, even for a moment.
    pub(super) async fn status(
        &self,
        names: &[CertificateName],
        may_lock: bool,
    ) -> Result<Outcome, CliError> {
        let state = self.state().await?;
        state.format()?;
        let (config, config_errors) = match self.attempt_load() {
            Ok(config) => (Some(config), Vec::new()),
            Err(_) if is_denied(&self.config) => (None, Vec::new()),
            Err(rejected) => (
                None,
                rejected
                    .problems
                    .iter()
                    .map(|problem| problem.summary())
                    .collect(),
            ),
        };
        let request = Request::Status {
            names: names.to_vec(),
            config_errors: config_errors.clone(),
        };
        let mut store_error = None;
        match Connection::open(&state).await {
            Ok(mut connection) => {
                match connection
                    .ask(
                        &Asked {
                            request,
                            at: self.started_at,
                            again: false,
                        },
                        drop,
                    )
                    .await
                {
                    Ok(outcome) => return Ok(outcome),
                    Err(Unanswered::Gone | Unanswered::Denied) => {}
                    Err(unanswered) => store_error = Some(explain(unanswered, &state).message),
                }
            }
            Err(Unanswered::Gone | Unanswered::Denied)
                if !config_errors.is_empty() && state.lock_holder().is_none() =>
            {
                drop(self.loaded()?)
            }
            Err(Unanswered::Gone)
                if may_lock && config.is_some() && state.exists() && state.is_ours() =>
            {
                match self.ask(request).await {
                    Ok(outcome) => return Ok(outcome),
                    Err(failure) => {
                        store_error =
                            Some(failure.message).filter(|_| state.lock_holder().is_none());
                        state.format()?;
                    }
                }
            }
            Err(Unanswered::Gone | Unanswered::Denied) => {}
            Err(unanswered) => store_error = Some(explain(unanswered, &state).message),
        }

        // What this user may not read is not broken for that; the snapshot knows what it declares.
        let config =
            config.filter(|config| !config.set_aside.iter().any(|file| is_denied(&file.file)));
        if config.is_none() && !state.exists() {
            return Err(self.loaded().err().unwrap_or_else(|| {
                format!("cannot read all of {}", self.config.display()).into()
            }));
        }
        Ok(
            match status::view_from_outside(&state, config, names, (config_errors, store_error))
                .await
            {
                Ok(view) => Outcome {
                    report: Some(view.report(crate::os::now())),
                    ..Outcome::default()
                },
                Err(outcome) => *outcome,
            },
        )
    }

    /// Goes to the daemon even with a bad config, so that the daemon reports it too.
    pub(super) async fn reload_daemon(&self) -> Result<Outcome, CliError> {
        let state = self.state().await?;
        let asked = Asked {
            request: Request::Reload,
            at: self.started_at,
            again: false,
        };
        let mut connection = match Connection::open(&state).await {
            // The edit may have changed `state_dir` itself.
            Err(Unanswered::Gone) => match discovery::find(&self.config).await {
                Some(running) => Connection::open(&StateDir::new(&running)).await,
                None => Err(Unanswered::Gone),
            },
            other => other,
        };
        if connection
            .as_ref()
            .is_ok_and(|connection| !connection.is_daemon())
        {
            connection = Err(Unanswered::Gone);
        }
        let answer = async { connection?.ask(&asked, drop).await };
        answer.await.map_err(|unanswered| {
            self.loaded()
                .err()
                .unwrap_or_else(|| explain(unanswered, &state))
        })
    }

    /// The state directory, even if the config that names it is broken.
    pub(super) async fn state(&self) -> Result<StateDir, CliError> {
        Ok(StateDir::new(&match self.attempt_load() {
            Ok(config) => config.state_dir.clone(),
            Err(rejected) => match discovery::find(&self.config)
                .await
                .or(rejected.state_dir.clone())
            {
                Some(state_dir) => state_dir,
                None if self.config.exists() || is_denied(&self.config) => {
                    config::default_state_dir()
                }
                None => return Err(rejected.into()),
            },
        }))
    }

    /// Waits until the owner answers, or the lock is ours. `changes` is whether the owner's config must be ours.
    pub(super) async fn turn(
        &self,
        state: &StateDir,
        deadline: Instant,
        changes: bool,
    ) -> Result<Turn, CliError> {
        state.format()?;
        let (mut pause, mut tell_at) =
            (Duration::from_millis(2), Some(Instant::now() + SILENT_WAIT));
        loop {
            match Connection::open(state).await {
                Ok(connection) if !changes || is_same(connection.config(), &self.config) => {
                    return Ok(Turn::Other(connection));
                }
                Ok(connection) if connection.is_daemon() || connection.is_from_hook() => {
                    let (state, theirs) = (state.path().display(), connection.config().display());
                    return Err(CliError::misuse(format!(
                        "the certkeeper that owns {state} runs with the config {theirs}; use that one, or another `state_dir`"
                    )));
                }
                Ok(_) => {}
                Err(Unanswered::Gone) => {
                    self.loaded()?;
                    if privileges::foreign_owner(state.path()).is_some() {
                        self.keep_helper()?;
                    } else if let Some(lock) = state.try_lock()? {
                        return Ok(Turn::Ours(lock));
                    }
                }
                Err(unanswered) => return Err(explain(unanswered, state)),
            }
            if Instant::now() >= deadline {
                return Err(explain(Unanswered::Stuck, state));
            }
            if tell_at.take_if(|at| *at <= Instant::now()).is_some() {
                let holder = state
                    .lock_holder()
                    .map_or("another process".into(), |pid| format!("process {pid}"));
                tracing::warn!(
                    "waiting for {holder}, which has locked {}",
                    state.path().display()
                );
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    /// Opens the state to read it, with no engine.
    pub(super) async fn open(&self, _: &Lock) -> Result<Arc<Shared>, CliError> {
        Ok(Shared::open(self.loaded()?, None).await?)
    }

    /// The helper process's side: owns the state until the command that started it hangs up.
    pub(super) async fn own_for_parent(&self) -> Result<Exit, CliError> {
        let config = self.loaded()?;
        let Some(lock) = StateDir::new(&config.state_dir).try_lock()? else {
            return Ok(Exit::Success);
        };
        let parent_ends = tokio::task::spawn_blocking(|| {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink())
        });
        own(config, lock, false, |_| parent_ends).await?;
        Ok(Exit::Success)
    }

    /// Closing its input ends the helper process, which has stored everything once it is gone.
    pub(super) fn release_state(&self) {
        if let Some(mut helper) = self.helper.take() {
            let _ = helper.wait();
        }
    }

    async fn ask_own_engine(&self, lock: Lock, asked: Asked) -> Result<Outcome, CliError> {
        let ask = |handle: engine::Handle| async move {
            let (sender, progress) = watch::channel(Progress::default());
            let answer = handle.ask(asked, sender);
            tokio::pin!(answer);
            loop {
                tokio::select! {
                    outcome = &mut answer => break outcome,
                    () = tokio::time::sleep(Duration::from_millis(500)) => show_progress(*progress.borrow()),
                }
            }
        };
        let outcome = own(self.loaded()?, lock, true, ask).await;
        log::progress(None);
        outcome?
            .flatten()
            .map(Outcome::with_old_fields)
            .ok_or_else(|| {
                "interrupted; the next run goes on from here"
                    .to_owned()
                    .into()
            })
    }

    fn keep_helper(&self) -> Result<(), CliError> {
        let mut helper = self.helper.borrow_mut();
        match helper.as_mut().map(|child| child.try_wait()) {
            Some(Ok(None)) => return Ok(()),
            Some(Ok(Some(status))) if !status.success() => {
                return Err("cannot open the state as the user who owns it"
                    .to_owned()
                    .into());
            }
            _ => {}
        }
        let mut command = std::process::Command::new("/proc/self/exe");
        command
            .arg("own-state")
            .arg("--config")
            .arg(&self.config)
            .stdin(Stdio::piped());
        *helper =
            Some(command.spawn().map_err(|error| {
                format!("cannot start a process for the state's user: {error}")
            })?);
        Ok(())
    }

    fn attempt_load(&self) -> Result<Arc<Config>, Rejected> {
        self.loaded
            .borrow_mut()
            .get_or_insert_with(|| config::load(&self.config).map(Arc::new))
            .clone()
    }
}

impl Drop for Invocation {
    fn drop(&mut self) {
        self.release_state();
    }
}

/// Runs the engine until `work` is done and the passes of other commands are too. `None` if a signal cut it off.
async fn own<T, F: Future<Output = T>>(
    config: Arc<Config>,
    lock: Lock,
    is_fresh: bool,
    work: impl FnOnce(engine::Handle) -> F,
) -> Result<Option<T>, CliError> {
    let mut signals = Signals::catch().map_err(|error| format!("cannot catch signals: {error}"))?;
    config
        .warnings
        .iter()
        .filter(|_| is_fresh)
        .for_each(|warning| tracing::warn!("{}", warning.summary()));
    let mut owner = Owner::start(
        config,
        lock,
        engine::Mode::OneShot {
            is_config_fresh: is_fresh,
        },
    )
    .await?;
    let handle = owner.handle().clone();
    let finished = async {
        let result = work(handle.clone()).await;
        handle.drain();
        owner.ended().await;
        if handle.shared().has_worked() {
            crate::monitor::conclude(&handle).await;
        }
        result
    };
    let result = tokio::select! {
        result = finished => Some(result),
        _ = signals.next() => None,
    };
    drop(handle);
    owner.close().await;
    Ok(result)
}

fn show_progress(Progress { done, total }: Progress) {
    let spinner =
        ['|', '/', '-', '\\'][(crate::os::now().millis() / 500).unsigned_abs() as usize % 4];
    log::progress(Some(&if total == 0 {
        format!("{spinner} working")
    } else {
        format!("{spinner} {done} of {total} certificates done")
    }));
}

pub(super) fn explain(unanswered: Unanswered, state: &StateDir) -> CliError {
    let state = state.path().display();
    CliError::from(match unanswered {
        Unanswered::Gone => format!("no daemon is running for {state}"),
        Unanswered::Denied => {
            format!("{state} belongs to another user; run this command as that user, or with sudo")
        }
        Unanswered::Stuck => {
            format!("the certkeeper that owns {state} does not answer; if it is stuck, restart it")
        }
        Unanswered::Incompatible(message) => message,
    })
}

fn is_denied(path: &Path) -> bool {
    nix::unistd::access(path, nix::unistd::AccessFlags::R_OK)
        .is_err_and(|error| std::io::Error::from(error).kind() == ErrorKind::PermissionDenied)
}
