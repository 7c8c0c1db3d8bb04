//! One run of a command, and how its requests get to the owner of the state: another process, or
//! else this one. The submodules are the things that take more than one request.

pub mod backup;
mod one_shot;
pub mod restore;
pub mod revoke;
pub mod saving;
pub mod sites;
mod status;
mod turn;
pub mod wait;

use std::cell::RefCell;
use std::mem;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::io::Errno;
use tokio::time::{Instant, sleep};

use self::one_shot::Helper;
pub use self::one_shot::own_for_parent;
pub use self::status::Locking;
use self::turn::{Purpose, Turn};
use crate::command::{
    CommandError, CommandOutcome, Connection, ConnectionError, Console, Request, Submission,
};
use crate::config::{self, Config, Rejected};
use crate::daemon::discovery;
use crate::engine::Shared;
use crate::model::Timestamp;
use crate::os;
use crate::os::sync::free_in_background;
use crate::store::files::{StateDir, StateLock};

/// How long a command waits for a lock whose holder does not answer: a backup, a restore, or a
/// slow start.
const TURN_LIMIT: Duration = Duration::from_secs(600);
/// `status` would rather read the snapshot than wait longer than this.
const STATUS_TURN_LIMIT: Duration = Duration::from_secs(5);
/// Gives an owner that has hung up the time to release its lock.
const RESEND_PAUSE: Duration = Duration::from_millis(10);

pub struct Invocation {
    /// The main config file.
    pub config: PathBuf,
    pub console: &'static dyn Console,
    started_at: Timestamp,
    loaded: RefCell<Option<Result<Arc<Config>, Rejected>>>,
    helper: Helper,
}

impl Invocation {
    pub fn new(config: PathBuf, console: &'static dyn Console) -> Self {
        Self {
            config: path::absolute(&config).unwrap_or(config),
            console,
            started_at: os::now(),
            loaded: RefCell::default(),
            helper: Helper::default(),
        }
    }

    /// For a process that is about to end, and need not free a large config piece by piece.
    pub fn end(self) {
        mem::forget(self.loaded.take());
    }

    /// Reads the config afresh.
    pub fn load(&self) -> Result<Arc<Config>, CommandError> {
        self.loaded.take();
        self.loaded()
    }

    /// The config as this command last read it.
    pub fn loaded(&self) -> Result<Arc<Config>, CommandError> {
        self.try_load().map_err(CommandError::bad_config)
    }

    /// The state directory, even if the config that names it is broken.
    pub async fn state(&self) -> Result<StateDir, CommandError> {
        let rejected = match self.try_load() {
            Ok(config) => return Ok(StateDir::new(&config.state_dir)),
            Err(rejected) => rejected,
        };

        let advertised = discovery::find(&self.config).await;
        if let Some(state_dir) = advertised.as_ref().or(rejected.state_dir.as_ref()) {
            return Ok(StateDir::new(state_dir));
        }
        if self.config.exists() || is_denied(&self.config) {
            return Ok(StateDir::new(&config::default_state_dir()));
        }
        Err(CommandError::bad_config(rejected))
    }

    /// Fails if the state's owner is of another release. Every request does too, so this is for a
    /// command that changes or prints something before its first request.
    pub async fn check_release(&self) -> Result<(), CommandError> {
        let Ok(state) = self.state().await else {
            return Ok(());
        };
        match Connection::open(&state).await {
            Err(error @ ConnectionError::OtherRelease { .. }) => Err(error.explain(&state).into()),
            _ => Ok(()),
        }
    }

    /// Works whether or not a daemon runs. If this process becomes the owner, it serves other
    /// commands meanwhile.
    pub async fn ask(&self, request: Request) -> Result<CommandOutcome, CommandError> {
        let purpose = if request.only_reads() {
            Purpose::Read
        } else {
            Purpose::Change
        };
        // A change goes by the config as it is now. A reader can do without one.
        let state = match purpose {
            Purpose::Read => self.state().await?,
            Purpose::Change => StateDir::new(&self.load()?.state_dir),
        };
        let deadline = match request {
            Request::Status { .. } => Instant::now() + STATUS_TURN_LIMIT,
            _ => Instant::now() + TURN_LIMIT,
        };

        let mut submission = self.submit(request);
        loop {
            let connection = match turn::wait(self, &state, purpose, deadline).await? {
                Turn::Ours(lock) => return self.answer_as_owner(lock, submission).await,
                Turn::Other(connection) => connection,
            };

            let show = |progress| self.console.progress(Some(progress));
            let answer = connection.ask(&submission, show).await;
            self.console.progress(None);
            match answer {
                Ok(outcome) => return Ok(outcome),
                Err(ConnectionError::Gone) => submission.is_resent = true,
                Err(error) => return Err(error.explain(&state).into()),
            }
            sleep(RESEND_PAUSE).await;
        }
    }

    /// Goes to the daemon even with a bad config, so that the daemon reports it too.
    pub async fn reload_daemon(&self) -> Result<CommandOutcome, CommandError> {
        let state = self.state().await?;
        let error = match self.send_reload(&state).await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };

        if !matches!(error, ConnectionError::OtherRelease { .. }) {
            // A bad config is the more likely reason why no daemon was found.
            self.loaded()?;
        }
        Err(error.explain(&state).into())
    }

    async fn send_reload(&self, state: &StateDir) -> Result<CommandOutcome, ConnectionError> {
        let mut connection = Connection::open(state).await;
        // The edit may have changed `state_dir` itself.
        if matches!(connection, Err(ConnectionError::Gone))
            && let Some(state_dir) = discovery::find(&self.config).await
        {
            connection = Connection::open(&StateDir::new(&state_dir)).await;
        }

        let connection = connection?;
        if !connection.is_daemon() {
            return Err(ConnectionError::Gone);
        }
        connection.ask(&self.submit(Request::Reload), drop).await
    }

    async fn answer_as_owner(
        &self,
        lock: StateLock,
        submission: Submission,
    ) -> Result<CommandOutcome, CommandError> {
        if !submission.request.only_reads() {
            return one_shot::ask(self, lock, submission).await;
        }

        let shared = self.open(&lock).await?;
        let (outcome, _) = shared.read(submission.request).await;

        let memory = shared.hold_memory();
        drop(shared);
        free_in_background(memory);
        Ok(outcome)
    }

    /// Opens the state to read it, with no engine.
    async fn open(&self, _proof: &StateLock) -> Result<Arc<Shared>, CommandError> {
        Ok(Shared::open(self.loaded()?, None).await?)
    }

    fn submit(&self, request: Request) -> Submission {
        Submission {
            request,
            started_at: self.started_at,
            is_resent: false,
        }
    }

    fn try_load(&self) -> Result<Arc<Config>, Rejected> {
        self.loaded
            .borrow_mut()
            .get_or_insert_with(|| config::load(&self.config).map(Arc::new))
            .clone()
    }
}

/// Whether this user lacks the right to read a file.
fn is_denied(path: &Path) -> bool {
    matches!(
        access(path, Access::READ_OK),
        Err(Errno::ACCESS | Errno::PERM)
    )
}
