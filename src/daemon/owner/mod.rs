//! Being the owner of the state: the lock, the engine, and the socket for everyone else.
//!
//! The owner is the daemon or, where none runs, a command. `invocation` is the command's side.

pub mod invocation;

use std::sync::Arc;
use std::time::Duration;
use std::{fs, process};

use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use self::invocation::{Invocation, Locking};
use super::{guard, socket};
use crate::config::Config;
use crate::engine::{self, Handle, Mode, Shared};
use crate::health::Keeper;
use crate::jobs::state_lock::LockFile;
use crate::os::sync::blocking;
use crate::store::db::StoreError;
use crate::store::files::{StateDir, StateLock};

/// A state directory that hangs must not keep the process from ending.
const UNLINK_LIMIT: Duration = Duration::from_secs(1);

pub struct Owner {
    handle: Handle,
    engine: Option<JoinHandle<()>>,
    /// Only a daemon has one. It gives the reason why the state directory was lost.
    guard: Option<JoinHandle<String>>,
    server: JoinHandle<()>,
    stop_server: CancellationToken,
    /// Last, so that it is released only after the store is closed.
    _lock: StateLock,
}

impl Owner {
    pub async fn start(
        config: Arc<Config>,
        lock: StateLock,
        mode: Mode,
    ) -> Result<Self, StoreError> {
        let state = StateDir::new(&config.state_dir);
        let lock_file = in_state(&state, LockFile::of).await?;
        let is_daemon = mode == Mode::Daemon;
        let keeper = is_daemon.then_some(Keeper {
            pid: process::id(),
            daemon: true,
        });

        let shared = Shared::open(config, keeper).await?;
        shared.cx.locked.get_or_init(|| lock_file.clone());
        let listener = in_state(&state, |state| socket::bind(&state.socket())).await??;
        let (handle, engine) = engine::start(shared, mode);

        let stop_server = CancellationToken::new();
        let (rebind, rebound) = mpsc::channel(1);
        let serve = socket::serve(listener, rebound, handle.clone(), stop_server.clone());
        let server = tokio::spawn(serve);

        let guard = if is_daemon {
            let guard = stop_when_lost(state, lock_file, rebind, handle.clone());
            Some(tokio::spawn(guard))
        } else {
            None
        };

        Ok(Self {
            handle,
            engine: Some(engine),
            guard,
            server,
            stop_server,
            _lock: lock,
        })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Returns when the engine has ended. It may be cancelled, and called again.
    pub async fn ended(&mut self) {
        if let Some(engine) = &mut self.engine {
            let _ = engine.await;
        }
        self.engine = None;
    }

    /// What became of the state directory, if that is why the engine has ended.
    pub async fn loss(&mut self) -> Option<String> {
        self.guard.take_if(|guard| guard.is_finished())?.await.ok()
    }

    /// Stops the engine if it still runs, and gives the state up.
    pub async fn close(mut self) {
        if let Some(guard) = self.guard.take() {
            guard.abort();
            let _ = guard.await;
        }
        self.handle.stop();
        self.ended().await;

        let cx = &self.handle.shared().cx;
        let socket = cx.state.socket();
        let unlink = cx.write_blocking(move || Ok(fs::remove_file(socket).is_ok()));
        let _ = timeout(UNLINK_LIMIT, unlink).await;

        self.stop_server.cancel();
        let _ = (&mut self.server).await;
    }
}

/// A state directory that hangs must not hold up this thread, which also answers signals.
async fn in_state<T: Send + 'static>(
    state: &StateDir,
    work: fn(&StateDir) -> T,
) -> Result<T, StoreError> {
    let state = state.clone();
    let result = blocking(move || Ok(work(&state))).await;
    result.map_err(StoreError::Failed)
}

/// Stops the engine once the state directory is no longer the one that was locked, and says why.
async fn stop_when_lost(
    state: StateDir,
    lock_file: LockFile,
    rebind: mpsc::Sender<UnixListener>,
    handle: Handle,
) -> String {
    let loss = guard::keep(state, lock_file, rebind).await;
    handle.stop();
    loss.to_string()
}
