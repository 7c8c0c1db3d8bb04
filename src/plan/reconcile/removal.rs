//! What `remove` may delete: exactly what is ours, and only what is unchanged.

use crate::model::{Found, OwnedOutput, Record, Removal};

/// Whose is what lies at an output's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Vacant,
    Ours,
    /// We wrote there, and someone has changed it since.
    Changed,
    /// The path was entered, but never written.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// With the folders that were made for it.
    Delete,
    /// Take it out of the ledger, and leave it where it is.
    Forget,
    /// Leave it in the ledger too, and tell the operator.
    Refuse,
}

pub fn ownership(found: &Found, owned: &OwnedOutput) -> Ownership {
    match found {
        Found::Nothing => Ownership::Vacant,
        Found::File { digest, .. } if owned.is_our_content(*digest) => Ownership::Ours,
        _ if owned.written.is_none() => Ownership::Foreign,
        _ => Ownership::Changed,
    }
}

pub fn disposal(ownership: Ownership, removal: Removal) -> Disposal {
    match ownership {
        Ownership::Vacant | Ownership::Ours => Disposal::Delete,
        Ownership::Changed if removal.force => Disposal::Delete,
        Ownership::Changed => Disposal::Refuse,
        Ownership::Foreign => Disposal::Forget,
    }
}

/// For a removal that had to leave something behind. The record keeps only what names that, so
/// that `files` lists it and a later `remove` finds it.
pub fn keep_only_remains(record: &mut Record) {
    record.current = None;
    record.reissue_reason = None;
    record.renewal_info = None;
    record.deliveries.clear();
    record.owned.services.clear();
    record.owned.rollback = None;
    record.owned.removal = None;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Fingerprint;
    use crate::plan::reconcile::samples::{declared, installed};

    #[test]
    fn force_deletes_what_was_changed_but_never_what_is_foreign() {
        let ours = Fingerprint::of("ours");
        let file = |content| Found::File {
            digest: Fingerprint::of(content),
            access_ok: true,
        };
        for (found, written, force, expected) in [
            (Found::Nothing, None, false, Disposal::Delete),
            (file("ours"), Some(ours), false, Disposal::Delete),
            (file("other"), Some(ours), false, Disposal::Refuse),
            (
                Found::Other("a folder".into()),
                Some(ours),
                false,
                Disposal::Refuse,
            ),
            (file("other"), Some(ours), true, Disposal::Delete),
            (file("other"), None, true, Disposal::Forget),
        ] {
            let owned = OwnedOutput {
                written,
                ..OwnedOutput::default()
            };
            let disposal = disposal(ownership(&found, &owned), Removal { force });
            assert_eq!(disposal, expected, "{found:?}, force: {force}");
        }
    }

    #[test]
    fn an_unfinished_removal_keeps_the_outputs_and_the_counter() {
        let mut record = installed(&declared("").declaration, 3);
        record
            .owned
            .outputs
            .insert("/web".into(), OwnedOutput::default());
        record.owned.removal = Some(Removal { force: false });

        keep_only_remains(&mut record);

        assert!(record.current.is_none() && record.owned.removal.is_none());
        assert_eq!(record.owned.outputs.len(), 1);
        assert_eq!(record.counter.0, 3);
    }
}
