//! The lock that makes one process the state's owner.

use std::fs;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;

use rustix::fs::OFlags;

use super::layout::LOCK;
use super::{StateDir, invalid};
use crate::model::Problem;
use crate::os::file::{At, FileError};
use crate::os::safe_path::Dir;
use crate::os::{privileges, users};

/// `/proc/locks` is read in pieces, and a line can slip between two while other locks come and go.
const LOCK_LIST_READS: usize = 3;

/// Whoever holds this owns the state. The kernel releases it when the process ends, however it
/// ends.
#[derive(Debug)]
pub struct StateLock(File);

impl Drop for StateLock {
    /// Closing is not enough while a child, between fork and exec, has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl StateDir {
    /// `None` while another process holds it. Creates the directory if need be.
    pub fn try_lock(&self) -> Result<Option<StateLock>, FileError> {
        let file = privileges::as_owner(self.path(), || self.open_lock_file())?;
        match file.try_lock() {
            Ok(()) => Ok(Some(StateLock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &self.path().join(LOCK)),
        }
    }

    /// The process that holds the lock. Any user can tell, without touching it.
    pub fn lock_holder(&self) -> Option<u32> {
        let inode = fs::metadata(self.path().join(LOCK)).ok()?.ino();
        (0..LOCK_LIST_READS).find_map(|_| {
            let locks = fs::read_to_string("/proc/locks").ok()?;
            locks.lines().find_map(|line| holder_in(line, inode))
        })
    }

    /// Whether this process is the state's user, or root.
    pub fn is_ours(&self) -> bool {
        if users::is_root() {
            return true;
        }
        let found = fs::metadata(self.store()).or_else(|_| self.path().metadata());
        found.is_ok_and(|found| found.uid() == users::effective_user_id())
    }

    fn open_lock_file(&self) -> Result<File, FileError> {
        let path = self.path().join(LOCK);
        let folder = Dir::make(self.path())?;
        if folder.metadata(LOCK).is_ok_and(|found| !found.is_file()) {
            let problem = Problem::new("it is not a regular file").with_fix("delete it");
            return Err(invalid("open", &path, problem));
        }

        // Private, since anyone who can open it could hold it.
        folder
            .open_entry(LOCK, OFlags::WRONLY | OFlags::CREATE, 0o600)
            .at("open", &path)
    }
}

/// Reads a line such as `1: FLOCK ADVISORY WRITE 4711 08:01:1234 0 EOF`.
fn holder_in(line: &str, inode: u64) -> Option<u32> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [_, "FLOCK", _, _, holder, file, ..] = words[..] else {
        return None;
    };

    let (_device, locked_inode) = file.rsplit_once(':')?;
    if locked_inode.parse() != Ok(inode) {
        return None;
    }
    holder.parse().ok()
}
