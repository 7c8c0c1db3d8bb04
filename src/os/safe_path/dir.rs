//! An open folder, and the walk that reaches it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{io, path};

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, fchmod, fsync, mkdirat, openat, readlinkat, unlinkat,
};
use rustix::io::Errno;

use crate::os::file::{At, FileError, Refusal};
use crate::os::users;

/// The most symlinks in one path, as in Linux.
const MAX_LINKS: u32 = 40;
const PUBLIC_FOLDER: u32 = 0o755;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;
const OPEN_FOLDER: &str = "open the folder";

pub struct Dir {
    /// Opened with `O_PATH`, which needs no right to list the folder.
    handle: File,
    metadata: Metadata,
    /// For messages only.
    path: PathBuf,
    /// A folder above, in which another user could have swapped the way here.
    shared_ancestor: Option<PathBuf>,
}

/// What a walk does about a folder that is not there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfMissing {
    Fail,
    Create,
}

/// Reaching a folder.
impl Dir {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::walk_from_root(path, IfMissing::Fail)
    }

    /// Creates the missing folders, with mode 0755 whatever the umask.
    pub fn make(path: &Path) -> Result<Self, FileError> {
        Self::walk_from_root(path, IfMissing::Create)
    }

    /// Opens a folder below this one.
    pub fn enter(&self, below: impl AsRef<Path>) -> Result<Self, FileError> {
        let start = Self {
            handle: self.handle.try_clone().at(OPEN_FOLDER, &self.path)?,
            metadata: self.metadata.clone(),
            path: self.path.clone(),
            shared_ancestor: self.shared_ancestor.clone(),
        };
        start.walk(below.as_ref(), IfMissing::Fail, &mut 0)
    }

    /// A relative path starts at the root too, since the way to the working directory counts.
    fn walk_from_root(path: &Path, if_missing: IfMissing) -> Result<Self, FileError> {
        let absolute = path::absolute(Path::new(".").join(path)).at(OPEN_FOLDER, path)?;

        let root = Path::new("/");
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = File::from(openat(CWD, root, flags, Mode::empty()).at("open", root)?);
        let start = Self {
            metadata: handle.metadata().at("open", root)?,
            handle,
            path: root.into(),
            shared_ancestor: None,
        };

        let below_root = absolute.strip_prefix(root).unwrap_or(&absolute);
        start.walk(below_root, if_missing, &mut 0)
    }

    fn walk(
        mut self,
        route: &Path,
        if_missing: IfMissing,
        links_followed: &mut u32,
    ) -> Result<Self, FileError> {
        for name in route {
            self = self.step(name, if_missing, links_followed)?;
        }
        Ok(self)
    }

    fn step(
        self,
        name: &OsStr,
        if_missing: IfMissing,
        links_followed: &mut u32,
    ) -> Result<Self, FileError> {
        let path = self.path.join(name);
        let handle = match self.open_entry(name, OFlags::PATH, 0) {
            Err(error)
                if if_missing == IfMissing::Create && error.kind() == ErrorKind::NotFound =>
            {
                self.create_and_open(name).at("create the folder", &path)?
            }
            opened => opened.at(OPEN_FOLDER, &path)?,
        };
        let metadata = handle.metadata().at(OPEN_FOLDER, &path)?;

        if metadata.is_symlink() {
            *links_followed += 1;
            let target = self
                .read_trusted_link(&handle, &metadata, *links_followed)
                .at("follow the symlink", &path)?;

            // A dangling link may mean that a volume is not mounted, so nothing is created there.
            return self.walk(&target, IfMissing::Fail, links_followed);
        }
        if !metadata.is_dir() {
            return Err(Errno::NOTDIR).at(OPEN_FOLDER, &path);
        }

        let shared_ancestor = if self.pins(&metadata) {
            self.shared_ancestor
        } else {
            self.shared_folder().map(Path::to_owned)
        };
        Ok(Self {
            handle,
            metadata,
            path,
            shared_ancestor,
        })
    }

    fn create_and_open(&self, name: &OsStr) -> io::Result<File> {
        if self.make_folder(name)? {
            self.make_public(name)?;
            self.sync()?;
        }
        self.open_entry(name, OFlags::PATH, 0)
    }

    fn read_trusted_link(
        &self,
        link: &File,
        metadata: &Metadata,
        links_followed: u32,
    ) -> io::Result<PathBuf> {
        if links_followed > MAX_LINKS {
            return Err(Errno::LOOP.into());
        }
        if !has_trusted_owner(metadata) {
            let owner = metadata.uid();
            return Err(Refusal::LinkOfAnotherUser { owner }.into());
        }
        // A rename keeps a link's owner, so whoever can write to a folder can move root's links
        // into it.
        if let Some(folder) = self.shared_folder() {
            let folder = folder.to_owned();
            return Err(Refusal::LinkInSharedFolder { folder }.into());
        }

        let target = readlinkat(link, "", Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }

    /// In a sticky folder like /tmp, nobody else can rename a folder of ours, or move one there.
    fn pins(&self, child: &Metadata) -> bool {
        self.metadata.mode() & STICKY != 0
            && has_trusted_owner(&self.metadata)
            && has_trusted_owner(child)
    }

    /// The first folder on the way here, this one included, that another user can write to.
    fn shared_folder(&self) -> Option<&Path> {
        if let Some(ancestor) = &self.shared_ancestor {
            return Some(ancestor);
        }
        if !has_trusted_owner(&self.metadata) || self.metadata.mode() & WRITABLE_BY_OTHERS != 0 {
            return Some(&self.path);
        }
        None
    }
}

