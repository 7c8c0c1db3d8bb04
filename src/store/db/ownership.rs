//! Wrappers around `plan::reconcile::ledger`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Durability, Store, StoreError};
use crate::model::{
    CertificateName, ChallengeResponse, EventKind, Issued, NeededBy, Owned, Removal, Revision,
    Rollback, Service,
};
use crate::plan::reconcile::ledger;

impl Store {
    #[deprecated(
        note = "use store.update(name, Now, ..) with plan::reconcile::ledger::own_outputs"
    )]
    pub async fn own_outputs(
        &self,
        name: &CertificateName,
        outputs: &[(PathBuf, Owned)],
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Now, |draft| {
            ledger::own_outputs(draft, outputs)
        })
        .await
    }

    #[deprecated(
        note = "use store.update(name, Soon, |draft| draft.owned.services = services.to_vec())"
    )]
    pub async fn keep_services(
        &self,
        name: &CertificateName,
        services: &[Arc<Service>],
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Soon, |draft| {
            draft.owned.services = services.to_vec()
        })
        .await
    }

    #[deprecated(
        note = "use store.update(name, Now, ..) with plan::reconcile::ledger::release_output"
    )]
    pub async fn release_output(
        &self,
        name: &CertificateName,
        path: &Path,
        message: &str,
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Now, |draft| {
            ledger::release_output(draft, path, message)
        })
        .await
    }

    #[deprecated(
        note = "use jobs::reconcile::owned::enter_responses(cx, name, needed_by, responses)"
    )]
    pub async fn publishing(
        &self,
        name: &CertificateName,
        attempt: u64,
        responses: &[ChallengeResponse],
    ) -> Result<(), StoreError> {
        self.update(
            name,
            if responses.iter().any(ChallengeResponse::is_outside) {
                Durability::Now
            } else {
                Durability::Soon
            },
            |draft| ledger::enter_responses(draft, NeededBy::from(attempt), responses),
        )
        .await
    }

    #[deprecated(note = "use store.update(name, Soon, ..) with plan::reconcile::ledger::withdrawn")]
    pub async fn withdrawn(
        &self,
        name: &CertificateName,
        responses: &[ChallengeResponse],
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Soon, |draft| {
            ledger::withdrawn(draft, responses)
        })
        .await
    }

    #[deprecated(
        note = "use store.update(name, Now, ..) with plan::reconcile::ledger::withdrawal_failed"
    )]
    pub async fn withdrawal_failed(
        &self,
        name: &CertificateName,
        response: &ChallengeResponse,
        error: &str,
        pause: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Now, |draft| {
            ledger::withdrawal_failed(draft, response, error, &pause)
        })
        .await
    }

    #[deprecated(note = "use store.update(name, Now, ..) with plan::reconcile::ledger::revoked")]
    pub async fn revoked(
        &self,
        name: &CertificateName,
        revision: Revision,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Now, |draft| {
            ledger::revoked(draft, revision, reason)
        })
        .await
    }

    /// `ledger.json` may have the rollback already, and an inspection may have taken it from there.
    #[deprecated(note = "use plan::command")]
    pub async fn apply_rollback(
        &self,
        name: &CertificateName,
        from: Revision,
        to: &Issued,
        rollback: Rollback,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let (now, current) = (
                record.now,
                record.current.as_ref().map(|current| current.revision),
            );
            if current == Some(from) && record.counter == rollback.counter {
                record.switch_to(to.clone(), now);
            } else if record.owned.rollback != Some(rollback) {
                return Err(StoreError::Outdated);
            }
            record.forced = false;
            record.owned.rollback = Some(rollback);
            record.tell(
                EventKind::Rollback,
                format!(
                    "rolled back from revision {from} to revision {}",
                    to.revision
                ),
            );
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn set_removal(
        &self,
        name: &CertificateName,
        removal: Option<Removal>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.owned.removal = removal;
            Ok(())
        })
        .await
    }
}
