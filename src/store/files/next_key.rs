//! The key that is made ahead of the next revision.

use super::layout::{Folder, NEXT_KEY};
use super::obstacles;
use super::obstacles::read_if_present;
use crate::model::{KeyType, Problem};
use crate::os::file::FileError;
use crate::pki::Key;

impl Folder {
    /// Makes one, unless the one that is there is of this type and in no revision yet.
    pub fn next_key(&self, key_type: KeyType) -> Result<Key, Problem> {
        if let Some(key) = self.unused_next_key(key_type)? {
            return Ok(key);
        }

        let key = Key::generate(key_type)?;
        self.create()?;
        obstacles::write_key(&self.path().join(NEXT_KEY), &key)?;
        Ok(key)
    }

    /// The key that lies there, whether or not it may be used.
    pub fn kept_next_key(&self) -> Result<Option<Key>, FileError> {
        let pem = read_if_present(&self.path().join(NEXT_KEY))?;
        Ok(pem.and_then(|pem| Key::from_pem(&pem).ok()))
    }

    fn unused_next_key(&self, key_type: KeyType) -> Result<Option<Key>, FileError> {
        let kept = self
            .kept_next_key()?
            .filter(|key| key.key_type() == Some(key_type));
        let Some(key) = self.unless_compromised(kept)? else {
            return Ok(None);
        };

        let newest = self.load_public(self.highest_revision()?)?;
        if newest.is_some_and(|newest| newest.chain.leaf().matches(&key)) {
            return Ok(None);
        }
        Ok(Some(key))
    }
}
