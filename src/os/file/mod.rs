//! Files in folders that certkeeper controls: written beside their place, synced, and renamed.

mod error;

use std::ffi::OsString;
use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};

pub(super) use self::error::Refusal;
pub use self::error::{At, FileError};
use super::crash;

/// Who may read a file, whatever the umask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    pub group: Option<u32>,
}

impl Access {
    pub const PUBLIC: Self = Self {
        mode: 0o644,
        group: None,
    };
    pub const PRIVATE: Self = Self {
        mode: 0o600,
        group: None,
    };

    /// For a key: its owner, and `group` if there is one.
    pub fn key(group: Option<u32>) -> Self {
        let mode = if group.is_some() { 0o640 } else { 0o600 };
        Self { mode, group }
    }

    /// The group changes while the file is private, so that no other group can ever read it.
    pub fn apply(self, file: &File) -> io::Result<()> {
        if self.group.is_some() {
            file.set_permissions(Permissions::from_mode(Self::PRIVATE.mode))?;
            fchown(file, None, self.group)?;
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Reads a file of at most `limit` bytes. A FIFO with no writer reads as empty and does not block.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    // Most keys and certificates fit, and are then read with one call.
    const USUAL_SIZE: usize = 4096;

    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)
        .at("read", path)?;

    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    file.take(limit.saturating_add(1))
        .read_to_end(&mut bytes)
        .at("read", path)?;
    if bytes.len() as u64 > limit {
        return Err(Refusal::TooLarge { limit }).at("read", path);
    }
    Ok(bytes)
}

/// Reads a file as people save it: UTF-8, or UTF-16 with a byte order mark. The mark is dropped.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    let bytes = read(path, limit)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);

    // UTF-16 with no mark passes as UTF-8 that is full of NULs.
    if is_malformed || text.contains('\0') {
        return Err(Refusal::NotText).at("read", path);
    }
    Ok(text.into_owned())
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Replaces `path` in one step, durably.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> Result<(), FileError> {
    let temporary = temporary_beside(path);
    let write_and_rename = || {
        let file = create(&temporary, bytes, access)?;
        file.sync_all().at("write", path)?;
        rename(&temporary, path)
    };

    if let Err(error) = write_and_rename() {
        let _ = fs::remove_file(&temporary);
        return Err(error);
    }
    sync_parent(path)
}

/// Writes a new file, which is not yet synced. It is private until it has its final access.
pub fn create(path: &Path, bytes: &[u8], access: Access) -> Result<File, FileError> {
    let mut file = create_private(path).at("create", path)?;
    if access != Access::PRIVATE {
        access.apply(&file).at("set the owner and mode of", path)?;
    }

    file.write_all(bytes).at("write", path)?;
    Ok(file)
}

/// A file that is already there is deleted first: it may be a link, or open to others.
fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .write(true)
        .create_new(true)
        .mode(Access::PRIVATE.mode);

    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(path)?;
            options.open(path)
        }
        opened => opened,
    }
}

/// Makes `path` a link to `target` in one step, and says whether it had to. The caller syncs the
/// folder.
pub fn link(target: &Path, path: &Path) -> Result<bool, FileError> {
    match fs::read_link(path) {
        Ok(found) if found == target => return Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            symlink(target, path).at("create the link", path)?;
        }
        _ => {
            let temporary = temporary_beside(path);
            remove(&temporary)?;
            symlink(target, &temporary).at("create the link", path)?;
            rename(&temporary, path)?;
        }
    }
    Ok(true)
}

pub fn rename(from: &Path, to: &Path) -> Result<(), FileError> {
    crash::point();
    fs::rename(from, to).at("replace", to)?;
    crash::point();
    Ok(())
}

/// Swaps two paths in one step, durably.
pub fn exchange(one: &Path, other: &Path) -> Result<(), FileError> {
    crash::point();
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).at("replace", other)?;
    sync_parent(other)
}

/// Deletes a file or link, and says whether it was there.
pub fn remove(path: &Path) -> Result<bool, FileError> {
    let was_there = if_present(fs::remove_file(path).at("delete", path))?.is_some();
    if was_there {
        crash::point();
    }
    Ok(was_there)
}

/// Makes a folder and its missing parents, durably. Parents get mode 0755, and existing folders
/// are left as they are.
pub fn create_folder(path: &Path, mode: u32) -> Result<(), FileError> {
    let create = || DirBuilder::new().mode(mode).create(path);

    // Another thread may be making the same parent, so whether it exists by now says nothing.
    let mut created = create();
    if let Err(error) = &created
        && error.kind() == ErrorKind::NotFound
        && let Some(parent) = parent_of(path)
    {
        create_folder(parent, 0o755)?;
        created = create();
    }

    if created.is_err() && path.is_dir() {
        return Ok(());
    }
    created.at("create the folder", path)?;

    // The umask may have taken bits away.
    fs::set_permissions(path, Permissions::from_mode(mode)).at("set the mode of", path)?;
    sync_parent(path)
}

pub fn sync_folder(path: &Path) -> Result<(), FileError> {
    let folder = File::open(path).at("sync", path)?;
    folder.sync_all().at("sync", path)
}

pub fn sync_parent(path: &Path) -> Result<(), FileError> {
    match parent_of(path) {
        Some(parent) => sync_folder(parent),
        None => Ok(()),
    }
}

/// The name is fixed, so that what a crash leaves is reused and does not pile up.
pub fn temporary_beside(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".tmp");
    path.with_file_name(name)
}

/// `Path::parent` gives an empty path for a bare name.
fn parent_of(path: &Path) -> Option<&Path> {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn folders_with_one_missing_parent_can_be_made_at_once() {
        let root = tempfile::tempdir().unwrap();
        let names = ["a", "b", "c", "d"];
        let start = Barrier::new(names.len());

        // A thread that panicked would leave the others at the barrier, so errors are collected.
        let make_folders = |name: &str| {
            let mut errors = Vec::new();
            for round in 0..200 {
                let path = root.path().join(format!("{round}/certs/{name}"));
                start.wait();
                errors.extend(create_folder(&path, 0o755).err());
            }
            errors
        };

        thread::scope(|scope| {
            for thread in names.map(|name| scope.spawn(move || make_folders(name))) {
                let errors = thread.join().unwrap();
                assert!(errors.is_empty(), "{errors:?}");
            }
        });
    }

    #[test]
    fn text_is_utf8_or_has_a_byte_order_mark() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("text");
        let read_back = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            read_text(&path, 1024).map_err(|error| error.kind())
        };

        for bytes in [&b"hi"[..], b"\xef\xbb\xbfhi", b"\xff\xfeh\0i\0"] {
            assert_eq!(read_back(bytes).unwrap(), "hi");
        }
        for bytes in [&b"h\0i\0"[..], b"caf\xe9"] {
            assert_eq!(read_back(bytes), Err(ErrorKind::InvalidData));
        }
    }
}
