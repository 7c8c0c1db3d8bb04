//! Things that stand where one of our files or folders belongs, such as the directory that Docker
//! creates for a missing bind mount. They read as missing, and are moved aside before a write.

use std::fs;
use std::fs::FileType;
use std::io::ErrorKind;
use std::path::Path;

use rustix::io::Errno;

use super::layout::FILE_LIMIT;
use crate::os;
use crate::os::file;
use crate::os::file::{Access, At, FileError};
use crate::pki::Key;

/// `None` if no regular file of a plausible size is there.
pub(super) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, FileError> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => return Ok(None),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => return Ok(None),
        _ => {}
    }

    match file::read(path, FILE_LIMIT) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => Ok(None),
        result => file::if_present(result),
    }
}

/// Like `file::replace`, whatever is in the way.
pub(super) fn replace(path: &Path, bytes: &[u8], access: Access) -> Result<(), FileError> {
    clear_for_file(path)?;
    clear_for_file(&file::temporary_beside(path))?;
    file::replace(path, bytes, access)
}

pub(super) fn write_key(path: &Path, key: &Key) -> Result<(), FileError> {
    replace(path, key.to_pem().as_bytes(), Access::PRIVATE)
}

/// Like `file::remove`, but anything other than a regular file is moved aside.
pub(super) fn remove(path: &Path) -> Result<bool, FileError> {
    clear_for_file(path)?;
    file::remove(path)
}

/// Like `file::link`. A regular file is replaced in one step, so that readers never find the path
/// empty.
pub(super) fn link(target: &Path, path: &Path) -> Result<bool, FileError> {
    if fs::read_link(path).is_ok_and(|found| found == target) {
        return Ok(false);
    }

    for path in [path, &file::temporary_beside(path)] {
        move_aside_unless(path, |kind| kind.is_symlink() || kind.is_file())?;
    }
    file::link(target, path)
}

/// Like `file::create_folder`. A link stays, even a dangling one: it may lead to a volume that is
/// not mounted yet.
pub(super) fn create_folder(path: &Path, mode: u32) -> Result<(), FileError> {
    move_aside_unless(path, |kind| kind.is_dir() || kind.is_symlink())?;
    file::create_folder(path, mode)
}

pub(super) fn clear_for_file(path: &Path) -> Result<(), FileError> {
    move_aside_unless(path, |kind| kind.is_file())
}

pub(super) fn clear_for_folder(path: &Path) -> Result<(), FileError> {
    move_aside_unless(path, |kind| kind.is_dir())
}

fn move_aside_unless(path: &Path, may_stay: impl Fn(FileType) -> bool) -> Result<(), FileError> {
    let is_in_the_way = fs::symlink_metadata(path).is_ok_and(|found| !may_stay(found.file_type()));
    if !is_in_the_way {
        return Ok(());
    }

    let mut aside = path.as_os_str().to_owned();
    aside.push(format!(".moved-{}", os::now().millis()));
    while fs::symlink_metadata(&aside).is_ok() {
        aside.push("-1");
    }

    fs::rename(path, &aside).at("move aside", path)?;
    tracing::warn!(
        "{} was not what certkeeper keeps there; moved it to {}",
        path.display(),
        aside.display()
    );
    Ok(())
}
