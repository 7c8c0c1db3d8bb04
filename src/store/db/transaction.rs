//! Changing one record, with the events that go with the change, in one compare-and-write.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{Change, Durability, Expect, HISTORY, RECORDS, Store, StoreError, encode};
use crate::model::{
    CertificateName, Event, EventKind, Record, RetryState, Revision, Timestamp, text,
};

/// Events kept for each certificate; a new one takes the place of the oldest.
const HISTORY_LENGTH: u64 = 64;
/// We are the only writer, so one conflict is explained by an uncertain write, and several by nothing.
const CONFLICTS: usize = 4;

/// A record while it is being changed.
pub struct Draft {
    record: Record,
    pub now: Timestamp,
    /// With whether each is a line of the log too.
    events: Vec<(Event, bool)>,
}

impl Draft {
    /// Adds to the history and, once the change is stored, to the log.
    pub fn tell(&mut self, kind: EventKind, message: impl AsRef<str>) {
        self.add_event(kind, message.as_ref(), true);
    }

    /// Adds to the history alone, for what the log gets once for many certificates.
    pub fn note(&mut self, kind: EventKind, message: impl AsRef<str>) {
        self.add_event(kind, message.as_ref(), false);
    }

    /// Counts a failure. One that repeats is told briefly, and ever more rarely.
    pub fn count_failure(
        &mut self,
        earlier: Option<&RetryState>,
        trouble: &RetryState,
        logged: bool,
    ) {
        self.record.failures += 1;
        if earlier.is_none_or(|earlier| !text::is_alike(&earlier.error, &trouble.error)) {
            self.add_event(EventKind::Error, &trouble.error, logged);
        } else if trouble.count.is_power_of_two() {
            let message = format!(
                "failed {} times in a row: {}",
                trouble.count,
                text::one_line(&trouble.error, 60)
            );
            self.add_event(EventKind::Error, &message, logged);
        }
    }

    fn add_event(&mut self, kind: EventKind, message: &str, logged: bool) {
        let current = self
            .record
            .current
            .as_ref()
            .map_or(Revision::PLACEHOLDER, |current| current.revision);
        let revision = self
            .record
            .attempt
            .as_ref()
            .map_or(current, |attempt| attempt.revision);
        let message = text::one_line(message, 2000);
        self.events.push((
            Event {
                number: self.record.events,
                at: self.now,
                kind,
                revision,
                message,
            },
            logged,
        ));
        self.record.events += 1;
    }
}

impl Deref for Draft {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Draft {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

impl Store {
    /// Applies `change` to the record as the database has it. `change` may run more than once.
    pub async fn change(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: impl Fn(&mut Draft) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let generation = self.kv.generation();
        match self.change_once(name, durability, &change).await {
            // The database was lost meanwhile. The one that took its place may well take the write.
            Err(StoreError::Unavailable(_)) if self.kv.generation() != generation => {
                self.change_once(name, durability, &change).await
            }
            result => result,
        }
    }

    async fn change_once(
        &self,
        name: &CertificateName,
        durability: Durability,
        change: &impl Fn(&mut Draft) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let _lock = self.record_locks.lock(name.clone()).await;
        let key = format!("{RECORDS}{name}");
        let mut reread = self.cache().uncertain.contains(name);
        for _ in 0..CONFLICTS {
            let stored = match reread {
                true => Some(self.reread(name, &key).await?),
                false => None,
            };
            let before = self.cache().records.get(name).cloned();
            let unchanged = before.clone().unwrap_or_default();
            let mut draft = Draft {
                record: Record::clone(&unchanged),
                now: (self.clock)(),
                events: Vec::new(),
            };
            change(&mut draft)?;
            if draft.record == *unchanged {
                return Ok(());
            }

            let expected = match stored {
                Some(bytes) => bytes,
                None => before.as_ref().map(encode).transpose()?,
            };
            let mut changes = vec![Change {
                key: key.clone(),
                expect: Expect::Exactly(expected),
                value: Some(encode(&draft.record)?),
            }];
            for (event, _) in &draft.events {
                changes.push(Change::put(history_key(name, event.number), encode(event)?));
            }
            // Set first, so that it also holds if this future is dropped.
            self.cache().uncertain.insert(name.clone());
            if self.write(changes, durability).await? {
                self.cache().set(name, Some(Arc::new(draft.record)));
                draft
                    .events
                    .iter()
                    .filter(|(_, logged)| *logged)
                    .for_each(|(event, _)| log(name, event));
                return Ok(());
            }
            reread = true;
        }
        Err(StoreError::Unavailable(format!(
            "the record of {name} keeps changing under certkeeper"
        )))
    }

    /// Finds out what became of a write that failed, so that the next step is planned from the truth.
    pub async fn settle(&self, name: &CertificateName) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |_| Ok(())).await
    }

    /// Deletes the record and its history.
    pub async fn forget(&self, name: &CertificateName) -> Result<(), StoreError> {
        let _lock = self.record_locks.lock(name.clone()).await;
        let history = (0..self.record(name).events.min(HISTORY_LENGTH))
            .map(|number| history_key(name, number));
        let keys = history.chain([format!("{RECORDS}{name}")]);
        self.cache().uncertain.insert(name.clone());
        self.write(keys.map(Change::delete).collect(), Durability::Now)
            .await?;
        self.cache().set(name, None);
        Ok(())
    }

    /// Takes the record from the database, unless that has fallen behind memory, and returns what the database has.
    pub async fn reread(
        &self,
        name: &CertificateName,
        key: &str,
    ) -> Result<Option<Vec<u8>>, StoreError> {
        let bytes = self.kv.read(key).await?;
        let stored: Option<Record> = bytes
            .as_ref()
            .and_then(|bytes| serde_json::from_slice(bytes).ok());
        let mut cache = self.cache();
        let is_lost = cache.filled != Some(self.kv.generation());
        let is_behind = match (cache.records.get(name), &stored) {
            // A database that took another's place may be any old copy, whatever its counters say.
            (Some(known), Some(stored)) => is_lost || progress(stored) < progress(known),
            (Some(_), None) => true,
            (None, _) => is_lost,
        };
        if !is_behind {
            cache.set(name, stored.map(Arc::new));
        } else if !is_lost {
            cache.filled = None;
        }
        Ok(bytes)
    }
}

/// Counters that only rise.
fn progress(record: &Record) -> (u64, u64, Revision) {
    (record.events, record.failures, record.counter)
}

fn history_key(name: &CertificateName, number: u64) -> String {
    format!("{HISTORY}{name}/{:02}", number % HISTORY_LENGTH)
}

fn log(name: &CertificateName, event: &Event) {
    let certificate = name.as_str();
    match event.kind {
        EventKind::Error => tracing::error!(certificate, "{}", event.message),
        EventKind::Abandoned | EventKind::Repair => {
            tracing::warn!(certificate, "{}", event.message)
        }
        _ => tracing::info!(certificate, "{}", event.message),
    }
}
