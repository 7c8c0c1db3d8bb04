//! The store's backend: it is slow, fails, and fills up.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::world::World;
use crate::model::Problem;
use crate::store::db::{Change, Durability, KeyValue, Memory, StoreError};

impl World {
    fn contents(&self) -> Arc<Memory> {
        self.facts().database.contents.clone()
    }
}

#[async_trait]
impl KeyValue for World {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.contents().read(key).await
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.contents().scan(prefix).await
    }

    async fn scan_after(
        &self,
        key: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.contents().scan_after(key, limit).await
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        self.latency().await;
        self.may_hang("slow store", 200, Duration::from_secs(20))
            .await;
        let is_full = {
            let facts = self.facts();
            facts.now() < facts.database.full_until
        };
        if is_full || self.strikes("store error", 100) {
            return Err(StoreError::Failed(Problem::new("the disk is full")));
        }
        self.facts().database.writes += u64::from(!changes.is_empty());
        let applied = self.contents().write(changes, durability).await;
        self.latency().await;
        if self.strikes("uncertain write", 100) {
            Err(StoreError::Failed(Problem::new("timed out")))
        } else {
            applied
        }
    }

    fn generation(&self) -> u64 {
        self.facts().database.generation
    }
}
