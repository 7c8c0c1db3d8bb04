//! The key-value trait on sled. One thread owns the database, so that its blocking calls stay off the
//! async workers and concurrent steps share one flush.

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use async_trait::async_trait;
use sled::transaction::{ConflictableTransactionError, TransactionError};
use tokio::sync::oneshot;

use super::{Change, Durability, Expect, KeyValue, StoreError};
use crate::host::crash;
use crate::host::file::{self, Access, At, FileError};

/// Records are cached decoded, above this layer, so sled's own cache can be small.
const CACHE_BYTES: u64 = 1 << 20;
/// Also the size of each write buffer. It is part of the files' format.
const SEGMENT_BYTES: usize = 1 << 16;
/// How long a write that need not be durable waits for one that must.
const LINGER: Duration = Duration::from_millis(100);
/// sled's log is rewritten when it is this many times larger than its contents, plus the slack.
const BLOAT: u64 = 8;
const BLOAT_SLACK: u64 = 1 << 19;
/// A log up to this size is read whole when it opens. In a larger one, most of which is history, damage shows on use.
const CHECKED_BYTES: u64 = 4 << 20;

pub struct Sled {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

enum Job {
    Read(String, Reply<Option<Vec<u8>>>),
    Scan(String, Reply<Vec<(String, Vec<u8>)>>),
    Write(Vec<Change>, Durability, Reply<bool>),
}

impl Sled {
    /// The database opens with the first request. A damaged one is set aside, and an empty one takes its place.
    pub fn at(path: &Path) -> Result<Self, StoreError> {
        let (jobs, queue) = mpsc::channel();
        let keeper = Keeper {
            path: path.to_owned(),
            db: None,
            is_suspect: false,
            unflushed: false,
            written: 0,
            live: 0,
            closings: 0,
        };
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || keeper.serve(&queue));
        let thread = thread.map_err(|error| StoreError::Unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(job(reply));
        }
        answer.await.unwrap_or_else(|_| Err(StoreError::Unavailable("the store is closed".into())))
    }
}

/// Waits for the last flush, so that the next owner of the state finds sled's own lock free.
impl Drop for Sled {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[async_trait]
impl KeyValue for Sled {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.ask(|reply| Job::Read(key.to_owned(), reply)).await
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.ask(|reply| Job::Scan(prefix.to_owned(), reply)).await
    }

    async fn write(&self, changes: Vec<Change>, durability: Durability) -> Result<bool, StoreError> {
        self.ask(|reply| Job::Write(changes, durability, reply)).await
    }
}

struct Keeper {
    path: PathBuf,
    db: Option<sled::Db>,
    /// sled has reported damage since the database was last read whole.
    is_suspect: bool,
    unflushed: bool,
    /// Bytes written since the log's size was last looked at.
    written: u64,
    /// The size of the contents when they were last counted.
    live: u64,
    /// How often the database was closed, with whatever was not flushed.
    closings: u64,
}

enum Failure {
    Damaged(String),
    /// The disk is full, read-only or failing. The database is not to blame.
    Disk(String),
}

