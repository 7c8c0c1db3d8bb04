//! Locks and threads within the process.

mod by_path;
mod keyed;
pub mod stall;
mod threads;
mod turns;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::by_path::{blocking_at, turn_at};
pub use self::keyed::KeyedMutex;
pub use self::threads::{DedicatedThread, free_in_background, parallel_map};
pub use self::turns::Turns;
use crate::model::Problem;

/// Locks a mutex whose data stays valid even if a holder panicked, so that one failed job stops no
/// other.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work on another thread, and counts it as stalled if it takes long (see [`stall`]).
/// A panic becomes a `Problem`.
///
/// To get an error of another type back, return it inside `Ok`:
/// `blocking(move || Ok(file::read(&path, LIMIT))).await?` is a `Result<_, FileError>`.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    #[cfg(test)]
    if super::simulated::now().is_some() {
        return work();
    }

    match stall::watch(tokio::task::spawn_blocking(work)).await {
        Ok(result) => result,
        Err(error) => Err(Problem::new(error).context("an internal error occurred")),
    }
}
