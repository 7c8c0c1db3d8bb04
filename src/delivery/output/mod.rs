//! Copies of a certificate outside the state directory, in folders that others may control. All of it blocks.

mod render;
mod staged;
#[cfg(test)]
mod tests;

use std::fs::Metadata;
use std::io;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub use self::render::{Material, render};
use self::staged::{Ownership, temporary_name};
pub use self::staged::{Staged, stage, stage_over, temporary_beside};
use crate::config::Output;
use crate::model::{Fingerprint, Problem};
use crate::os::crash;
use crate::os::file::{At, FileError, if_present};
use crate::os::safe_path::{Entry, Place};

/// Four times the largest output, a trust bundle at its limit.
const LIMIT: u64 = 16 * 1024 * 1024;

/// What is at an output's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    File {
        digest: Fingerprint,
        /// Whether it has the mode, and the owner and group as far as they are declared.
        access_ok: bool,
    },
    /// In words that fit "the path is …", such as "a symlink".
    Other(String),
}

pub fn inspect(output: &Output) -> Result<Found, Problem> {
    look(&output.path, |found| Ok(Ownership::of(output)?.fits(found)))
}

/// For a path that is no longer declared, so `access_ok` is always true.
pub fn digest_of(path: &Path) -> Result<Found, Problem> {
    look(path, |_| Ok(true))
}

/// The folders that `stage` would create, outermost first.
pub fn missing_folders(path: &Path) -> Vec<PathBuf> {
    let is_missing = |folder: &&Path| {
        folder
            .symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    let mut folders: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(is_missing)
        .map(Path::to_owned)
        .collect();
    folders.reverse();
    folders
}

/// The content of a regular file. A symlink is an error.
pub fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    match load(path).map_err(|error| error.to_string())? {
        Loaded::File(bytes, _) => Ok(bytes),
        Loaded::Other(what) => Err(Problem::from(format!(
            "cannot read {}: it is {what}; move it away",
            path.display()
        ))),
    }
}

/// Deletes a file, or a symlink but never its target, and what a crash left beside it. Absent is fine.
pub fn delete(path: &Path) -> Result<(), Problem> {
    let deleted = Place::find(path).and_then(|place| {
        if place.remove(&temporary_name(&place))? | place.remove(&place.name)? {
            crash::point();
            place.sync()?;
        }
        Ok(())
    });
    if_present(deleted)
        .map(drop)
        .map_err(|error| error.to_string())
        .map_err(Problem::from)
}

/// Deletes one of the `missing_folders` again if it is empty, and says whether it is gone.
pub fn delete_folder(path: &Path) -> Result<bool, Problem> {
    let deleted = Place::find(path).and_then(|place| {
        let is_gone = place.folder.remove_folder(&place.name).at("delete", path)?;
        place.sync().map(|()| is_gone)
    });
    match deleted {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(false),
        deleted => Ok(deleted?),
    }
}

enum Loaded {
    File(Vec<u8>, Metadata),
    Other(String),
}

fn look(
    path: &Path,
    access_ok: impl Fn(&Metadata) -> Result<bool, Problem>,
) -> Result<Found, Problem> {
    Ok(
        match if_present(load(path)).map_err(|error| error.to_string())? {
            None => Found::Nothing,
            Some(Loaded::File(bytes, found)) => Found::File {
                digest: Fingerprint::of(bytes),
                access_ok: access_ok(&found)?,
            },
            Some(Loaded::Other(what)) => Found::Other(what),
        },
    )
}

fn load(path: &Path) -> Result<Loaded, FileError> {
    let place = Place::find(path)?;
    let read = || -> io::Result<Loaded> {
        if let Entry::Other(what) = place.entry()? {
            return Ok(Loaded::Other(what.into()));
        }
        let (file, found) = place.open(nix::fcntl::OFlag::O_RDONLY)?;
        if found.size() > LIMIT {
            return Ok(Loaded::Other(format!(
                "a file of more than {} MiB",
                LIMIT >> 20
            )));
        }
        let mut bytes = Vec::new();
        file.take(LIMIT).read_to_end(&mut bytes)?;
        Ok(Loaded::File(bytes, found))
    };
    read().at("read", path)
}
