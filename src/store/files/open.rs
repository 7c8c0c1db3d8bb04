//! Opening the store, and upgrading a state of an earlier format.

use std::sync::Arc;

use super::layout::FORMAT_FILE;
use super::obstacles::read_if_present;
use super::{StateDir, write_json};
use crate::os;
use crate::os::file;
use crate::os::file::Access;
use crate::os::sync::blocking;
use crate::store::db;
use crate::store::db::{FORMAT, KeyValue, MIGRATIONS, Migration, Sled, Store, StoreError};

/// Opens the store, upgrading it first if it is of an earlier format. The caller holds the lock.
pub async fn open_store(state: &StateDir) -> Result<Store, StoreError> {
    let named = on_disk(state, StateDir::format).await?;
    let kv: Arc<dyn KeyValue> = Arc::new(Sled::at(&state.store())?);
    upgrade(state, &*kv, named, MIGRATIONS).await?;
    Store::load(kv, Arc::new(os::now)).await
}

impl StateDir {
    /// The format that the plain file names. A newer one is refused before anything is touched.
    pub fn format(&self) -> Result<Option<u32>, StoreError> {
        let bytes = read_if_present(&self.path().join(FORMAT_FILE))?.unwrap_or_default();
        match first_number(&String::from_utf8_lossy(&bytes)) {
            Some(found) if found > FORMAT => Err(StoreError::Newer { found }),
            format => Ok(format),
        }
    }

    fn write_format(&self, format: u32) -> Result<(), StoreError> {
        let path = self.path().join(FORMAT_FILE);
        Ok(file::replace(
            &path,
            format!("{format}\n").as_bytes(),
            Access::PUBLIC,
        )?)
    }
}

/// Safe to interrupt anywhere. The backup comes first. The plain file changes next, so that the
/// earlier release keeps away from then on. The store changes last, in one batch that also holds
/// its new version.
async fn upgrade(
    state: &StateDir,
    kv: &dyn KeyValue,
    named: Option<u32>,
    migrations: &[Migration],
) -> Result<(), StoreError> {
    let latest = migrations.len() as u32 + 1;
    let stored = db::stored_format(kv).await?;
    match stored {
        Some(found) if found > latest => return Err(StoreError::Newer { found }),
        Some(earlier) if earlier < latest => keep_copy(state, kv, earlier, latest).await?,
        _ => {}
    }

    if named != Some(latest) {
        on_disk(state, move |state| state.write_format(latest)).await?;
    }
    if stored != Some(latest) {
        // A new database needs no migration, only its version.
        db::migrate(kv, stored.unwrap_or(latest), migrations).await?;
    }
    Ok(())
}

async fn keep_copy(
    state: &StateDir,
    kv: &dyn KeyValue,
    earlier: u32,
    latest: u32,
) -> Result<(), StoreError> {
    let export = db::export(kv).await?;
    let path = state.path().join(format!("store-format-{earlier}.json"));
    let shown = path.display().to_string();
    on_disk(state, move |_| {
        Ok(write_json(&path, &export, Access::PRIVATE)?)
    })
    .await?;

    tracing::info!(
        "upgrading the store from format {earlier} to {latest}; a copy is kept in {shown}"
    );
    Ok(())
}

async fn on_disk<T: Send + 'static>(
    state: &StateDir,
    work: impl FnOnce(&StateDir) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    let state = state.clone();
    let result = blocking(move || Ok(work(&state))).await;
    result.map_err(StoreError::Failed)?
}

/// A later release may write more than the number. One that is too large is newer than ours too.
fn first_number(text: &str) -> Option<u32> {
    let mut runs = text.split(|character: char| !character.is_ascii_digit());
    let digits = runs.find(|run| !run.is_empty())?;
    Some(digits.parse().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;
    use crate::model::Problem;
    use crate::store::db::{Export, Memory};

    fn rename_key(export: &mut Export) -> Result<(), Problem> {
        let value = export
            .remove("old")
            .ok_or(Problem::new("nothing to rename"))?;
        export.insert("new".into(), value);
        Ok(())
    }

    fn double(export: &mut Export) -> Result<(), Problem> {
        let value = export["new"].as_u64().ok_or(Problem::new("no number"))?;
        export.insert("new".into(), json!(2 * value));
        Ok(())
    }

    async fn store_with(contents: &Value) -> Memory {
        let kv = Memory::default();
        let export = serde_json::from_value(contents.clone()).unwrap();
        db::import(&kv, &export).await.unwrap();
        kv
    }

    async fn contents(kv: &Memory) -> Value {
        json!(db::export(kv).await.unwrap())
    }

    #[tokio::test]
    async fn any_earlier_format_is_upgraded_in_one_go_and_only_once() {
        // The plain file may name the old format, or the new one if an upgrade was cut off.
        for (format, key, named) in [(1, "old", 1), (1, "old", 3), (2, "new", 2), (2, "new", 3)] {
            let folder = tempfile::tempdir().unwrap();
            let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
            let state = StateDir::new(folder.path());
            state.write_format(named).unwrap();
            let before = json!({"format": format, key: 21});
            let kv = store_with(&before).await;

            for named in [named, 3] {
                upgrade(&state, &kv, Some(named), &[rename_key, double])
                    .await
                    .unwrap();
                kv.crash();
                assert_eq!(contents(&kv).await, json!({"format": 3, "new": 42}));
            }

            assert_eq!(read(FORMAT_FILE), "3\n");
            let copy = read(&format!("store-format-{format}.json"));
            assert_eq!(serde_json::from_str::<Value>(&copy).unwrap(), before);
        }
    }

    #[tokio::test]
    async fn a_failed_migration_changes_no_record() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path());
        let before = json!({"format": 1, "old": 21});
        let kv = store_with(&before).await;

        let result = upgrade(&state, &kv, Some(1), &[rename_key, rename_key]).await;

        let error = result.unwrap_err();
        assert!(error.to_string().contains("from format 2"), "{error}");
        assert_eq!(contents(&kv).await, before);
    }

    #[tokio::test]
    async fn a_newer_store_is_refused_even_without_its_format_file() {
        let folder = tempfile::tempdir().unwrap();
        let kv = store_with(&json!({"format": 7})).await;

        let result = upgrade(&StateDir::new(folder.path()), &kv, None, &[]).await;

        assert_eq!(result, Err(StoreError::Newer { found: 7 }));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
