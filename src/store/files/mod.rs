//! The state directory's plain files. They outlive the store, and win when the two disagree.
//! `docs/state.md` lists the layout. All of this blocks.

pub mod accounts;
pub mod archive;
mod compromised;
mod copies;
mod folder;
mod inventory;
mod layout;
mod ledger;
mod modes;
mod next_key;
mod obstacles;
mod open;
pub mod registry;
mod revision;
pub mod roots;
pub mod snapshot;
mod survey;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use inventory::{Deleted, walk};
pub use layout::Folder;
pub use modes::WrongMode;
use obstacles::read_if_present;
pub use open::{Lock, open_store};
pub use revision::Stored;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use survey::{Access as SurveyAccess, Survey};

use crate::model::CertificateName;
use crate::os::file;
use crate::os::file::{Access, At, FileError};

/// No file of ours comes near this, except the snapshot.
const FILE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug)]
pub struct StateDir(Arc<Path>);

impl StateDir {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn certs(&self) -> PathBuf {
        self.0.join("certs")
    }

    pub fn folder(&self, name: &CertificateName) -> Folder {
        Folder::new(self.certs().join(name.as_str()))
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("control.sock")
    }

    /// Holds the names for a service's command while it runs.
    pub fn list_file(&self, service: &str) -> PathBuf {
        self.0.join(format!(
            ".reload-{}",
            crate::model::Fingerprint::of(service)
        ))
    }

    /// The certificates that have a folder.
    pub fn folders(&self) -> Result<Vec<CertificateName>, FileError> {
        let certs = self.certs();
        let Some(entries) = file::if_present(std::fs::read_dir(&certs).at("list", &certs))? else {
            return Ok(Vec::new());
        };
        let folders = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        Ok(folders
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .collect())
    }
}

/// `None` if the file is missing or is not what we wrote; either way it is written again.
fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    Ok(read_if_present(path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

fn write_json(path: &Path, value: &impl Serialize, access: Access) -> Result<(), FileError> {
    obstacles::replace(path, &to_json(path, value)?, access)
}

fn to_json(path: &Path, value: &impl Serialize) -> Result<Vec<u8>, FileError> {
    let mut bytes = serde_json::to_vec_pretty(value).at("write", path)?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// For what is wrong with a file's content.
fn invalid(action: &'static str, path: &Path, reason: impl Into<String>) -> FileError {
    FileError {
        action,
        path: path.to_owned(),
        source: std::io::Error::other(reason.into()),
    }
}
