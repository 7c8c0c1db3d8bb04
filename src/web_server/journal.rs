//! What is kept of our edits outside the edited files. It lies beside the main config and not in
//! the state, whose owner may be less than root: root writes to the paths that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::tree;
use crate::config::{Config, WebServer};
use crate::model::{Problem, text};
use crate::os::file;
use crate::os::file::Access;

/// An unfinished edit holds each changed file twice, and a config may have 256 MiB.
const SIZE_LIMIT: u64 = 1 << 30;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Attached {
    /// The edited files, by certificate.
    pub files: BTreeMap<String, BTreeSet<PathBuf>>,
    /// The ids of the lines that we wrote.
    pub lines: BTreeSet<String>,
}

/// There from before the first file is written until the server has taken the new config.
#[derive(Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub changes: Vec<Change>,
    /// As it was before the edit.
    pub attached: Attached,
}

/// One file's text before and after an edit, with one char for each byte.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
}

pub(super) struct Journal {
    attached: PathBuf,
    unfinished: PathBuf,
}

impl Change {
    pub fn unified_diff(&self) -> String {
        let before = tree::decoded(&self.before);
        let after = tree::decoded(&self.after);
        let path = text::path(&self.path);
        similar::TextDiff::from_lines(&before, &after)
            .unified_diff()
            .header(&path, &path)
            .to_string()
    }
}

impl Journal {
    pub fn new(config: &Config, server: WebServer) -> Self {
        let beside = |name: String| config.path.with_file_name(name);
        Self {
            attached: beside(format!("{server}-edits.json")),
            unfinished: beside(format!("{server}-undo.json")),
        }
    }

    /// A damaged file counts as none: the comments in the server's config tell most of this too.
    pub fn attached(&self) -> Attached {
        load(&self.attached).ok().flatten().unwrap_or_default()
    }

    pub fn set_attached(&self, attached: &Attached) -> Result<(), Problem> {
        if attached.files.is_empty() {
            return delete(&self.attached);
        }
        save(&self.attached, attached, 0o644)
    }

    pub fn has_unfinished(&self) -> bool {
        self.unfinished.exists()
    }

    pub fn unfinished(&self) -> Result<Option<Unfinished>, Problem> {
        load(&self.unfinished)
    }

    /// Only its owner may read the file, since a server's config may hold passwords.
    pub fn set_unfinished(&self, unfinished: &Unfinished) -> Result<(), Problem> {
        save(&self.unfinished, unfinished, 0o600)
    }

    pub fn clear_unfinished(&self) -> Result<(), Problem> {
        delete(&self.unfinished)
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    let Some(bytes) = file::if_present(file::read(path, SIZE_LIMIT))? else {
        return Ok(None);
    };
    let value = serde_json::from_slice(&bytes).map_err(|error| {
        Problem::new(format!("{} is damaged: {error}", text::path(path)))
            .with_fix("check the server's config, and delete it")
    })?;
    Ok(Some(value))
}

fn save(path: &Path, value: &impl Serialize, mode: u32) -> Result<(), Problem> {
    let bytes = serde_json::to_vec_pretty(value).map_err(Problem::new)?;
    // On a fresh host, the trial of an edit comes before the first config.
    file::create_folder(&path.with_file_name(""), 0o755)?;
    file::replace(path, &bytes, Access { mode, group: None })?;
    Ok(())
}

fn delete(path: &Path) -> Result<(), Problem> {
    if file::remove(path)? {
        file::sync_parent(path)?;
    }
    Ok(())
}
