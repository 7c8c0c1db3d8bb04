//! The thread that gathers requests into batches. It does no I/O of its own, so every request is
//! answered in time.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::database::{Database, Shared};
use super::operations;
use super::worker::{CallLength, Worker};
use crate::store::db::{Change, Durability, KeyValuePair, StoreError};

/// How long a write that need not be durable waits for others to share its flush.
const LINGER: Duration = Duration::from_millis(20);
/// How long such writes wait after their flush has failed.
const RETRY: Duration = Duration::from_secs(1);
/// The most requests that join the first of a batch, so that the batch meets its deadline.
const BATCH_LIMIT: usize = 1024;
/// A write of more changes than this, such as a migration, gets the long deadline.
const MANY_CHANGES: usize = 1000;

pub struct Request {
    /// What its sender knew. A request from before a loss could make the sender forget what it
    /// still has in memory.
    pub generation: u64,
    pub operation: Operation,
    pub reply: Reply,
}

pub enum Operation {
    Read(String),
    Scan {
        prefix: String,
    },
    ScanAfter {
        prefix: String,
        key: String,
        limit: usize,
    },
    Write(Vec<Change>, Durability),
}

pub enum Answer {
    Value(Option<Vec<u8>>),
    Entries(Vec<KeyValuePair>),
    Applied,
    /// An expectation did not hold, so nothing was written.
    Conflict,
}

type Reply = oneshot::Sender<Result<Answer, StoreError>>;

pub struct Dispatcher {
    worker: Worker,
    shared: Arc<Shared>,
    /// When what has been written is flushed at the latest.
    flush_at: Option<Instant>,
}

impl Dispatcher {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            worker: Worker::new(shared.clone()),
            shared,
            flush_at: None,
        }
    }

    /// Runs until the queue's sender is gone, and then closes the database.
    pub fn serve(mut self, queue: &Receiver<Request>) {
        loop {
            match self.next_request(queue) {
                Ok(first) => {
                    let mut batch = vec![first];
                    batch.extend(queue.try_iter().take(BATCH_LIMIT));
                    self.run_batch(batch);
                }
                Err(RecvTimeoutError::Timeout) => self.flush(Durability::Soon, Vec::new()),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        let _ = self.worker.call(CallLength::Short, Database::shut_down);
    }

    /// Times out when a flush is due, even if requests are waiting.
    fn next_request(&self, queue: &Receiver<Request>) -> Result<Request, RecvTimeoutError> {
        let Some(flush_at) = self.flush_at else {
            return Ok(queue.recv()?);
        };

        match flush_at.saturating_duration_since(Instant::now()) {
            Duration::ZERO => Err(RecvTimeoutError::Timeout),
            pause => queue.recv_timeout(pause),
        }
    }

    fn run_batch(&mut self, batch: Vec<Request>) {
        let mut operations = Vec::with_capacity(batch.len());
        let mut replies = Vec::with_capacity(batch.len());
        for request in batch {
            replies.push((request.reply, request.operation.needs_flush()));
            operations.push((request.generation, request.operation));
        }

        let generation = self.shared.generation();
        let answers = self.run_all(operations);

        let mut awaiting_flush = Vec::new();
        for ((reply, needs_flush), answer) in replies.into_iter().zip(answers) {
            if !answer.as_ref().is_ok_and(Answer::is_applied) {
                let _ = reply.send(answer);
                continue;
            }

            self.flush_at.get_or_insert_with(|| Instant::now() + LINGER);
            if self.shared.generation() != generation {
                // It went down with the database, and a flush of the next one would not cover it.
                let _ = reply.send(Err(self.shared.reopened()));
            } else if needs_flush {
                awaiting_flush.push(reply);
            } else {
                let _ = reply.send(answer);
            }
        }

        if !awaiting_flush.is_empty() {
            self.flush(Durability::Now, awaiting_flush);
        }
    }

    /// Each operation comes with the generation that its sender knew.
    fn run_all(&mut self, operations: Vec<(u64, Operation)>) -> Vec<Result<Answer, StoreError>> {
        let count = operations.len();
        let lengths = operations.iter().map(|(_, operation)| operation.length());
        let length = lengths.max().unwrap_or(CallLength::Short);

        let answers = self.worker.call(length, |database| {
            database.check_identity();
            let run = |(generation, operation): (u64, Operation)| {
                database.expect_generation(generation)?;
                operation.run(database)
            };
            Ok(operations.into_iter().map(run).collect())
        });
        answers.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect())
    }

    fn flush(&mut self, durability: Durability, replies: Vec<Reply>) {
        let flush = move |database: &mut Database| database.flush(durability);
        let flushed = self.worker.call(CallLength::Short, flush);
        for reply in replies {
            let _ = reply.send(flushed.clone().map(|_| Answer::Applied));
        }

        let Ok(flushed) = flushed else {
            self.flush_at = Some(Instant::now() + RETRY);
            return;
        };
        self.flush_at = None;
        if flushed.may_be_bloated {
            // Failing here costs only space.
            let _ = self
                .worker
                .call(CallLength::Long, Database::compact_if_bloated);
        }
    }
}

impl Operation {
    fn run(self, database: &mut Database) -> Result<Answer, StoreError> {
        match self {
            Self::Read(key) => {
                let value = database.read(|db| db.get(&key))?;
                Ok(Answer::Value(value.map(|value| value.to_vec())))
            }
            Self::Scan { prefix } => database
                .read(|db| operations::scan(db, &prefix))
                .map(Answer::Entries),
            Self::ScanAfter { prefix, key, limit } => database
                .read(|db| operations::scan_after(db, &prefix, &key, limit))
                .map(Answer::Entries),
            Self::Write(changes, _) => {
                if database.write(changes)? {
                    Ok(Answer::Applied)
                } else {
                    Ok(Answer::Conflict)
                }
            }
        }
    }

    fn length(&self) -> CallLength {
        match self {
            Self::Scan { .. } | Self::ScanAfter { .. } => CallLength::Long,
            Self::Write(changes, _) if changes.len() > MANY_CHANGES => CallLength::Long,
            _ => CallLength::Short,
        }
    }

    fn needs_flush(&self) -> bool {
        matches!(self, Self::Write(_, Durability::Now))
    }
}

impl Answer {
    pub fn into_value(self) -> Option<Vec<u8>> {
        match self {
            Self::Value(value) => value,
            _ => None,
        }
    }

    pub fn into_entries(self) -> Vec<KeyValuePair> {
        match self {
            Self::Entries(entries) => entries,
            _ => Vec::new(),
        }
    }

    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied)
    }
}
