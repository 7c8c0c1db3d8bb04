//! A key-value map in memory, for tests.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use async_trait::async_trait;

use super::{Change, Durability, KeyValue, KeyValuePair, StoreError};
use crate::os::sync::locked;

type Map = BTreeMap<String, Vec<u8>>;

#[derive(Default)]
pub struct Memory {
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    map: Map,
    /// The values that unsynced writes replaced, oldest first.
    undo: Vec<(String, Option<Vec<u8>>)>,
}

impl Memory {
    /// Loses the writes that were not yet durable, as a crash would.
    pub fn crash(&self) {
        let mut contents = self.contents();
        while let Some((key, value)) = contents.undo.pop() {
            set(&mut contents.map, key, value);
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        locked(&self.contents)
    }
}

#[async_trait]
impl KeyValue for Memory {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.contents().map.get(key).cloned())
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<KeyValuePair>, StoreError> {
        let contents = self.contents();
        let entries = contents
            .map
            .range(prefix.to_owned()..)
            .take_while(|(key, _)| key.starts_with(prefix));
        Ok(entries
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect())
    }

    async fn scan_after(
        &self,
        prefix: &str,
        key: &str,
        limit: usize,
    ) -> Result<Vec<KeyValuePair>, StoreError> {
        let mut entries = self.scan(prefix).await?;
        entries.retain(|(other, _)| other.as_str() > key);
        entries.truncate(limit);
        Ok(entries)
    }

    fn generation(&self) -> u64 {
        0
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        let mut contents = self.contents();
        for change in &changes {
            let found = contents.map.get(&change.key).map(Vec::as_slice);
            if !change.expect.holds(found) {
                return Ok(false);
            }
        }

        for Change { key, value, .. } in changes {
            let before = set(&mut contents.map, key.clone(), value);
            contents.undo.push((key, before));
        }
        if durability == Durability::Now {
            contents.undo.clear();
        }
        Ok(true)
    }
}

fn set(map: &mut Map, key: String, value: Option<Vec<u8>>) -> Option<Vec<u8>> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
