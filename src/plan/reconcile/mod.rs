//! What the files and the config mean for a record: drift, renames and removal.
//!
//! `jobs::reconcile` inspects the files. The functions here reconcile the record with what it has
//! found, and the files win.

pub mod access;
pub mod config;
pub mod folder;
pub mod held;
pub mod ledger;
pub mod outputs;
pub mod removal;
pub mod rename;
pub mod restore;
pub mod trust;

#[cfg(test)]
mod samples;

use crate::model::{Draft, EventKind, Outdated, Record};

/// Replaces the record with the one that an inspection has `found` right, unless it changed while
/// the files were being read.
pub fn apply_finding(
    draft: &mut Draft,
    seen: &Record,
    found: &Record,
    repairs: &[String],
) -> Result<(), Outdated> {
    if **draft != *seen {
        return Err(Outdated);
    }

    **draft = found.clone();
    for repair in repairs {
        draft.tell(EventKind::Repair, repair);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::samples::{declared, installed, now};
    use super::*;

    #[test]
    fn a_finding_applies_only_to_the_record_that_was_inspected() {
        let at = |revision| installed(&declared("").declaration, revision);
        for (seen, expected, counter, events) in [(1, Ok(()), 3, 1), (2, Err(Outdated), 1, 0)] {
            let mut draft = Draft::new(at(1), now());

            let result = apply_finding(&mut draft, &at(seen), &at(3), &["a repair".into()]);

            assert_eq!(result, expected);
            assert_eq!(draft.counter.0, counter);
            assert_eq!(draft.new_events().len(), events);
        }
    }
}
