//! See `plan::issuance::attempt`.

use super::{Durability, Store, StoreError};
use crate::model::{CertificateName, EventKind, Record};

impl Store {
    #[deprecated(note = "use jobs::reconcile::store_finding")]
    pub async fn reconcile(
        &self,
        name: &CertificateName,
        seen: &Record,
        found: &Record,
        repairs: &[String],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if **record != *seen {
                return Err(StoreError::Outdated);
            }
            **record = found.clone();
            for repair in repairs {
                record.tell(EventKind::Repair, repair);
            }
            Ok(())
        })
        .await
    }
}
