//! Taking the state: its lock, its format, and its store.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::{StateDir, invalid, read_if_present, write_json};
use crate::model::Problem;
use crate::os::file::{Access, At, FileError};
use crate::os::safe_path::Dir;
use crate::os::{file, privileges};
use crate::store::db;
use crate::store::db::{FORMAT, KeyValue, MIGRATIONS, Migration, Sled, Store, StoreError};

/// Whoever holds this owns the state. The kernel releases it when the process ends, however it ends.
#[derive(Debug)]
pub struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough while a child, between fork and exec, still has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl StateDir {
    /// `None` while another process holds it. Creates the directory if need be.
    pub fn try_lock(&self) -> Result<Option<Lock>, FileError> {
        let path = self.path().join("lock");
        let file = privileges::as_owner(self.path(), || {
            let folder = Dir::make(self.path())?;
            if folder.metadata("lock").is_ok_and(|found| !found.is_file()) {
                return Err(invalid(
                    "open",
                    &path,
                    "it is not a regular file; delete it",
                ));
            }
            // Private, since anyone who can open it could hold it.
            folder
                .open_entry("lock", OFlag::O_WRONLY | OFlag::O_CREAT, 0o600)
                .at("open", &path)
        })?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &path),
        }
    }

    /// The process that holds the lock. Any user can tell, without touching it.
    pub fn lock_holder(&self) -> Option<u32> {
        let inode = format!(
            ":{}",
            std::fs::metadata(self.path().join("lock")).ok()?.ino()
        );
        let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, holder, file, ..] if file.ends_with(&inode) => holder.parse().ok(),
            _ => None,
        };
        // The list is read in pieces, and a line can slip between two while other locks come and go.
        (0..3).find_map(|_| {
            std::fs::read_to_string("/proc/locks")
                .ok()?
                .lines()
                .find_map(holder)
        })
    }

    /// Whether this process is the state's user, or root.
    pub fn is_ours(&self) -> bool {
        let user = nix::unistd::geteuid();
        user.is_root()
            || std::fs::metadata(self.store())
                .or_else(|_| self.path().metadata())
                .is_ok_and(|found| found.uid() == user.as_raw())
    }

    /// Whether an engine has ever run here.
    pub fn exists(&self) -> bool {
        ["format", "certs"]
            .iter()
            .any(|name| self.path().join(name).exists())
    }

    /// The format that the plain file names. A newer one is refused before anything is touched.
    pub fn format(&self) -> Result<Option<u32>, StoreError> {
        let text = read_if_present(&self.format_file())
            .map_err(unavailable)?
            .unwrap_or_default();
        let digits: String = text
            .iter()
            .map(|byte| char::from(*byte))
            .skip_while(|c| !c.is_ascii_digit())
            .take_while(char::is_ascii_digit)
            .collect();
        match (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX)) {
            Some(found) if found > FORMAT => Err(StoreError::Newer { found }),
            format => Ok(format),
        }
    }

    pub(super) fn format_file(&self) -> PathBuf {
        self.path().join("format")
    }
}

/// Opens the store, upgrading it first if it is of an earlier format. The caller holds the lock.
pub async fn open_store(state: &StateDir) -> Result<Store, StoreError> {
    let named = state.format()?;
    let kv: Arc<dyn KeyValue> = Arc::new(Sled::at(&state.store())?);
    upgrade(state, &*kv, named, MIGRATIONS).await?;
    Store::load(kv, Arc::new(crate::os::now)).await
}

/// Safe to interrupt anywhere. The backup comes first. The plain file changes next, so that the earlier
/// release keeps away from then on. The store changes last, in one batch that also holds its new version.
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
        Some(earlier) if earlier < latest => {
            let backup = state.path().join(format!("store-format-{earlier}.json"));
            write_json(&backup, &db::export(kv).await?, Access::PRIVATE).map_err(unavailable)?;
            tracing::info!(
                "upgrading the store from format {earlier} to {latest}; a copy is kept in {}",
                backup.display()
            );
        }
        _ => {}
    }
    if named != Some(latest) {
        file::replace(
            &state.format_file(),
            format!("{latest}\n").as_bytes(),
            Access::PUBLIC,
        )
        .map_err(unavailable)?;
    }
    match stored == Some(latest) {
        true => Ok(()),
        false => db::migrate(kv, stored.unwrap_or(latest), migrations).await,
    }
}

fn unavailable(error: FileError) -> StoreError {
    StoreError::Unavailable(error.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::db::{Export, Memory};

    fn rename_key(export: &mut Export) -> Result<(), Problem> {
        let value = export.remove("old").ok_or("nothing to rename")?;
        export.insert("new".into(), value);
        Ok(())
    }

    fn double(export: &mut Export) -> Result<(), Problem> {
        let value = export["new"].as_u64().unwrap();
        export.insert("new".into(), json!(2 * value));
        Ok(())
    }

    async fn store_with(entries: &[(&str, u32)]) -> Memory {
        let kv = Memory::default();
        db::import(
            &kv,
            &entries
                .iter()
                .map(|(key, value)| (key.to_string(), json!(value)))
                .collect(),
        )
        .await
        .unwrap();
        kv
    }

    #[tokio::test]
    async fn any_earlier_format_is_upgraded_in_one_go_and_only_once() {
        for (format, key) in [(1, "old"), (2, "new")] {
            // The plain file may name the old format, or the new one if an upgrade was cut off.
            for named in [format, 3] {
                let folder = tempfile::tempdir().unwrap();
                let state = StateDir::new(folder.path());
                std::fs::write(state.format_file(), format!("{named}\n")).unwrap();
                let kv = store_with(&[("format", format), (key, 21)]).await;
                let before = db::export(&kv).await.unwrap();
                for named in [named, 3] {
                    upgrade(&state, &kv, Some(named), &[rename_key, double])
                        .await
                        .unwrap();
                    kv.crash();
                    assert_eq!(
                        json!(db::export(&kv).await.unwrap()),
                        json!({"format": 3, "new": 42})
                    );
                }
                assert_eq!(std::fs::read_to_string(state.format_file()).unwrap(), "3\n");
                let backup =
                    std::fs::read(folder.path().join(format!("store-format-{format}.json")))
                        .unwrap();
                assert_eq!(serde_json::from_slice::<Export>(&backup).unwrap(), before);
            }
        }
    }

    #[tokio::test]
    async fn a_failed_migration_changes_no_record() {
        let folder = tempfile::tempdir().unwrap();
        let kv = store_with(&[("format", 1), ("old", 21)]).await;
        let error = upgrade(
            &StateDir::new(folder.path()),
            &kv,
            Some(1),
            &[rename_key, rename_key],
        )
        .await
        .unwrap_err();
        assert!(error.to_string().contains("from format 2"), "{error}");
        assert_eq!(
            json!(db::export(&kv).await.unwrap()),
            json!({"format": 1, "old": 21})
        );
    }

    #[tokio::test]
    async fn a_newer_store_is_refused_even_without_its_format_file() {
        let folder = tempfile::tempdir().unwrap();
        let kv = store_with(&[("format", 7)]).await;
        assert_eq!(
            upgrade(&StateDir::new(folder.path()), &kv, None, &[]).await,
            Err(StoreError::Newer { found: 7 })
        );
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
