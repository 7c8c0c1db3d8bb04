//! Noticing that a task waits for a blocking call that does not return, as on a dead mount.
//!
//! A thread that is stuck in the kernel cannot be cancelled, so all we can do is to report it.

use std::time::Duration;

use tokio::sync::watch;

/// A call that has taken this long counts as stalled.
pub const AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    static STALLED_CALLS: watch::Sender<usize>;
}

/// Runs `work`, and keeps `count` at the number of its blocking calls that are stalled.
pub fn counting<F: Future>(
    count: watch::Sender<usize>,
    work: F,
) -> impl Future<Output = F::Output> {
    STALLED_CALLS.scope(count, work)
}

/// Awaits a blocking call that runs on another thread.
pub async fn watch<F: Future>(call: F) -> F::Output {
    tokio::pin!(call);
    if let Ok(result) = tokio::time::timeout(AFTER, &mut call).await {
        return result;
    }

    let _stalled = STALLED_CALLS.try_with(StalledCall::new);
    call.await
}

/// Counts one stalled call for as long as it lives.
struct StalledCall(watch::Sender<usize>);

impl StalledCall {
    fn new(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for StalledCall {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
