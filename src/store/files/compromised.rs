//! The keys that were revoked as compromised. With `reuse_key`, one key can be in several
//! revisions.

use std::collections::BTreeMap;

use super::layout::COMPROMISED;
use super::{Folder, read_json, write_json};
use crate::model::{Fingerprint, Problem, Revision};
use crate::os::file::{Access, FileError};
use crate::pki::{Key, Leaf};

impl Folder {
    /// By the fingerprints of their public halves, each with the revision that it was reported
    /// with.
    pub fn compromised_keys(&self) -> Result<BTreeMap<Fingerprint, Revision>, FileError> {
        Ok(read_json(&self.path().join(COMPROMISED))?.unwrap_or_default())
    }

    /// `revision` is the one that is being revoked.
    pub fn mark_compromised(&self, leaf: &Leaf, revision: Revision) -> Result<(), FileError> {
        let mut keys = self.compromised_keys()?;
        keys.insert(leaf.key_fingerprint(), revision);
        write_json(&self.path().join(COMPROMISED), &keys, Access::PUBLIC)
    }

    /// For keys that another host has reported, while `revision` is the current one here.
    pub fn add_compromised(
        &self,
        reported: impl IntoIterator<Item = Fingerprint>,
        revision: Revision,
    ) -> Result<(), FileError> {
        let mut keys = self.compromised_keys()?;
        let known = keys.len();
        for key in reported {
            keys.entry(key).or_insert(revision);
        }

        if keys.len() > known {
            self.create()?;
            write_json(&self.path().join(COMPROMISED), &keys, Access::PUBLIC)?;
        }
        Ok(())
    }

    /// The revision with which this certificate's key was reported as compromised, if it was.
    pub fn compromised_with(&self, leaf: &Leaf) -> Result<Option<Revision>, FileError> {
        Ok(self.compromised_keys()?.remove(&leaf.key_fingerprint()))
    }

    /// For a key that certkeeper cannot replace. `setting` is where it comes from.
    pub fn refuse_compromised(&self, key: Fingerprint, setting: &str) -> Result<(), Problem> {
        if self.compromised_keys()?.contains_key(&key) {
            let what = format!("the key of its `{setting}` was revoked as compromised");
            return Err(Problem::new(what).with_fix("replace that file"));
        }
        Ok(())
    }

    /// The revision's key, unless it is lost or compromised.
    pub fn reusable_key(&self, revision: Revision) -> Result<Option<Key>, FileError> {
        self.unless_compromised(self.load(revision)?.and_then(|stored| stored.key))
    }

    pub(super) fn unless_compromised(&self, key: Option<Key>) -> Result<Option<Key>, FileError> {
        let compromised = self.compromised_keys()?;
        Ok(key.filter(|key| !compromised.contains_key(&key.fingerprint())))
    }
}
