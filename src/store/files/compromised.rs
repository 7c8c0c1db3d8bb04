//! The keys that were revoked as compromised. With `reuse_key`, one key can be in several revisions.

use std::collections::BTreeMap;

use super::{Folder, read_json, write_json};
use crate::model::{Fingerprint, Problem, Revision};
use crate::os::file::{Access, FileError};
use crate::pki::{Key, Leaf};

pub(super) const COMPROMISED: &str = "compromised.json";

impl Folder {
    /// `revision` is the one that is being revoked.
    pub fn mark_compromised(&self, leaf: &Leaf, revision: Revision) -> Result<(), FileError> {
        let mut keys = self.compromised_keys()?;
        keys.insert(leaf.key_fingerprint(), revision);
        write_json(&self.path().join(COMPROMISED), &keys, Access::PUBLIC)
    }

    /// For keys that another host has reported, while `revision` is the current one here.
    pub fn add_compromised(
        &self,
        more: impl IntoIterator<Item = Fingerprint>,
        revision: Revision,
    ) -> Result<(), FileError> {
        let known = self.compromised_keys()?;
        let keys: BTreeMap<_, _> = more
            .into_iter()
            .map(|key| (key, revision))
            .chain(known.clone())
            .collect();
        if keys != known {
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
        match self.compromised_keys()?.contains_key(&key) {
            true => Err(Problem::from(format!(
                "the key of its `{setting}` was revoked as compromised; replace that file"
            ))),
            false => Ok(()),
        }
    }

    /// The revision's key, unless it is lost or compromised.
    pub fn reusable_key(&self, revision: Revision) -> Result<Option<Key>, FileError> {
        self.unless_compromised(self.load(revision)?.and_then(|stored| stored.key))
    }

    pub(super) fn unless_compromised(&self, key: Option<Key>) -> Result<Option<Key>, FileError> {
        let keys = self.compromised_keys()?;
        Ok(key.filter(|key| !keys.contains_key(&key.fingerprint())))
    }

    /// By the fingerprints of their public halves.
    pub fn compromised_keys(&self) -> Result<BTreeMap<Fingerprint, Revision>, FileError> {
        Ok(read_json(&self.path().join(COMPROMISED))?.unwrap_or_default())
    }
}
