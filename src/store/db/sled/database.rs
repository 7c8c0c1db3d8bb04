//! The database's life: opening it, closing it after a failure, setting a damaged one aside, and
//! compacting it.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, mem};

use super::files::{LogId, OpenFiles};
use super::operations::{Check, PendingWrites, SledError};
use super::{files, operations};
use crate::os::file::At;
use crate::os::sync::locked;
use crate::os::{crash, file};
use crate::store::db::{Change, Durability, StoreError};

/// sled's log is rewritten when it is this many times larger than its contents, plus the slack.
const BLOAT: u64 = 8;
const BLOAT_SLACK: u64 = 1 << 19;
/// A log up to this size is read whole when it opens. In a larger one, most of which is history,
/// damage shows on use.
const CHECKED_BYTES: u64 = 4 << 20;
/// More keys than this are handed to sled without waiting for a flush, to bound their memory.
const MOST_PENDING: usize = 256;

/// What outlasts a worker thread.
pub struct Shared {
    path: PathBuf,
    generation: AtomicU64,
    /// The log that this process has opened last.
    last_log: Mutex<Option<LogId>>,
}

/// What a worker thread and its caller know of each other.
#[derive(Default)]
pub struct ThreadFlags {
    pub is_in_sled: AtomicBool,
    pub has_synced: AtomicBool,
    /// Another thread has the database now, so this one must leave the files alone if it ever
    /// wakes.
    pub is_abandoned: AtomicBool,
}

/// One worker thread's hold on the database, which it opens whenever a request needs that.
pub struct Database {
    shared: Arc<Shared>,
    flags: Arc<ThreadFlags>,
    open: Option<OpenDatabase>,
    /// sled has reported damage since the database was last read whole.
    is_suspect: bool,
    /// It was closed because its files had been deleted or replaced.
    was_replaced: bool,
    /// Bytes written since the log's size was last checked. `None` if it has not been since the
    /// database was opened.
    written: Option<u64>,
    /// The size of the contents, or less if they have not been measured since it was opened.
    live: u64,
}

#[derive(Clone, Copy)]
pub struct Flushed {
    pub may_be_bloated: bool,
}

struct OpenDatabase {
    db: sled::Db,
    files: OpenFiles,
    /// Each atomic write costs sled two trips to the disk, so those before one flush go in
    /// together.
    pending: PendingWrites,
    is_flushed: bool,
    is_synced: bool,
}

impl Shared {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            generation: AtomicU64::new(0),
            last_log: Mutex::new(None),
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
        let path = self.path.clone();
        StoreError::Reopened { path }
    }

    pub fn unusable(&self, reason: impl Display) -> StoreError {
        StoreError::Unusable {
            path: self.path.clone(),
            reason: reason.to_string(),
        }
    }
}

/// Requests.
impl Database {
    pub fn new(shared: Arc<Shared>, flags: Arc<ThreadFlags>) -> Self {
        Self {
            shared,
            flags,
            open: None,
            is_suspect: false,
            was_replaced: false,
            written: None,
            live: 0,
        }
    }

    /// Closes a database whose files were deleted or replaced: what is written to it would reach
    /// nobody.
    pub fn check_identity(&mut self) {
        let open = self.open.as_ref();
        if open.is_none_or(|open| open.files.are_in_place()) {
            return;
        }

        let path = self.shared.path.display();
        tracing::warn!("the store in {path} was deleted or replaced; opening it again");
        self.discard();
        self.was_replaced = true;
    }

    pub fn expect_generation(&self, generation: u64) -> Result<(), StoreError> {
        if generation != self.shared.generation() {
            return Err(self.shared.reopened());
        }
        Ok(())
    }

