//! Watches over a daemon's lock and socket, which anyone with the right can delete or replace
//! under it.

use std::convert::Infallible;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::socket;
use crate::jobs::state_lock::{Inode, LockFile, inode};
use crate::model::Problem;
use crate::os::sync::blocking;
use crate::store::files::StateDir;

/// Each look costs an idle daemon a wake-up and two system calls.
const POLL: Duration = Duration::from_secs(3);
/// An `rm -r` that is under way must not find a new socket in its way.
const QUIET: Duration = Duration::from_millis(500);

/// Makes the socket again whenever it has gone, and hands it to `listeners`. Returns what has
/// happened once the lock is no longer the one that was taken.
pub async fn keep(
    state: StateDir,
    lock: LockFile,
    listeners: mpsc::Sender<UnixListener>,
) -> String {
    let Err(loss) = Guard { state, lock }.keep_socket(&listeners).await;
    loss.to_string()
}

struct Guard {
    state: StateDir,
    lock: LockFile,
}

/// A socket that was made again.
struct Rebound {
    listener: UnixListener,
    inode: Option<Inode>,
}

impl Guard {
    async fn keep_socket(
        &self,
        listeners: &mpsc::Sender<UnixListener>,
    ) -> Result<Infallible, Problem> {
        let state = self.state.clone();
        let mut own = blocking(move || Ok(socket_inode(&state))).await?;
        loop {
            sleep(POLL).await;
            if self.while_locked(socket_inode).await? == own {
                continue;
            }

            sleep(QUIET).await;
            let rebind = move |state: &StateDir| rebind_if_gone(state, own);
            if let Some(rebound) = self.while_locked(rebind).await? {
                own = rebound.inode;
                let _ = listeners.send(rebound.listener).await;
            }
        }
    }

    /// Runs blocking work on the state, unless the lock is lost.
    async fn while_locked<T: Send + 'static>(
        &self,
        work: impl FnOnce(&StateDir) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let state = self.state.clone();
        let lock = self.lock.clone();
        blocking(move || {
            lock.check()?;
            Ok(work(&state))
        })
        .await
    }
}

fn socket_inode(state: &StateDir) -> Option<Inode> {
    inode(&state.socket())
}

fn rebind_if_gone(state: &StateDir, own: Option<Inode>) -> Option<Rebound> {
    if socket_inode(state) == own {
        return None;
    }

    let path = state.socket();
    let listener = socket::bind(&path)
        .inspect_err(|error| tracing::debug!("{error}"))
        .ok()?;
    tracing::warn!(
        "{} was deleted or replaced, so it was made again",
        path.display()
    );
    Some(Rebound {
        listener,
        inode: socket_inode(state),
    })
}
