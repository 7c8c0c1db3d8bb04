//! Wrappers for callers that have not moved to `plan::delivery::change` yet.

use std::time::Duration;

use super::{Durability, Store, StoreError};
use crate::model::{CertificateName, Fingerprint, TargetId, Timestamp};
use crate::plan::delivery::PendingDelivery;
use crate::plan::delivery::change::{self, FailedDelivery};

#[deprecated(note = "delete its use")]
pub struct Delivered {
    pub target: TargetId,
    pub content: Fingerprint,
    pub in_use_until: Option<Timestamp>,
    pub stopped: bool,
    pub message: Option<String>,
    pub stamp: Option<Fingerprint>,
}

impl Store {
    #[deprecated(note = "use jobs::deliver::record_failure")]
    pub async fn delivery_failed(
        &self,
        name: &CertificateName,
        target: &TargetId,
        (error, _): (&str, Fingerprint),
        _: Option<Timestamp>,
        _: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        let failure = FailedDelivery {
            pending: &PendingDelivery::cleanup(target.clone()),
            error,
            jitter: 0.0,
        };
        self.update(name, Durability::Now, |draft| {
            change::failed(draft, failure);
        })
        .await
    }

    #[deprecated(note = "use jobs::deliver::mark_pending(cx, name, targets)")]
    pub async fn owe(
        &self,
        name: &CertificateName,
        targets: &[TargetId],
    ) -> Result<(), StoreError> {
        self.update(name, Durability::Now, |draft| {
            change::mark_pending(draft, targets);
        })
        .await
    }
}
