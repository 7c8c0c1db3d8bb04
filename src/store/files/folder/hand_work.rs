//! Files that the operator puts into the folder during a pause. `cp` follows our links, and so
//! writes over the revision itself. Both the operator's files and ours must outlast that.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rename::write_like;
use crate::model::{Revision, Timestamp};
use crate::os::file;
use crate::os::file::{Access, FileError};
use crate::store::files::layout::{Folder, KEY, LINKED};
use crate::store::files::obstacles::{self, read_if_present};
use crate::store::files::{read_json, write_json};

/// In `adopted/`, since no server may load it. It holds a key.
const ORIGINALS: &str = "before-pause.json";

/// The installed revision's files, as they were when the pause began.
#[derive(Serialize, Deserialize)]
struct Originals {
    revision: Revision,
    /// By their names.
    files: BTreeMap<String, String>,
}

/// A file of a revision that is no longer as it was.
struct Change {
    path: PathBuf,
    original: String,
    found: Option<Vec<u8>>,
}

impl Folder {
    /// A pause that is only made longer keeps the copy that it has.
    pub fn save_originals(&self) -> Result<(), FileError> {
        let Some(revision) = self.linked() else {
            return Ok(());
        };
        let is_saved = self
            .originals()?
            .is_some_and(|saved| saved.revision == revision);
        // Files that are damaged already must not come back over those that repair them.
        if is_saved || !self.load(revision)?.is_some_and(|stored| stored.is_whole()) {
            return Ok(());
        }

        let mut files = BTreeMap::new();
        for name in LINKED {
            let bytes = read_if_present(&self.revision(revision).join(name))?;
            if let Some(text) = bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
                files.insert(name.to_owned(), text);
            }
        }
        self.write_originals(&Originals { revision, files })
    }

    pub fn has_originals(&self) -> bool {
        self.originals_file().exists()
    }

    /// Whether a server may have read other files here than ours since the pause began.
    pub fn has_hand_work(&self) -> Result<bool, FileError> {
        let is_replaced = |name: &&str| {
            let link = self.path().join(name);
            link.symlink_metadata().is_ok_and(|found| found.is_file())
        };
        Ok(LINKED.iter().any(is_replaced) || !self.changes()?.is_empty())
    }

    /// Keeps a copy of each file that was written over, and puts ours back.
    pub fn put_originals_back(&self, now: Timestamp) -> Result<(), FileError> {
        for change in self.changes()? {
            let Change { path, original, .. } = &change;
            let Some(found) = &change.found else {
                obstacles::replace(path, original.as_bytes(), Access::PRIVATE)?;
                continue;
            };

            let copy = self.keep_replacement(path, found, now)?;
            tracing::warn!(
                "{} was written over during the pause; kept that as {}",
                path.display(),
                copy.display()
            );
            write_like(path, path, original.as_bytes())?;
            file::sync_parent(path)?;
        }

        obstacles::remove(&self.originals_file())?;
        // It goes only if it is empty.
        let _ = fs::remove_dir(self.adopted());
        file::sync_folder(self.path())
    }

    pub(super) fn copy_originals(&self, other: &Self) -> Result<(), FileError> {
        match other.originals()? {
            Some(originals) => self.write_originals(&originals),
            None => obstacles::remove(&self.originals_file()).map(drop),
        }
    }

    fn changes(&self) -> Result<Vec<Change>, FileError> {
        let Some(mut originals) = self.originals()? else {
            return Ok(Vec::new());
        };
        let folder = self.revision(originals.revision);
        if !folder.is_dir() {
            return Ok(Vec::new());
        }

        let mut changes = Vec::new();
        for name in LINKED {
            let path = folder.join(name);
            let found = read_if_present(&path)?;
            let Some(original) = originals.files.remove(name) else {
                continue;
            };
            // A deleted chain is written again from `meta.json`, but a key has no other copy.
            let is_left_to_repair = found.is_none() && name != KEY;
            if !is_left_to_repair && found.as_deref() != Some(original.as_bytes()) {
                changes.push(Change {
                    path,
                    original,
                    found,
                });
            }
        }
        Ok(changes)
    }

    fn originals(&self) -> Result<Option<Originals>, FileError> {
        read_json(&self.originals_file())
    }

    fn write_originals(&self, originals: &Originals) -> Result<(), FileError> {
        obstacles::clear_for_folder(&self.adopted())?;
        file::create_folder(&self.adopted(), 0o700)?;
        write_json(&self.originals_file(), originals, Access::PRIVATE)
    }

    fn originals_file(&self) -> PathBuf {
        self.adopted().join(ORIGINALS)
    }
}
