//! Filling the database again when it has lost writes under a running process, as when it was deleted or damaged.
//! This process is the only writer, so what it has in memory is the truth.

use std::collections::BTreeSet;

use super::{
    Change, Durability, FORMAT, LIMITS, OWED_COMMANDS, RECORDS, Store, StoreError, encode, format,
};
use crate::model::CertificateName;

impl Store {
    /// Whether the last write failed, or the database may have lost what it was given.
    pub fn needs_repair(&self) -> bool {
        let cache = self.cache();
        cache.trouble.is_some() || cache.filled != Some(self.kv.generation())
    }

    /// Writes what the database lacks, if it may lack anything.
    pub async fn refill(&self) -> Result<(), StoreError> {
        let generation = self.kv.generation();
        if self.cache().filled != Some(generation) {
            self.write_all().await?;
            self.cache().filled = Some(generation);
        }
        Ok(())
    }

    async fn write_all(&self) -> Result<(), StoreError> {
        let stored = self.kv.scan(RECORDS).await?.into_iter();
        let stored = stored.filter_map(|(key, _)| key.strip_prefix(RECORDS)?.parse().ok());
        let names: BTreeSet<CertificateName> = stored.chain(self.names()).collect();
        for name in names {
            let _lock = self.record_locks.lock(name.clone()).await;
            let key = format!("{RECORDS}{name}");
            let stored = self.reread(&name).await?;
            let value = self.cache().records.get(&name).map(encode).transpose()?;
            if stored != value {
                self.write(
                    vec![Change {
                        value,
                        ..Change::delete(key)
                    }],
                    Durability::Soon,
                )
                .await?;
            }
        }
        let mut changes = vec![Change::put(format::FORMAT_KEY.into(), encode(&FORMAT)?)];
        for (key, limit) in self.limits().iter() {
            changes.push(Change::put(format!("{LIMITS}{}", key.0), encode(limit)?));
        }
        for command in self.pending_commands() {
            changes.push(Change::put(
                format!("{OWED_COMMANDS}{}", command.fingerprint()),
                encode(&command)?,
            ));
        }
        self.write(changes, Durability::Now).await.map(drop)
    }
}
