//! The thread that calls sled. One that does not come back is abandoned, and another takes its
//! place.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::database::{Database, Shared, ThreadFlags};
use crate::model::text::span;
use crate::store::db::StoreError;

/// The deadline of a short call at first. It doubles with each miss, so that a very slow disk still
/// gets its work done.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 4;
/// How many times longer a long call may take.
const LONG_CALL_FACTOR: u32 = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallLength {
    Short,
    /// Reads or writes the whole database.
    Long,
}

pub struct Worker {
    shared: Arc<Shared>,
    thread: Option<Thread>,
    pub(super) patience: Duration,
    doublings: u32,
}

struct Thread {
    calls: mpsc::Sender<Call>,
    /// One message for each call that has ended.
    ended: mpsc::Receiver<()>,
    flags: Arc<ThreadFlags>,
    /// The deadline that its last call has missed.
    missed: Option<Duration>,
}

type Call = Box<dyn FnOnce(&mut Database) + Send>;

impl Worker {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            thread: None,
            patience: PATIENCE,
            doublings: 0,
        }
    }

    pub fn call<T: Send + 'static>(
        &mut self,
        length: CallLength,
        work: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let thread = self.take_idle_thread()?;
        let deadline = self.deadline(length);
        let began = Instant::now();

        match thread.run(work, deadline) {
            Ok(result) => {
                // Only a call that reached the disk shows that it is fast again.
                let has_synced = thread.flags.has_synced.swap(false, Ordering::SeqCst);
                if has_synced && began.elapsed() < self.patience / 2 {
                    self.doublings = 0;
                }
                self.thread = Some(thread);
                result
            }
            Err(RecvTimeoutError::Timeout) => {
                self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
                Err(self.give_up(thread, deadline))
            }
            Err(RecvTimeoutError::Disconnected) => {
                self.shared.note_loss();
                Err(self.shared.unusable("an internal error occurred"))
            }
        }
    }

    /// Fails at once while the thread is still in a call that has missed its deadline.
    fn take_idle_thread(&mut self) -> Result<Thread, StoreError> {
        let Some(mut thread) = self.thread.take() else {
            return Thread::start(self.shared.clone());
        };

        if let Some(missed) = thread.missed.take()
            && thread.ended.try_recv() == Err(TryRecvError::Empty)
        {
            return Err(self.give_up(thread, missed));
        }
        Ok(thread)
    }

    fn deadline(&self, length: CallLength) -> Duration {
        let short = self.patience * (1 << self.doublings);
        match length {
            CallLength::Short => short,
            CallLength::Long => short * LONG_CALL_FACTOR,
        }
    }

    /// Inside sled, a thread may wait for ever. Anywhere else it waits for the disk, and so would
    /// its successor.
    fn give_up(&mut self, mut thread: Thread, missed: Duration) -> StoreError {
        if thread.flags.is_in_sled.load(Ordering::SeqCst) {
            thread.flags.is_abandoned.store(true, Ordering::SeqCst);
            self.shared.note_loss();
        } else {
            thread.missed = Some(missed);
            self.thread = Some(thread);
        }

        let reason = format!("it did not answer within {}", span(missed));
        self.shared.unusable(reason)
    }
}

impl Thread {
    fn start(shared: Arc<Shared>) -> Result<Self, StoreError> {
        let (calls, queue) = mpsc::channel::<Call>();
        let (has_ended, ended) = mpsc::channel();
        let flags = Arc::<ThreadFlags>::default();

        let mut database = Database::new(shared, flags.clone());
        super::spawn("sled", move || {
            for call in queue {
                call(&mut database);
                let _ = has_ended.send(());
            }
        })?;

        Ok(Self {
            calls,
            ended,
            flags,
            missed: None,
        })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> T + Send + 'static,
        deadline: Duration,
    ) -> Result<T, RecvTimeoutError> {
        let (sender, result) = mpsc::channel();
        // If the thread is gone, `ended` says so.
        let _ = self.calls.send(Box::new(move |database| {
            let _ = sender.send(work(database));
        }));

        self.ended.recv_timeout(deadline)?;
        result.recv_timeout(Duration::ZERO)
    }
}
