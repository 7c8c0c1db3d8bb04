//! The async runtime that commands run on.

use std::pin::Pin;

use tokio::runtime::Builder;

use super::log;
use crate::command::{CommandError, Exit};
use crate::model::Problem;
use crate::os::open_files;

/// The scheduler's pools bound the threads that work. This leaves room for those that are stuck on
/// a dead mount, of which each certificate can have a few.
const BLOCKING_THREADS: usize = 100_000;

/// Starts the process's first threads, so any change of user must come before.
pub(super) fn block_on(
    command: impl Future<Output = Result<Exit, CommandError>>,
) -> Result<Exit, CommandError> {
    // Boxed, so that the runtime is compiled once for all commands.
    run(Box::pin(command))
}

fn run(
    command: Pin<Box<dyn Future<Output = Result<Exit, CommandError>> + '_>>,
) -> Result<Exit, CommandError> {
    // Any command may come to own the state, and must then not be stalled by its log's reader.
    let _log = log::in_background();
    open_files::raise_limit();

    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .build()
        .map_err(|error| Problem::new(error).context("cannot start"))?;
    let result = runtime.block_on(command);

    // A name lookup or a dead disk must not keep the process from ending.
    runtime.shutdown_background();
    result
}
