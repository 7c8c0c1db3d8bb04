//! What a host has to ask before it winds up an attempt that other hosts know of.

use crate::fleet::{Unconfirmed, layout};
use crate::jobs::Context;
use crate::model::CertificateName;
use crate::model::fleet::{Document, SharedAttempt};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::{Link, Seen};

/// Whether another host may go on with it.
pub fn is_shared(cx: &Context, name: &CertificateName, attempt: u64) -> bool {
    was_shared(cx, name, attempt) || find(cx, name, attempt).is_some()
}

/// Whether another host is going on with it, and so needs its records.
pub async fn is_taken_over(
    cx: &Context,
    managed: &ManagedCertificate,
    attempt: u64,
) -> Result<bool, Unconfirmed> {
    let name = &managed.name;
    match find(cx, name, attempt) {
        _ if cx.fleet.settings().is_none() => Ok(false),
        Some(shared) => Ok(cx.fleet.is_anothers(&layout::claim(shared.claim)).await?
            && find(cx, name, attempt).is_some()),
        None if was_shared(cx, name, attempt) && !matches!(cx.fleet.link(), Link::Up { .. }) => {
            Err(Unconfirmed::CutOff)
        }
        None => Ok(false),
    }
}

/// Ends the fleet's attempt, for a reason that holds on every host, unless one is at work on it.
pub async fn abandon(cx: &Context, managed: &ManagedCertificate, attempt: u64) {
    let Some(Seen {
        key: Some(key),
        is_claimed: false,
        ..
    }) = cx.fleet.seen(managed)
    else {
        return;
    };
    let close = |document: &mut Document| {
        if document.has_attempt(attempt) {
            document.close_attempt();
        }
    };
    // If this fails, the attempt is taken over, and given up again.
    let _ = cx.fleet.edit(&key, close).await;
}

fn was_shared(cx: &Context, name: &CertificateName, attempt: u64) -> bool {
    cx.store
        .record(name)
        .fleet
        .as_ref()
        .and_then(|it| it.attempt.as_ref())
        .is_some_and(|it| it.number == attempt)
}

/// In any of the certificate's documents, since this host may declare it otherwise by now.
fn find(cx: &Context, name: &CertificateName, attempt: u64) -> Option<SharedAttempt> {
    cx.fleet.look(|cache| {
        let prefix = layout::documents_of(name);
        cache
            .under(&prefix)
            .filter_map(|(_, entry)| entry.read::<Document>()?.attempt)
            .find(|it| it.number == attempt)
    })
}
