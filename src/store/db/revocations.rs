//! The list of revocations in memory, where decisions read it. The database has a copy, from which
//! a lost `revocations.json` is written again.

use std::sync::Arc;

use tokio::sync::{OwnedMutexGuard, watch};

use super::{Change, Durability, REVOCATIONS, Store, StoreError, encode};
use crate::model::Revocations;

impl Store {
    pub fn revocations(&self) -> Arc<Revocations> {
        self.cache().revocations.borrow().clone()
    }

    /// Fires when the list has changed.
    pub fn revocation_changes(&self) -> watch::Receiver<Arc<Revocations>> {
        self.cache().revocations.subscribe()
    }

    /// Held from reading the list until its successor is set.
    pub async fn lock_revocations(&self) -> OwnedMutexGuard<()> {
        self.revocations_lock.clone().lock_owned().await
    }

    pub fn set_revocations(&self, list: Revocations) {
        if *self.revocations() == list {
            return;
        }

        let cache = self.cache();
        cache.revocations.send_replace(Arc::new(list));
        cache.changes.send_replace(());
    }

    pub async fn save_revocations(&self) -> Result<(), StoreError> {
        self.write(self.revocations_to_write()?, Durability::Now)
            .await?;
        Ok(())
    }

    pub(super) async fn load_revocations(&self) -> Result<(), StoreError> {
        let bytes = self.kv.read(REVOCATIONS).await?;
        let list = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        self.set_revocations(list.unwrap_or_default());
        Ok(())
    }

    pub(super) fn revocations_to_write(&self) -> Result<Vec<Change>, StoreError> {
        let list = self.revocations();
        if list.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![Change::put(REVOCATIONS.into(), encode(&*list)?)])
    }
}
