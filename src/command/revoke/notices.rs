//! What `revoke` says: what it has done, and what it could not reach.

use std::collections::{BTreeMap, BTreeSet};

use super::candidates::Found;
use crate::command::CommandOutcome;
use crate::config::Config;
use crate::jobs::Context;
use crate::jobs::reconcile::revocations;
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Problem, Revocations, Stage};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::revoke::{Candidate, Selection};

pub fn label(found: &Found) -> String {
    match found.revision() {
        Some(revision) => format!("revision {revision}"),
        None => "the fleet's certificate".into(),
    }
}

pub fn revoked(name: &CertificateName, found: &Found) -> String {
    let serial = &found.candidate.issued.serial;
    format!("{name}: revoked {}, serial {serial}", label(found))
}

pub fn only_listed(name: &CertificateName, found: &Found) -> String {
    format!(
        "{name}: {} is never used again, but a local issuer publishes no revocation list, so peers \
         accept it until it expires",
        label(found)
    )
}

/// The fix names the revision, since another may be current by the time that it is run.
pub fn not_revoked(
    name: &CertificateName,
    found: &Found,
    reason: RevocationReason,
    error: Problem,
) -> Problem {
    let problem = error.context(format!("{} was not revoked", label(found)));
    let Some(revision) = found.revision() else {
        return problem.or_fix("revoke it on a host that has it");
    };

    let reason = reason.name();
    problem.or_fix(format!(
        "to try again, run `certkeeper revoke {name} --revision {revision} --reason {reason}`"
    ))
}

pub fn needs_reason(name: &CertificateName) -> Problem {
    let what = "nothing was revoked: without a reason the key is barred, and its `tlsa` names have \
                not announced the next key for long enough, so DANE clients would refuse it";
    Problem::new(what).with_fix(format!(
        "if the key is safe, run `certkeeper revoke {name} --reason superseded`; after a leak, run \
         `certkeeper revoke {name} --reason key-compromise`, and publish what `certkeeper tlsa \
         {name}` prints"
    ))
}

pub fn next_key_is_used(name: &CertificateName) -> String {
    format!(
        "{name}: the announced next key takes over. If that has leaked too, run `certkeeper revoke \
         {name} --reason key-compromise`"
    )
}

/// For certificates that were to be revoked, and are no longer on disk.
pub fn add_lost(
    outcome: &mut CommandOutcome,
    cx: &Context,
    managed: &ManagedCertificate,
    selection: &Selection,
    at_hand: &[&Candidate],
) {
    let name = &managed.name;
    let mut wanted = BTreeSet::new();
    match selection {
        Selection::Revision(_) => {}
        Selection::Certificates(certificates) => wanted.extend(certificates),
        Selection::InUse => {
            for (target, delivery) in &cx.store.record(name).deliveries {
                // An address may serve a certificate that was never ours.
                let is_ours = target.stage() != Stage::Verify;
                if is_ours && delivery.in_use_until.is_some_and(|end| end > cx.now()) {
                    wanted.extend(delivery.certificate.map(|leaf| leaf.fingerprint));
                }
            }
        }
    }

    for candidate in at_hand {
        wanted.remove(&candidate.issued.fingerprint);
    }
    let list = cx.store.revocations();
    wanted.retain(|certificate| !list.is_revoked(*certificate));
    if !wanted.is_empty() {
        outcome.warnings.push(format!(
            "{name}: another certificate was in use too, and was not revoked, since it is not kept \
             here"
        ));
    }
}

/// For the declared sections that have a certificate which was `entered`, or one with its key.
pub fn add_other_sections(
    outcome: &mut CommandOutcome,
    cx: &Context,
    config: &Config,
    managed: &ManagedCertificate,
    entered: &Revocations,
    before: &Revocations,
) {
    let mut added = Revocations::clone(&cx.store.revocations()).without(before);
    added.merge(entered);

    for other in revocations::concerned(cx, &added) {
        if other == managed.name || !config.certificates.contains_key(&other) {
            continue;
        }
        if let Some(current) = &cx.store.record(&other).current
            && !entered.is_revoked(current.fingerprint)
        {
            outcome.warnings.push(format!(
                "{other} has the same key, and counts as revoked. To tell its CA too, run \
                 `certkeeper revoke {other} --revision {}`",
                current.revision
            ));
        }
        outcome.revoked_too.push(other);
    }
}

/// A host that lags may have a certificate that this one has never had.
pub fn add_lagging_hosts(
    outcome: &mut CommandOutcome,
    name: &CertificateName,
    selection: &Selection,
    lagging: &BTreeMap<String, String>,
) {
    if matches!(selection, Selection::Revision(_)) {
        return;
    }

    for (host, reason) in lagging {
        outcome.warnings.push(format!(
            "{name}: {host} may still use an older certificate ({reason}), and only those that are \
             kept here can be revoked. To see whether it has another, run `certkeeper status \
             {name}` there"
        ));
    }
}
