//! Work on files that may lie on a mount that hangs.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::model::{Problem, text};
use crate::os::sync::{KeyedMutex, blocking};

const DEADLINE: Duration = Duration::from_secs(10);

static PATHS_IN_USE: LazyLock<KeyedMutex<PathBuf>> = LazyLock::new(KeyedMutex::default);

/// Runs blocking work on a file, with a deadline.
pub async fn on_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let owned_path = path.to_owned();
    with_deadline(path, |turn| {
        blocking(move || {
            let _turn = turn;
            work(&owned_path)
        })
    })
    .await
}

/// `work` gets the path's turn. Its thread must keep that, so that a mount which hangs costs only
/// one thread.
pub async fn with_deadline<T, F: Future<Output = Result<T, Problem>>>(
    path: &Path,
    work: impl FnOnce(OwnedMutexGuard<()>) -> F,
) -> Result<T, Problem> {
    let in_turn = async {
        let turn = PATHS_IN_USE.lock(path.to_owned()).await;
        work(turn).await
    };

    timeout(DEADLINE, in_turn).await.map_err(|_| {
        Problem::new(format!(
            "the file system of {} did not answer within {}",
            text::path(path),
            text::span(DEADLINE)
        ))
    })?
}
