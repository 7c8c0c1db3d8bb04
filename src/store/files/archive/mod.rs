//! Backups: a plain tar of the state's files, the store's neutral export, and last a manifest of digests.

mod collect;
mod format;
mod restore;

use std::io;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

pub use self::format::Archive;
use self::format::{Item, Writer};
pub use self::restore::is_in_use;
use super::{StateDir, invalid};
use crate::model::Problem;
use crate::os::file::{Access, At, FileError};
use crate::os::privileges;
use crate::os::safe_path::Place;
use crate::store::db::Export;

/// Writes the archive and returns how many entries it has. It takes no lock, and renewals may go on meanwhile:
/// `export` is older than the files, which win over it. `is_wanted` is asked before the archive takes its place.
pub fn write(
    state: &StateDir,
    export: &Export,
    to: &Path,
    is_wanted: impl FnOnce() -> bool,
) -> Result<usize, FileError> {
    write_encoded(
        state,
        serde_json::to_vec(export)
            .map_err(io::Error::from)
            .at("write", to)?,
        to,
        is_wanted,
    )
}

/// The same, for an export that is JSON already.
pub fn write_encoded(
    state: &StateDir,
    export: Vec<u8>,
    to: &Path,
    is_wanted: impl FnOnce() -> bool,
) -> Result<usize, FileError> {
    Place::find(to)?.replace(Access::PRIVATE, |file| {
        let mut writer = Writer::new(BufWriter::with_capacity(1 << 16, file));
        // So that a link in another user's state cannot put root's files into the backup.
        privileges::as_owner(state.path(), || {
            collect::each_file(state, &mut |name: &Path, item: Item| {
                writer.add(name, &item).at("write", to)
            })
        })?;
        let (count, buffer) = writer.finish(export).at("write", to)?;
        buffer
            .into_inner()
            .map_err(io::IntoInnerError::into_error)
            .at("write", to)?;
        if is_wanted() {
            Ok(count)
        } else {
            Err(invalid("write", to, "the backup was cancelled"))
        }
    })
}

/// Reads the whole archive, and refuses one that is damaged, is too new or points outside.
pub fn check(archive: &Path) -> Result<(), FileError> {
    Archive::open(archive)?.check()
}

/// Unpacks beside the state and then swaps the two. Returns the folder that holds what was replaced, if
/// anything was. The caller holds the lock.
pub async fn restore(state: &StateDir, archive: &Path) -> Result<Option<PathBuf>, Problem> {
    Ok(Archive::open(archive)?
        .restore(state)
        .await?
        .into_iter()
        .next())
}
