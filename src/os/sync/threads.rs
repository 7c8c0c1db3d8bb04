//! Ways for code that is not async to use other threads, to save memory or time.

use std::sync::{Mutex, mpsc};
use std::{io, thread};

use super::locked;
use crate::model::Problem;

type Task = Box<dyn FnOnce() + Send>;

/// Runs work that takes much memory on the same thread each time.
///
/// glibc gives each thread an arena of its own, and what one thread has freed is of no use to the
/// next. If any thread of the pool read the config, a daemon with 10,000 certificates would grow
/// by 20 MiB at each reload.
pub struct DedicatedThread {
    /// The thread's queue, while it is idle. If it is busy or hangs, another thread is started.
    idle: Mutex<Option<mpsc::Sender<Task>>>,
}

impl DedicatedThread {
    pub const fn new() -> Self {
        Self {
            idle: Mutex::new(None),
        }
    }

    /// Blocks until `work` has ended.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let idle = locked(&self.idle).take();
        let worker = idle
            .map_or_else(start_worker, Ok)
            .map_err(|error| Problem::new(error).context("cannot start a thread"))?;

        let (sender, receiver) = mpsc::channel();
        let _ = worker.send(Box::new(move || {
            let _ = sender.send(work());
        }));
        let Ok(result) = receiver.recv() else {
            // The work has panicked, and its thread is gone.
            return Err(Problem::new("an internal error occurred"));
        };

        *locked(&self.idle) = Some(worker);
        Ok(result)
    }
}

/// The thread ends when its queue is dropped.
fn start_worker() -> io::Result<mpsc::Sender<Task>> {
    let (queue, tasks) = mpsc::channel::<Task>();
    thread::Builder::new().spawn(move || {
        for task in tasks {
            task();
        }
    })?;
    Ok(queue)
}

/// Splits CPU-bound work on very many items among a few threads, and gives the results in order.
/// It blocks.
pub fn parallel_map<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Vec<R> + Sync) -> Vec<R> {
    const MAX_THREADS: usize = 4;
    // Fewer items are not worth the start of a thread.
    const MIN_CHUNK: usize = 500;

    let mut chunks = items.chunks(items.len().div_ceil(MAX_THREADS).max(MIN_CHUNK));
    let first = chunks.next().unwrap_or_default();

    thread::scope(|scope| {
        let mut workers = Vec::new();
        for chunk in chunks.clone() {
            workers.push(thread::Builder::new().spawn_scoped(scope, || work(chunk)));
        }

        let mut results = work(first);
        for (chunk, worker) in chunks.zip(workers) {
            match worker.map(|worker| worker.join()) {
                Ok(Ok(done)) => results.extend(done),
                // The thread could not be started, or has panicked.
                _ => results.extend(work(chunk)),
            }
        }
        results
    })
}

/// Frees a large value without waiting for that. It must hold nothing but memory, since the process
/// may end first.
pub fn free_in_background(value: impl Send + 'static) {
    // If no thread can be started, it is freed here.
    let _ = thread::Builder::new().spawn(move || drop(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dedicated_thread_is_kept_until_it_fails() {
        let dedicated = DedicatedThread::new();
        let thread_id = || dedicated.run(|| thread::current().id()).unwrap();

        let first = thread_id();
        assert_eq!(thread_id(), first);

        assert!(dedicated.run(|| panic!("on purpose")).is_err());
        assert_ne!(thread_id(), first);
    }

    #[test]
    fn parallel_work_keeps_every_item_in_order() {
        for count in [0, 1, 500, 501, 10_001] {
            let items: Vec<u32> = (0..count).collect();
            assert_eq!(parallel_map(&items, <[_]>::to_vec), items);
        }
    }
}
