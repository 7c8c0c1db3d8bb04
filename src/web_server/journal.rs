//! What is kept of our edits outside the edited files. It lies beside the main config and not in the state, whose
//! owner may be less than root: root writes to the paths that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::draft::Change;
use crate::config::{Config, WebServer};
use crate::model::{Problem, text};
use crate::os::file;
use crate::os::file::Access;

const LIMIT: u64 = 1 << 30;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attached {
    /// By certificate.
    pub files: BTreeMap<String, BTreeSet<PathBuf>>,
    pub lines: BTreeSet<String>,
}

/// There from before the first file is written until the server has taken the new config.
#[derive(Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub changes: Vec<Change>,
    pub attached: Attached,
}

pub(super) struct Journal {
    attached: PathBuf,
    unfinished: PathBuf,
}

impl Journal {
    pub fn new(config: &Config, server: WebServer) -> Self {
        let beside = |name: String| config.path.with_file_name(name);
        Self {
            attached: beside(format!("{server}-edits.json")),
            unfinished: beside(format!("{server}-undo.json")),
        }
    }

    /// The comments in the server's config tell most of this too, so a damaged file counts as none.
    pub fn attached(&self) -> Attached {
        load(&self.attached).ok().flatten().unwrap_or_default()
    }

    pub fn set_attached(&self, attached: &Attached) -> Result<(), Problem> {
        save(
            &self.attached,
            Some(attached).filter(|it| !it.files.is_empty()),
            0o644,
        )
    }

    pub fn unfinished(&self) -> Result<Option<Unfinished>, Problem> {
        load(&self.unfinished)
    }

    /// A server's config may hold passwords.
    pub fn set_unfinished(&self, unfinished: Option<&Unfinished>) -> Result<(), Problem> {
        save(&self.unfinished, unfinished, 0o600)
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    let bytes = file::if_present(file::read(path, LIMIT))?;
    let parsed = bytes
        .map(|bytes| serde_json::from_slice(&bytes))
        .transpose();
    (parsed.map_err(|error| {
        format!(
            "{} is damaged: {error}; check the server's config, and delete it",
            text::path(path)
        )
    }))
    .map_err(Problem::from)
}

fn save(path: &Path, value: Option<&impl Serialize>, mode: u32) -> Result<(), Problem> {
    match value
        .map(serde_json::to_vec_pretty)
        .transpose()
        .map_err(|error| error.to_string())?
    {
        Some(bytes) => file::replace(path, &bytes, Access { mode, group: None })?,
        None if file::remove(path)? => file::sync_parent(path)?,
        None => {}
    }
    Ok(())
}
