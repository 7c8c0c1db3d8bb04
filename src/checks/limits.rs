//! The bounds on a run of checks: how many go at once, and how long a disk may take.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::model::Problem;
use crate::os::sync::blocking;

/// Their lookups and fetches wait for their share of the open files besides.
const CHECKS_AT_ONCE: usize = 32;
/// A path may lie on a network file system that has stopped answering.
const DISK_TIMEOUT: Duration = Duration::from_secs(30);

/// A check's future is large, so it is made only when its turn comes.
pub fn check_each<'a, T: Send + 'a, F: Future<Output = ()> + Send + 'a>(
    items: impl IntoIterator<Item = T>,
    check: impl FnMut(T) -> F + Send + 'a,
) -> BoxFuture<'a, ()> {
    let checks = stream::iter(Vec::from_iter(items)).map(check);
    // Boxed, since the compiler cannot prove a caller `Send` that keeps the closure.
    Box::pin(checks.buffer_unordered(CHECKS_AT_ONCE).collect())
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

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn no_check_is_made_before_its_turn() {
        let mut made = 0;
        let checks = check_each(0..1000, |_| {
            made += 1;
            pending()
        });

        assert!(checks.now_or_never().is_none());
        assert_eq!(made, CHECKS_AT_ONCE);
    }
}
