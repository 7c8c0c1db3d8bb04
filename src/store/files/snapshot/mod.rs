//! `status.json`: the facts behind `status`, for users who may open neither the store nor the socket.
//!
//! On a large host, what has changed since goes into a small second file, so that one renewal does not write out all
//! other certificates again.

mod changes;

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::changes::{ByCertificate, CHANGES, read_latest, write_latest};
use super::StateDir;
use crate::model::Timestamp;
use crate::os::file;
use crate::os::file::{Access, At, FileError};

/// Room for 100,000 certificates with many names each.
const LIMIT: u64 = 2 << 30;

#[derive(Serialize)]
struct Snapshot<'a, T> {
    #[serde(flatten)]
    facts: &'a T,
    /// What `changes` compares with.
    #[serde(skip_serializing_if = "<[u64]>::is_empty")]
    parts: &'a [u64],
    /// Last, so that only a file that was written to its end has it.
    digest: u64,
}

/// Not synced: a crash can only leave an earlier one or none, and neither is taken for good health.
/// One that already holds these facts only gets a new time.
pub fn write(state: &StateDir, facts: &(impl Serialize + Hash)) -> Result<(), FileError> {
    write_as_of(state, facts, Some(crate::os::now()))
}

/// `last_run` becomes the file's time, which `written_at` gives back.
fn write_as_of(
    state: &StateDir,
    facts: &(impl Serialize + Hash),
    last_run: Option<Timestamp>,
) -> Result<(), FileError> {
    save(
        &path(state),
        &Snapshot {
            facts,
            parts: &[],
            digest: digest(facts),
        },
        last_run,
    )
}

fn save(
    path: &Path,
    snapshot: &Snapshot<'_, impl Serialize>,
    last_run: Option<Timestamp>,
) -> Result<(), FileError> {
    let time = UNIX_EPOCH + last_run.unwrap_or_default().since(Timestamp::default());
    if touch_if_it_has(path, snapshot.digest, time).is_some() {
        return Ok(());
    }
    let temporary = file::temporary_beside(path);
    let mut writer =
        BufWriter::with_capacity(1 << 16, file::create(&temporary, b"", Access::PUBLIC)?);
    let written = serde_json::to_writer(&mut writer, snapshot)
        .map_err(std::io::Error::from)
        .and_then(|()| writer.flush());
    // `written_at` is compared with our clock, so it is set by ours.
    let _ = writer.get_ref().set_modified(time);
    if written.is_err() {
        let _ = std::fs::remove_file(&temporary);
    }
    written
        .and_then(|()| std::fs::rename(&temporary, path))
        .at("write", path)
}

/// The main file alone, which on a large host may lack the latest changes.
pub fn read<T: DeserializeOwned>(state: &StateDir) -> Result<Option<T>, FileError> {
    Ok(file::if_present(file::read(&path(state), LIMIT))?
        .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// When `renew` last ran, or the daemon last had news.
pub fn written_at(state: &StateDir) -> Option<Timestamp> {
    std::fs::metadata(path(state))
        .ok()?
        .modified()
        .ok()
        .filter(|time| *time != UNIX_EPOCH)
        .map(Timestamp::from)
}

/// It differs after each boot, since a power cut may have left holes in a file that was not synced.
fn digest(facts: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (
        facts,
        std::fs::read("/proc/sys/kernel/random/boot_id").ok(),
        env!("CARGO_PKG_VERSION"),
    )
        .hash(&mut hasher);
    hasher.finish()
}

fn touch_if_it_has(path: &Path, digest: u64, time: SystemTime) -> Option<()> {
    let end = format!("\"digest\":{digest}}}").into_bytes();
    let found = path
        .symlink_metadata()
        .ok()
        .filter(|it| it.is_file() && it.mode() & 0o777 == Access::PUBLIC.mode)?;
    let (file, mut tail) = (File::open(path).ok()?, vec![0; end.len()]);
    file.read_exact_at(&mut tail, found.len().checked_sub(end.len() as u64)?)
        .ok()?;
    (tail == end).then(|| file.set_modified(time).ok())?
}

fn path(state: &StateDir) -> PathBuf {
    state.path().join("status.json")
}
