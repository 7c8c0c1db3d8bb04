//! What sled leaves undone with its own files: syncing them, leaving room for them, and noticing that they are gone.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::errno::Errno;

use crate::os::file;
use crate::os::file::{At, FileError};

/// Free space below which nothing is written: a few of sled's segments, and a large page or two.
const HEADROOM: u64 = 384 << 10;
/// sled's pool threads, or a child between fork and exec, can hold its lock a moment after it was closed.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// Device and inode of a database's log.
pub type Identity = (u64, u64);

/// The files of an open database.
pub struct Files {
    folder: PathBuf,
    log: File,
    pub identity: Identity,
    /// Large pages are files of their own, numbered in the order in which they were written.
    synced_blob: u64,
    is_folder_synced: bool,
}

impl Files {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let log = File::open(folder.join("db"))?;
        let found = log.metadata()?;
        let synced_blob = blobs(folder)?.max().unwrap_or(0);
        Ok(Self {
            folder: folder.into(),
            log,
            identity: (found.dev(), found.ino()),
            synced_blob,
            is_folder_synced: false,
        })
    }

    /// For a database that nobody has synced yet.
    pub fn sync_all(folder: &Path) -> io::Result<()> {
        Self {
            synced_blob: 0,
            ..Self::open(folder)?
        }
        .sync()
    }

    /// On Linux, sled's flush is `sync_file_range`, which writes no metadata and leaves the disk's cache alone.
    pub fn sync(&mut self) -> io::Result<()> {
        let new: Vec<u64> = blobs(&self.folder)?
            .filter(|number| *number > self.synced_blob)
            .collect();
        let blob_folder = self.folder.join("blobs");
        let mut paths: Vec<_> = new
            .iter()
            .map(|number| blob_folder.join(number.to_string()))
            .collect();
        paths.extend((!new.is_empty()).then_some(blob_folder));
        if !self.is_folder_synced {
            paths.extend([self.folder.join("conf"), self.folder.clone()]);
        }
        for path in paths {
            match File::open(path) {
                // A later page has already taken its place.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_all()?,
            }
        }
        self.log.sync_data()?;
        self.synced_blob = new.into_iter().max().unwrap_or(self.synced_blob);
        self.is_folder_synced = true;
        Ok(())
    }

    pub fn are_in_place(&self) -> bool {
        identity(&self.folder) == Some(self.identity)
    }
}

pub fn identity(folder: &Path) -> Option<Identity> {
    fs::metadata(folder.join("db"))
        .ok()
        .map(|found| (found.dev(), found.ino()))
}

pub fn log_size(folder: &Path) -> u64 {
    fs::metadata(folder.join("db")).map_or(0, |found| found.len())
}

/// Fails as a write would, since a write that really fails can damage sled's log or block it for ever.
pub fn check_room(folder: &Path, bytes: u64) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let free = if nix::unistd::geteuid().is_root() {
        disk.f_bfree
    } else {
        disk.f_bavail
    };
    // Some file systems count no blocks, and some no inodes.
    let lacks_blocks = disk.f_blocks > 0 && free.saturating_mul(disk.f_frsize) < HEADROOM + bytes;
    let lacks_inodes = disk.f_files > 0 && disk.f_ffree < 8;
    if lacks_blocks || lacks_inodes {
        Err(Errno::ENOSPC.into())
    } else {
        Ok(())
    }
}

/// Whether sled's lock on the log stays taken. sled itself reports that only in words.
pub fn stays_locked(folder: &Path) -> bool {
    let Ok(log) = File::open(folder.join("db")) else {
        return false;
    };
    let began = Instant::now();
    while let Err(TryLockError::WouldBlock) = log.try_lock() {
        if began.elapsed() > LOCK_TIMEOUT {
            return true;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let _ = log.unlock();
    false
}

/// Puts a copy in the log's place, and leaves the old file, with its lock, to the thread that is stuck on it.
pub fn replace_log_by_copy(folder: &Path) -> Result<(), FileError> {
    let log = folder.join("db");
    let copy = file::temporary_beside(&log);
    let copied = fs::copy(&log, &copy)
        .and_then(|_| File::open(&copy)?.sync_all())
        .at("copy", &log);
    let replaced = copied.and_then(|()| file::rename(&copy, &log));
    if replaced.is_err() {
        let _ = fs::remove_file(&copy);
    }
    replaced
}

fn blobs(folder: &Path) -> io::Result<impl Iterator<Item = u64>> {
    Ok(fs::read_dir(folder.join("blobs"))?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}
