//! The CAs' limits. Each holds in memory even if it cannot be stored.

use std::sync::Arc;

use super::{Change, Durability, LIMITS, Store, StoreError, encode};
use crate::model::{Limit, LimitKey, Limits};

impl Store {
    pub fn limits(&self) -> Arc<Limits> {
        self.cache().limits.clone()
    }

    pub async fn set_limit(
        &self,
        key: LimitKey,
        next: impl FnOnce(Option<&Limit>) -> Limit,
    ) -> Result<(), StoreError> {
        let change = {
            let mut cache = self.cache();
            let limit = next(cache.limits.get(&key));
            let change = Change::put(format!("{LIMITS}{}", key.0), encode(&limit)?);
            Arc::make_mut(&mut cache.limits).insert(key, limit);
            change
        };
        self.write(vec![change], Durability::Now).await.map(drop)
    }

    pub async fn drop_spent_limits(&self) -> Result<(), StoreError> {
        let now = (self.clock)();
        let mut changes = Vec::new();
        Arc::make_mut(&mut self.cache().limits).retain(|key, limit| {
            if limit.is_spent(now) {
                changes.push(Change::delete(format!("{LIMITS}{}", key.0)));
            }
            !limit.is_spent(now)
        });
        match changes.is_empty() {
            true => Ok(()),
            false => self.write(changes, Durability::Soon).await.map(drop),
        }
    }
}
