//! A file's name in an open folder.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, renameat};

use super::Dir;
use crate::os::file::{Access, At, FileError};
use crate::os::{crash, file};

pub struct Place {
    pub folder: Dir,
    pub name: OsString,
    pub path: PathBuf,
}

pub enum Entry {
    File,
    /// In words that fit "the path is …".
    Other(&'static str),
}

impl Entry {
    pub const SYMLINK: &str = "a symlink";
}

impl Place {
    pub fn find(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, Dir::open)
    }

    /// Creates the missing folders, with mode 0755 whatever the umask.
    pub fn make(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, Dir::make)
    }

    pub fn entry(&self) -> io::Result<Entry> {
        Ok(match self.folder.metadata(&self.name)?.file_type() {
            kind if kind.is_file() => Entry::File,
            kind if kind.is_symlink() => Entry::Other(Entry::SYMLINK),
            kind if kind.is_dir() => Entry::Other("a folder"),
            _ => Entry::Other("a device, pipe or socket"),
        })
    }

    /// Opens it only if it is a regular file.
    pub fn open(&self, access: OFlag) -> io::Result<(File, Metadata)> {
        let file = self.folder.open_entry(&self.name, access, 0)?;
        match file.metadata()? {
            found if found.is_file() => Ok((file, found)),
            _ => Err(io::Error::other("it is not a regular file; move it away")),
        }
    }

    /// Replaces the file in one step, durably, with what `write` puts into a new one.
    pub fn replace<T>(
        &self,
        access: Access,
        write: impl FnOnce(&File) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let temporary = file::temporary_beside(Path::new(&self.name)).into_os_string();
        self.remove(&temporary)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        let file = self
            .folder
            .open_entry(&temporary, flags, 0o600)
            .at("create", &self.path)?;
        // A second writer of the same path takes the temporary name over, and may not have finished.
        let is_still_ours = || {
            let inodes = [file.metadata(), self.folder.metadata(&temporary)]
                .map(|it| it.ok().map(|it| it.ino()));
            inodes[0] == inodes[1]
        };
        let written = access
            .apply(&file)
            .at("set the mode of", &self.path)
            .and_then(|()| {
                let result = write(&file)?;
                file.sync_all().at("write", &self.path)?;
                if !is_still_ours() {
                    return Err(io::Error::other("another process is writing it too"))
                        .at("replace", &self.path);
                }
                crash::point();
                renameat(
                    &self.folder,
                    temporary.as_os_str(),
                    &self.folder,
                    self.name.as_os_str(),
                )
                .at("replace", &self.path)?;
                crash::point();
                self.sync().map(|()| result)
            });
        if written.is_err() && is_still_ours() {
            let _ = self.remove(&temporary);
        }
        written
    }

    /// Unlinks a name in this folder, and says whether it was there.
    pub fn remove(&self, name: &OsStr) -> Result<bool, FileError> {
        self.folder
            .remove_file(name)
            .at("delete", &self.path.with_file_name(name))
    }

    pub fn sync(&self) -> Result<(), FileError> {
        self.folder.sync().at("sync the folder of", &self.path)
    }

    fn reach(path: &Path, open: fn(&Path) -> Result<Dir, FileError>) -> Result<Self, FileError> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::Error::other("the path must end in a file's name")).at("use", path);
        };
        Ok(Self {
            folder: open(parent)?,
            name: name.into(),
            path: path.into(),
        })
    }
}
