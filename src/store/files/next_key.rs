//! The key that is made ahead of the next revision.

use super::layout::Folder;
use super::{obstacles, read_if_present};
use crate::model::{KeyType, Problem};
use crate::os::file::{Access, FileError};
use crate::pki::Key;

pub(super) const NEXT_KEY: &str = "next-key.pem";

impl Folder {
    /// Makes one, unless the one that is there is of this type and in no revision yet.
    pub fn next_key(&self, key_type: KeyType) -> Result<Key, Problem> {
        let path = self.path().join(NEXT_KEY);
        let kept = read_if_present(&path)?
            .and_then(|pem| Key::from_pem(&pem).ok())
            .filter(|key| key.key_type() == Some(key_type));
        if let Some(key) = self.unless_compromised(kept)? {
            let newest = self.load_public(self.highest_revision()?)?;
            if newest.is_none_or(|stored| !stored.chain.leaf().matches(&key)) {
                return Ok(key);
            }
        }
        let key = Key::generate(key_type)?;
        self.create()?;
        obstacles::replace(&path, key.to_pem().as_bytes(), Access::PRIVATE)?;
        Ok(key)
    }

    /// The zone may announce it already.
    pub fn inherit_next_key(&self, from: &Self) -> Result<(), FileError> {
        let pem = read_if_present(&from.path().join(NEXT_KEY))?;
        pem.map_or(Ok(()), |pem| {
            obstacles::replace(&self.path().join(NEXT_KEY), &pem, Access::PRIVATE)
        })
    }
}
