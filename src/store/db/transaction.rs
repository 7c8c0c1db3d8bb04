//! Changing one record, with the events that go with the change, in one compare-and-write.

use std::sync::Arc;

use super::{Change, Durability, Expect, HISTORY, RECORDS, Store, StoreError, encode};
use crate::model::{
    CertificateName, Draft, Event, EventKind, NewEvent, Outdated, Record, Revision,
};

/// Events kept for each certificate. A new one takes the place of the oldest.
const HISTORY_LENGTH: u64 = 64;
/// This process is the only writer, so a write of unknown result explains one conflict, and
/// nothing explains several.
const MOST_CONFLICTS: usize = 4;

impl Store {
    /// Applies `change` to the record as the database has it. `change` may run more than once. If
    /// it fails, or leaves the record as it is, nothing is written.
    pub async fn change(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: impl Fn(&mut Draft) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let generation = self.kv.generation();
        let result = self.compare_and_write(name, durability, &change).await;

        // If the database was lost meanwhile, the one in its place may well take the write.
        let is_unavailable = result.as_ref().is_err_and(StoreError::is_unavailable);
        if is_unavailable && self.kv.generation() != generation {
            return self.compare_and_write(name, durability, &change).await;
        }
        result
    }

    /// Like [`Self::change`], for a function of `plan` that may find its facts outdated.
    pub async fn try_update(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: impl Fn(&mut Draft) -> Result<(), Outdated>,
    ) -> Result<(), StoreError> {
        self.change(name, durability, |draft| Ok(change(draft)?))
            .await
    }

    /// Like [`Self::change`], for a change that applies to any record.
    pub async fn update(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: impl Fn(&mut Draft),
    ) -> Result<(), StoreError> {
        self.change(name, durability, |draft| {
            change(draft);
            Ok(())
        })
        .await
    }

    /// Finds out what became of a write that failed, so that the next job is planned from the
    /// truth.
    pub async fn settle(&self, name: &CertificateName) -> Result<(), StoreError> {
        // A write that is under way is marked as uncertain too.
        if !self.cache().uncertain.contains(name) {
            return Ok(());
        }
        self.update(name, Durability::Soon, |_| ()).await
    }

    /// Deletes the record and its history.
    pub async fn forget(&self, name: &CertificateName) -> Result<(), StoreError> {
        let _lock = self.record_locks.lock(name.clone()).await;

        let kept_events = self.record(name).events.min(HISTORY_LENGTH);
        let mut changes: Vec<_> = (0..kept_events)
            .map(|number| Change::delete(history_key(name, number)))
            .collect();
        changes.push(Change::delete(record_key(name)));

        self.cache().uncertain.insert(name.clone());
        self.write(changes, Durability::Now).await?;
        self.cache().set(name, None);
        Ok(())
    }

    async fn compare_and_write(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: &impl Fn(&mut Draft) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let _lock = self.record_locks.lock(name.clone()).await;
        let mut is_uncertain = self.cache().uncertain.contains(name);

        for _ in 0..MOST_CONFLICTS {
            let mut expect = None;
            if is_uncertain {
                expect = Some(Expect::Exactly(self.reread(name).await?));
            }

            let cached = self.cache().records.get(name).cloned();
            let before = cached.clone().unwrap_or_default();
            let mut draft = Draft::new(Record::clone(&before), (self.clock)());
            change(&mut draft)?;
            if *draft == *before {
                return Ok(());
            }

            let expect = match expect {
                Some(reread) => reread,
                None => Expect::Exactly(cached.as_ref().map(encode).transpose()?),
            };
            let changes = changes_for(name, expect, &draft)?;

            // Marked before the write, so that the mark stays if this future is dropped.
            self.cache().uncertain.insert(name.clone());
            if self.write(changes, durability).await? {
                let (record, events) = draft.into_parts();
                self.cache().set(name, Some(Arc::new(record)));
                log(name, &events);
                return Ok(());
            }
            is_uncertain = true;
        }
        Err(StoreError::KeepsChanging(name.clone()))
    }

    /// Takes the record from the database, unless that has fallen behind memory, and returns what
    /// the database has.
    pub(super) async fn reread(
        &self,
        name: &CertificateName,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let bytes = self.kv.read(&record_key(name)).await?;
        let stored: Option<Record> = bytes
            .as_ref()
            .and_then(|bytes| serde_json::from_slice(bytes).ok());

        let mut cache = self.cache();
        if cache.filled != Some(self.kv.generation()) {
            // A database that took another's place may be any old copy, whatever its counters say.
            return Ok(bytes);
        }

        let is_behind = match (cache.records.get(name), &stored) {
            (Some(cached), Some(stored)) => progress(stored) < progress(cached),
            (Some(_), None) => true,
            (None, _) => false,
        };
        if is_behind {
            cache.filled = None;
        } else {
            cache.set(name, stored.map(Arc::new));
        }
        Ok(bytes)
    }
}

pub(super) fn record_key(name: &CertificateName) -> String {
    format!("{RECORDS}{name}")
}

fn history_key(name: &CertificateName, number: u64) -> String {
    format!("{HISTORY}{name}/{:02}", number % HISTORY_LENGTH)
}

fn changes_for(
    name: &CertificateName,
    expect: Expect,
    draft: &Draft,
) -> Result<Vec<Change>, StoreError> {
    let mut changes = vec![Change {
        key: record_key(name),
        expect,
        value: Some(encode(&**draft)?),
    }];
    for NewEvent { event, .. } in draft.new_events() {
        changes.push(Change::put(history_key(name, event.number), encode(event)?));
    }
    Ok(changes)
}

/// The counters that only rise, to be compared in this order.
fn progress(record: &Record) -> (u64, u64, Revision) {
    (record.events, record.failures, record.counter)
}

fn log(name: &CertificateName, events: &[NewEvent]) {
    let certificate = name.as_str();
    for new in events.iter().filter(|new| new.is_logged) {
        let Event { kind, message, .. } = &new.event;
        match kind {
            EventKind::Error => tracing::error!(certificate, "{message}"),
            EventKind::Abandoned | EventKind::Repair => tracing::warn!(certificate, "{message}"),
            _ => tracing::info!(certificate, "{message}"),
        }
    }
}
