//! The CAs' limits. Each holds in memory even if it cannot be stored.

use std::sync::Arc;

use super::{Change, Durability, LIMITS, Store, StoreError, encode};
use crate::model::{Limit, LimitKey, Limits};

impl Store {
    pub fn limits(&self) -> Arc<Limits> {
        self.cache().limits.clone()
    }

    /// `next` makes the new limit from the one that is there.
    pub async fn set_limit(
        &self,
        key: LimitKey,
        next: impl FnOnce(Option<&Limit>) -> Limit,
    ) -> Result<(), StoreError> {
        let change = {
            let mut cache = self.cache();
            let limit = next(cache.limits.get(&key));
            let change = Change::put(database_key(&key), encode(&limit)?);
            Arc::make_mut(&mut cache.limits).insert(key, limit);
            change
        };

        self.write(vec![change], Durability::Now).await?;
        Ok(())
    }

    pub async fn drop_spent_limits(&self) -> Result<(), StoreError> {
        let now = (self.clock)();
        let deletions: Vec<_> = Arc::make_mut(&mut self.cache().limits)
            .extract_if(.., |_, limit| limit.is_spent(now))
            .map(|(key, _)| Change::delete(database_key(&key)))
            .collect();

        if !deletions.is_empty() {
            self.write(deletions, Durability::Soon).await?;
        }
        Ok(())
    }
}

fn database_key(key: &LimitKey) -> String {
    format!("{LIMITS}{}", key.0)
}
