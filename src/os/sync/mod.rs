//! Locks and threads within the process.

mod keyed;
pub mod stall;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

pub use self::keyed::KeyedMutex;
use crate::model::Problem;

/// Locks a mutex whose data stays valid even if a holder panicked, so that one failed step stops no other.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work off the async workers.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let result = stall::watch(tokio::task::spawn_blocking(work)).await;
    result.unwrap_or_else(|error| {
        Err(Problem::from(format!(
            "an internal error occurred: {error}"
        )))
    })
}

/// For blocking work that takes much memory each time. glibc gives each thread an arena of its own, and what one has
/// freed is of no use to the next. A thread that is busy, or hangs, is passed over.
pub struct OneThread(Mutex<Option<mpsc::Sender<Work>>>);

type Work = Box<dyn FnOnce() + Send>;

impl OneThread {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let start = || {
            let (thread, queue) = mpsc::channel::<Work>();
            std::thread::Builder::new()
                .spawn(move || queue.into_iter().for_each(|work| work()))
                .map(|_| thread)
        };
        let idle = locked(&self.0).take();
        let thread = idle
            .map_or_else(start, Ok)
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        let (done, result) = mpsc::channel();
        let _ = thread.send(Box::new(move || drop(done.send(work()))));
        let result = result.recv().map_err(|_| "an internal error occurred")?;
        *locked(&self.0) = Some(thread);
        Ok(result)
    }
}

/// Splits work on very many items among a few threads, and gives the results in order. It blocks.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    const THREADS: usize = 4;
    const WORTH_A_THREAD: usize = 500;
    let mut shares = items.chunks(items.len().div_ceil(THREADS).max(WORTH_A_THREAD));
    let (own, work) = (shares.next().unwrap_or_default(), &work);
    std::thread::scope(|scope| {
        let start = |share| {
            (
                share,
                std::thread::Builder::new().spawn_scoped(scope, move || work(share)),
            )
        };
        let others: Vec<_> = shares.map(start).collect();
        let mut results = work(own);
        for (share, thread) in others {
            results.extend(
                thread
                    .ok()
                    .and_then(|it| it.join().ok())
                    .unwrap_or_else(|| work(share)),
            );
        }
        results
    })
}

/// A striped mutex: different keys may share a lock, so a holder can block a stranger.
/// certkeeper's own code uses `KeyedMutex`, which has a lock for each key.
pub struct Turns(Vec<tokio::sync::Mutex<()>>);

impl Default for Turns {
    fn default() -> Self {
        Self((0..512).map(|_| tokio::sync::Mutex::new(())).collect())
    }
}

impl Turns {
    pub async fn take(&self, key: &impl Hash) -> tokio::sync::MutexGuard<'_, ()> {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        self.0[hasher.finish() as usize % self.0.len()].lock().await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_one_thread_is_kept_until_it_fails() {
        let one = super::OneThread::new();
        let thread = || one.run(|| std::thread::current().id()).unwrap();
        let first = thread();
        assert_eq!(thread(), first);
        assert!(one.run(|| panic!("on purpose")).is_err());
        assert_ne!(thread(), first);
    }

    #[test]
    fn work_side_by_side_keeps_every_item_in_order() {
        for count in [0, 1, 500, 501, 10_001] {
            let items: Vec<u32> = (0..count).collect();
            assert_eq!(super::side_by_side(&items, <[_]>::to_vec), items);
        }
    }
}
