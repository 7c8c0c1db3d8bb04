//! Which deliveries are pending. One rule covers them all: a delivery is pending while what its
//! target was last given differs from what is current.

use crate::model::{Fingerprint, Record, RetryState, Stage, TargetId};
use crate::plan::{Declaration, Due};

/// What one target should be given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingDelivery {
    pub target: TargetId,
    pub content: Fingerprint,
    /// The content together with the settings; see `RetryState::inputs`.
    pub inputs: Fingerprint,
}

impl PendingDelivery {
    /// For clean-up after something that has left the config, which has no content.
    pub fn cleanup(target: TargetId) -> Self {
        Self {
            target,
            content: Fingerprint::default(),
            inputs: Fingerprint::default(),
        }
    }

    pub(super) fn is_cleanup(&self) -> bool {
        self.content == Fingerprint::default() && self.inputs == Fingerprint::default()
    }

    /// The target's retry state, if it failed with this content and these settings.
    pub fn failures<'a>(&self, record: &'a Record) -> Option<&'a RetryState> {
        retry_state(record, &self.target).filter(|retry| retry.inputs == self.inputs)
    }

    pub(super) fn is_untried(&self, record: &Record) -> bool {
        self.failures(record).is_none()
    }
}

/// The scheduler gathers these for each service, so that one reload serves many certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingReload {
    pub delivery: PendingDelivery,
    pub due: Due,
}

/// In the order of delivery.
pub fn pending(declaration: &Declaration, record: &Record) -> Vec<PendingDelivery> {
    let mut deliveries = wanted(declaration, record);
    deliveries.retain(|delivery| is_pending(record, delivery));
    deliveries
}

pub fn has_untried_hook(declaration: &Declaration, record: &Record) -> bool {
    let mut pending = pending(declaration, record).into_iter();
    pending.any(|delivery| delivery.target.stage() == Stage::Hook && delivery.is_untried(record))
}

pub fn is_pending(record: &Record, wanted: &PendingDelivery) -> bool {
    if let Some(delivery) = record.deliveries.get(&wanted.target) {
        return delivery.done != Some(wanted.content);
    }

    // The client that an imported revision came from has run its hooks and reloads already.
    !(record.was_delivered_before_import() && wanted.target.stage().notifies())
}

/// What each target should have, whether it has it or not.
pub fn wanted(declaration: &Declaration, record: &Record) -> Vec<PendingDelivery> {
    let Some(certificate) = installed_certificate(declaration, record) else {
        return Vec::new();
    };
    let with_trust = match record.trust {
        Some(trust) => certificate.and(trust),
        None => certificate,
    };
    let is_placeholder = record.current.is_none();

    let mut deliveries = Vec::with_capacity(declaration.targets.len());
    for (target, settings) in &declaration.targets {
        let stage = target.stage();
        if is_placeholder && !stage.writes_files() {
            continue;
        }

        let content = match stage {
            Stage::Install => certificate.and(*settings),
            Stage::Write => with_trust.and(*settings),
            Stage::Reload => with_trust,
            Stage::Hook | Stage::Verify => certificate,
        };
        deliveries.push(PendingDelivery {
            target: target.clone(),
            content,
            inputs: content.and(declaration.settings),
        });
    }
    deliveries
}

/// Stands for the current revision or, before the first one, for a placeholder if one is declared.
fn installed_certificate(declaration: &Declaration, record: &Record) -> Option<Fingerprint> {
    if let Some(current) = record.usable() {
        let revision = Fingerprint::of(current.revision.0.to_be_bytes());
        return Some(current.fingerprint.and(revision));
    }
    if !declaration.placeholder || record.current.is_some() {
        return None;
    }

    let names = declaration.sources.first()?.request.name_set();
    Some(Fingerprint::of_parts(names.iter().map(ToString::to_string)))
}

pub fn retry_state<'a>(record: &'a Record, target: &TargetId) -> Option<&'a RetryState> {
    record.deliveries.get(target)?.retry.as_deref()
}
