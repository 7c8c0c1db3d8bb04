//! What a host has to find out before it winds up an attempt that other hosts know of.

use crate::fleet::{Unconfirmed, layout};
use crate::jobs::Context;
use crate::model::CertificateName;
use crate::model::fleet::{Document, SharedAttempt};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::document;

/// Whether another host may go on with the attempt.
pub fn is_shared(cx: &Context, name: &CertificateName, attempt: u64) -> bool {
    was_shared(cx, name, attempt) || find(cx, name, attempt).is_some()
}

/// Whether another host is going on with the attempt, and so needs its DNS records.
pub async fn is_taken_over(
    cx: &Context,
    name: &CertificateName,
    attempt: u64,
) -> Result<bool, Unconfirmed> {
    if cx.fleet.settings().is_none() {
        return Ok(false);
    }
    let Some(shared) = find(cx, name, attempt) else {
        if was_shared(cx, name, attempt) && !cx.fleet.link().is_up() {
            return Err(Unconfirmed::CutOff);
        }
        return Ok(false);
    };

    let is_claimed = cx
        .fleet
        .is_held_by_another(&layout::claim(shared.claim))
        .await?;
    // The attempt may have ended while etcd was asked.
    Ok(is_claimed && find(cx, name, attempt).is_some())
}

/// Ends the fleet's attempt, for a reason that holds on every host, unless one is at work on it.
pub async fn abandon(cx: &Context, managed: &ManagedCertificate, attempt: u64) {
    let Some(seen) = cx.fleet.seen(managed) else {
        return;
    };

    if let Some(key) = &seen.key
        && !seen.is_claimed
    {
        // If this fails, the attempt is taken over, and given up again.
        let _ = cx
            .fleet
            .edit(key, |latest| document::close_attempt(latest, attempt))
            .await;
    }
}

/// Whether the fleet had the attempt when the record last followed it.
fn was_shared(cx: &Context, name: &CertificateName, attempt: u64) -> bool {
    let record = cx.store.record(name);
    let followed = record
        .fleet
        .as_ref()
        .and_then(|followed| followed.attempt.as_ref());
    followed.is_some_and(|followed| followed.number == attempt)
}

/// Looks in all the certificate's documents, since this host may declare it otherwise by now.
fn find(cx: &Context, name: &CertificateName, attempt: u64) -> Option<SharedAttempt> {
    let prefix = layout::documents_of(name);
    cx.fleet.read_cache(|cache| {
        cache
            .under(&prefix)
            .filter_map(|(_, entry)| entry.read::<Document>()?.attempt)
            .find(|shared| shared.number == attempt)
    })
}
