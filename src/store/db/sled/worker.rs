//! The thread that calls sled. One that does not come back is abandoned, and another takes its place.

use std::sync::atomic::Ordering;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::database::{Database, Shared, Watch};
use crate::model::text::span;
use crate::store::db::StoreError;

/// The deadline of a call at first. It doubles with each miss, so that a very slow disk still gets its work done.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 4;

#[derive(Clone, Copy)]
pub enum Length {
    Short = 1,
    /// Reads or writes the whole database.
    Long = 6,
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
    watch: Arc<Watch>,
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
        length: Length,
        work: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let thread = match self.thread.take() {
            Some(thread) => thread,
            None => Thread::start(self.shared.clone())?,
        };
        if let Some(missed) = thread
            .missed
            .filter(|_| thread.ended.try_recv() == Err(mpsc::TryRecvError::Empty))
        {
            return Err(self.give_up(thread, missed));
        }
        let (sender, result) = mpsc::channel();
        let _ = thread
            .calls
            .send(Box::new(move |database| drop(sender.send(work(database)))));
        let deadline = self.patience * length as u32 * (1 << self.doublings);
        let began = std::time::Instant::now();
        match thread
            .ended
            .recv_timeout(deadline)
            .and_then(|()| result.recv_timeout(Duration::ZERO))
        {
            Ok(result) => {
                // Only a call that reached the disk shows that it is fast again.
                if thread.watch.has_synced.swap(false, Ordering::SeqCst)
                    && began.elapsed() < self.patience / 2
                {
                    self.doublings = 0;
                }
                self.thread = Some(Thread {
                    missed: None,
                    ..thread
                });
                result
            }
            Err(RecvTimeoutError::Timeout) => {
                self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
                Err(self.give_up(thread, deadline))
            }
            Err(RecvTimeoutError::Disconnected) => {
                self.shared.note_loss();
                Err(self.shared.unavailable("an internal error occurred"))
            }
        }
    }

    /// Inside sled, a thread may wait for ever. Anywhere else it waits for the disk, and so would its successor.
    fn give_up(&mut self, thread: Thread, missed: Duration) -> StoreError {
        if thread.watch.is_in_sled.load(Ordering::SeqCst) {
            thread.watch.is_abandoned.store(true, Ordering::SeqCst);
            self.shared.note_loss();
        } else {
            self.thread = Some(Thread {
                missed: Some(missed),
                ..thread
            });
        }
        self.shared
            .unavailable(&format!("it did not answer within {}", span(missed)))
    }
}

impl Thread {
    fn start(shared: Arc<Shared>) -> Result<Self, StoreError> {
        let ((calls, queue), (done, ended)) = (mpsc::channel::<Call>(), mpsc::channel());
        let watch = Arc::<Watch>::default();
        let mut database = Database::new(shared, watch.clone());
        let serve = move || {
            for call in queue {
                call(&mut database);
                let _ = done.send(());
            }
        };
        let thread = std::thread::Builder::new().name("sled".into()).spawn(serve);
        thread
            .map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            calls,
            ended,
            watch,
            missed: None,
        })
    }
}
