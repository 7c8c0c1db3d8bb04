//! Watching over a daemon's lock and socket, which anyone with the right can delete or replace under it.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify};
use tokio::net::UnixListener;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::server;
use crate::host::sync::blocking;
use crate::state::StateDir;
use crate::steps::owner::{Inode, LockFile, inode};

/// For what inotify does not report, such as a mount on the directory.
const POLL: Duration = Duration::from_secs(30);
const POLL_WITHOUT_INOTIFY: Duration = Duration::from_secs(3);
/// An `rm -r` that is under way must not find a new socket in its way.
const QUIET: Duration = Duration::from_millis(500);

/// Makes the socket again whenever it has gone, and returns once the lock is no longer the one that was taken.
pub(super) async fn keep(state: StateDir, lock: LockFile, listeners: mpsc::Sender<UnixListener>) -> String {
    let mut socket = inode(&state.socket());
    loop {
        let (state, lock) = (state.clone(), lock.clone());
        let look = move || {
            // Set first, so that nothing slips between it and the checks.
            let alarm = set_alarm([state.path().to_owned(), lock.path().to_owned(), state.socket()]);
            lock.check()?;
            Ok((alarm, rebind_if_gone(&state, socket)))
        };
        let (alarm, rebound) = match blocking(look).await {
            Ok(seen) => seen,
            Err(lost) => return lost,
        };
        if let Some((listener, bound)) = rebound {
            socket = bound;
            let _ = listeners.send(listener).await;
            continue;
        }
        match alarm {
            Ok(alarm) => drop(timeout(POLL, alarm.readable()).await),
            Err(_) => sleep(POLL_WITHOUT_INOTIFY).await,
        }
        sleep(QUIET).await;
    }
}

fn rebind_if_gone(state: &StateDir, known: Option<Inode>) -> Option<(UnixListener, Option<Inode>)> {
    let path = state.socket();
    if inode(&path) == known {
        return None;
    }
    let listener = server::bind(&path).inspect_err(|error| tracing::debug!("{error}")).ok()?;
    tracing::warn!("{} was deleted or replaced, so it was made again", path.display());
    Some((listener, inode(&path)))
}

/// It becomes readable when one of the paths is renamed or deleted. A deletion changes the link count.
fn set_alarm(paths: [PathBuf; 3]) -> io::Result<pipe::Receiver> {
    let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
    for (path, flags) in paths.iter().zip([Flags::empty(), Flags::IN_ATTRIB, Flags::IN_ATTRIB]) {
        inotify.add_watch(path, flags | Flags::IN_MOVE_SELF | Flags::IN_DELETE_SELF)?;
    }
    // No pipe, but tokio's way to wait for a readable descriptor without `unsafe`.
    pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)
}
