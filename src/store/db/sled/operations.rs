//! The calls into sled, and what their failures mean.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use crate::store::db::{Change, Expect};

/// Also the size of each write buffer. It is part of the files' format.
pub const SEGMENT_BYTES: usize = 1 << 16;
/// Records are cached decoded, above this layer, so sled's own cache can be small.
const CACHE_BYTES: u64 = 1 << 20;

/// Writes that sled has yet to get. `None` deletes.
pub type Pending = BTreeMap<String, Option<Vec<u8>>>;

pub enum SledError {
    Damaged(String),
    /// The disk is full, read-only or failing. The database is not to blame.
    Disk(String),
}

impl SledError {
    pub fn reason(&self) -> &str {
        let (Self::Damaged(reason) | Self::Disk(reason)) = self;
        reason
    }
}

/// With `is_checked` it reads every page, so that damage shows now and not in the middle of a step,
/// and gives the size of the contents.
pub fn open(path: &Path, is_checked: bool) -> sled::Result<(sled::Db, u64)> {
    let config = sled::Config::new()
        .path(path)
        .cache_capacity(CACHE_BYTES)
        .segment_size(SEGMENT_BYTES)
        .flush_every_ms(None);
    let db = config.open()?;
    let live = if is_checked { measure(&db)? } else { 0 };
    Ok((db, live))
}

pub fn measure(db: &sled::Db) -> sled::Result<u64> {
    db.iter()
        .map(|entry| entry.map(|(key, value)| (key.len() + value.len()) as u64))
        .sum()
}

pub fn scan(db: &sled::Db, prefix: &str) -> sled::Result<Vec<(String, Vec<u8>)>> {
    collect(db.scan_prefix(prefix))
}

pub fn scan_after(db: &sled::Db, key: &str, limit: usize) -> sled::Result<Vec<(String, Vec<u8>)>> {
    collect(
        db.range::<&str, _>((Bound::Excluded(key), Bound::Unbounded))
            .take(limit),
    )
}

fn collect(
    entries: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>,
) -> sled::Result<Vec<(String, Vec<u8>)>> {
    entries
        .map(|entry| {
            entry.map(|(key, value)| (String::from_utf8_lossy(&key).into_owned(), value.to_vec()))
        })
        .collect()
}

/// Whether every expectation holds. Nothing else writes to the database, so that stays true until they are applied.
pub fn may_apply(db: &sled::Db, pending: &Pending, changes: &[Change]) -> sled::Result<bool> {
    for Change { key, expect, .. } in changes
        .iter()
        .filter(|change| matches!(change.expect, Expect::Exactly(_)))
    {
        let holds = match pending.get(key) {
            Some(value) => expect.holds(value.as_deref()),
            None => expect.holds(db.get(key)?.as_deref()),
        };
        if !holds {
            return Ok(false);
        }
    }
    Ok(true)
}

/// All or nothing. Returns by how much `measure` has grown.
pub fn apply(db: &sled::Db, pending: Pending) -> sled::Result<i64> {
    let (mut batch, mut growth) = (sled::Batch::default(), 0);
    for (key, value) in pending {
        let size = |value: Option<&[u8]>| value.map_or(0, |value| (key.len() + value.len()) as i64);
        growth += size(value.as_deref()) - size(db.get(&key)?.as_deref());
        match value {
            Some(value) => batch.insert(key.as_bytes(), value),
            None => batch.remove(key.as_bytes()),
        }
    }
    db.apply_batch(batch).map(|()| growth)
}

pub fn copy(db: &sled::Db, to: &Path) -> sled::Result<()> {
    let (fresh, _) = open(to, false)?;
    for entry in db.iter() {
        let (key, value) = entry?;
        fresh.insert(key, value)?;
    }
    fresh.flush().map(drop)
}

/// sled panics on some kinds of damage, and reports a damaged `conf` file as "unsupported".
pub fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, SledError> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => {
            let is_ours = matches!(
                error.kind(),
                ErrorKind::IsADirectory | ErrorKind::NotFound | ErrorKind::InvalidInput
            );
            match error.raw_os_error().is_some() && !is_ours {
                true => Err(SledError::Disk(error.to_string())),
                false => Err(SledError::Damaged(error.to_string())),
            }
        }
        Ok(Err(error)) => Err(SledError::Damaged(crate::model::text::one_line(
            &error.to_string(),
            200,
        ))),
        Err(_) => Err(SledError::Damaged("sled could not read its files".into())),
    }
}