impl Keeper {
    fn serve(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let first = match self.unflushed {
                true => queue.recv_timeout(LINGER),
                false => queue.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            match first {
                Ok(job) => self.run_batch(std::iter::once(job).chain(queue.try_iter().take(1024))),
                Err(RecvTimeoutError::Timeout) => drop(self.flush()),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        if self.unflushed {
            let _ = self.flush();
        }
        self.close();
    }

    fn run_batch(&mut self, jobs: impl Iterator<Item = Job>) {
        let mut awaiting_flush: Vec<Reply<bool>> = Vec::new();
        for job in jobs {
            let closings = self.closings;
            match job {
                Job::Read(key, reply) => drop(reply.send(self.read(|db| Ok(db.get(&key)?.map(|v| v.to_vec()))))),
                Job::Scan(prefix, reply) => drop(reply.send(self.read(|db| scan(db, &prefix)))),
                Job::Write(changes, durability, reply) => match self.write(&changes) {
                    Ok(true) if durability == Durability::Now => awaiting_flush.push(reply),
                    result => drop(reply.send(result)),
                },
            }
            if self.closings != closings {
                // Their writes went down with the database; a flush of the next one would not cover them.
                let lost = StoreError::Unavailable(format!("a write to {} failed", self.path.display()));
                awaiting_flush.drain(..).for_each(|reply| drop(reply.send(Err(lost.clone()))));
            }
        }
        if !awaiting_flush.is_empty() {
            let flushed = self.flush().map(|()| true);
            awaiting_flush.into_iter().for_each(|reply| drop(reply.send(flushed.clone())));
        }
    }

    /// One that meets damage is made again, from the database that takes the place of the damaged one.
    fn read<T>(&mut self, work: impl Fn(&sled::Db) -> sled::Result<T>) -> Result<T, StoreError> {
        self.with_db(&work).or_else(|error| if self.is_suspect { self.with_db(&work) } else { Err(error) })
    }

    fn write(&mut self, changes: &[Change]) -> Result<bool, StoreError> {
        let applied = self.with_db(|db| transact(db, changes))?;
        self.unflushed |= applied && !changes.is_empty();
        self.written += changes.iter().map(|change| change.value.as_ref().map_or(0, Vec::len) as u64).sum::<u64>();
        Ok(applied)
    }

    fn flush(&mut self) -> Result<(), StoreError> {
        if !std::mem::take(&mut self.unflushed) {
            return Ok(());
        }
        crash::point();
        self.with_db(|db| db.flush().map(drop))?;
        crash::point();
        if self.written > self.live.max(BLOAT_SLACK / 4) {
            self.compact_if_bloated();
        }
        Ok(())
    }

    /// After one failed write sled fails them all, so any failure closes the database; the next request reopens it.
    fn with_db<T>(&mut self, work: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, StoreError> {
        let db = match self.db.take() {
            Some(db) => db,
            None => self.open()?,
        };
        let result = guarded(|| work(&db));
        self.db = Some(db);
        self.is_suspect |= matches!(result, Err(Failure::Damaged(_)));
        result.map_err(|(Failure::Damaged(reason) | Failure::Disk(reason))| {
            self.close();
            self.unavailable(&reason)
        })
    }

    fn open(&mut self) -> Result<sled::Db, StoreError> {
        let disk = |error: FileError| StoreError::Unavailable(error.to_string());
        file::create_folder(&self.path, 0o700).map_err(disk)?;
        let is_checked = self.is_suspect || self.size() <= CHECKED_BYTES;
        let open = || if is_checked { open_whole(&self.path) } else { Ok((open_sled(&self.path)?, 0)) };
        let (db, live) = match guarded(open) {
            Err(Failure::Damaged(reason)) => {
                self.set_aside(&reason).map_err(disk)?;
                guarded(|| open_whole(&self.path))
            }
            other => other,
        }
        .map_err(|(Failure::Damaged(reason) | Failure::Disk(reason))| self.unavailable(&reason))?;
        (self.live, self.is_suspect) = (live, false);
        // Each one-shot adds to the log too, so the first flush looks at its size.
        self.written = u64::MAX / 2;
        Ok(db)
    }

    fn close(&mut self) {
        self.unflushed = false;
        self.closings += 1;
        let db = self.db.take();
        let _ = catch_unwind(AssertUnwindSafe(|| drop(db)));
    }

    /// Keeps the damaged database for inspection, in place of any earlier one.
    fn set_aside(&self, reason: &str) -> Result<(), FileError> {
        // A full disk can make sled fail in ways that look like damage.
        let probe = self.path.join("probe");
        file::replace(&probe, &vec![0; 2 * SEGMENT_BYTES], Access::PRIVATE)?;
        file::remove(&probe)?;
        let aside = self.path.with_extension("damaged");
        file::if_present(fs::remove_dir_all(&aside).at("delete", &aside))?;
        file::rename(&self.path, &aside)?;
        tracing::warn!(
            "the store is damaged ({reason}); moved it to {}, and rebuilding it from the files",
            aside.display()
        );
        file::create_folder(&self.path, 0o700)
    }

    /// With its flusher off, sled reclaims little of its log. Failing here costs only space.
    fn compact_if_bloated(&mut self) {
        self.written = 0;
        let size = self.size();
        let is_bloated = |live: u64| size > BLOAT * live + BLOAT_SLACK;
        if !is_bloated(self.live) {
            return;
        }
        let Ok(live) = self.with_db(measure) else { return };
        self.live = live;
        if !is_bloated(live) {
            return;
        }
        let fresh = self.path.with_extension("new");
        let _ = fs::remove_dir_all(&fresh);
        if file::create_folder(&fresh, 0o700).is_ok() && self.with_db(|db| copy(db, &fresh)).is_ok() {
            self.close();
            if let Err(error) = file::exchange(&fresh, &self.path) {
                tracing::debug!("the store stays as it is: {error}");
            }
        }
        let _ = fs::remove_dir_all(&fresh);
    }

    fn size(&self) -> u64 {
        fs::metadata(self.path.join("db")).map_or(0, |metadata| metadata.len())
    }

    fn unavailable(&self, reason: &str) -> StoreError {
        StoreError::Unavailable(format!(
            "cannot use the store in {}: {reason}; see that its disk has space and is writable, and certkeeper goes on",
            self.path.display()
        ))
    }
}

fn open_sled(path: &Path) -> sled::Result<sled::Db> {
    let config =
        sled::Config::new().path(path).cache_capacity(CACHE_BYTES).segment_size(SEGMENT_BYTES).flush_every_ms(None);
    // sled's pool threads, or a child between fork and exec, can hold its lock a moment after it was closed.
    for _ in 0..200 {
        match config.open() {
            Err(sled::Error::Io(error)) if is_locked(&error) => std::thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
    config.open()
}

fn is_locked(error: &std::io::Error) -> bool {
    error.to_string().contains("could not acquire lock")
}

/// Reads every page, so that damage shows now and not in the middle of a step.
fn open_whole(path: &Path) -> sled::Result<(sled::Db, u64)> {
    let db = open_sled(path)?;
    let live = measure(&db)?;
    Ok((db, live))
}

fn measure(db: &sled::Db) -> sled::Result<u64> {
    db.iter().map(|entry| entry.map(|(key, value)| (key.len() + value.len()) as u64)).sum()
}

fn scan(db: &sled::Db, prefix: &str) -> sled::Result<Vec<(String, Vec<u8>)>> {
    let entries = db.scan_prefix(prefix);
    entries
        .map(|entry| entry.map(|(key, value)| (String::from_utf8_lossy(&key).into_owned(), value.to_vec())))
        .collect()
}

fn transact(db: &sled::Db, changes: &[Change]) -> sled::Result<bool> {
    let result = db.transaction(|tree| {
        for change in changes {
            if matches!(change.expect, Expect::Exactly(_)) && !change.expect.holds(tree.get(&change.key)?.as_deref()) {
                return Err(ConflictableTransactionError::Abort(()));
            }
        }
        for Change { key, value, .. } in changes {
            match value {
                Some(value) => tree.insert(key.as_bytes(), value.as_slice())?,
                None => tree.remove(key.as_bytes())?,
            };
        }
        Ok(())
    });
    match result {
        Ok(()) => Ok(true),
        Err(TransactionError::Abort(())) => Ok(false),
        Err(TransactionError::Storage(error)) => Err(error),
    }
}

fn copy(db: &sled::Db, to: &Path) -> sled::Result<()> {
    let fresh = open_sled(to)?;
    for entry in db.iter() {
        let (key, value) = entry?;
        fresh.insert(key, value)?;
    }
    fresh.flush()?;
    Ok(fs::File::open(to)?.sync_all()?)
}

/// sled panics on some kinds of damage, and reports a damaged `conf` file as "unsupported".
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, Failure> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => {
            let is_ours =
                matches!(error.kind(), ErrorKind::IsADirectory | ErrorKind::NotFound | ErrorKind::InvalidInput);
            match (error.raw_os_error().is_some() && !is_ours) || is_locked(&error) {
                true => Err(Failure::Disk(error.to_string())),
                false => Err(Failure::Damaged(error.to_string())),
            }
        }
        Ok(Err(error)) => Err(Failure::Damaged(crate::model::text::one_line(&error.to_string(), 200))),
        Err(_) => Err(Failure::Damaged("sled could not read its files".into())),
    }
}