    /// A read that meets damage is made again, from the database that takes the damaged one's
    /// place.
    pub fn read<T>(
        &mut self,
        work: impl Fn(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.apply_pending()?;
        match self.with_db(&work) {
            Err(_) if self.is_suspect => self.with_db(&work),
            result => result,
        }
    }

    /// Says whether every expectation held.
    pub fn write(&mut self, changes: Vec<Change>) -> Result<bool, StoreError> {
        self.ensure_open()?;
        if changes.is_empty() {
            return Ok(true);
        }

        let values = changes.iter().flat_map(|change| &change.value);
        let bytes: u64 = values.map(|value| value.len() as u64).sum();
        self.check_room(2 * bytes)?;
        let compare = |open: &OpenDatabase| operations::compare(&open.db, &open.pending, &changes);
        let Some(growth) = self.with_open(compare)? else {
            return Ok(false);
        };

        let open = self.open.as_mut().ok_or_else(|| self.shared.reopened())?;
        for change in changes {
            open.pending.insert(change.key, change.value);
        }
        open.is_flushed = false;
        open.is_synced = false;
        self.written = self.written.map(|written| written + bytes);
        // Measuring again would pull the whole database into sled's cache.
        self.live = self.live.saturating_add_signed(growth);

        if open.pending.len() > MOST_PENDING {
            self.apply_pending()?;
        }
        Ok(true)
    }

    /// `Soon` hands the writes to the kernel, where they outlive the process. `Now` makes them
    /// outlive a power cut.
    pub fn flush(&mut self, durability: Durability) -> Result<Flushed, StoreError> {
        let has_writes = self.open.as_ref().is_some_and(|open| !open.is_flushed);
        if has_writes {
            self.hand_to_kernel(durability)?;
        }
        if durability == Durability::Now {
            self.sync()?;
        }

        // Each one-shot adds to the log too, so the first flush always has its size checked.
        let much = self.live.max(BLOAT_SLACK / 4);
        let may_be_bloated = has_writes && self.written.is_none_or(|written| written > much);
        Ok(Flushed { may_be_bloated })
    }

    /// With its flusher off, sled reclaims little of its log.
    pub fn compact_if_bloated(&mut self) -> Result<(), StoreError> {
        self.written = Some(0);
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
        if !self.is_abandoned() {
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

    fn hand_to_kernel(&mut self, durability: Durability) -> Result<(), StoreError> {
        let crash_point = || {
            if durability == Durability::Now {
                crash::point();
            }
        };

        self.check_room(0)?;
        crash_point();
        self.apply_pending()?;
        self.with_db(|db| db.flush())?;
        crash_point();

        if let Some(open) = &mut self.open {
            open.is_flushed = true;
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<(), StoreError> {
        let Some(open) = self.open.as_mut().filter(|open| !open.is_synced) else {
            return Ok(());
        };

        if let Err(error) = open.files.sync() {
            // The kernel has dropped the pages, and a second sync would succeed without them.
            self.discard();
            return Err(self.shared.unusable(error));
        }
        open.is_synced = true;
        self.flags.has_synced.store(true, Ordering::SeqCst);
        Ok(())
    }

    fn apply_pending(&mut self) -> Result<(), StoreError> {
        let Some(open) = self.open.as_mut().filter(|open| !open.pending.is_empty()) else {
            return Ok(());
        };
        let pending = mem::take(&mut open.pending);
        self.with_db(|db| operations::apply(db, pending))
    }

    fn replace_by_copy(&mut self, fresh: &Path) -> Result<(), StoreError> {
        file::create_folder(fresh, 0o700)?;
        self.with_db(|db| operations::copy(db, fresh))?;
        OpenFiles::sync_all(fresh).at("sync", fresh)?;
        self.close()?;

        file::exchange(fresh, &self.shared.path)?;
        *locked(&self.shared.last_log) = files::log_id(&self.shared.path);
        Ok(())
    }
}

/// The guards around every call into sled.
impl Database {
    fn with_db<T>(
        &mut self,
        work: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.with_open(|open| work(&open.db))
    }

    /// After one failed write sled fails them all, so any failure closes the database. The next
    /// request reopens it.
    fn with_open<T>(
        &mut self,
        work: impl FnOnce(&OpenDatabase) -> sled::Result<T>,
    ) -> Result<T, StoreError> {
        self.ensure_open()?;
        let open = self.open.as_ref().ok_or_else(|| self.shared.reopened())?;

        self.in_sled(|| work(open)).map_err(|error| {
            self.is_suspect |= matches!(error, SledError::Damaged { .. });
            self.discard();
            self.shared.unusable(error)
        })
    }

    /// A thread that has been abandoned neither begins a call, nor uses the result of one.
    fn in_sled<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T, SledError> {
        self.flags.is_in_sled.store(true, Ordering::SeqCst);
        let result = if self.is_abandoned() {
            Err(SledError::TooLate)
        } else {
            operations::guarded(work)
        };
        self.flags.is_in_sled.store(false, Ordering::SeqCst);

        if self.is_abandoned() {
            return Err(SledError::TooLate);
        }
        result
    }

    fn is_abandoned(&self) -> bool {
        self.flags.is_abandoned.load(Ordering::SeqCst)
    }

    fn check_room(&self, bytes: u64) -> Result<(), StoreError> {
        files::check_room(&self.shared.path, bytes).map_err(|error| self.shared.unusable(error))
    }
}

/// Opening and closing.
impl Database {
    fn ensure_open(&mut self) -> Result<(), StoreError> {
        if self.open.is_some() {
            return Ok(());
        }
        if self.is_abandoned() {
            return Err(self.shared.reopened());
        }

        let shared = self.shared.clone();
        let path = &shared.path;
        let last_log = *locked(&shared.last_log);
        self.prepare_folder(last_log)?;
        self.was_replaced = false;

        let check = if self.is_suspect || files::log_size(path) <= CHECKED_BYTES {
            Check::EveryPage
        } else {
            Check::Nothing
        };
        let mut opened = self.in_sled(|| operations::open(path, check));
        // Somebody may have taken sled's lock since it was checked, which is no damage.
        if let Err(SledError::Damaged { reason }) = &opened
            && !files::stays_locked(path)
        {
            files::set_aside(path, reason)?;
            if last_log.is_some() {
                shared.note_loss();
            }
            opened = self.in_sled(|| operations::open(path, Check::EveryPage));
        }

        // Even a failed open can leave a thread of sled's holding the lock.
        *locked(&shared.last_log) = files::log_id(path).or(last_log);
        let (db, live) = opened.map_err(|error| shared.unusable(error))?;
        let files = OpenFiles::open(path).map_err(|error| shared.unusable(error))?;

        self.open = Some(OpenDatabase {
            db,
            files,
            pending: PendingWrites::new(),
            is_flushed: true,
            is_synced: false,
        });
        self.live = live;
        self.is_suspect = false;
        self.written = None;
        Ok(())
    }

    /// `last_log` is the log that this process had open before.
    fn prepare_folder(&self, last_log: Option<LogId>) -> Result<(), StoreError> {
        let path = &self.shared.path;
        // A state directory that has gone may be on its way back, and a new one would be in its
        // way.
        if last_log.is_some() && path.parent().is_some_and(|state| !state.is_dir()) {
            return Err(self.shared.unusable("the state directory is gone"));
        }
        file::create_folder(path, 0o700)?;
        self.check_room(0)?;

        let is_the_same = last_log.is_some() && files::log_id(path) == last_log;
        if files::stays_locked(path) {
            if !is_the_same {
                return Err(StoreError::Locked { path: path.clone() });
            }
            // A stuck thread of this process holds the lock.
            self.check_room(files::log_size(path))?;
            files::replace_log_by_copy(path)?;
        } else if last_log.is_some() && !is_the_same {
            // It was replaced while it was closed, unless that is why it was closed.
            if !self.was_replaced {
                self.shared.note_loss();
            }
            *locked(&self.shared.last_log) = files::log_id(path);
        }
        Ok(())
    }

    /// For a database that is flushed.
    fn close(&mut self) -> Result<(), StoreError> {
        let open = self.open.take();
        let closed = self.in_sled(|| {
            drop(open);
            Ok(())
        });
        closed.map_err(|error| self.shared.unusable(error))
    }

    /// Closes it on a thread of its own: closing flushes, which may never end after a failure.
    fn discard(&mut self) {
        let Some(open) = self.open.take() else {
            return;
        };
        self.shared.note_loss();

        let _ = super::spawn("sled-close", move || {
            let _ = catch_unwind(AssertUnwindSafe(|| drop(open)));
        });
    }
}