/// Working in a folder.
impl Dir {
    /// The device and inode, which are the same for two paths to one folder.
    pub fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    /// Whether a user other than root and us decides what a name in this folder stands for.
    pub fn is_shared(&self) -> bool {
        self.shared_folder().is_some()
    }

    /// Never follows a symlink, and never waits for the other end of a pipe.
    pub fn open_entry(
        &self,
        name: impl AsRef<OsStr>,
        flags: OFlags,
        mode: u32,
    ) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(self, name.as_ref(), flags, Mode::from_raw_mode(mode))?.into())
    }

    /// The metadata of the entry itself, even if it is a symlink.
    pub fn metadata(&self, name: impl AsRef<OsStr>) -> io::Result<Metadata> {
        self.open_entry(name, OFlags::PATH, 0)?.metadata()
    }

    /// Creates a folder, and says whether it had to.
    pub fn make_folder(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        match mkdirat(self, name.as_ref(), Mode::from_raw_mode(PUBLIC_FOLDER)) {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Undoes the umask, on a folder of ours.
    pub fn make_public(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        let folder = match self.open_entry(name, OFlags::DIRECTORY, 0) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(()),
            opened => opened?,
        };

        let metadata = folder.metadata()?;
        let is_ours = metadata.uid() == users::effective_user_id();
        let public_mode = metadata.mode() | PUBLIC_FOLDER;
        if is_ours && metadata.mode() != public_mode {
            fchmod(&folder, Mode::from_raw_mode(public_mode))?;
        }
        Ok(())
    }

    /// Deletes a file or symlink, and says whether it was there.
    pub fn remove_file(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        let look_and_unlink = || -> io::Result<()> {
            // Looking first keeps a read-only file system from failing over what is not there.
            self.metadata(&name)?;
            Ok(unlinkat(self, name.as_ref(), AtFlags::empty())?)
        };

        match look_and_unlink() {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Deletes a folder, and says whether it is gone. One that holds something, or has become
    /// something else, stays.
    pub fn remove_folder(&self, name: impl AsRef<OsStr>) -> io::Result<bool> {
        match unlinkat(self, name.as_ref(), AtFlags::REMOVEDIR) {
            Ok(()) | Err(Errno::NOENT) => Ok(true),
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR | Errno::BUSY) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        let readable = openat(self, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        match readable.and_then(fsync) {
            // A folder that we may write but not list cannot be synced, nor can those of some
            // network file systems.
            Ok(()) | Err(Errno::ACCESS | Errno::INVAL) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// Whether the error says that the path leads to no folder that we would have written to.
pub fn is_dead_end(error: &FileError) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || Errno::from_io_error(&error.source) == Some(Errno::LOOP)
        || error.refusal().is_some_and(Refusal::is_unsafe_link)
}

fn has_trusted_owner(metadata: &Metadata) -> bool {
    metadata.uid() == 0 || metadata.uid() == users::effective_user_id()
}
