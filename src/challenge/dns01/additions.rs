//! What became of the records that this process tried to add, so that one which never existed is
//! not listed as a leftover.

use std::collections::HashMap;
use std::sync::Mutex;

use super::TxtRecord;
use super::error::ChangeError;
use crate::os::sync::locked;

/// The result of a try to add a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addition {
    Added,
    /// The record may be there all the same.
    Failed,
    Refused,
}

#[derive(Default)]
pub struct Additions {
    /// Kept until the record is removed.
    by_record: Mutex<HashMap<RecordKey, Addition>>,
    latest_by_section: Mutex<HashMap<String, Addition>>,
}

impl Additions {
    pub fn note(&self, record: TxtRecord<'_>, result: &Result<(), ChangeError>) {
        let addition = match result {
            Ok(()) => Addition::Added,
            Err(ChangeError::Failed(_)) => Addition::Failed,
            Err(ChangeError::Refused(_)) => Addition::Refused,
        };
        locked(&self.latest_by_section).insert(record.settings.name.clone(), addition);

        // A later error does not undo what an earlier try may have added.
        let mut by_record = locked(&self.by_record);
        let known = by_record.entry(RecordKey::of(record)).or_insert(addition);
        if *known == Addition::Refused || addition == Addition::Added {
            *known = addition;
        }
    }

    /// An order stops at the first record that fails, so one that was never tried goes by the
    /// latest result of its section.
    pub fn result_for(&self, record: TxtRecord<'_>) -> Option<Addition> {
        if let Some(own) = locked(&self.by_record).get(&RecordKey::of(record)) {
            return Some(*own);
        }

        let by_section = locked(&self.latest_by_section);
        by_section.get(&record.settings.name).copied()
    }

    pub fn forget(&self, record: TxtRecord<'_>) {
        locked(&self.by_record).remove(&RecordKey::of(record));
    }
}

#[derive(PartialEq, Eq, Hash)]
struct RecordKey {
    fqdn: String,
    value: String,
}

impl RecordKey {
    fn of(record: TxtRecord<'_>) -> Self {
        Self {
            fqdn: record.fqdn.into(),
            value: record.value.into(),
        }
    }
}
