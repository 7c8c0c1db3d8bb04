//! The async runtime that every command runs on.

use super::{CliError, Exit};

/// The scheduler's pools bound the threads that work. This leaves room for those that are stuck on a dead mount,
/// of which each certificate can have a few.
const BLOCKING_THREADS: usize = 100_000;

pub(super) fn run(command: impl Future<Output = Result<Exit, CliError>>) -> Result<Exit, CliError> {
    crate::os::open_files::raise_limit();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .build();
    let runtime = runtime.map_err(|error| format!("cannot start: {error}"))?;
    let result = runtime.block_on(command);
    // A name lookup or a dead disk must not keep the process from ending.
    runtime.shutdown_background();
    result
}
