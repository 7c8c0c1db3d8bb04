//! The calls into sled, and what their failures mean.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use sled::IVec;

use crate::model::text;
use crate::store::db::{Change, KeyValuePair};

/// Also the size of each write buffer. It is part of the files' format.
pub const SEGMENT_BYTES: usize = 1 << 16;
/// Records are cached decoded, above this layer, so sled's own cache can be small.
const CACHE_BYTES: u64 = 1 << 20;
/// sled's messages can quote whole pages.
const MESSAGE_LIMIT: usize = 200;

/// Writes that sled has yet to get. `None` deletes.
pub type PendingWrites = BTreeMap<String, Option<Vec<u8>>>;

#[derive(Debug, thiserror::Error)]
pub enum SledError {
    #[error("{reason}")]
    Damaged { reason: String },
    /// The disk is full, read-only or failing. The database is not to blame.
    #[error(transparent)]
    Disk(io::Error),
    /// Another thread has taken over from this one.
    #[error("it answered too late")]
    TooLate,
}

/// How much of the database is read when it opens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// Damage shows now, and not in the middle of a job.
    EveryPage,
    Nothing,
}

/// Also gives the size of the contents, or 0 if it has not read them.
pub fn open(path: &Path, check: Check) -> sled::Result<(sled::Db, u64)> {
    let db = sled::Config::new()
        .path(path)
        .cache_capacity(CACHE_BYTES)
        .segment_size(SEGMENT_BYTES)
        .flush_every_ms(None)
        .open()?;

    let size = match check {
        Check::EveryPage => measure(&db)?,
        Check::Nothing => 0,
    };
    Ok((db, size))
}

/// The size of all keys and values.
pub fn measure(db: &sled::Db) -> sled::Result<u64> {
    let mut size = 0;
    for entry in db.iter() {
        let (key, value) = entry?;
        size += (key.len() + value.len()) as u64;
    }
    Ok(size)
}

pub fn scan(db: &sled::Db, prefix: &str) -> sled::Result<Vec<KeyValuePair>> {
    db.scan_prefix(prefix).map(to_pair).collect()
}

pub fn scan_after(
    db: &sled::Db,
    prefix: &str,
    key: &str,
    limit: usize,
) -> sled::Result<Vec<KeyValuePair>> {
    let start = if key < prefix {
        Bound::Included(prefix)
    } else {
        Bound::Excluded(key)
    };

    let mut entries = Vec::new();
    for entry in db.range::<&str, _>((start, Bound::Unbounded)).take(limit) {
        let (key, value) = to_pair(entry)?;
        if !key.starts_with(prefix) {
            break;
        }
        entries.push((key, value));
    }
    Ok(entries)
}

/// By how much the changes would grow what `measure` gives, or `None` if an expectation fails.
/// Nothing else writes to the database, so both stay true until the changes are applied.
pub fn compare(
    db: &sled::Db,
    pending: &PendingWrites,
    changes: &[Change],
) -> sled::Result<Option<i64>> {
    let mut growth = 0;
    for Change { key, expect, value } in changes {
        let stored;
        let old = if let Some(pending) = pending.get(key) {
            pending.as_deref()
        } else {
            stored = db.get(key)?;
            stored.as_deref()
        };
        if !expect.holds(old) {
            return Ok(None);
        }

        let size = |value: Option<&[u8]>| value.map_or(0, |value| (key.len() + value.len()) as i64);
        growth += size(value.as_deref()) - size(old);
    }
    Ok(Some(growth))
}

/// All or nothing.
pub fn apply(db: &sled::Db, pending: PendingWrites) -> sled::Result<()> {
    let mut batch = sled::Batch::default();
    for (key, value) in pending {
        match value {
            Some(value) => batch.insert(key.as_bytes(), value),
            None => batch.remove(key.as_bytes()),
        }
    }
    db.apply_batch(batch)
}

pub fn copy(db: &sled::Db, to: &Path) -> sled::Result<()> {
    let (fresh, _) = open(to, Check::Nothing)?;
    for entry in db.iter() {
        let (key, value) = entry?;
        fresh.insert(key, value)?;
    }
    fresh.flush()?;
    Ok(())
}

/// sled panics on some kinds of damage, and reports a damaged `conf` file as "unsupported".
pub fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, SledError> {
    let reason = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(sled::Error::Io(error))) if is_the_disks(&error) => {
            return Err(SledError::Disk(error));
        }
        Ok(Err(sled::Error::Io(error))) => error.to_string(),
        Ok(Err(error)) => text::one_line(&error.to_string(), MESSAGE_LIMIT),
        Err(_panic) => "sled could not read its files".into(),
    };
    Err(SledError::Damaged { reason })
}

/// The system's errors are, but for those that a misplaced file or a wild offset causes.
fn is_the_disks(error: &io::Error) -> bool {
    let shows_damage = matches!(
        error.kind(),
        ErrorKind::IsADirectory | ErrorKind::NotFound | ErrorKind::InvalidInput
    );
    error.raw_os_error().is_some() && !shows_damage
}

fn to_pair(entry: sled::Result<(IVec, IVec)>) -> sled::Result<KeyValuePair> {
    let (key, value) = entry?;
    Ok((String::from_utf8_lossy(&key).into_owned(), value.to_vec()))
}
