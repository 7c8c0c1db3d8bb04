//! A wrapper around `plan::reconcile::ledger`.

use super::{Durability, Store, StoreError};
use crate::model::{CertificateName, ChallengeResponse, NeededBy};
use crate::plan::reconcile::ledger;

impl Store {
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
}
