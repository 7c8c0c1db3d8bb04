//! Being the owner of the state: the lock, the engine, and the socket for everyone else.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{guard, socket};
use crate::config::Config;
use crate::engine;
use crate::engine::{Handle, Mode, Shared};
use crate::health::Keeper;
use crate::jobs::state_lock::LockFile;
use crate::store::db::StoreError;
use crate::store::files::{Lock, StateDir};

/// A state directory that hangs must not keep the process from ending.
const UNLINK_LIMIT: Duration = Duration::from_secs(1);

pub struct Owner {
    handle: Handle,
    engine: Option<JoinHandle<()>>,
    /// A daemon's. It ends, and stops the engine, when the state directory is no longer the one that was locked.
    guard: Option<JoinHandle<String>>,
    server: JoinHandle<()>,
    stop_server: CancellationToken,
    /// Last, so that it is released only after the store is closed.
    _lock: Lock,
}

impl Owner {
    pub async fn start(config: Arc<Config>, lock: Lock, mode: Mode) -> Result<Self, StoreError> {
        let state = StateDir::new(&config.state_dir);
        let lock_file = LockFile::of(&state);
        let keeper = (mode == Mode::Daemon).then_some(Keeper {
            pid: std::process::id(),
            daemon: true,
        });
        let shared = Shared::open(config, keeper).await?;
        shared.cx.locked.get_or_init(|| lock_file.clone());
        let listener = socket::bind(&state.socket())
            .map_err(|error| StoreError::Unavailable(error.to_string()))?;
        let (handle, engine) = engine::start(shared, mode);
        let (stop_server, (rebound, listeners)) = (CancellationToken::new(), mpsc::channel(1));
        let server = tokio::spawn(socket::serve(
            listener,
            listeners,
            handle.clone(),
            stop_server.clone(),
        ));
        let guard = keeper.map(|_| {
            let handle = handle.clone();
            tokio::spawn(async move {
                let lost = guard::keep(state, lock_file, rebound).await;
                handle.stop();
                lost
            })
        });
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

    /// Returns when the engine has ended, and says whether it did so in order.
    pub async fn ended(&mut self) -> bool {
        let Some(engine) = &mut self.engine else {
            return true;
        };
        let result = engine.await;
        self.engine = None;
        result.is_ok()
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
        let _ = tokio::time::timeout(
            UNLINK_LIMIT,
            cx.write_blocking(move || Ok(std::fs::remove_file(socket).is_ok())),
        )
        .await;
        self.stop_server.cancel();
        let _ = (&mut self.server).await;
    }
}
