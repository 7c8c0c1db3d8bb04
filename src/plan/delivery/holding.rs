//! What each target holds, and how that is known. Health and reload windows go by this, and never
//! by what was done to the current revision.

use serde::{Deserialize, Serialize};

use crate::model::{
    Delivery, Fingerprint, LeafId, Record, Revocations, Stage, TargetId, Timestamp,
};
use crate::plan::Declaration;
use crate::plan::issuance::chain;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding<'a> {
    pub target: &'a TargetId,
    /// `None` if it holds nothing, or only the end of its certificate is known.
    pub certificate: Option<LeafId>,
    /// `None` if it holds nothing, or only a placeholder.
    pub not_after: Option<Timestamp>,
    pub lacks_names: bool,
    pub lacks_issuer: bool,
    pub evidence: Evidence,
    pub checked_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// In a handshake.
    Seen,
    /// From a file.
    Read,
    /// From an exit code.
    Assumed,
}

impl Evidence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Seen => "seen",
            Self::Read => "read",
            Self::Assumed => "assumed",
        }
    }
}

impl Holding<'_> {
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.certificate.map(|leaf| leaf.fingerprint)
    }

    pub fn revoked_at(&self, revocations: &Revocations) -> Option<Timestamp> {
        revocations.revoked_at(self.fingerprint()?)
    }
}

/// In the order of delivery. A service that shows no address has no entry for its listeners.
pub fn holdings<'a>(declaration: &'a Declaration, record: &Record) -> Vec<Holding<'a>> {
    declaration
        .target_ids()
        .filter(|target| !is_unexamined(declaration, record, target))
        .filter(|target| !has_found_no_address(record, target))
        .map(|target| holding(declaration, record, target))
        .collect()
}

pub fn holding<'a>(
    declaration: &Declaration,
    record: &Record,
    target: &'a TargetId,
) -> Holding<'a> {
    let stored = stored_holding(record, target);
    if target.stage() != Stage::Reload {
        return stored;
    }

    // What a service's own addresses serve says more than its exit code.
    let is_its_own = |address: &&TargetId| declaration.owners_of(address).eq([target]);
    // A hook may feed a declared address, so a newer certificate there need not be the service's.
    let may_be_a_hooks = |address: &Holding<'_>| {
        matches!(address.target, TargetId::Verify(_))
            && declaration.targets_at(Stage::Hook).next().is_some()
            && stored
                .not_after
                .is_some_and(|end| Some(end) < address.not_after)
    };
    let oldest = declaration
        .targets_at(Stage::Verify)
        .filter(is_its_own)
        .map(|address| stored_holding(record, address))
        .filter(|address| address.evidence == Evidence::Seen && !may_be_a_hooks(address))
        .min_by_key(|address| address.not_after);
    match oldest {
        Some(address) => Holding { target, ..address },
        None => stored,
    }
}

/// The end of the oldest certificate that is in use anywhere.
pub fn in_use_until(record: &Record, holdings: &[Holding<'_>]) -> Option<Timestamp> {
    let ends = holdings.iter().filter_map(|holding| holding.not_after);
    let current_end = record.usable().and(chain::valid_until(record));
    ends.chain(current_end).min()
}

/// Whether a target was not declared but found, and has yet to be looked at. It misses nothing
/// that is known.
pub fn is_unexamined(declaration: &Declaration, record: &Record, target: &TargetId) -> bool {
    match target {
        TargetId::Listeners(_) => !record.deliveries.contains_key(target),
        _ => is_newly_found(declaration, record, target),
    }
}

/// A service that was found since the last installation may serve the current revision already, so
/// it is looked at before it is reloaded.
pub(super) fn is_newly_found(
    declaration: &Declaration,
    record: &Record,
    target: &TargetId,
) -> bool {
    let Some(name) = target.service().filter(|name| declaration.has_found(name)) else {
        return false;
    };
    let listeners = TargetId::Listeners(name.to_owned());

    declaration.has(&listeners)
        && !record.deliveries.contains_key(target)
        && !record.deliveries.contains_key(&listeners)
}

fn has_found_no_address(record: &Record, target: &TargetId) -> bool {
    let found_none = |delivery: &Delivery| {
        delivery.checked_at.is_some()
            && delivery.certificate.is_none()
            && delivery.in_use_until.is_none()
            && delivery.retry.is_none()
    };
    matches!(target, TargetId::Listeners(_))
        && record.deliveries.get(target).is_some_and(found_none)
}

fn stored_holding<'a>(record: &Record, target: &'a TargetId) -> Holding<'a> {
    let Some(delivery) = record.deliveries.get(target) else {
        return before_first_delivery(record, target);
    };

    let is_known = delivery.certificate.is_some() && !delivery.stopped;
    let evidence = match target.stage() {
        Stage::Install | Stage::Write if is_known => Evidence::Read,
        Stage::Verify if is_known => Evidence::Seen,
        _ => Evidence::Assumed,
    };
    Holding {
        target,
        certificate: delivery.certificate,
        not_after: delivery.in_use_until,
        lacks_names: delivery.lacks_names,
        lacks_issuer: delivery.lacks_issuer,
        evidence,
        checked_at: delivery.checked_at,
    }
}

/// The client that a revision was imported from has given it to the hooks and services.
fn before_first_delivery<'a>(record: &Record, target: &'a TargetId) -> Holding<'a> {
    let mut holding = Holding {
        target,
        certificate: None,
        not_after: None,
        lacks_names: false,
        lacks_issuer: false,
        evidence: Evidence::Assumed,
        checked_at: None,
    };
    if !target.stage().notifies() {
        return holding;
    }

    match &record.current {
        Some(current) if record.was_delivered_before_import() => {
            holding.not_after = Some(current.not_after);
        }
        _ => holding.not_after = record.adopted_until,
    }
    holding
}
