//! Files in folders that certkeeper controls: written beside their place, synced, and renamed.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::crash;
use crate::model::{Problem, text};

/// An I/O error that says what was being done to which path.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot {action} {}: {source}{}",
    text::path(path),
    advice(source, path)
)]
pub struct FileError {
    pub action: &'static str,
    pub path: PathBuf,
    pub source: io::Error,
}

impl FileError {
    pub fn kind(&self) -> ErrorKind {
        self.source.kind()
    }
}

impl From<FileError> for Problem {
    fn from(error: FileError) -> Self {
        Self::new(error)
    }
}

impl From<FileError> for String {
    fn from(error: FileError) -> Self {
        error.to_string()
    }
}

/// Adds the action and the path to an I/O error.
pub trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|source| FileError {
            action,
            path: path.to_owned(),
            source: source.into(),
        })
    }
}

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
        Self {
            mode: if group.is_some() { 0o640 } else { 0o600 },
            group,
        }
    }

    /// The group changes while the file is private, so no other group can ever read it.
    pub fn apply(self, file: &File) -> io::Result<()> {
        if self.group.is_some() {
            file.set_permissions(Permissions::from_mode(0o600))?;
            fchown(file, None, self.group)?;
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Reads a file of at most `limit` bytes. A FIFO without a writer reads as empty instead of blocking.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)
        .at("read", path)?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(limit + 1)
        .read_to_end(&mut bytes)
        .at("read", path)?;
    if bytes.len() as u64 > limit {
        let reason = format!("it is larger than the limit of {} KiB", limit / 1024);
        return Err(io::Error::new(ErrorKind::FileTooLarge, reason)).at("read", path);
    }
    Ok(bytes)
}

/// A file as people save it: UTF-8, or UTF-16 with a byte order mark. The mark is dropped.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    let bytes = read(path, limit)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);

    // UTF-16 with no mark passes as UTF-8 that is full of NULs.
    if is_malformed || text.contains('\0') {
        let reason = "it is not UTF-8 text; it may be Latin-1, or UTF-16 with no byte order mark";
        return Err(io::Error::new(ErrorKind::InvalidData, reason)).at("read", path);
    }
    Ok(text.into_owned())
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Replaces `path` in one step, durably.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> Result<(), FileError> {
    let temporary = temporary_beside(path);
    let written = create(&temporary, bytes, access)
        .and_then(|file| file.sync_all().at("write", path))
        .and_then(|()| rename(&temporary, path));
    if written.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    written?;
    sync_parent(path)
}

/// Writes a file afresh, not yet synced. It is private until it has its final access.
pub fn create(path: &Path, bytes: &[u8], access: Access) -> Result<File, FileError> {
    let open = || {
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
    };
    let mut file = match open() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            fs::remove_file(path).and_then(|()| open())
        }
        other => other,
    }
    .at("create", path)?;
    if access != Access::PRIVATE {
        access.apply(&file).at("set the owner and mode of", path)?;
    }
    file.write_all(bytes).at("write", path)?;
    Ok(file)
}

/// Makes `path` a link to `target` in one step, and says whether it had to. The caller syncs the folder.
pub fn link(target: &Path, path: &Path) -> Result<bool, FileError> {
    match fs::read_link(path) {
        Ok(found) if found == target => return Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            symlink(target, path).at("create the link", path)?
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
    rustix::fs::renameat_with(
        rustix::fs::CWD,
        one,
        rustix::fs::CWD,
        other,
        rustix::fs::RenameFlags::EXCHANGE,
    )
    .at("replace", other)?;
    sync_parent(other)
}

/// Deletes a file or link, and says whether it was there.
pub fn remove(path: &Path) -> Result<bool, FileError> {
    let removed = if_present(fs::remove_file(path).at("delete", path))?.is_some();
    if removed {
        crash::point();
    }
    Ok(removed)
}

/// Makes a folder and its missing parents, durably. Parents get 0755; existing folders are left as they are.
pub fn create_folder(path: &Path, mode: u32) -> Result<(), FileError> {
    let create = || DirBuilder::new().mode(mode).create(path);
    let created = match (create(), path.parent()) {
        // Another thread may be making the same parent, so whether it is there by now says nothing.
        (Err(error), Some(up))
            if error.kind() == ErrorKind::NotFound && !up.as_os_str().is_empty() =>
        {
            create_folder(up, 0o755)?;
            create()
        }
        (created, _) => created,
    };
    match created {
        Ok(()) => {}
        Err(_) if path.is_dir() => return Ok(()),
        Err(error) => return Err(error).at("create the folder", path),
    }
    fs::set_permissions(path, Permissions::from_mode(mode)).at("set the mode of", path)?;
    sync_parent(path)
}

pub fn sync_folder(path: &Path) -> Result<(), FileError> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .at("sync", path)
}

pub fn sync_parent(path: &Path) -> Result<(), FileError> {
    path.parent()
        .filter(|up| !up.as_os_str().is_empty())
        .map_or(Ok(()), sync_folder)
}

/// The name is fixed, so that what a crash leaves is reused and does not pile up.
pub fn temporary_beside(path: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".tmp");
    path.with_file_name(name)
}

fn advice(error: &io::Error, path: &Path) -> String {
    // systemd sets this for the processes of a unit, whose sandbox may be what refuses.
    let in_a_unit = std::env::var_os("INVOCATION_ID").is_some();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "; free some space, and certkeeper will continue".into()
        }
        ErrorKind::ReadOnlyFilesystem if in_a_unit => {
            format!(
                "; if the unit's sandbox is the cause, run `systemctl edit certkeeper` and add `[Service]` and `ReadWritePaths={}`",
                text::path(path.parent().unwrap_or(path))
            )
        }
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn folders_with_one_missing_parent_can_be_made_at_once() {
        let root = tempfile::tempdir().unwrap();
        let start = Barrier::new(4);
        let make = |name: &str| -> Vec<_> {
            let path = |round: u32| root.path().join(round.to_string()).join("certs").join(name);
            (0..200)
                .filter_map(|round| (start.wait(), create_folder(&path(round), 0o755)).1.err())
                .collect()
        };
        std::thread::scope(|scope| {
            for thread in ["a", "b", "c", "d"].map(|name| scope.spawn(move || make(name))) {
                let errors = thread.join().unwrap();
                assert!(errors.is_empty(), "{errors:?}");
            }
        });
    }
}
