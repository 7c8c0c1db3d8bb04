//! An answer's file, in a folder that others can write to.

use std::fs::Permissions;
use std::io;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use nix::fcntl::OFlag;

use crate::os::safe_path::Dir;

/// What lies under an answer's name.
#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    Answer,
    /// What a crash leaves: the start of the answer, or all of it without its mode.
    Unfinished,
    Foreign,
}

pub fn compare(folder: &Dir, name: &str, answer: &str) -> io::Result<Found> {
    let found = match folder.metadata(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
        found => found?,
    };
    if !found.is_file() || found.len() > answer.len() as u64 {
        return Ok(Found::Foreign);
    }
    let mut content = Vec::new();
    folder
        .open_entry(name, OFlag::O_RDONLY, 0)?
        .take(answer.len() as u64 + 1)
        .read_to_end(&mut content)?;
    Ok(match answer.as_bytes().strip_prefix(&content[..]) {
        Some([]) if found.mode() & 0o044 == 0o044 => Found::Answer,
        Some(_) => Found::Unfinished,
        None => Found::Foreign,
    })
}

/// Never writes into a file that exists: that may be a hard link to another.
pub fn create(folder: &Dir, name: &str, answer: &str) -> io::Result<()> {
    let mut file = folder.open_entry(
        name,
        OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL,
        0o644,
    )?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(answer.as_bytes())
}
