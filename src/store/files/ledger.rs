//! `ledger.json`: the plain copy of what a certificate owns outside its folder.

use super::{Folder, obstacles, read_json, write_json};
use crate::model::{OwnedResources, Record};
use crate::os::file;
use crate::os::file::{Access, FileError};
use crate::plan::reconcile::ledger;

impl Folder {
    pub fn ledger(&self) -> Result<Option<OwnedResources>, FileError> {
        read_json(&self.ledger_file())
    }

    /// An empty ledger has no file.
    pub fn save_owned(&self, owned: &OwnedResources) -> Result<(), FileError> {
        if !owned.is_empty() {
            self.create()?;
            return write_json(&self.ledger_file(), owned, Access::PRIVATE);
        }

        if obstacles::remove(&self.ledger_file())? {
            file::sync_folder(self.path())?;
        }
        Ok(())
    }

    /// Brings the file up to the record, as far as the record can be trusted to know better.
    pub fn update_ledger(&self, record: &Record) -> Result<(), FileError> {
        let in_file = self.ledger()?.unwrap_or_default();
        if record.owned.lasting() == in_file {
            return Ok(());
        }

        let wanted = ledger::for_file(record, &in_file, self.highest_revision()?);
        if wanted != in_file {
            self.save_owned(&wanted)?;
        }
        Ok(())
    }
}
