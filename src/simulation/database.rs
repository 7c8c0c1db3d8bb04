//! The store's backend. It is slow, fails, fills up, and can come back empty or old.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::world::World;
use crate::model::{Problem, Timestamp};
use crate::store::db::{Change, Durability, KeyValue, KeyValuePair, Memory, StoreError};

pub(super) struct Database {
    contents: Arc<Memory>,
    generation: u64,
    backup: Vec<KeyValuePair>,
    /// Until then, every write fails.
    pub full_until: Timestamp,
    /// How many writes had something to write.
    pub writes: u64,
}

impl Database {
    pub fn new(now: Timestamp) -> Self {
        Self {
            contents: Arc::default(),
            generation: 0,
            backup: Vec::new(),
            full_until: now,
            writes: 0,
        }
    }

    pub fn lose_unsynced_writes(&self) {
        self.contents.crash();
    }

    pub fn lose_all(&mut self) {
        self.contents = Arc::default();
        self.generation += 1;
    }

    pub fn back_up(&mut self) {
        self.backup = at_once(self.contents.scan(""));
    }

    pub fn restore_backup(&mut self) {
        self.lose_all();

        let changes = self
            .backup
            .iter()
            .map(|(key, value)| Change::put(key.clone(), value.clone()))
            .collect();
        at_once(self.contents.write(changes, Durability::Now));
    }

    /// The contents themselves, with no faults in the way.
    pub fn contents(&self) -> Arc<Memory> {
        self.contents.clone()
    }
}

/// `Memory` neither waits nor fails.
pub(super) fn at_once<T>(call: impl Future<Output = Result<T, StoreError>>) -> T {
    call.now_or_never().unwrap().unwrap()
}

#[async_trait]
impl KeyValue for World {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        self.contents().read(key).await
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<KeyValuePair>, StoreError> {
        self.contents().scan(prefix).await
    }

    async fn scan_after(
        &self,
        prefix: &str,
        key: &str,
        limit: usize,
    ) -> Result<Vec<KeyValuePair>, StoreError> {
        self.contents().scan_after(prefix, key, limit).await
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        self.latency().await;
        self.may_hang("slow store", 200, Duration::from_secs(20))
            .await;
        if self.is_database_full() || self.strikes("store error", 100) {
            return Err(self.failed_write("the disk is full"));
        }

        if !changes.is_empty() {
            self.facts().database.writes += 1;
        }
        let applied = self.contents().write(changes, durability).await;

        self.latency().await;
        if self.strikes("uncertain write", 100) {
            return Err(self.failed_write("timed out"));
        }
        applied
    }

    fn generation(&self) -> u64 {
        self.facts().database.generation
    }
}

impl World {
    fn contents(&self) -> Arc<Memory> {
        self.facts().database.contents()
    }

    fn failed_write(&self, error: &str) -> StoreError {
        self.facts().failed_writes += 1;
        StoreError::Failed(Problem::new(error))
    }

    fn is_database_full(&self) -> bool {
        let facts = self.facts();
        facts.now() < facts.database.full_until
    }
}
