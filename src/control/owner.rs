//! Being the owner of the state: the lock, the engine, and the socket for everyone else.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::server;
use crate::config::Config;
use crate::engine::{self, Handle, Mode, Shared};
use crate::health::Keeper;
use crate::state::Lock;
use crate::store::StoreError;

pub struct Owner {
    handle: Handle,
    engine: Option<JoinHandle<()>>,
    server: JoinHandle<()>,
    stop_server: CancellationToken,
    /// Last, so that it is released only after the store is closed.
    _lock: Lock,
}

impl Owner {
    pub async fn start(config: Arc<Config>, lock: Lock, mode: Mode) -> Result<Self, StoreError> {
        let shared =
            Shared::open(config, Some(Keeper { pid: std::process::id(), daemon: mode == Mode::Daemon })).await?;
        let listener =
            server::bind(&shared.cx.state.socket()).map_err(|error| StoreError::Unavailable(error.to_string()))?;
        let (handle, engine) = engine::start(shared, mode);
        let stop_server = CancellationToken::new();
        let server = tokio::spawn(server::serve(listener, handle.clone(), stop_server.clone()));
        Ok(Self { handle, engine: Some(engine), server, stop_server, _lock: lock })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Returns when the engine has ended, and says whether it did so in order.
    pub async fn ended(&mut self) -> bool {
        let Some(engine) = &mut self.engine else { return true };
        let result = engine.await;
        self.engine = None;
        result.is_ok()
    }

    /// Stops the engine if it still runs, and gives the state up.
    pub async fn close(mut self) {
        self.handle.stop();
        self.ended().await;
        let _ = std::fs::remove_file(self.handle.shared().cx.state.socket());
        self.stop_server.cancel();
        let _ = (&mut self.server).await;
    }
}
