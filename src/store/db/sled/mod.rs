//! The key-value trait on sled. One thread gathers the requests, so that concurrent steps share one flush.
//! Another makes the calls, each with a deadline, since sled can block for ever after a failed write.

mod database;
mod files;
mod operations;
#[cfg(test)]
mod tests;
mod worker;

use std::path::Path;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::oneshot;

use self::database::{Database, Shared};
use self::worker::{Length, Worker};
use super::{Change, Durability, KeyValue, StoreError};

/// How long a write that need not be durable waits for others to share its flush.
const LINGER: Duration = Duration::from_millis(20);
/// How long such writes wait after their flush has failed.
const RETRY: Duration = Duration::from_secs(1);
/// How long the last flush may delay the exit. What it would have saved is rebuilt from the files.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const BATCH_LIMIT: usize = 1024;
/// A write of more changes than this, such as a migration, gets the long deadline.
const MANY_CHANGES: usize = 1000;

pub struct Sled {
    requests: Option<mpsc::Sender<Request>>,
    /// Disconnects when the database is closed.
    closed: std::sync::Mutex<mpsc::Receiver<()>>,
    shared: Arc<Shared>,
}

struct Request {
    /// What its sender knew. A request from before a loss could make the caller forget what it still has in memory.
    generation: u64,
    operation: Operation,
    reply: Reply,
}

enum Operation {
    Read(String),
    Scan(String),
    ScanAfter(String, usize),
    Write(Vec<Change>, Durability),
}

enum Answer {
    Value(Option<Vec<u8>>),
    Entries(Vec<(String, Vec<u8>)>),
    Applied(bool),
}

type Reply = oneshot::Sender<Result<Answer, StoreError>>;

impl Sled {
    /// The database opens with the first request. A damaged one is set aside, and an empty one takes its place.
    pub fn at(path: &Path) -> Result<Self, StoreError> {
        let ((requests, queue), (is_open, closed)) = (mpsc::channel(), mpsc::channel::<()>());
        let shared = Arc::new(Shared::new(path));
        let dispatcher = Dispatcher {
            worker: Worker::new(shared.clone()),
            shared: shared.clone(),
            flush_at: None,
        };
        let serve = move || {
            dispatcher.serve(&queue);
            drop(is_open);
        };
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(serve);
        thread
            .map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            requests: Some(requests),
            closed: closed.into(),
            shared,
        })
    }

    async fn ask(&self, operation: Operation) -> Result<Answer, StoreError> {
        let (reply, answer) = oneshot::channel();
        if let Some(requests) = &self.requests {
            let _ = requests.send(Request {
                generation: self.shared.generation(),
                operation,
                reply,
            });
        }
        answer
            .await
            .unwrap_or_else(|_| Err(StoreError::Unavailable("the store is closed".into())))
    }
}

/// Waits for the last flush, so that the next owner of the state finds sled's own lock free.
impl Drop for Sled {
    fn drop(&mut self) {
        self.requests = None;
        let _ = crate::os::sync::locked(&self.closed).recv_timeout(CLOSE_TIMEOUT);
    }
}

#[async_trait]
impl KeyValue for Sled {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(
            if let Answer::Value(value) = self.ask(Operation::Read(key.into())).await? {
                value
            } else {
                None
            },
        )
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(
            if let Answer::Entries(all) = self.ask(Operation::Scan(prefix.into())).await? {
                all
            } else {
                Vec::new()
            },
        )
    }

    async fn scan_after(
        &self,
        key: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let answer = self.ask(Operation::ScanAfter(key.into(), limit)).await?;
        Ok(if let Answer::Entries(page) = answer {
            page
        } else {
            Vec::new()
        })
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        Ok(matches!(
            self.ask(Operation::Write(changes, durability)).await?,
            Answer::Applied(true)
        ))
    }

    fn generation(&self) -> u64 {
        self.shared.generation()
    }
}

/// Does no I/O of its own, so every request is answered in time.
struct Dispatcher {
    worker: Worker,
    shared: Arc<Shared>,
    /// When what has been written is flushed at the latest.
    flush_at: Option<Instant>,
}

