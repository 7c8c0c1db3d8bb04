//! The bounds on a run of checks: how many go at once, and how long a disk may take.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::model::Problem;
use crate::os::sync::blocking;

/// Their lookups and fetches wait for their share of the open files besides.
const CHECKS_AT_ONCE: usize = 32;
/// A path may lie on a network file system that has stopped answering.
const DISK_TIMEOUT: Duration = Duration::from_secs(30);

pub fn check_each<T, F: Future<Output = ()>>(
    items: impl IntoIterator<Item = T>,
    check: impl FnMut(T) -> F,
) -> impl Future<Output = ()> {
    // The compiler cannot prove a future `Send` that keeps the closure, so that is used up here.
    let checks: Vec<_> = items.into_iter().map(check).collect();
    stream::iter(checks)
        .buffer_unordered(CHECKS_AT_ONCE)
        .collect()
}

/// Runs work that blocks, with a deadline.
pub async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    if let Ok(result) = timeout(DISK_TIMEOUT, blocking(work)).await {
        return result;
    }

    let seconds = DISK_TIMEOUT.as_secs();
    let problem = Problem::new(format!(
        "the file system gave no answer in {seconds} seconds"
    ));
    Err(problem.with_fix("see that it is mounted"))
}
