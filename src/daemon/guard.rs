//! Watching over a daemon's lock and socket, which anyone with the right can delete or replace under it.

use std::time::Duration;

use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::socket;
use crate::jobs::state_lock::{Inode, LockFile, inode};
use crate::os::sync::blocking;
use crate::store::files::StateDir;

const POLL: Duration = Duration::from_secs(3);
/// An `rm -r` that is under way must not find a new socket in its way.
const QUIET: Duration = Duration::from_millis(500);

/// Makes the socket again whenever it has gone, and returns once the lock is no longer the one that was taken.
pub async fn keep(
    state: StateDir,
    lock: LockFile,
    listeners: mpsc::Sender<UnixListener>,
) -> String {
    let mut socket = inode(&state.socket());
    loop {
        sleep(POLL).await;
        let (path, held) = (state.socket(), lock.clone());
        match blocking(move || held.check().map(|()| inode(&path))).await {
            Ok(seen) if seen == socket => continue,
            Ok(_) => sleep(QUIET).await,
            Err(lost) => return lost.to_string(),
        }
        let (state, lock) = (state.clone(), lock.clone());
        match blocking(move || lock.check().map(|()| rebind_if_gone(&state, socket))).await {
            Ok(Some((listener, bound))) => {
                socket = bound;
                let _ = listeners.send(listener).await;
            }
            Ok(None) => {}
            Err(lost) => return lost.to_string(),
        }
    }
}

fn rebind_if_gone(state: &StateDir, known: Option<Inode>) -> Option<(UnixListener, Option<Inode>)> {
    let path = state.socket();
    if inode(&path) == known {
        return None;
    }
    let listener = socket::bind(&path)
        .inspect_err(|error| tracing::debug!("{error}"))
        .ok()?;
    tracing::warn!(
        "{} was deleted or replaced, so it was made again",
        path.display()
    );
    Some((listener, inode(&path)))
}
