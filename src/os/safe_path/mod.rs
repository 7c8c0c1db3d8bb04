//! Paths in folders that other users may control. A folder is reached without following a symlink that another
//! user could have put there, and is then held open, so that no later swap can redirect what is done in it.

mod place;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::stat::{Mode, fchmod, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

pub use self::place::{Entry, Place};
use super::file::{At, FileError};

/// As in Linux.
const LINK_LIMIT: u32 = 40;
const STICKY: u32 = 0o1000;

/// An open folder.
pub struct Dir {
    /// Opened with `O_PATH`, which needs no right to list it.
    handle: File,
    found: Metadata,
    /// For messages.
    path: PathBuf,
    /// A folder above, in which another user could have swapped the way here.
    shared_above: Option<PathBuf>,
}

/// A symlink that another user could have put in its place.
#[derive(Debug, thiserror::Error)]
enum UnsafeLink {
    #[error(
        "it is a symlink that belongs to user {0}, who could point it anywhere; use the real path instead"
    )]
    Owner(u32),
    #[error(
        "another user can write to {0}, and so could have put this symlink there; use the real path instead"
    )]
    Folder(String),
}

impl Dir {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, false)
    }

    /// Creates the missing folders, with mode 0755 whatever the umask.
    pub fn make(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, true)
    }

    pub fn enter(&self, below: impl AsRef<Path>) -> Result<Self, FileError> {
        let handle = self.handle.try_clone().at("open the folder", &self.path)?;
        let (found, path, shared_above) = (
            self.found.clone(),
            self.path.clone(),
            self.shared_above.clone(),
        );
        Self {
            handle,
            found,
            path,
            shared_above,
        }
        .walk(below.as_ref(), false, &mut 0)
    }

    /// Device and inode: the same for two paths to one folder.
    pub fn identity(&self) -> (u64, u64) {
        (self.found.dev(), self.found.ino())
    }

    /// Whether a user other than root and us decides what a name in this folder stands for.
    pub fn is_shared(&self) -> bool {
        self.shared_at().is_some()
    }

    /// Never follows a symlink, and never waits for the other end of a pipe.
    pub fn open_entry(&self, name: impl AsRef<OsStr>, flags: OFlag, mode: u32) -> io::Result<File> {
        let flags =
            flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        Ok(openat(self, name.as_ref(), flags, Mode::from_bits_truncate(mode))?.into())
    }

    /// Of the entry itself, even if it is a symlink.
    pub fn metadata(&self, name: impl AsRef<OsStr>) -> io::Result<Metadata> {
        self.open_entry(name, OFlag::O_PATH, 0)?.metadata()
    }

    /// Says whether it had to.
    pub fn make_folder(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        match mkdirat(self, name.as_ref(), Mode::from_bits_truncate(0o755)) {
            Err(Errno::EEXIST) => Ok(false),
            made => Ok(made.map(|()| true)?),
        }
    }

    /// Undoes the umask, on a folder of ours.
    pub fn make_public(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        let folder = match self.open_entry(name, OFlag::O_DIRECTORY, 0) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(()),
            folder => folder?,
        };
        let found = folder.metadata()?;
        if found.uid() == geteuid().as_raw() && found.mode() & 0o755 != 0o755 {
            fchmod(&folder, Mode::from_bits_truncate(found.mode() | 0o755))?;
        }
        Ok(())
    }

    /// Deletes a file or symlink, and says whether it was there.
    pub fn remove_file(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        // Looking first keeps a read-only file system from failing over what is not there.
        match self
            .metadata(&name)
            .and_then(|_| Ok(unlinkat(self, name.as_ref(), UnlinkatFlags::NoRemoveDir)?))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Says whether it is gone. One that holds something, or has become something else, stays.
    pub fn remove_folder(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        match unlinkat(self, name.as_ref(), UnlinkatFlags::RemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(true),
            Err(Errno::ENOTEMPTY | Errno::EEXIST | Errno::ENOTDIR | Errno::EBUSY) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        match openat(self, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
            .and_then(nix::unistd::fsync)
        {
            // A folder that we may write but not list cannot be synced, nor can those of some network file systems.
            Err(Errno::EACCES | Errno::EINVAL) => Ok(()),
            synced => Ok(synced?),
        }
    }

    fn reach(path: &Path, create: bool) -> Result<Self, FileError> {
        // From the root, since the way to the working directory counts too.
        let whole = std::path::absolute(Path::new(".").join(path)).at("open the folder", path)?;
        let root = Path::new("/");
        let handle = File::from(
            open(root, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).at("open", root)?,
        );
        let found = handle.metadata().at("open", root)?;
        let below = whole.strip_prefix(root).unwrap_or(&whole);
        Self {
            handle,
            found,
            path: root.into(),
            shared_above: None,
        }
        .walk(below, create, &mut 0)
    }

    fn walk(mut self, route: &Path, create: bool, links: &mut u32) -> Result<Self, FileError> {
        for name in route {
            let path = self.path.join(name);
            let look = || self.open_entry(name, OFlag::O_PATH, 0);
            let handle = match look() {
                Err(error) if create && error.kind() == ErrorKind::NotFound => self
                    .create_folder(name)
                    .and_then(|()| look())
                    .at("create the folder", &path)?,
                handle => handle.at("open the folder", &path)?,
            };
            let found = handle.metadata().at("open the folder", &path)?;
            self = if found.is_dir() {
                // In a folder like /tmp, nobody else can rename a folder of ours, or move one there.
                let is_pinned = self.found.mode() & STICKY != 0
                    && is_trusted(&self.found)
                    && is_trusted(&found);
                let shared_above = if is_pinned {
                    self.shared_above
                } else {
                    self.shared_at().map(Path::to_owned)
                };
                Self {
                    handle,
                    found,
                    path,
                    shared_above,
                }
            } else if found.is_symlink() {
                let target = self
                    .target_of(&handle, &found, links)
                    .at("follow the symlink", &path)?;
                // A dangling link may mean that a volume is not mounted, so nothing is created behind one.
                self.walk(&target, false, links)?
            } else {
                return Err(Errno::ENOTDIR).at("open the folder", &path);
            };
        }
        Ok(self)
    }

    fn target_of(&self, link: &File, found: &Metadata, links: &mut u32) -> io::Result<PathBuf> {
        *links += 1;
        let refuse = |reason: UnsafeLink| Err(io::Error::new(ErrorKind::PermissionDenied, reason));
        match self.shared_at() {
            _ if *links > LINK_LIMIT => Err(Errno::ELOOP.into()),
            _ if !is_trusted(found) => refuse(UnsafeLink::Owner(found.uid())),
            // A rename keeps a link's owner, so whoever can write to a folder can move root's links into it.
            Some(folder) => refuse(UnsafeLink::Folder(crate::model::text::path(folder))),
            None => Ok(readlinkat(link, "")?.into()),
        }
    }

    fn shared_at(&self) -> Option<&Path> {
        let others_can_write = !is_trusted(&self.found) || self.found.mode() & 0o022 != 0;
        self.shared_above
            .as_deref()
            .or(others_can_write.then_some(&self.path))
    }

    fn create_folder(&self, name: &OsStr) -> io::Result<()> {
        if self.make_folder(name)? {
            self.make_public(name)?;
            self.sync()?;
        }
        Ok(())
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// Whether the path leads to no folder that we would have written to.
pub fn is_dead_end(error: &FileError) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.source.raw_os_error() == Some(Errno::ELOOP as i32)
        || error
            .source
            .get_ref()
            .is_some_and(|inner| inner.is::<UnsafeLink>())
}

fn is_trusted(found: &Metadata) -> bool {
    found.uid() == 0 || found.uid() == geteuid().as_raw()
}
