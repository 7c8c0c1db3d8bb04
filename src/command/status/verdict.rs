//! A command's exit code comes from the same verdicts as `status`.

use std::collections::HashSet;
use std::sync::Arc;

use super::board::Board;
use crate::command::{CommandOutcome, Request, Submission};
use crate::health::{Health, View};
use crate::model::{CertificateName, Problem, Revision, Timestamp};
use crate::plan::command::force;
use crate::store::db::Store;

/// Adds the health of the command's certificates to its outcome. Each certificate comes with its
/// revision counter from before the command.
pub fn judge_command(
    board: &Board,
    store: &Store,
    asked: &Submission,
    certificates: &[(CertificateName, Revision)],
    outcome: &mut CommandOutcome,
    now: Timestamp,
) {
    let request = &asked.request;
    let view = view_after_command(board, store, certificates, now);
    let conditions = &view.conditions;
    let mut report = view.report(now);

    // A bad config file fails only a command that is about the whole host.
    let is_whole_host = matches!(request, Request::Renew(renew) if renew.names.is_empty());
    if !is_whole_host {
        report
            .errors
            .retain(|error| !conditions.config_errors.contains(error));
    }
    let errors = report.errors.iter().map(Problem::new);
    outcome.problems.extend(errors);
    outcome
        .warnings
        .extend(conditions.warnings.values().cloned());

    for health in report.declared() {
        let has_done_its_part = request.only_delivers()
            && health.delivered
            && !conditions.unchecked.contains_key(&health.name);
        if !health.state.is_healthy() && !has_done_its_part {
            add_unhealthy(outcome, health);
        }
    }

    outcome.renewed = certificates
        .iter()
        .filter(|(name, before)| store.record(name).counter > *before)
        .map(|(name, _)| name.clone())
        .collect();

    let renewed: HashSet<_> = outcome.renewed.iter().collect();
    let healthy = report.declared().filter(|health| health.state.is_healthy());
    for Health { name, .. } in healthy {
        if !renewed.contains(name) && is_force_unmet(&view, name, asked, now) {
            let problem = Problem::new(format!("{name} was not renewed"));
            let fix = format!("run `certkeeper renew --force {name}` again");
            outcome.problems.push(problem.with_fix(fix));
        }
    }
    outcome.report = Some(report);
}

/// A `--force` may still be waiting, or another command may have taken it back meanwhile.
fn is_force_unmet(view: &View, name: &CertificateName, asked: &Submission, now: Timestamp) -> bool {
    let (Request::Renew(renew), Some(facts)) = (&asked.request, view.certificates.get(name)) else {
        return false;
    };
    let Some(declaration) = facts.config_status.declaration() else {
        return false;
    };
    if !renew.force || declaration.is_external {
        return false;
    }

    // `--all` passes over a paused certificate.
    if renew.names.is_empty() && facts.record.owned.pause.is_some() {
        return false;
    }
    !force::is_met(&facts.record, asked.started_at, now)
}

fn view_after_command(
    board: &Board,
    store: &Store,
    certificates: &[(CertificateName, Revision)],
    now: Timestamp,
) -> View {
    let certificate_set = board.certificate_set();
    let managed: Vec<_> = certificates
        .iter()
        .filter_map(|(name, _)| certificate_set.managed.get(name).cloned())
        .collect();
    let mut view = board.view(store, &managed, now);

    // A one-shot is about to end, and whatever is still pending then has nobody working on it.
    if let Some(scope) = &mut view.conditions.scope {
        *scope = Arc::default();
    }
    // Whoever runs a command is looking after these certificates.
    view.conditions.looked_at = Some(now);
    view
}

fn add_unhealthy(outcome: &mut CommandOutcome, health: &Health) {
    let Health { name, state, .. } = health;

    // A job may have reported the same without the state. It is said once.
    if let Some(explanation) = health.explanation() {
        let repeated = format!("{name}: {explanation}");
        outcome
            .problems
            .retain(|problem| problem.to_string() != repeated);
    }

    let explanation = health.explanation().unwrap_or_default();
    let problem = Problem::new(format!("{name} is {state}: {explanation}"));
    outcome.problems.push(problem);
}
