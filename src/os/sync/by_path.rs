//! Blocking work on a path that may lie on a mount that hangs.
//!
//! A deadline ends the wait, but not the thread. So the threads take turns at each path, and a
//! caller that tries again and again still costs only one.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tokio::sync::OwnedMutexGuard;

use super::{KeyedMutex, blocking};
use crate::model::Problem;

static PATHS_IN_USE: LazyLock<KeyedMutex<PathBuf>> = LazyLock::new(KeyedMutex::default);

/// [`blocking`], once no other thread works on this path.
pub async fn blocking_at<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let turn = turn_at(path).await;
    blocking(move || {
        let _turn = turn;
        work()
    })
    .await
}

/// The thread that does the work must keep the turn until it ends.
pub async fn turn_at(path: &Path) -> OwnedMutexGuard<()> {
    PATHS_IN_USE.lock(path.to_owned()).await
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_thread_that_was_given_up_on_keeps_its_path_until_it_ends() {
        let path = Path::new("/hung/mount");
        let (release, released) = mpsc::channel::<()>();
        let hung = blocking_at(path, move || Ok(released.recv()));
        assert!(hung.now_or_never().is_none());

        assert!(turn_at(path).now_or_never().is_none());
        assert!(turn_at(Path::new("/other")).now_or_never().is_some());

        drop(release);
        blocking_at(path, || Ok(())).await.unwrap();
    }
}
