//! `status.json`: the facts behind `status`, for users who may open neither the store nor the socket.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StateDir;
use crate::host::file::{self, Access, At, FileError};

/// Room for 100,000 certificates with many names each.
const LIMIT: u64 = 2 << 30;

/// Not synced: a crash can only leave an earlier one or none, and neither is taken for good health.
pub fn write(state: &StateDir, facts: &impl Serialize) -> Result<(), FileError> {
    let path = path(state);
    let temporary = file::temporary_beside(&path);
    let mut writer = BufWriter::with_capacity(1 << 16, file::create(&temporary, b"", Access::PUBLIC)?);
    let written = serde_json::to_writer(&mut writer, facts).map_err(std::io::Error::from).and_then(|()| writer.flush());
    // `written_at` is compared with our clock, so it is set by ours.
    let _ = writer.get_ref().set_modified(std::time::SystemTime::now());
    if written.is_err() {
        let _ = std::fs::remove_file(&temporary);
    }
    written.and_then(|()| std::fs::rename(&temporary, &path)).at("write", &path)
}

pub fn read<T: DeserializeOwned>(state: &StateDir) -> Result<Option<T>, FileError> {
    Ok(file::if_present(file::read(&path(state), LIMIT))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

/// When an engine last ran, or last had news.
pub fn written_at(state: &StateDir) -> Option<crate::model::Timestamp> {
    Some(std::fs::metadata(path(state)).ok()?.modified().ok()?.into())
}

fn path(state: &StateDir) -> PathBuf {
    state.path().join("status.json")
}
