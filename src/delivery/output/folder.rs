//! Reaches an output's folder without following a link that another user planted, and holds it open,
//! so that no later swap can redirect what is done there.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, fchmod, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use crate::host::file::{At, FileError};
use crate::model::Fingerprint;

/// As in Linux.
const LINK_LIMIT: u32 = 40;

/// The name that a new output has for the moment before its rename. It is fixed, so that crashes pile nothing up.
///
/// The dot hides it from nginx's `*` and from the `crt` folder of HAProxy 2.6 and later. Older HAProxy loads
/// hidden files too, but passes over those that end in `.issuer`.
pub fn temporary_beside(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let mut temporary = OsString::from(".");
    match name.len() {
        // The affixes must fit in 255 bytes too.
        0..=220 => temporary.push(name),
        _ => temporary.push(Fingerprint::of(name.as_encoded_bytes()).to_string()),
    }
    temporary.push(".certkeeper-tmp.issuer");
    path.with_file_name(temporary)
}

/// A name in an open folder.
pub struct Place {
    /// Opened with `O_PATH`, which needs no right to list it.
    pub folder: File,
    pub name: OsString,
    pub path: PathBuf,
}

pub enum Entry {
    File,
    Other(&'static str),
}

impl Entry {
    pub const SYMLINK: &str = "a symlink";
}

impl Place {
    pub fn find(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, false)
    }

    /// Creates the missing folders, with mode 0755 whatever the umask.
    pub fn make(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, true)
    }

    pub fn entry(&self) -> io::Result<Entry> {
        let kind = handle(&self.folder, &self.name)?.metadata()?.file_type();
        Ok(match kind {
            kind if kind.is_file() => Entry::File,
            kind if kind.is_symlink() => Entry::Other(Entry::SYMLINK),
            kind if kind.is_dir() => Entry::Other("a folder"),
            _ => Entry::Other("a device, pipe or socket"),
        })
    }

    /// Opens it only if it is a regular file.
    pub fn open(&self, access: OFlag) -> io::Result<(File, Metadata)> {
        let flags = access | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = File::from(openat(&self.folder, self.name.as_os_str(), flags, Mode::empty())?);
        let found = file.metadata()?;
        if found.is_file() {
            Ok((file, found))
        } else {
            Err(io::Error::other("it is not a regular file; move it away"))
        }
    }

    pub fn temporary_name(&self) -> OsString {
        temporary_beside(Path::new(&self.name)).into_os_string()
    }

    /// Unlinks a name in this folder, and says whether it was there.
    pub fn remove(&self, name: &OsStr) -> Result<bool, FileError> {
        // Looking first keeps a read-only file system from failing over what is not there.
        match handle(&self.folder, name).and_then(|_| unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir)) {
            Err(Errno::ENOENT) => Ok(false),
            removed => removed.map(|()| true).at("delete", &self.path.with_file_name(name)),
        }
    }

    pub fn sync(&self) -> Result<(), FileError> {
        sync(&self.folder).at("sync the folder of", &self.path)
    }

    fn reach(path: &Path, create: bool) -> Result<Self, FileError> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("the path must end in a file's name")).at("use", path);
        };
        let start = if path.is_absolute() { "/" } else { "." };
        let start = openat(AT_FDCWD, start, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).at("open", parent)?;
        let folder = walk(start.into(), PathBuf::new(), parent, create, &mut 0)?;
        Ok(Self { folder, name: name.into(), path: path.into() })
    }
}

/// Goes down `route` from `folder`, whose path for messages is `here`.
fn walk(mut folder: File, mut here: PathBuf, route: &Path, create: bool, links: &mut u32) -> Result<File, FileError> {
    for step in route {
        let above = here.clone();
        here.push(step);
        let next = match handle(&folder, step) {
            Err(Errno::ENOENT) if create => create_folder(&folder, step).at("create the folder", &here)?,
            next => next.at("open the folder", &here)?,
        };
        let found = next.metadata().at("open the folder", &here)?;
        folder = if found.is_dir() {
            next
        } else if found.is_symlink() {
            let target = trusted_target(&next, &found, links).at("follow the symlink", &here)?;
            // A dangling link may mean that a volume is not mounted, so nothing is created behind one.
            walk(folder, above, &target, false, links)?
        } else {
            return Err(Errno::ENOTDIR).at("open the folder", &here);
        };
    }
    Ok(folder)
}

fn trusted_target(link: &File, found: &Metadata, links: &mut u32) -> io::Result<PathBuf> {
    *links += 1;
    if *links > LINK_LIMIT {
        return Err(Errno::ELOOP.into());
    }
    if found.uid() != 0 && found.uid() != geteuid().as_raw() {
        let reason = format!(
            "it belongs to user {}, who could point it anywhere; give the real path, or `chown -h root` the link",
            found.uid()
        );
        return Err(io::Error::new(ErrorKind::PermissionDenied, reason));
    }
    Ok(readlinkat(link, "")?.into())
}

fn create_folder(parent: &File, name: &OsStr) -> io::Result<File> {
    let mode = Mode::from_bits_truncate(0o755);
    match mkdirat(parent, name, mode) {
        Ok(()) => {
            let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let made = File::from(openat(parent, name, flags, Mode::empty())?);
            if made.metadata()?.mode() & 0o777 != 0o755 {
                fchmod(&made, mode)?;
            }
            sync(parent).map(|()| made)
        }
        // Another output has just made it.
        Err(Errno::EEXIST) => Ok(handle(parent, name)?),
        Err(error) => Err(error.into()),
    }
}

/// The entry itself, even if it is a link.
fn handle(folder: &File, name: &OsStr) -> nix::Result<File> {
    openat(folder, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty()).map(File::from)
}

fn sync(folder: &File) -> io::Result<()> {
    let opened = openat(folder, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
    match opened.and_then(nix::unistd::fsync) {
        // A folder that we may write but not list cannot be synced, nor can those of some network file systems.
        Err(Errno::EACCES | Errno::EINVAL) => Ok(()),
        synced => Ok(synced?),
    }
}
