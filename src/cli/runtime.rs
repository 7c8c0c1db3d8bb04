//! The async runtime that every command runs on.

use super::{Exit, Failure};

/// Enough for the syncs of all orders in flight to overlap.
const BLOCKING_THREADS: usize = 24;

pub(super) fn run(command: impl Future<Output = Result<Exit, Failure>>) -> Result<Exit, Failure> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build();
    let runtime = runtime.map_err(|error| format!("cannot start: {error}"))?;
    let result = runtime.block_on(command);
    // A name lookup or a dead disk must not keep the process from ending.
    runtime.shutdown_background();
    result
}
