//! The store's format: its version, its neutral export, and the migrations between versions.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Change, Durability, KeyValue, StoreError, encode};
use crate::model::Problem;

/// The format that this release writes.
pub const FORMAT: u32 = MIGRATIONS.len() as u32 + 1;

/// Entry N turns format N + 1 into the next. Entries are only ever appended.
pub const MIGRATIONS: &[Migration] = &[];

pub type Migration = fn(&mut Export) -> Result<(), Problem>;

/// Every key with its JSON value, independent of the database's own files.
pub type Export = BTreeMap<String, Value>;

/// Written in the same batch as a migration's changes, so it says how far an interrupted upgrade got.
pub(super) const FORMAT_KEY: &str = "format";

/// `None` for a database that is new.
pub async fn stored_format(kv: &dyn KeyValue) -> Result<Option<u32>, StoreError> {
    Ok(kv
        .read(FORMAT_KEY)
        .await?
        .and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

pub async fn export(kv: &dyn KeyValue) -> Result<Export, StoreError> {
    let entries = kv.scan("").await?.into_iter();
    Ok(entries
        .filter_map(|(key, bytes)| Some((key, serde_json::from_slice(&bytes).ok()?)))
        .collect())
}

/// The next few entries of the export, after this key. It is empty only at the end.
pub(super) async fn export_page(kv: &dyn KeyValue, after: &str) -> Result<Export, StoreError> {
    const ENTRIES: usize = 250;
    let mut entries = kv.scan_after(after, ENTRIES).await?;
    loop {
        let readable = entries
            .iter()
            .filter_map(|(key, bytes)| Some((key.clone(), serde_json::from_slice(bytes).ok()?)));
        let page: Export = readable.collect();
        match entries.pop() {
            Some((last, _)) if page.is_empty() => entries = kv.scan_after(&last, ENTRIES).await?,
            _ => return Ok(page),
        }
    }
}

/// Fills an empty database.
pub async fn import(kv: &dyn KeyValue, export: &Export) -> Result<(), StoreError> {
    let entries: Vec<_> = export.iter().collect();
    for chunk in entries.chunks(256) {
        let changes = chunk
            .iter()
            .map(|(key, value)| Ok(Change::put(key.to_string(), encode(value)?)));
        kv.write(
            changes.collect::<Result<_, StoreError>>()?,
            Durability::Soon,
        )
        .await?;
    }
    kv.write(Vec::new(), Durability::Now).await.map(drop)
}

/// Brings a database from format `from` to the last of `migrations`, in one atomic batch.
pub async fn migrate(
    kv: &dyn KeyValue,
    from: u32,
    migrations: &[Migration],
) -> Result<(), StoreError> {
    let before = export(kv).await?;
    let mut after = before.clone();
    for (version, migration) in (1..)
        .zip(migrations)
        .filter(|(version, _)| *version >= from)
    {
        migration(&mut after).map_err(|reason| {
            StoreError::Unavailable(format!(
                "cannot upgrade the store from format {version}: {reason}; it is unchanged"
            ))
        })?;
    }
    after.insert(FORMAT_KEY.into(), (migrations.len() + 1).into());

    let mut changes: Vec<_> = before
        .keys()
        .filter(|key| !after.contains_key(*key))
        .cloned()
        .map(Change::delete)
        .collect();
    for (key, value) in after
        .iter()
        .filter(|(key, value)| before.get(*key) != Some(value))
    {
        changes.push(Change::put(key.clone(), encode(value)?));
    }
    kv.write(changes, Durability::Now).await.map(drop)
}
