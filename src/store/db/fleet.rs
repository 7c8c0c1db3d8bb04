//! What the fleet changes in a record. etcd still has all of it, so none needs a flush.

use super::{Durability, Store, StoreError};
use crate::model::{CertificateName, EventKind, Issued, Record};

impl Store {
    pub async fn follow_fleet(
        &self,
        name: &CertificateName,
        follow: impl Fn(&mut Record),
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            let earlier = record.failure.clone();
            follow(record);
            if let Some(failure) = record
                .failure
                .clone()
                .filter(|it| Some(it) != earlier.as_ref())
            {
                record.count_failure(earlier.as_ref().map(|it| &it.retry), &failure.retry, true);
            }
            Ok(())
        })
        .await
    }

    pub async fn leave_to_fleet(
        &self,
        name: &CertificateName,
        attempt: u64,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            let revision = record
                .attempt_mut(attempt)
                .ok_or(StoreError::Outdated)?
                .revision;
            record.tell(
                EventKind::Attempt,
                format!("left the attempt at revision {revision} to the fleet"),
            );
            record.attempt = None;
            Ok(())
        })
        .await
    }

    pub async fn refuse_from_fleet(
        &self,
        name: &CertificateName,
        issued: &Issued,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.fleet.get_or_insert_default().refused = Some(issued.fingerprint);
            record.tell(
                EventKind::Error,
                format!(
                    "refused the fleet's certificate, serial {}: {reason}",
                    issued.serial
                ),
            );
            Ok(())
        })
        .await
    }
}
