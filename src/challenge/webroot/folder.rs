//! A folder that others can write to, held by descriptor so that nothing can be swapped under us.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

/// The kernel's own limit.
const MAX_LINKS: u32 = 40;

pub struct Folder(File);

/// Device and inode.
pub type Identity = (u64, u64);

/// What lies under an answer's name.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Answer,
    /// What a crash leaves: the start of the answer, or all of it without its mode.
    Unfinished,
    Foreign,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let start = openat(AT_FDCWD, if path.is_absolute() { "/" } else { "." }, LOOK, Mode::empty())?;
        Self(start.into()).enter(path)
    }

    /// Follows a link only if root or we own it.
    pub fn enter(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.walk(path.as_ref(), &mut 0)
    }

    /// The same for two paths to one folder.
    pub fn identity(&self) -> io::Result<Identity> {
        self.0.metadata().map(|folder| (folder.dev(), folder.ino()))
    }

    /// Says whether it had to.
    pub fn make_folder(&self, name: &str) -> io::Result<bool> {
        match mkdirat(&self.0, name, Mode::from_bits_truncate(0o755)) {
            Err(Errno::EEXIST) => Ok(false),
            made => Ok(made.map(|()| true)?),
        }
    }

    /// Undoes the umask, on a folder of ours.
    pub fn make_public(&self, name: &str) -> io::Result<()> {
        let folder = match self.open_entry(name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Ok(()),
            folder => folder?,
        };
        let found = folder.metadata()?;
        if found.uid() == geteuid().as_raw() && found.mode() & 0o755 != 0o755 {
            folder.set_permissions(Permissions::from_mode(found.mode() | 0o755))?;
        }
        Ok(())
    }

    /// Says whether it is gone. One that holds something, or has become something else, stays.
    pub fn remove_folder(&self, name: &str) -> io::Result<bool> {
        match unlinkat(&self.0, name, UnlinkatFlags::RemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok(true),
            Err(Errno::ENOTEMPTY | Errno::EEXIST | Errno::ENOTDIR | Errno::EBUSY) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn compare(&self, name: &str, answer: &str) -> io::Result<Found> {
        let found = match self.open_entry(name, LOOK) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            entry => entry?.metadata()?,
        };
        if !found.is_file() || found.len() > answer.len() as u64 {
            return Ok(Found::Foreign);
        }
        let mut content = Vec::new();
        let file = self.open_entry(name, OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)?;
        file.take(answer.len() as u64 + 1).read_to_end(&mut content)?;
        Ok(match answer.as_bytes().strip_prefix(&content[..]) {
            Some([]) if found.mode() & 0o044 == 0o044 => Found::Answer,
            Some(_) => Found::Unfinished,
            None => Found::Foreign,
        })
    }

    /// Never writes into a file that exists: that may be a hard link to another.
    pub fn create_public(&self, name: &str, content: &str) -> io::Result<()> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&self.0, name, flags, Mode::from_bits_truncate(0o644))?);
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(content.as_bytes())
    }

    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        match unlinkat(&self.0, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::ENOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn walk(&self, path: &Path, links: &mut u32) -> io::Result<Self> {
        let mut here = Self(self.0.try_clone()?);
        for name in path.components().map(Component::as_os_str) {
            let entry = here.open_entry(name, LOOK)?;
            let found = entry.metadata()?;
            here = if found.is_dir() {
                Self(entry)
            } else if !found.is_symlink() {
                return Err(Errno::ENOTDIR.into());
            } else if found.uid() != 0 && found.uid() != geteuid().as_raw() {
                return Err(io::Error::other(ForeignLink { name: name.display().to_string(), uid: found.uid() }));
            } else if *links == MAX_LINKS {
                return Err(Errno::ELOOP.into());
            } else {
                *links += 1;
                here.walk(Path::new(&readlinkat(&entry, "")?), links)?
            };
        }
        Ok(here)
    }

    fn open_entry(&self, name: impl AsRef<OsStr>, flags: OFlag) -> io::Result<File> {
        Ok(openat(&self.0, name.as_ref(), flags, Mode::empty())?.into())
    }
}

/// Whether the path leads to no folder that we would have written to.
pub fn is_dead_end(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(Errno::ELOOP as i32)
        || error.get_ref().is_some_and(|inner| inner.is::<ForeignLink>())
}

/// Gets hold of the entry itself, link or not, without opening what it is.
const LOOK: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

#[derive(Debug, thiserror::Error)]
#[error(
    "{name:?} is a symbolic link of user {uid}, who could point it anywhere; \
     put a real folder there, or give the link to root with `chown -h root`"
)]
struct ForeignLink {
    name: String,
    uid: u32,
}
