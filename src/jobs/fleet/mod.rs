//! The jobs of a host in a fleet.
//!
//! A write that etcd does not confirm ends its job as interrupted: the link or the document has
//! changed by then, and the next plan goes by that.

pub mod accounts;
pub mod claim;
mod fetch;
mod limits;
pub mod presence;
pub mod relay;
mod shared_attempt;
pub mod sync;
pub mod takeover;

use super::issue::interrupt::OrderInterrupt;
use super::{Context, JobError};
use crate::fleet::{Unconfirmed, layout};
use crate::model::fleet::Document;
use crate::model::{CertificateName, Fingerprint};

/// Tells the fleet of a revocation that no later job would: the certificate is replaced already, or
/// about to be removed.
pub async fn tell_revoked(cx: &Context, name: &CertificateName, certificate: Fingerprint) {
    if cx.fleet.settings().is_none() || cx.fleet.connected().await.is_err() {
        return;
    }

    let prefix = layout::documents_of(name);
    let keys: Vec<_> = cx
        .fleet
        .read_cache(|cache| cache.under(&prefix).map(|(key, _)| key.clone()).collect());
    for key in keys {
        let revoke = |document: &mut Document| document.revoke(certificate);
        if let Err(error) = cx.fleet.edit(&key, revoke).await {
            tracing::warn!(
                certificate = name.as_str(),
                "the fleet has not heard of the revocation: {error}"
            );
        }
    }
}

impl From<Unconfirmed> for JobError {
    fn from(_: Unconfirmed) -> Self {
        Self::Cancelled
    }
}

impl From<Unconfirmed> for OrderInterrupt {
    fn from(error: Unconfirmed) -> Self {
        Self::JobError(error.into())
    }
}
