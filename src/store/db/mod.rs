//! The transactional store: one record for each certificate, its history, and the CAs' limits.
//!
//! Reads come from memory. A record is changed by [`Store::change`], which compares it with what
//! the database holds before it writes. What a change means is decided in `plan`.

mod cache;
mod commands;
mod error;
mod format;
mod key_value;
mod limits;
#[cfg(test)]
mod memory;
mod refill;
mod revocations;
mod sled;
#[cfg(test)]
mod stored_types;
#[cfg(test)]
mod tests;
mod transaction;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex as AsyncMutex, watch};

use self::cache::Cache;
pub use self::error::StoreError;
pub use self::format::{
    Export, FORMAT, MIGRATIONS, Migration, export, import, migrate, stored_format,
};
pub use self::key_value::{Change, Durability, Expect, KeyValue, KeyValuePair};
#[cfg(test)]
pub use self::memory::Memory;
pub use self::sled::Sled;
use crate::model::{
    CertificateName, Command, Event, Fingerprint, Limit, LimitKey, Problem, Record, Timestamp,
};
use crate::os::sync::{KeyedMutex, locked, parallel_map};

// The prefixes of the keys. Every value is JSON.
const RECORDS: &str = "certificate/";
const HISTORY: &str = "history/";
const LIMITS: &str = "limit/";
const PENDING_COMMANDS: &str = "after/";
const REVOCATIONS: &str = "revocations";
const UNREADABLE: &str = "unreadable/";

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Store {
    kv: Arc<dyn KeyValue>,
    clock: Clock,
    cache: Mutex<Cache>,
    record_locks: KeyedMutex<CertificateName>,
    revocations_lock: Arc<AsyncMutex<()>>,
}

impl Store {
    /// Reads a database of the current format. What cannot be read is set aside, and the files
    /// rebuild it.
    pub async fn load(kv: Arc<dyn KeyValue>, clock: Clock) -> Result<Self, StoreError> {
        let store = Self {
            kv,
            clock,
            cache: Mutex::default(),
            record_locks: KeyedMutex::default(),
            revocations_lock: Arc::default(),
        };
        let records = store.table::<Arc<Record>>(RECORDS).await?;
        let limits = store.table::<Limit>(LIMITS).await?;
        let commands = store.table::<Command>(PENDING_COMMANDS).await?;
        store.load_revocations().await?;

        let mut cache = store.cache();
        cache.filled = Some(store.kv.generation());
        cache.records.reserve(records.len());
        for (key, record) in records {
            if let Ok(name) = key.parse() {
                cache.insert(name, record);
            }
        }

        let limits = limits
            .into_iter()
            .map(|(key, limit)| (LimitKey(key), limit));
        cache.limits = Arc::new(limits.collect());
        cache.pending_commands = commands.into_iter().map(|(_, command)| command).collect();
        drop(cache);
        Ok(store)
    }

    /// An unknown certificate has the empty record.
    pub fn record(&self, name: &CertificateName) -> Arc<Record> {
        self.cache().records.get(name).cloned().unwrap_or_default()
    }

    pub fn knows(&self, name: &CertificateName) -> bool {
        self.cache().records.contains_key(name)
    }

    /// In no order.
    pub fn names(&self) -> Vec<CertificateName> {
        self.cache().records.keys().cloned().collect()
    }

    /// The certificate that has entered an output at this path.
    pub fn owner_of(&self, path: &Path) -> Option<CertificateName> {
        self.cache().owners.get(path).cloned()
    }

    /// The certificates whose current revision has this leaf.
    pub fn holders_of(&self, leaf: Fingerprint) -> Vec<CertificateName> {
        self.cache().holders.get(&leaf).cloned().unwrap_or_default()
    }

    /// Oldest first.
    pub async fn history(&self, name: &CertificateName) -> Result<Vec<Event>, StoreError> {
        let rows = self.table::<Event>(&format!("{HISTORY}{name}/")).await?;
        let mut events: Vec<Event> = rows.into_iter().map(|(_, event)| event).collect();
        events.sort_by_key(|event| event.number);
        Ok(events)
    }

    /// Why nothing can be stored at the moment, as `status` says it.
    pub fn write_error(&self) -> Option<String> {
        self.cache().write_error.as_ref().map(ToString::to_string)
    }

    /// Fires after each change.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.cache().changes.subscribe()
    }

    /// The next few entries after this key. It is empty only at the end.
    pub async fn export_page(&self, after: &str) -> Result<Export, StoreError> {
        format::export_page(&*self.kv, after).await
    }

    /// Writes something, to find out whether the disk takes writes again.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let change = Change::put("probe".into(), encode(&(self.clock)())?);
        self.write(vec![change], Durability::Now).await?;
        Ok(())
    }

    /// Makes every earlier write durable.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.kv.write(Vec::new(), Durability::Now).await?;
        Ok(())
    }

    /// The entries under a prefix, with it taken off their keys.
    async fn table<T: DeserializeOwned + Send>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let entries = self.kv.scan(prefix).await?;
        let values = parallel_map(&entries, |share| {
            let decoded = share.iter().map(|(_, bytes)| serde_json::from_slice(bytes));
            decoded.collect()
        });

        let mut rows = Vec::with_capacity(entries.len());
        for ((key, bytes), value) in entries.into_iter().zip(values) {
            match value {
                Ok(value) => {
                    let name = key.strip_prefix(prefix).unwrap_or(&key);
                    rows.push((name.to_owned(), value));
                }
                Err(error) => self.set_aside(key, bytes, error).await,
            }
        }
        Ok(rows)
    }

    async fn set_aside(&self, key: String, bytes: Vec<u8>, error: serde_json::Error) {
        tracing::warn!(
            "set aside the unreadable record {key:?} ({error}); it is rebuilt from the files"
        );
        let changes = vec![
            Change::put(format!("{UNREADABLE}{key}"), bytes),
            Change::delete(key),
        ];
        // If this fails, the record's next change overwrites it.
        let _ = self.write(changes, Durability::Soon).await;
    }

    /// Says whether every expectation held, and keeps track of whether the database takes writes.
    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        let result = self.kv.write(changes, durability).await;

        let mut cache = self.cache();
        cache.changes.send_replace(());
        match &result {
            Err(error) => cache.write_error = Some(error.clone()),
            // Only a flush shows that the disk takes writes again.
            Ok(true) if durability == Durability::Now => cache.write_error = None,
            Ok(_) => {}
        }
        result
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        locked(&self.cache)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(value)
        .map_err(|error| StoreError::Failed(Problem::new(error).context("cannot encode a record")))
}
