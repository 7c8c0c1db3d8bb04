//! What a record changes in the fleet's document. Each change is applied to the document as etcd
//! has it at that moment, which may be newer than the one that the step was planned from.

use std::time::Duration;

use crate::model::fleet::{Document, SharedAttempt, SharedCertificate, SharedForce};
use crate::model::{Fingerprint, Record, Revocations, Timestamp};
use crate::plan::backoff::DAY;
use crate::plan::optional::results::end_refusals;

/// Longer than any order lasts.
const ABANDONED_AFTER: Duration = DAY.saturating_mul(8);
/// No public CA issues for longer.
const LONGEST_PUBLIC_LIFETIME: Duration = DAY.saturating_mul(398);

/// `pair` is the record's current certificate.
pub fn offer_certificate(
    document: &mut Document,
    pair: &SharedCertificate,
    record: &Record,
    revocations: &Revocations,
) {
    document.advance_to(pair);
    if document.current.as_ref() != Some(pair) {
        return;
    }

    document.omitted.clone_from(&record.omitted);
    mark_if_revoked(document, None, revocations);
}

/// Says so if the list has the document's certificate, or bars its `key`.
pub fn mark_if_revoked(document: &mut Document, key: Option<Fingerprint>, list: &Revocations) {
    let Some(certificate) = document.fingerprint() else {
        return;
    };

    let barred = key.filter(|key| list.is_barred(*key));
    if barred.is_some() || list.is_revoked(certificate) {
        document.revoke(certificate);
    }
    document.compromised.extend(barred);
}

/// For what was revoked under the document's name. A host that lags may still have any of it.
pub fn tell_revocations(document: &mut Document, news: &Revocations) {
    for certificate in news.certificates.keys() {
        document.revoke(*certificate);
    }
    document.compromised.extend(news.keys.keys());
}

/// What the document says is revoked or barred. It has no times, and only one certificate's end.
pub fn revocations(document: &Document, now: Timestamp) -> Revocations {
    let mut list = Revocations::default();
    for &certificate in &document.revoked {
        let not_after = match document.issued() {
            Some(issued) if issued.fingerprint == certificate => issued.not_after.max(now),
            Some(issued) => issued.not_after.max(now + LONGEST_PUBLIC_LIFETIME),
            None => now + LONGEST_PUBLIC_LIFETIME,
        };
        list.revoke(certificate, not_after, now);
    }
    for &key in &document.compromised {
        list.bar(key, now);
    }
    list
}

/// Offers an attempt, unless the certificate has changed since the document was `planned_from`.
pub fn offer_attempt(document: &mut Document, attempt: &SharedAttempt, planned_from: &Document) {
    if document.current == planned_from.current
        && document.lacks_attempt(attempt.number, attempt.stage())
    {
        document.attempt = Some(attempt.clone());
    }
}

/// Ends the attempt with this ID, if it is still the document's.
pub fn close_attempt(document: &mut Document, number: u64) {
    if document.has_attempt(number) {
        document.close_attempt();
    }
}

pub fn tell_force(document: &mut Document, record: &Record, now: Timestamp) {
    // Its time tells one force from another, so it must not be that of the last one.
    let asked_at = record
        .forced_at
        .filter(|at| Some(*at) != document.last_force);
    let force = document.forced.get_or_insert(SharedForce {
        at: asked_at.unwrap_or(now),
        wants_new_key: false,
    });
    force.wants_new_key |= record.wants_new_key;

    // Whichever host places the order is to try the optional names again.
    if !force.wants_new_key {
        end_refusals(&mut document.omitted);
    }
}

pub fn cancel_force(document: &mut Document) {
    document.end_force();

    // An order whose CSR is sent goes on, since its certificate may exist already.
    if let Some(attempt) = &document.attempt
        && attempt.is_forced
        && attempt.finalized_at.is_none()
    {
        document.close_attempt();
    }
}

/// Shares what the CA has said, if it is about the fleet's certificate.
pub fn tell_renewal_info(document: &mut Document, record: &Record) {
    if document.fingerprint() == record.current.as_ref().map(|current| current.fingerprint) {
        document.renewal_info.clone_from(&record.renewal_info);
    }
}

/// Whether it holds neither a valid certificate nor an order that could still be finished.
pub fn has_ended(document: &Document, now: Timestamp) -> bool {
    let attempt = document.attempt.as_ref();
    document
        .issued()
        .is_none_or(|issued| issued.not_after <= now)
        && attempt.is_none_or(|attempt| attempt.opened_at + ABANDONED_AFTER <= now)
}
