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
mod tables;
#[cfg(test)]
mod tests;
mod transaction;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;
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
    CertificateName, Command, Event, Fingerprint, Limit, LimitKey, Problem, Record, ServerInstance,
    Timestamp,
};
use crate::os::sync::{KeyedMutex, locked};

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
        let records = store.read_records().await?;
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

    async fn read_records(&self) -> Result<Vec<(String, Arc<Record>)>, StoreError> {
        let generation = self.kv.generation();
        let mut records = Vec::new();
        let mut servers = HashSet::new();
        let add = |key: &str, mut record: Arc<Record>| {
            share_web_servers(Arc::make_mut(&mut record), &mut servers);
            records.push((key.to_owned(), record));
        };
        self.for_each_row(RECORDS, add).await?;

        if self.kv.generation() != generation {
            // The first pages came from a database that then proved to be damaged.
            return self.table(RECORDS).await;
        }
        Ok(records)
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

    /// In no order.
    pub fn records(&self) -> Vec<(CertificateName, Arc<Record>)> {
        let cache = self.cache();
        let records = cache.records.iter();
        records
            .map(|(name, record)| (name.clone(), record.clone()))
            .collect()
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

    /// The events of all certificates, in no order.
    pub async fn for_each_event(
        &self,
        mut visit: impl FnMut(CertificateName, Event),
    ) -> Result<(), StoreError> {
        self.for_each_row(HISTORY, |key, event| {
            if let Some((name, _)) = key.split_once('/')
                && let Ok(name) = name.parse()
                && self.knows(&name)
            {
                visit(name, event);
            }
        })
        .await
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

/// Thousands of records may name one server, and each has been read with a copy of its own.
fn share_web_servers(record: &mut Record, known: &mut HashSet<Arc<ServerInstance>>) {
    for server in &mut record.web_servers {
        match known.get(server) {
            Some(same) => *server = same.clone(),
            None => _ = known.insert(server.clone()),
        }
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(value)
        .map_err(|error| StoreError::Failed(Problem::new(error).context("cannot encode a record")))
}
