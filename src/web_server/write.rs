//! Writes a file of the server's, and keeps all that the operator has set on it.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::journal::Change;
use super::tree;
use crate::os::file::{At, FileError};
use crate::os::{crash, file};

/// Whether a file holds what we wrote: all of it, its start, or all of it with the old file's end.
pub(super) fn is_our_write(found: &str, change: &Change) -> bool {
    // Each char stands for one byte of the file.
    let has_old_size = found.chars().count() == change.before.chars().count();
    change.after.starts_with(found) || (found.starts_with(&change.after) && has_old_size)
}

/// Writes by a rename where it can, so that the server never reads half a file.
pub(super) fn rewrite(path: &Path, text: &str) -> Result<(), FileError> {
    let bytes = tree::to_bytes(text);
    let metadata = fs::metadata(path).at("read", path)?;

    let written = if survives_rename(path, &metadata) {
        match write_by_rename(path, &bytes, &metadata) {
            // The file is a mount point.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                write_in_place(path, &bytes)
            }
            written => written,
        }
    } else {
        write_in_place(path, &bytes)
    };
    written.at("write", path)?;

    crash::point();
    file::sync_parent(path)
}

/// Hard links, extended attributes and mounts do not.
fn survives_rename(path: &Path, metadata: &Metadata) -> bool {
    let has_attributes = rustix::fs::listxattr(path, &mut [0_u8; 0][..]).is_ok_and(|size| size > 0);
    let is_mounted = path
        .parent()
        .and_then(|folder| folder.metadata().ok())
        .is_some_and(|folder| folder.dev() != metadata.dev());
    metadata.nlink() <= 1 && !has_attributes && !is_mounted
}

fn write_by_rename(path: &Path, bytes: &[u8], old: &Metadata) -> io::Result<()> {
    let temporary = file::temporary_beside(path);
    let _ = fs::remove_file(&temporary);

    let result = create_like(&temporary, bytes, old).and_then(|()| fs::rename(&temporary, path));
    if result.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    result
}

/// Creates a file that has the owner and the mode of another.
fn create_like(path: &Path, bytes: &[u8], other: &Metadata) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(bytes)?;
    fchown(&file, Some(other.uid()), Some(other.gid()))?;
    file.set_permissions(other.permissions())?;
    file.sync_all()
}

fn write_in_place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_write_is_told_from_another_edit() {
        let change = Change {
            path: "site.conf".into(),
            before: tree::stored("# é\nkeep;\n"),
            after: "keep;\n".into(),
        };

        for (found, is_ours) in [
            ("keep;\n", true),
            ("kee", true),
            // Written in place over a letter beyond ASCII, and not yet truncated.
            ("keep;\neep;\n", true),
            ("keep;\nadded by hand;\n", false),
            ("other;\n", false),
        ] {
            assert_eq!(is_our_write(found, &change), is_ours, "{found:?}");
        }
    }
}
