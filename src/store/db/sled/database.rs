//! The database's life: opening it, closing it after a failure, setting a damaged one aside, and compacting it.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::files::{Files, Identity};
use super::operations::{Pending, SEGMENT_BYTES, SledError};
use super::{files, operations};
use crate::os::file::{Access, At, FileError};
use crate::os::sync::locked;
use crate::os::{crash, file};
use crate::store::db::{Change, Durability, StoreError};

/// sled's log is rewritten when it is this many times larger than its contents, plus the slack.
const BLOAT: u64 = 8;
const BLOAT_SLACK: u64 = 1 << 19;
/// A log up to this size is read whole when it opens. In a larger one, most of which is history, damage shows on use.
const CHECKED_BYTES: u64 = 4 << 20;
const MOST_PENDING: usize = 256;

/// What outlasts a worker thread.
pub struct Shared {
    path: PathBuf,
    generation: AtomicU64,
    /// The log that this process has opened last.
    opened: Mutex<Option<Identity>>,
}

/// What a worker thread and its caller know of each other.
#[derive(Default)]
pub struct Watch {
    pub is_in_sled: AtomicBool,
    pub has_synced: AtomicBool,
    /// Another thread has the database now, so this one must leave the files alone if it ever wakes.
    pub is_abandoned: AtomicBool,
}

pub struct Database {
    shared: Arc<Shared>,
    watch: Arc<Watch>,
    open: Option<Open>,
    /// sled has reported damage since the database was last read whole.
    is_suspect: bool,
    was_replaced: bool,
    /// Bytes written since the log's size was last looked at.
    written: u64,
    /// The size of the contents, or less if they have not been counted since the database was opened.
    live: u64,
}

#[derive(Clone, Copy)]
pub struct Flushed {
    pub may_be_bloated: bool,
}

struct Open {
    db: sled::Db,
    files: Files,
    /// Each atomic write costs sled two trips to the disk, so those before one flush go in together.
    pending: Pending,
    is_flushed: bool,
    is_synced: bool,
}

impl Shared {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            generation: 0.into(),
            opened: None.into(),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::SeqCst)
    }

    /// Writes that had succeeded may be gone.
    pub fn note_loss(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    pub fn reopened(&self) -> StoreError {
        StoreError::Unavailable(format!(
            "the store in {} had to be opened again",
            self.path.display()
        ))
    }

    pub fn unavailable(&self, reason: &str) -> StoreError {
        StoreError::Unavailable(format!(
            "cannot use the store in {}: {reason}; make sure that its disk is writable and has free space, and \
             certkeeper will continue",
            self.path.display()
        ))
    }
}

impl Database {
    pub fn new(shared: Arc<Shared>, watch: Arc<Watch>) -> Self {
        Self {
            shared,
            watch,
            open: None,
            is_suspect: false,
            was_replaced: false,
            written: 0,
            live: 0,
        }
    }

    /// Closes a database whose files were deleted or replaced: what is written to it would reach nobody.
    pub fn check_identity(&mut self) {
        if self
            .open
            .as_ref()
            .is_some_and(|open| !open.files.are_in_place())
        {
            tracing::warn!(
                "the store in {} was deleted or replaced; opening it again",
                self.shared.path.display()
            );
            self.discard();
            self.was_replaced = true;
        }
    }

    pub fn expect_generation(&self, generation: u64) -> Result<(), StoreError> {
        if generation == self.shared.generation() {
            Ok(())
        } else {
            Err(self.shared.reopened())
        }
    }