impl Dispatcher {
    fn serve(mut self, queue: &mpsc::Receiver<Request>) {
        loop {
            let first = match self
                .flush_at
                .map(|at| at.saturating_duration_since(Instant::now()))
            {
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(pause) => queue.recv_timeout(pause),
                None => queue.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            match first {
                Ok(first) => {
                    self.run_batch(std::iter::once(first).chain(queue.try_iter().take(BATCH_LIMIT)))
                }
                Err(RecvTimeoutError::Timeout) => self.flush(Durability::Soon, Vec::new()),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let _ = self.worker.call(Length::Short, Database::shut_down);
    }

    fn run_batch(&mut self, requests: impl Iterator<Item = Request>) {
        let (operations, replies): (Vec<_>, Vec<_>) = requests
            .map(|it| ((it.generation, it.operation), it.reply))
            .unzip();
        let is_long = operations.iter().any(|(_, operation)| operation.is_long());
        let durabilities: Vec<_> = operations
            .iter()
            .map(|(_, operation)| operation.durability())
            .collect();
        let generation = self.shared.generation();
        let run = |database: &mut Database| {
            database.check_identity();
            Ok(operations
                .into_iter()
                .map(|(generation, operation)| operation.run(generation, database))
                .collect())
        };
        let answers: Vec<_> = match self
            .worker
            .call(if is_long { Length::Long } else { Length::Short }, run)
        {
            Ok(answers) => answers,
            Err(error) => replies.iter().map(|_| Err(error.clone())).collect(),
        };
        let mut awaiting_flush = Vec::new();
        for ((reply, answer), durability) in replies.into_iter().zip(answers).zip(durabilities) {
            let is_applied = matches!(answer, Ok(Answer::Applied(true)));
            self.flush_at = self
                .flush_at
                .or(is_applied.then(|| Instant::now() + LINGER));
            match durability {
                // It went down with the database, and a flush of the next one would not cover it.
                _ if is_applied && self.shared.generation() != generation => {
                    drop(reply.send(Err(self.shared.reopened())))
                }
                Durability::Now if is_applied => awaiting_flush.push(reply),
                _ => drop(reply.send(answer)),
            }
        }
        if !awaiting_flush.is_empty() {
            self.flush(Durability::Now, awaiting_flush);
        }
    }

    fn flush(&mut self, durability: Durability, replies: Vec<Reply>) {
        let flushed = self
            .worker
            .call(Length::Short, move |database| database.flush(durability));
        replies
            .into_iter()
            .for_each(|reply| drop(reply.send(flushed.clone().map(|_| Answer::Applied(true)))));
        self.flush_at = flushed.is_err().then(|| Instant::now() + RETRY);
        if flushed.is_ok_and(|flushed| flushed.may_be_bloated) {
            // Failing here costs only space.
            let _ = self.worker.call(Length::Long, Database::compact_if_bloated);
        }
    }
}

impl Operation {
    fn run(self, generation: u64, database: &mut Database) -> Result<Answer, StoreError> {
        database.expect_generation(generation)?;
        match self {
            Self::Read(key) => database
                .read(|db| Ok(db.get(&key)?.map(|value| value.to_vec())))
                .map(Answer::Value),
            Self::Scan(prefix) => database
                .read(|db| operations::scan(db, &prefix))
                .map(Answer::Entries),
            Self::ScanAfter(key, limit) => database
                .read(|db| operations::scan_after(db, &key, limit))
                .map(Answer::Entries),
            Self::Write(changes, _) => database.write(changes).map(Answer::Applied),
        }
    }

    fn is_long(&self) -> bool {
        match self {
            Self::Read(_) | Self::ScanAfter(..) => false,
            Self::Scan(_) => true,
            Self::Write(changes, _) => changes.len() > MANY_CHANGES,
        }
    }

    fn durability(&self) -> Durability {
        if let Self::Write(_, durability) = self {
            *durability
        } else {
            Durability::Soon
        }
    }
}
