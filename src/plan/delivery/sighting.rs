//! What an address's answer changes in a certificate's record.

use std::time::Duration;

use super::change::{self, Delivered, FailedDelivery};
use super::pending::{PendingDelivery, is_pending, wanted};
use super::{Check, Purpose};
use crate::model::{Draft, LeafId, Record, RetryState, Stage, TargetId, Timestamp};
use crate::plan::Declaration;

/// An address that several services share may belong to none of them, and a service may read what
/// a hook has copied. These are given the certificate again after one failure in so many.
const SUSPECTS_EVERY: u32 = 8;

/// A certificate that was presented.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub certificate: LeafId,
    /// A placeholder has no end that counts.
    pub not_after: Option<Timestamp>,
    /// It lacks a name that the current revision must have.
    pub lacks_names: bool,
    pub addresses: Vec<String>,
}

/// What came of asking an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Current(Sighting),
    /// Another certificate than the current one. It is `is_ours` if it is a revision, or if the
    /// operator has put it into our files.
    Other {
        served: Sighting,
        is_ours: bool,
        error: String,
    },
    /// The current certificate, in a way that clients refuse.
    Unusable {
        served: Sighting,
        error: String,
    },
    /// No certificate.
    Silent {
        error: String,
    },
    /// It is silent, and its service is stopped on purpose.
    Stopped,
    /// The service shows no address.
    NoAddress,
}

/// `jitter` is from 0 to 1.
pub fn record(
    draft: &mut Draft,
    declaration: &Declaration,
    check: &Check,
    answer: &Answer,
    jitter: f64,
) {
    let pending = &check.delivery;
    let failure = |error| FailedDelivery {
        pending,
        error,
        jitter,
    };

    match (answer, check.purpose) {
        (Answer::Current(served), _) => verified(draft, declaration, pending, served),
        (Answer::Stopped, _) => {
            let done = Delivered {
                stopped: true,
                ..Delivered::new(pending, draft)
            };
            change::delivered(draft, &done);
        }
        (Answer::NoAddress, _) => {
            let done = Delivered {
                certificate: None,
                in_use_until: None,
                ..Delivered::new(pending, draft)
            };
            change::delivered(draft, &done);
        }

        (Answer::Other { served, error, .. }, Purpose::Verify) => {
            saw_stale(draft, declaration, failure(error));
            note_sighting(draft, &pending.target, served);
        }
        (Answer::Unusable { served, error }, Purpose::Verify) => {
            change::failed(draft, failure(error));
            note_sighting(draft, &pending.target, served);
        }
        (Answer::Silent { error }, Purpose::Verify) => {
            change::failed(draft, failure(error));
            note_silence(draft, &pending.target);
        }

        (
            Answer::Other {
                served,
                is_ours: true,
                ..
            },
            Purpose::Look,
        ) => {
            saw_earlier(draft, &pending.target, served);
        }
        (
            Answer::Other { served, error, .. } | Answer::Unusable { served, error },
            Purpose::Look,
        ) => {
            look_failed(draft, pending, error);
            note_sighting(draft, &pending.target, served);
        }
        (Answer::Silent { error }, Purpose::Look) => {
            look_failed(draft, pending, error);
            note_silence(draft, &pending.target);
        }
    }
}

fn verified(
    draft: &mut Draft,
    declaration: &Declaration,
    pending: &PendingDelivery,
    served: &Sighting,
) {
    let mut done = Delivered {
        certificate: Some(served.certificate),
        ..Delivered::new(pending, draft)
    };
    if let (Some(address), Some(current)) = (pending.target.address(), &draft.current)
        && !was_seen(draft, pending)
    {
        done.message = Some(format!("{address} serves revision {}", current.revision));
    }
    change::delivered(draft, &done);
    note_sighting(draft, &pending.target, served);

    // A service that was found serving it needs no reload to get it.
    for reload in wanted(declaration, draft) {
        let is_found = |name| declaration.has_found(name);
        if reload.target.service().is_some_and(is_found)
            && declaration.is_address_of(&pending.target, &reload.target)
            && !draft.deliveries.contains_key(&reload.target)
        {
            change::delivered(draft, &Delivered::new(&reload, draft));
        }
    }
}

