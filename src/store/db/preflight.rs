//! The results of the early warning.

use super::{Durability, Store, StoreError};
use crate::model::CertificateName;
use crate::model::preflight::Refusal;
use crate::plan::preflight::hold;

impl Store {
    #[deprecated(
        note = "use update(name, Durability::Soon, plan::preflight::hold::record_refusal)"
    )]
    pub async fn validation_refused(
        &self,
        name: &CertificateName,
        refusal: &Refusal,
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Soon, |draft| {
            hold::record_refusal(draft, refusal);
        })
        .await
    }
}
