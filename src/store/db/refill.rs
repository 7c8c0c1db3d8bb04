//! Filling the database again when it has lost writes under a running process, as when it was
//! deleted or damaged. This process is the only writer, so what it has in memory is the truth.

use std::collections::BTreeSet;

use super::commands::command_key;
use super::format::FORMAT_KEY;
use super::transaction::record_key;
use super::{Change, Durability, FORMAT, LIMITS, RECORDS, Store, StoreError, encode};
use crate::model::CertificateName;

impl Store {
    /// Whether the last write failed, or the database may have lost what it was given.
    pub fn needs_repair(&self) -> bool {
        let cache = self.cache();
        cache.write_error.is_some() || cache.filled != Some(self.kv.generation())
    }

    /// Writes what the database lacks, if it may lack anything.
    pub async fn refill(&self) -> Result<(), StoreError> {
        let generation = self.kv.generation();
        if self.cache().filled == Some(generation) {
            return Ok(());
        }

        for name in self.names_here_or_stored().await? {
            self.refill_record(&name).await?;
        }
        self.refill_the_rest().await?;

        self.cache().filled = Some(generation);
        Ok(())
    }

    async fn names_here_or_stored(&self) -> Result<BTreeSet<CertificateName>, StoreError> {
        let entries = self.kv.scan(RECORDS).await?;
        let stored = entries
            .iter()
            .filter_map(|(key, _)| key.strip_prefix(RECORDS)?.parse().ok());
        Ok(stored.chain(self.names()).collect())
    }

    async fn refill_record(&self, name: &CertificateName) -> Result<(), StoreError> {
        let _lock = self.record_locks.lock(name.clone()).await;
        let stored = self.reread(name).await?;
        let cached = self.cache().records.get(name).map(encode).transpose()?;
        if stored == cached {
            return Ok(());
        }

        let change = match cached {
            Some(bytes) => Change::put(record_key(name), bytes),
            None => Change::delete(record_key(name)),
        };
        self.write(vec![change], Durability::Soon).await?;
        Ok(())
    }

    /// This write also flushes the records.
    async fn refill_the_rest(&self) -> Result<(), StoreError> {
        let mut changes = vec![Change::put(FORMAT_KEY.into(), encode(&FORMAT)?)];
        for (key, limit) in self.limits().iter() {
            changes.push(Change::put(format!("{LIMITS}{}", key.0), encode(limit)?));
        }
        for command in self.pending_commands() {
            changes.push(Change::put(command_key(&command), encode(&command)?));
        }
        changes.extend(self.revocations_to_write()?);

        self.write(changes, Durability::Now).await?;
        Ok(())
    }
}
