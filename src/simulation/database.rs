//! A database that fails, fills up, and comes back empty or old.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::world::World;
use crate::model::Timestamp;
use crate::store::{Change, Durability, KeyValue, Memory, StoreError};

pub(super) struct Database {
    contents: Arc<Memory>,
    generation: u64,
    copy: Vec<(String, Vec<u8>)>,
    pub full_until: Timestamp,
    pub writes: u64,
}

impl Database {
    pub fn new(now: Timestamp) -> Self {
        Self { contents: Arc::default(), generation: 0, copy: Vec::new(), full_until: now, writes: 0 }
    }

    pub fn lose_unsynced_writes(&self) {
        self.contents.crash();
    }

    pub fn lose_all(&mut self) {
        (self.contents, self.generation) = (Arc::default(), self.generation + 1);
    }

    pub fn keep_a_copy(&mut self) {
        self.copy = self.contents.scan("").now_or_never().unwrap().unwrap();
    }

    pub fn go_back_to_the_copy(&mut self) {
        self.lose_all();
        let changes = self.copy.iter().map(|(key, value)| Change::put(key.clone(), value.clone())).collect();
        self.contents.write(changes, Durability::Now).now_or_never().unwrap().unwrap();
    }
}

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

    async fn write(&self, changes: Vec<Change>, durability: Durability) -> Result<bool, StoreError> {
        self.latency().await;
        self.may_hang("slow store", 200, Duration::from_secs(20)).await;
        let is_full = {
            let facts = self.facts();
            facts.now() < facts.database.full_until
        };
        if is_full || self.strikes("store error", 100) {
            return Err(StoreError::Unavailable("the disk is full".into()));
        }
        self.facts().database.writes += u64::from(!changes.is_empty());
        let applied = self.contents().write(changes, durability).await;
        self.latency().await;
        if self.strikes("uncertain write", 100) { Err(StoreError::Unavailable("timed out".into())) } else { applied }
    }

    fn generation(&self) -> u64 {
        self.facts().database.generation
    }
}
