//! What sled leaves undone with its own files: syncing them, leaving room for them, and noticing
//! that they are gone.

use std::fs::{File, Metadata, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::io::Errno;

use super::operations::SEGMENT_BYTES;
use crate::os::file::{Access, At, FileError};
use crate::os::{file, users};

const LOG: &str = "db";
/// Large pages are files of their own, numbered in the order in which they were written.
const BLOBS: &str = "blobs";

/// Free space below which nothing is written: a few of sled's segments, and a large page or two.
const HEADROOM: u64 = 384 << 10;
/// The same for inodes, which those pages and sled's snapshots need.
const SPARE_INODES: u64 = 8;
/// sled's pool threads, or a child between fork and exec, can hold its lock a moment after it was
/// closed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(10);

/// Tells a database's log from another at the same path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LogId {
    device: u64,
    inode: u64,
}

/// The files of an open database.
pub struct OpenFiles {
    folder: PathBuf,
    log: File,
    log_id: LogId,
    /// The blobs up to this number are on disk.
    synced_blob: u64,
    is_folder_synced: bool,
}

impl LogId {
    fn of(log: &Metadata) -> Self {
        Self {
            device: log.dev(),
            inode: log.ino(),
        }
    }
}

impl OpenFiles {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let log = File::open(folder.join(LOG))?;
        Ok(Self {
            folder: folder.into(),
            log_id: LogId::of(&log.metadata()?),
            log,
            synced_blob: blobs(folder)?.max().unwrap_or(0),
            is_folder_synced: false,
        })
    }

    /// For a database that nobody has synced yet.
    pub fn sync_all(folder: &Path) -> io::Result<()> {
        let mut files = Self::open(folder)?;
        files.synced_blob = 0;
        files.sync()
    }

    /// On Linux, sled's flush is `sync_file_range`, which writes no metadata and leaves the disk's
    /// cache alone.
    pub fn sync(&mut self) -> io::Result<()> {
        let mut last_blob = self.synced_blob;
        for number in blobs(&self.folder)?.filter(|number| *number > self.synced_blob) {
            sync_if_present(&self.folder.join(BLOBS).join(number.to_string()))?;
            last_blob = last_blob.max(number);
        }
        if last_blob > self.synced_blob {
            sync_if_present(&self.folder.join(BLOBS))?;
        }

        if !self.is_folder_synced {
            sync_if_present(&self.folder.join("conf"))?;
            sync_if_present(&self.folder)?;
        }
        self.log.sync_data()?;

        self.synced_blob = last_blob;
        self.is_folder_synced = true;
        Ok(())
    }

    pub fn are_in_place(&self) -> bool {
        log_id(&self.folder) == Some(self.log_id)
    }
}

pub fn log_id(folder: &Path) -> Option<LogId> {
    let log = fs::metadata(folder.join(LOG)).ok()?;
    Some(LogId::of(&log))
}

pub fn log_size(folder: &Path) -> u64 {
    fs::metadata(folder.join(LOG)).map_or(0, |log| log.len())
}

/// Fails as a write would, since a write that really fails can damage sled's log or block it for
/// ever.
pub fn check_room(folder: &Path, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = if users::is_root() {
        disk.f_bfree
    } else {
        disk.f_bavail
    };

    // Some file systems count no blocks, and some no inodes.
    let lacks_blocks = disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < HEADROOM + bytes;
    let lacks_inodes = disk.f_files > 0 && disk.f_ffree < SPARE_INODES;
    if lacks_blocks || lacks_inodes {
        return Err(Errno::NOSPC.into());
    }
    Ok(())
}

/// Whether sled's lock on the log stays taken. sled itself reports that only in words.
pub fn stays_locked(folder: &Path) -> bool {
    let Ok(log) = File::open(folder.join(LOG)) else {
        return false;
    };

    let began = Instant::now();
    while let Err(TryLockError::WouldBlock) = log.try_lock() {
        if began.elapsed() > LOCK_TIMEOUT {
            return true;
        }
        thread::sleep(LOCK_POLL);
    }
    let _ = log.unlock();
    false
}

/// Puts a copy in the log's place, and leaves the old file, with its lock, to the thread that is
/// stuck on it.
pub fn replace_log_by_copy(folder: &Path) -> Result<(), FileError> {
    let log = folder.join(LOG);
    let copy = file::temporary_beside(&log);

    let copied = fs::copy(&log, &copy).and_then(|_| File::open(&copy)?.sync_all());
    let replaced = copied
        .at("copy", &log)
        .and_then(|()| file::rename(&copy, &log));
    if replaced.is_err() {
        let _ = fs::remove_file(&copy);
    }
    replaced
}

/// Keeps a damaged database for inspection, in place of any earlier one, and leaves an empty
/// folder.
pub fn set_aside(folder: &Path, reason: &str) -> Result<(), FileError> {
    // A full disk can make sled fail in ways that look like damage.
    let probe = folder.join("probe");
    file::replace(&probe, &vec![0; 2 * SEGMENT_BYTES], Access::PRIVATE)?;
    file::remove(&probe)?;

    let aside = folder.with_extension("damaged");
    file::if_present(fs::remove_dir_all(&aside).at("delete", &aside))?;
    file::rename(folder, &aside)?;
    tracing::warn!(
        "the store is damaged ({reason}); moved it to {}, and rebuilding it from the files",
        aside.display()
    );
    file::create_folder(folder, 0o700)
}

fn blobs(folder: &Path) -> io::Result<impl Iterator<Item = u64> + use<>> {
    let entries = fs::read_dir(folder.join(BLOBS))?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

/// A blob is gone once a later page has taken its place.
fn sync_if_present(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        file => file?.sync_all(),
    }
}
