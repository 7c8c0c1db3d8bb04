//! Paths that certkeeper created for the operator, such as config files. `files` lists them, and `remove` leaves them.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::{StateDir, write_json};
use crate::os::file;
use crate::os::file::{Access, FileError};

/// Room for 100,000 certificates with several paths each.
const LIMIT: u64 = 256 << 20;

/// Each path with its owner.
pub fn read(state: &StateDir) -> Result<BTreeMap<PathBuf, String>, FileError> {
    let bytes = file::if_present(file::read(&state.path().join("created.json"), LIMIT))?;
    Ok(bytes
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default())
}

pub fn update(
    state: &StateDir,
    add: &[(PathBuf, String)],
    drop: &[PathBuf],
) -> Result<(), FileError> {
    let before = read(state)?;
    let mut paths = before.clone();
    let drop: HashSet<_> = drop.iter().collect();
    paths.retain(|path, _| !drop.contains(path));
    paths.extend(add.iter().cloned());
    if paths == before {
        Ok(())
    } else {
        write_json(&state.path().join("created.json"), &paths, Access::PRIVATE)
    }
}
