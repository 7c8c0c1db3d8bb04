//! `ledger.json`: the plain copy of what a certificate owns outside its folder.

use std::path::PathBuf;

use super::{Folder, obstacles, read_json, write_json};
use crate::model::{OwnedResources, Record, Revision};
use crate::os::file;
use crate::os::file::{Access, FileError};

impl Folder {
    pub fn ledger(&self) -> Result<Option<OwnedResources>, FileError> {
        read_json(&self.ledger_file())
    }

    pub fn save_owned(&self, ledger: &OwnedResources) -> Result<(), FileError> {
        if ledger.is_empty() {
            return if obstacles::remove(&self.ledger_file())? {
                file::sync_folder(self.path())
            } else {
                Ok(())
            };
        }
        self.create()?;
        write_json(&self.ledger_file(), ledger, Access::PRIVATE)
    }

    /// Brings the file up to the record. A record that knows less than the folder, because the store
    /// was lost or fell back in time, takes nothing out of it.
    pub fn update_ledger(&self, record: &Record) -> Result<(), FileError> {
        let (kept, mut ledger) = (self.ledger()?.unwrap_or_default(), record.owned.lasting());
        if ledger == kept {
            return Ok(());
        }
        let highest = self.highest_revision()?;
        if highest > record.counter || *record == Record::default() {
            let newer = ledger.outputs.clone();
            merge(&mut ledger, &kept, highest);
            ledger.outputs.extend(newer);
        }
        if ledger == kept {
            Ok(())
        } else {
            self.save_owned(&ledger)
        }
    }

    pub(super) fn ledger_file(&self) -> PathBuf {
        self.path().join("ledger.json")
    }
}

/// Whatever either side owns is owned. The file is written before the action that it records, so it decides the rest.
pub(super) fn merge(ledger: &mut OwnedResources, kept: &OwnedResources, counter: Revision) {
    ledger.revoked.extend(&kept.revoked);
    if ledger.outputs.is_empty() {
        ledger.services.clone_from(&kept.services);
    }
    ledger.outputs.extend(kept.outputs.clone());
    for published in &kept.published {
        if ledger
            .published
            .iter()
            .all(|known| known.response != published.response)
        {
            ledger.published.push(published.clone());
        }
    }
    ledger.rollback = kept.rollback.filter(|rollback| rollback.counter == counter);
    ledger.removal = ledger.removal.or(kept.removal);
    ledger.pause = kept.pause;
}
