//! Work on files that may lie on a mount that hangs.

use std::path::Path;
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::model::{Problem, text};
use crate::os::sync::{blocking_at, turn_at};

const DEADLINE: Duration = Duration::from_secs(10);

/// Runs blocking work on a file, with a deadline.
pub async fn on_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let owned_path = path.to_owned();
    let work = blocking_at(path, move || work(&owned_path));
    timeout(DEADLINE, work).await.map_err(|_| no_answer(path))?
}

/// For work that starts its own thread, which must keep the path's turn.
pub async fn with_deadline<T, F: Future<Output = Result<T, Problem>>>(
    path: &Path,
    work: impl FnOnce(OwnedMutexGuard<()>) -> F,
) -> Result<T, Problem> {
    let work = async { work(turn_at(path).await).await };
    timeout(DEADLINE, work).await.map_err(|_| no_answer(path))?
}

fn no_answer(path: &Path) -> Problem {
    let path = text::path(path);
    let deadline = text::span(DEADLINE);
    Problem::new(format!(
        "the file system of {path} did not answer within {deadline}"
    ))
}
