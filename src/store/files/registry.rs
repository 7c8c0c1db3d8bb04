//! `created.json`: the paths that certkeeper created for the operator, such as config files.
//! `files` lists them, and `remove` leaves them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::layout::CREATED;
use super::{StateDir, write_json};
use crate::os::file;
use crate::os::file::{Access, FileError};

/// Room for 100,000 certificates with several paths each.
const LIMIT: u64 = 256 << 20;

/// Each path with its owner.
pub fn read(state: &StateDir) -> Result<BTreeMap<PathBuf, String>, FileError> {
    let bytes = file::if_present(file::read(&state.path().join(CREATED), LIMIT))?;
    let paths = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    Ok(paths.unwrap_or_default())
}

/// A path that is in both lists stays.
pub fn update(
    state: &StateDir,
    added: &[(PathBuf, String)],
    removed: &[PathBuf],
) -> Result<(), FileError> {
    let before = read(state)?;
    let mut paths = before.clone();
    for path in removed {
        paths.remove(path);
    }
    paths.extend(added.iter().cloned());

    if paths != before {
        write_json(&state.path().join(CREATED), &paths, Access::PRIVATE)?;
    }
    Ok(())
}