/// Whether the address has been seen serving this revision, so that seeing it again is no news.
fn was_seen(record: &Record, check: &PendingDelivery) -> bool {
    let delivery = record.deliveries.get(&check.target);
    !is_pending(record, check)
        && delivery.is_some_and(|delivery| !delivery.stopped && delivery.in_use_until.is_some())
}

/// Counts the failure, and gives the certificate again to whatever feeds the address.
fn saw_stale(draft: &mut Draft, declaration: &Declaration, failure: FailedDelivery<'_>) {
    let check = failure.pending;
    let failures = check.failures(draft).map_or(0, |retry| retry.count);
    let again = to_deliver_again(declaration, &check.target, failures);

    // A server that has fallen back on an old certificate gets it at once.
    let has_fallen_back = !is_pending(draft, check);
    if has_fallen_back && !again.is_empty() {
        change::count_failure(draft, failure, |_| Duration::ZERO);
    } else {
        change::failed(draft, failure);
    }

    for target in again {
        draft.deliveries.entry(target.clone()).or_default().done = None;
    }
}

/// `failures` counts those before this one.
fn to_deliver_again<'a>(
    declaration: &'a Declaration,
    address: &'a TargetId,
    failures: u32,
) -> Vec<&'a TargetId> {
    let services: Vec<_> = declaration.owners_of(address).collect();

    let mut targets = Vec::new();
    if services.is_empty() || failures % SUSPECTS_EVERY == 1 {
        targets.extend(declaration.targets_at(Stage::Hook));
    }
    let has_hooks = !targets.is_empty();
    if has_hooks || services.len() == 1 || failures.is_multiple_of(SUSPECTS_EVERY) {
        targets.extend(services);
    }
    targets
}

/// An address serves an earlier certificate while its delivery waits. If it has ignored a reload,
/// that stays its failure for as long as it serves the same.
fn saw_earlier(draft: &mut Draft, address: &TargetId, served: &Sighting) {
    let delivery = draft.deliveries.entry(address.clone()).or_default();
    if delivery.is_silent || delivery.certificate != Some(served.certificate) {
        delivery.retry = None;
    }
    delivery.done = None;
    note_sighting(draft, address, served);
}

/// The back-off stays as it is: the pending reload shares it, and looking must not put that off.
fn look_failed(draft: &mut Draft, pending: &PendingDelivery, error: &str) {
    let now = draft.now;
    let mut retry = RetryState::after(None, error, pending.inputs, now, |_| Duration::ZERO);

    let delivery = draft.deliveries.get(&pending.target);
    match delivery.and_then(|delivery| delivery.retry.as_deref()) {
        Some(earlier) => {
            retry = RetryState {
                error: retry.error,
                ..earlier.clone()
            };
        }
        None => draft.count_failure(None, &retry, true),
    }

    let delivery = draft.deliveries.entry(pending.target.clone()).or_default();
    delivery.done = None;
    delivery.retry = Some(Box::new(retry));
}

fn note_sighting(draft: &mut Draft, address: &TargetId, served: &Sighting) {
    let now = draft.now;
    let is_behind = draft.installed_leaf() != Some(served.certificate);
    let delivery = draft.deliveries.entry(address.clone()).or_default();
    delivery.checked_at = change::checked_at(delivery, Some(served.certificate), false, now);
    // An earlier revision may be known to end with an issuer, before its leaf does.
    let is_still_behind = delivery.certificate == Some(served.certificate) && is_behind;
    if !is_still_behind || delivery.in_use_until.is_none() {
        delivery.in_use_until = served.not_after;
    }
    delivery.certificate = Some(served.certificate);
    delivery.lacks_names |= served.lacks_names;
    delivery.is_silent = false;
    delivery.stopped = false;
    if matches!(address, TargetId::Listeners(_)) {
        delivery.addresses.clone_from(&served.addresses);
    }
}

fn note_silence(draft: &mut Draft, address: &TargetId) {
    let delivery = draft.deliveries.entry(address.clone()).or_default();
    delivery.is_silent = true;
    delivery.stopped = false;
}
