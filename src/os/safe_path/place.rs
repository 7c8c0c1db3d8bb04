//! A file's name in an open folder.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::fs::{OFlags, renameat};

use super::dir::Dir;
use crate::os::file::{Access, At, FileError, Refusal};
use crate::os::{crash, file};

pub struct Place {
    pub folder: Dir,
    pub name: OsString,
    /// For messages only.
    pub path: PathBuf,
}

/// What a name in a folder stands for. It prints in words that complete "the path is …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Regular,
    Symlink,
    Folder,
    Special,
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Regular => "a file",
            Self::Symlink => "a symlink",
            Self::Folder => "a folder",
            Self::Special => "a device, pipe or socket",
        })
    }
}

impl Place {
    pub fn find(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, Dir::open)
    }

    /// Creates the missing folders, with mode 0755 whatever the umask.
    pub fn make(path: &Path) -> Result<Self, FileError> {
        Self::reach(path, Dir::make)
    }

    fn reach(path: &Path, open: fn(&Path) -> Result<Dir, FileError>) -> Result<Self, FileError> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Err(Refusal::NoFileName).at("use", path);
        };

        Ok(Self {
            folder: open(parent)?,
            name: name.into(),
            path: path.into(),
        })
    }

    pub fn kind(&self) -> io::Result<FileKind> {
        let metadata = self.folder.metadata(&self.name)?;
        let kind = if metadata.is_file() {
            FileKind::Regular
        } else if metadata.is_symlink() {
            FileKind::Symlink
        } else if metadata.is_dir() {
            FileKind::Folder
        } else {
            FileKind::Special
        };
        Ok(kind)
    }

    /// Opens it only if it is a regular file.
    pub fn open(&self, flags: OFlags) -> io::Result<(File, Metadata)> {
        let file = self.folder.open_entry(&self.name, flags, 0)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(Refusal::NotRegularFile.into());
        }
        Ok((file, metadata))
    }

    /// Replaces the file in one step, durably, with what `write` puts into a new one.
    pub fn replace<T>(
        &self,
        access: Access,
        write: impl FnOnce(&File) -> Result<T, FileError>,
    ) -> Result<T, FileError> {
        let temporary = file::temporary_beside(Path::new(&self.name)).into_os_string();
        self.remove(&temporary)?;

        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = self
            .folder
            .open_entry(&temporary, flags, Access::PRIVATE.mode)
            .at("create", &self.path)?;

        let write_and_rename = || {
            access.apply(&file).at("set the mode of", &self.path)?;
            let result = write(&file)?;
            self.commit(&file, &temporary)?;
            Ok(result)
        };
        let written = write_and_rename();
        if written.is_err() && self.is_named(&file, &temporary) {
            let _ = self.remove(&temporary);
        }
        written
    }

    fn commit(&self, file: &File, temporary: &OsStr) -> Result<(), FileError> {
        file.sync_all().at("write", &self.path)?;

        // A second writer of the same path takes the temporary name over, and may not be done.
        if !self.is_named(file, temporary) {
            return Err(Refusal::ConcurrentWriter).at("replace", &self.path);
        }

        crash::point();
        renameat(&self.folder, temporary, &self.folder, &self.name).at("replace", &self.path)?;
        crash::point();
        self.sync()
    }

    /// Whether `name` in this folder stands for the open file.
    fn is_named(&self, file: &File, name: &OsStr) -> bool {
        let inode = |metadata: io::Result<Metadata>| metadata.ok().map(|found| found.ino());
        inode(file.metadata()) == inode(self.folder.metadata(name))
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
}
