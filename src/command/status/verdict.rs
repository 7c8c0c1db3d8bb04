//! A command's exit code comes from the same verdicts as `status`.

use super::Board;
use crate::command::{Outcome, Request};
use crate::health::State;
use crate::model::{CertificateName, Revision, Timestamp};
use crate::store::db::Store;

/// Adds the health of the command's certificates, each given with its revision counter from before, to its outcome.
pub fn judge_command(
    board: &Board,
    store: &Store,
    request: &Request,
    certificates: &[(CertificateName, Revision)],
    outcome: &mut Outcome,
    now: Timestamp,
) {
    let certificate_set = board.certificate_set();
    let managed: Vec<_> = certificates
        .iter()
        .filter_map(|(name, _)| certificate_set.managed.get(name).cloned())
        .collect();
    let mut view = board.view(store, &managed, now);
    // A one-shot is about to end, and whatever is still owed then has nobody working on it.
    view.conditions.scope = view.conditions.scope.map(|_| Default::default());
    // Whoever runs a command is looking after these certificates.
    view.conditions.looked_at = Some(now);
    let is_whole_host = matches!(request, Request::Renew(renew) if renew.names.is_empty());
    let mut report = view.report(now);
    report
        .errors
        .retain(|error| is_whole_host || !view.conditions.config_errors.contains(error));
    outcome.problems.extend(report.errors.iter().cloned());
    outcome
        .warnings
        .extend(view.conditions.warnings.values().cloned());

    let unhealthy = report
        .certificates
        .iter()
        .filter(|it| !it.state.is_healthy() && it.state != State::Retired);
    for health in unhealthy {
        let (name, state, why) = (
            &health.name,
            health.state,
            health.error.as_ref().or(health.next.as_ref()),
        );
        if !(request.only_delivers() && health.delivered)
            || view.conditions.unchecked.contains_key(name)
        {
            outcome
                .problems
                .retain(|problem| why.is_none_or(|why| *problem != format!("{name}: {why}")));
            outcome.problems.push(format!(
                "{name} is {state}: {}",
                why.map(String::as_str).unwrap_or_default()
            ));
        }
    }
    let renewed = certificates
        .iter()
        .filter(|(name, before)| store.record(name).counter > *before);
    outcome.renewed = renewed.map(|(name, _)| name.clone()).collect();
    outcome.report = Some(report);
}
