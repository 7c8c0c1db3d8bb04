//! The transactional store: one record for each certificate, its history, and the CAs' limits.
//! Reads come from memory; every change is compared with what the database holds before it is written.

mod deliveries;
mod error;
mod fleet;
mod format;
mod issuance;
mod key_value;
mod limits;
mod memory;
mod ownership;
mod preflight;
mod refill;
mod sled;
mod transaction;
mod wishes;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

pub use crate::model::Draft;
pub use deliveries::*;
pub use error::StoreError;
pub use format::{Export, FORMAT, MIGRATIONS, Migration, export, import, migrate, stored_format};
pub use issuance::*;
pub use key_value::{Change, Durability, Expect, KeyValue};
pub use memory::Memory;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::sled::Sled;
use crate::model::{CertificateName, Command, Event, Limit, LimitKey, Limits, Record, Timestamp};
use crate::os::sync::{KeyedMutex, locked, side_by_side};

const RECORDS: &str = "certificate/";
const HISTORY: &str = "history/";
const LIMITS: &str = "limit/";
const OWED_COMMANDS: &str = "after/";
const SET_ASIDE: &str = "unreadable/";

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Store {
    kv: Arc<dyn KeyValue>,
    clock: Clock,
    cache: Mutex<Cache>,
    record_locks: KeyedMutex<CertificateName>,
}

#[derive(Default)]
struct Cache {
    records: HashMap<CertificateName, Arc<Record>>,
    /// Records whose last write failed, and may or may not have happened.
    uncertain: HashSet<CertificateName>,
    owners: HashMap<PathBuf, CertificateName>,
    limits: Arc<Limits>,
    pending_commands: Vec<Command>,
    /// The database's generation that is known to hold all of this.
    filled: Option<u64>,
    /// Why the last write failed; `None` once one has succeeded.
    trouble: Option<String>,
    changes: tokio::sync::watch::Sender<()>,
}

impl Store {
    /// Reads a database of the current format. What cannot be read is set aside; the files rebuild it.
    pub async fn load(kv: Arc<dyn KeyValue>, clock: Clock) -> Result<Self, StoreError> {
        let store = Self {
            kv,
            clock,
            cache: Mutex::default(),
            record_locks: KeyedMutex::default(),
        };
        let records = store.table::<Arc<Record>>(RECORDS).await?;
        let limits = store.table::<Limit>(LIMITS).await?;
        let pending_commands = store.table::<Command>(OWED_COMMANDS).await?;
        {
            let mut cache = store.cache();
            cache.filled = Some(store.kv.generation());
            cache.records.reserve(records.len());
            for (key, record) in records {
                if let Ok(name) = key.parse::<CertificateName>() {
                    cache.owners.extend(
                        record
                            .owned
                            .outputs
                            .keys()
                            .map(|path| (path.clone(), name.clone())),
                    );
                    cache.records.insert(name, record);
                }
            }
            cache.limits = Arc::new(
                limits
                    .into_iter()
                    .map(|(key, limit)| (LimitKey(key), limit))
                    .collect(),
            );
            cache.pending_commands = pending_commands
                .into_iter()
                .map(|(_, command)| command)
                .collect();
        }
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

    /// Oldest first.
    pub async fn history(&self, name: &CertificateName) -> Result<Vec<Event>, StoreError> {
        let entries = self.table::<Event>(&format!("{HISTORY}{name}/")).await?;
        let mut events: Vec<Event> = entries.into_iter().map(|(_, event)| event).collect();
        events.sort_by_key(|event| event.number);
        Ok(events)
    }

    /// Why nothing can be stored at the moment.
    pub fn trouble(&self) -> Option<String> {
        self.cache().trouble.clone()
    }

    /// Fires after each change.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.cache().changes.subscribe()
    }

    pub async fn export(&self) -> Result<Export, StoreError> {
        export(&*self.kv).await
    }

    pub async fn export_page(&self, after: &str) -> Result<Export, StoreError> {
        format::export_page(&*self.kv, after).await
    }

    /// Writes something, to find out whether the disk takes writes again.
    pub async fn probe(&self) -> Result<(), StoreError> {
        let now = encode(&(self.clock)())?;
        self.write(vec![Change::put("probe".into(), now)], Durability::Now)
            .await
            .map(drop)
    }

    /// Makes every earlier write durable.
    pub async fn flush(&self) -> Result<(), StoreError> {
        self.kv.write(Vec::new(), Durability::Now).await.map(drop)
    }

    /// The entries under a prefix, with it taken off their keys.
    async fn table<T: DeserializeOwned + Send>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let entries = self.kv.scan(prefix).await?;
        let values = side_by_side(&entries, |share| {
            share
                .iter()
                .map(|(_, it)| serde_json::from_slice(it))
                .collect()
        });
        let mut rows = Vec::with_capacity(entries.len());
        for ((key, bytes), value) in entries.into_iter().zip(values) {
            match value {
                Ok(value) => {
                    rows.push((key.strip_prefix(prefix).unwrap_or(&key).to_owned(), value))
                }
                Err(error) => {
                    tracing::warn!(
                        "set aside the unreadable record {key:?} ({error}); it is rebuilt from the files"
                    );
                    let changes = vec![
                        Change::put(format!("{SET_ASIDE}{key}"), bytes),
                        Change::delete(key),
                    ];
                    // If this fails, the record's next change overwrites it.
                    let _ = self.write(changes, Durability::Soon).await;
                }
            }
        }
        Ok(rows)
    }

    async fn write(
        &self,
        changes: Vec<Change>,
        durability: Durability,
    ) -> Result<bool, StoreError> {
        let result = self.kv.write(changes, durability).await;
        let mut cache = self.cache();
        cache.changes.send_replace(());
        match &result {
            Err(error) => cache.trouble = Some(error.to_string()),
            // Only a flush shows that the disk takes writes again.
            Ok(true) if durability == Durability::Now => cache.trouble = None,
            Ok(_) => {}
        }
        result
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        locked(&self.cache)
    }
}

impl Cache {
    fn set(&mut self, name: &CertificateName, record: Option<Arc<Record>>) {
        let before = match &record {
            Some(record) => self.records.insert(name.clone(), record.clone()),
            None => self.records.remove(name),
        };
        for path in before.iter().flat_map(|record| record.owned.outputs.keys()) {
            if self.owners.get(path) == Some(name) {
                self.owners.remove(path);
            }
        }
        for path in record.iter().flat_map(|record| record.owned.outputs.keys()) {
            self.owners.insert(path.clone(), name.clone());
        }
        self.uncertain.remove(name);
        self.changes.send_replace(());
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(value)
        .map_err(|error| StoreError::Unavailable(format!("cannot encode a record: {error}")))
}

#[cfg(test)]
mod stored_types;
#[cfg(test)]
mod tests;