    /// One that meets damage is made again, from the database that takes the place of the damaged one.
    pub fn read<T>(
        &mut self,
        work: impl Fn(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.apply_pending()?;
        self.with_db(&work).or_else(|error| {
            if self.is_suspect {
                self.with_db(&work)
            } else {
                Err(error)
            }
        })
    }

    pub fn write(&mut self, changes: Vec<Change>) -> Result<bool, StoreError> {
        self.ensure_open()?;
        if changes.is_empty() {
            return Ok(true);
        }
        let bytes = changes
            .iter()
            .map(|change| change.value.as_ref().map_or(0, Vec::len) as u64)
            .sum::<u64>();
        self.check_room(2 * bytes)?;
        if !self.with_open(|open| operations::may_apply(&open.db, &open.pending, &changes))? {
            return Ok(false);
        }
        let Some(open) = &mut self.open else {
            return Err(self.shared.reopened());
        };
        open.pending
            .extend(changes.into_iter().map(|change| (change.key, change.value)));
        (open.is_flushed, open.is_synced) = (false, false);
        self.written += bytes;
        if open.pending.len() > MOST_PENDING {
            self.apply_pending()?;
        }
        Ok(true)
    }

    /// `Soon` hands the writes to the kernel, where they outlive the process. `Now` makes them outlive a power cut.
    pub fn flush(&mut self, durability: Durability) -> Result<Flushed, StoreError> {
        let is_flushed = self.open.as_ref().is_none_or(|open| open.is_flushed);
        if !is_flushed {
            self.check_room(0)?;
            let crash_point = || (durability == Durability::Now).then(crash::point);
            crash_point();
            self.apply_pending()?;
            self.with_db(|db| db.flush().map(drop))?;
            crash_point();
        }
        if let Some(open) = &mut self.open {
            open.is_flushed = true;
            if durability == Durability::Now && !open.is_synced {
                // After a failed sync the kernel has dropped the pages, and a second sync would succeed without them.
                if let Err(error) = open.files.sync() {
                    self.discard();
                    return Err(self.shared.unavailable(&error.to_string()));
                }
                open.is_synced = true;
                self.watch.has_synced.store(true, Ordering::SeqCst);
            }
        }
        Ok(Flushed {
            may_be_bloated: !is_flushed && self.written > self.live.max(BLOAT_SLACK / 4),
        })
    }

    /// With its flusher off, sled reclaims little of its log.
    pub fn compact_if_bloated(&mut self) -> Result<(), StoreError> {
        self.written = 0;
        let size = files::log_size(&self.shared.path);
        let is_bloated = |live: u64| size > BLOAT * live + BLOAT_SLACK;
        if is_bloated(self.live) {
            self.live = self.with_db(operations::measure)?;
        }
        if !is_bloated(self.live) {
            return Ok(());
        }
        self.check_room(BLOAT * self.live)?;
        let fresh = self.shared.path.with_extension("new");
        let _ = fs::remove_dir_all(&fresh);
        let replaced = self.replace_by_copy(&fresh);
        if !self.watch.is_abandoned.load(Ordering::SeqCst) {
            let _ = fs::remove_dir_all(&fresh);
        }
        replaced
    }

    pub fn shut_down(&mut self) -> Result<(), StoreError> {
        self.check_identity();
        if self.flush(Durability::Soon)?.may_be_bloated {
            self.compact_if_bloated()?;
        }
        self.close()
    }

    fn replace_by_copy(&mut self, fresh: &Path) -> Result<(), StoreError> {
        file::create_folder(fresh, 0o700).map_err(unavailable)?;
        self.with_db(|db| operations::copy(db, fresh))?;
        Files::sync_all(fresh)
            .at("sync", fresh)
            .map_err(unavailable)?;
        self.close()?;
        file::exchange(fresh, &self.shared.path).map_err(unavailable)?;
        *locked(&self.shared.opened) = files::identity(&self.shared.path);
        Ok(())
    }

    fn apply_pending(&mut self) -> Result<(), StoreError> {
        let pending = self
            .open
            .as_mut()
            .map(|open| std::mem::take(&mut open.pending))
            .unwrap_or_default();
        if !pending.is_empty() {
            // Measuring again would pull the whole database into sled's cache.
            let growth = self.with_db(|db| operations::apply(db, pending))?;
            self.live = self.live.saturating_add_signed(growth);
        }
        Ok(())
    }

    fn with_db<T>(
        &mut self,
        work: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.with_open(|open| work(&open.db))
    }

    /// After one failed write sled fails them all, so any failure closes the database; the next request reopens it.
    fn with_open<T>(
        &mut self,
        work: impl FnOnce(&Open) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.ensure_open()?;
        let Some(open) = &self.open else {
            return Err(self.shared.reopened());
        };
        let result = self.in_sled(|| work(open));
        self.is_suspect |= matches!(result, Err(SledError::Damaged(_)));
        result.map_err(|failure| {
            self.discard();
            self.shared.unavailable(failure.reason())
        })
    }

    fn in_sled<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T, SledError> {
        let is_abandoned = || self.watch.is_abandoned.load(Ordering::SeqCst);
        self.watch.is_in_sled.store(true, Ordering::SeqCst);
        let result = (!is_abandoned()).then(|| operations::guarded(work));
        self.watch.is_in_sled.store(false, Ordering::SeqCst);
        result
            .filter(|_| !is_abandoned())
            .unwrap_or(Err(SledError::Disk("it answered too late".into())))
    }

    fn ensure_open(&mut self) -> Result<(), StoreError> {
        if self.open.is_some() {
            return Ok(());
        }
        if self.watch.is_abandoned.load(Ordering::SeqCst) {
            return Err(self.shared.reopened());
        }
        let (shared, earlier) = (self.shared.clone(), *locked(&self.shared.opened));
        let path = &shared.path;
        self.prepare_folder(earlier)?;
        self.was_replaced = false;
        let is_checked = self.is_suspect || files::log_size(path) <= CHECKED_BYTES;
        let opened = match self.in_sled(|| operations::open(path, is_checked)) {
            // Somebody may have taken the lock since we looked, which is no damage.
            Err(SledError::Damaged(reason)) if !files::stays_locked(path) => {
                self.set_aside(&reason).map_err(unavailable)?;
                earlier.inspect(|_| shared.note_loss());
                self.in_sled(|| operations::open(path, true))
            }
            other => other,
        };
        // Even a failed open can leave a thread of sled's holding the lock.
        *locked(&shared.opened) = files::identity(path).or(earlier);
        let (db, live) = opened.map_err(|failure| shared.unavailable(failure.reason()))?;
        let files = Files::open(path).map_err(|error| shared.unavailable(&error.to_string()))?;
        self.open = Some(Open {
            db,
            files,
            pending: Pending::new(),
            is_flushed: true,
            is_synced: false,
        });
        (self.live, self.is_suspect) = (live, false);
        // Each one-shot adds to the log too, so the first flush looks at its size.
        self.written = u64::MAX / 2;
        Ok(())
    }

    /// `earlier` is the log that this process had open before.
    fn prepare_folder(&self, earlier: Option<Identity>) -> Result<(), StoreError> {
        let path = &self.shared.path;
        // A state directory that has gone may be on its way back, and a new one would be in its way.
        if earlier.is_some() && path.parent().is_some_and(|state| !state.is_dir()) {
            return Err(self.shared.unavailable("the state directory is gone"));
        }
        file::create_folder(path, 0o700).map_err(unavailable)?;
        self.check_room(0)?;
        let is_the_same = earlier.is_some() && files::identity(path) == earlier;
        if files::stays_locked(path) {
            if !is_the_same {
                let path = path.display();
                return Err(StoreError::Unavailable(format!(
                    "another process has the store in {path} open; stop it"
                )));
            }
            self.check_room(files::log_size(path))?;
            files::replace_log_by_copy(path).map_err(unavailable)?;
        } else if earlier.is_some() && !is_the_same {
            // It was replaced while it was closed, unless that is why it was closed.
            if !self.was_replaced {
                self.shared.note_loss();
            }
            *locked(&self.shared.opened) = files::identity(path);
        }
        Ok(())
    }

    fn check_room(&self, bytes: u64) -> Result<(), StoreError> {
        files::check_room(&self.shared.path, bytes)
            .map_err(|error| self.shared.unavailable(&error.to_string()))
    }

    /// For a database that is flushed.
    fn close(&mut self) -> Result<(), StoreError> {
        let open = self.open.take();
        let closed = self.in_sled(|| {
            drop(open);
            Ok(())
        });
        closed.map_err(|failure| self.shared.unavailable(failure.reason()))
    }

    /// Closes it on a thread of its own: closing flushes, which may never end after a failure.
    fn discard(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.shared.note_loss();
        let close = move || drop(catch_unwind(AssertUnwindSafe(|| drop(open))));
        let _ = std::thread::Builder::new()
            .name("sled-close".into())
            .spawn(close);
    }

    /// Keeps the damaged database for inspection, in place of any earlier one.
    fn set_aside(&self, reason: &str) -> Result<(), FileError> {
        let path = &self.shared.path;
        // A full disk can make sled fail in ways that look like damage.
        let probe = path.join("probe");
        file::replace(&probe, &vec![0; 2 * SEGMENT_BYTES], Access::PRIVATE)?;
        file::remove(&probe)?;
        let aside = path.with_extension("damaged");
        file::if_present(fs::remove_dir_all(&aside).at("delete", &aside))?;
        file::rename(path, &aside)?;
        tracing::warn!(
            "the store is damaged ({reason}); moved it to {}, and rebuilding it from the files",
            aside.display()
        );
        file::create_folder(path, 0o700)
    }
}

fn unavailable(error: FileError) -> StoreError {
    StoreError::Unavailable(error.to_string())
}
