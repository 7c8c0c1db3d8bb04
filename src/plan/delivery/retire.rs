//! What is left to do when an output, or a whole certificate, has left the config.

use std::path::PathBuf;

use super::pending::{PendingDelivery, PendingReload};
use crate::model::TargetId;
use crate::plan::backoff::CLEANUP_TRIES;
use crate::plan::{ConfigStatus, Due, Facts, Next};

/// Whether a retired certificate has an output to delete or a reload to make right now.
pub fn is_retiring(facts: &Facts<'_>) -> bool {
    if matches!(outputs_to_delete(facts), Next::Do(_)) {
        return true;
    }
    reloads_after_delete(facts)
        .iter()
        .any(|reload| reload.due == Due::Now)
}

pub(super) fn outputs_to_delete(facts: &Facts<'_>) -> Next<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let mut first_due = Due::Never;
    for (path, owned) in &facts.record.owned.outputs {
        if !owned.delete_on_retire {
            continue;
        }
        let target = TargetId::Output(path.clone());
        if !has_left(facts.config_status, &target) {
            continue;
        }

        let due = cleanup_due(facts, &PendingDelivery::cleanup(target));
        if due == Due::Now {
            paths.push(path.clone());
        }
        first_due = first_due.min(due);
    }
    Next::when(first_due, || paths)
}

/// The reloads that a retired certificate still makes, for the outputs that it took away.
pub(super) fn reloads_after_delete(facts: &Facts<'_>) -> Vec<PendingReload> {
    if !facts.config_status.is_retired() || matches!(outputs_to_delete(facts), Next::Do(_)) {
        return Vec::new();
    }

    let mut reloads = Vec::new();
    for (target, stored) in &facts.record.deliveries {
        if !stored.reload_after_delete {
            continue;
        }
        let delivery = PendingDelivery::cleanup(target.clone());
        if !is_given_up(facts, &delivery) {
            let due = cleanup_due(facts, &delivery);
            reloads.push(PendingReload { delivery, due });
        }
    }
    reloads
}

fn has_left(config_status: &ConfigStatus, target: &TargetId) -> bool {
    match config_status {
        ConfigStatus::Declared(declaration) => !declaration.has(target),
        // A file with an error may well still declare it.
        ConfigStatus::SetAside { .. } => false,
        ConfigStatus::Retired => true,
    }
}

fn cleanup_due(facts: &Facts<'_>, cleanup: &PendingDelivery) -> Due {
    if is_given_up(facts, cleanup) {
        return Due::Never;
    }
    facts.retry_due(cleanup.failures(facts.record), cleanup.inputs)
}

/// Clean-up is tried a bounded number of times, and then only when a command asks for it.
fn is_given_up(facts: &Facts<'_>, cleanup: &PendingDelivery) -> bool {
    cleanup
        .failures(facts.record)
        .is_some_and(|retry| retry.count >= CLEANUP_TRIES && !retry.is_backoff_cleared())
}
