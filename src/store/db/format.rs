//! The store's format: its version, its neutral export, and the migrations between versions.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Change, Durability, KeyValue, KeyValuePair, RECORDS, StoreError, encode};
use crate::model::{Problem, Record};
use crate::plan::reconcile::restore::start_deliveries_over;

/// The format that this release writes.
pub const FORMAT: u32 = MIGRATIONS.len() as u32 + 1;

/// The first turns format 1 into format 2, and so on. Migrations are only ever appended.
pub const MIGRATIONS: &[Migration] = &[
    // Format 2 reads all of format 1 as it is. Its number keeps out the builds of release 0.1.0,
    // which would drop the fields that they do not know, such as a pause.
    |_| Ok(()),
];

/// Written in the same batch as a migration's changes, so it says how far an interrupted upgrade
/// got.
pub(super) const FORMAT_KEY: &str = "format";

/// Entries in one page of an export, or in one write of an import. So few take little memory, and
/// delay no other request.
const PAGE_LENGTH: usize = 250;

pub type Migration = fn(&mut Export) -> Result<(), Problem>;

/// Every key with its JSON value, independent of the database's own files.
pub type Export = BTreeMap<String, Value>;

/// `None` for a database that is new.
pub async fn stored_format(kv: &dyn KeyValue) -> Result<Option<u32>, StoreError> {
    let bytes = kv.read(FORMAT_KEY).await?;
    Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}

pub async fn export(kv: &dyn KeyValue) -> Result<Export, StoreError> {
    Ok(readable(kv.scan("").await?))
}

/// The next few entries of the export, after this key. It is empty only at the end.
pub(super) async fn export_page(kv: &dyn KeyValue, after: &str) -> Result<Export, StoreError> {
    let mut after = after.to_owned();
    loop {
        let entries = kv.scan_after("", &after, PAGE_LENGTH).await?;
        let Some((last, _)) = entries.last() else {
            return Ok(Export::new());
        };
        after.clone_from(last);

        let page = readable(entries);
        if !page.is_empty() {
            return Ok(page);
        }
    }
}

/// Fills an empty database from a backup. It may come from any host and any time, so its records
/// forget what was delivered.
pub async fn import(kv: &dyn KeyValue, export: &Export) -> Result<(), StoreError> {
    let entries: Vec<_> = export.iter().collect();
    for page in entries.chunks(PAGE_LENGTH) {
        let mut changes = Vec::with_capacity(page.len());
        for &(key, value) in page {
            changes.push(Change::put(key.clone(), restored(key, value)?));
        }
        kv.write(changes, Durability::Soon).await?;
    }

    kv.write(Vec::new(), Durability::Now).await?;
    Ok(())
}

/// This reads records before they are migrated, as every format so far allows.
fn restored(key: &str, value: &Value) -> Result<Vec<u8>, StoreError> {
    if !key.starts_with(RECORDS) {
        return encode(value);
    }
    match Record::deserialize(value) {
        Ok(mut record) if record.current.is_some() => {
            start_deliveries_over(&mut record);
            encode(&record)
        }
        _ => encode(value),
    }
}

/// Brings a database from format `from` to the last of `migrations`, in one atomic batch.
pub async fn migrate(
    kv: &dyn KeyValue,
    from: u32,
    migrations: &[Migration],
) -> Result<(), StoreError> {
    let before = export(kv).await?;
    let mut after = before.clone();
    for (format, migration) in (1..).zip(migrations) {
        if format >= from {
            migration(&mut after).map_err(|cause| StoreError::Migration {
                from: format,
                cause,
            })?;
        }
    }
    after.insert(FORMAT_KEY.into(), (migrations.len() + 1).into());

    kv.write(changes_between(&before, &after)?, Durability::Now)
        .await?;
    Ok(())
}

fn changes_between(before: &Export, after: &Export) -> Result<Vec<Change>, StoreError> {
    let mut changes = Vec::new();
    for key in before.keys() {
        if !after.contains_key(key) {
            changes.push(Change::delete(key.clone()));
        }
    }
    for (key, value) in after {
        if before.get(key) != Some(value) {
            changes.push(Change::put(key.clone(), encode(value)?));
        }
    }
    Ok(changes)
}

/// Leaves out what is not JSON.
fn readable(entries: Vec<KeyValuePair>) -> Export {
    entries
        .into_iter()
        .filter_map(|(key, bytes)| Some((key, serde_json::from_slice(&bytes).ok()?)))
        .collect()
}
