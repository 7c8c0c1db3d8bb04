//! Small checks run in order, and the first that fires gives the state and its reason.

use std::time::Duration;

use super::case::{Case, Verdict};
use super::{failing, fleet};
use crate::health::certificate::HealthState;
use crate::model::{ExternalFiles, Revision, Stage, TargetId, Timestamp, text};
use crate::plan::optional::{self, NameChoice};

/// How many errors or risks a reason lists.
const CAUSES_SHOWN: usize = 5;
const NAMES_SHOWN: usize = 10;

/// A delivery may take a fifth of the lifetime, within these bounds. That leaves room for a batch
/// of reloads to gather, and for a slow reload.
const LEAST_DELIVERY_TIME: Duration = Duration::from_secs(5);
const MOST_DELIVERY_TIME: Duration = Duration::from_secs(300);

pub(super) fn verdict(case: &Case<'_>) -> Verdict {
    let checks = [
        retired,
        revoked,
        expired,
        paused,
        failing::verdict,
        waiting,
        pending,
        undelivered,
        at_risk,
        renewing,
        partial,
    ];
    checks
        .into_iter()
        .find_map(|check| check(case))
        .unwrap_or(Verdict::new(HealthState::Ok))
}

fn retired(case: &Case<'_>) -> Option<Verdict> {
    let is_retired = case.facts.config_status.is_retired();
    is_retired.then_some(Verdict::new(HealthState::Retired))
}

fn revoked(case: &Case<'_>) -> Option<Verdict> {
    let revision = case.current?.revision;
    let revoked_at = *case.record.owned.revoked.get(&revision)?;

    let error = with_cause(case, format!("revision {revision} is revoked"));
    Some(Verdict::because(HealthState::Revoked, error).since(revoked_at))
}

fn expired(case: &Case<'_>) -> Option<Verdict> {
    let current = case.current?;
    let end = current.not_after;
    if end > case.now {
        return None;
    }

    let error = if end <= current.obtained_at {
        "it had expired when it arrived, so this host's clock is probably wrong".into()
    } else {
        format!("it expired at {end}")
    };
    let since = case.retry_state().map_or(end, |retry| retry.since.min(end));
    Some(Verdict::because(HealthState::Expired, with_cause(case, error)).since(since))
}

/// Adds why no replacement has come.
fn with_cause(case: &Case<'_>, error: String) -> String {
    match failing::verdict(case).and_then(|verdict| verdict.error) {
        Some(cause) => format!("{error}; {cause}"),
        None => error,
    }
}

fn paused(case: &Case<'_>) -> Option<Verdict> {
    if !case.facts.is_paused() {
        return None;
    }

    if let Some(critical_at) = case.critical_at().filter(|at| *at <= case.now) {
        let error = "it is paused, and its renewal can wait no longer";
        return Some(Verdict::because(HealthState::Failing, error).since(critical_at));
    }
    let since = case.record.owned.pause.map(|pause| pause.since);
    Some(Verdict::new(HealthState::Paused).since(since))
}

fn waiting(case: &Case<'_>) -> Option<Verdict> {
    let has_no_name = optional::choose(case.facts, case.declaration?) == NameChoice::Nothing;
    let is_waiting = has_no_name && case.record.attempt.is_none();
    is_waiting.then_some(Verdict::new(HealthState::Waiting))
}

fn pending(case: &Case<'_>) -> Option<Verdict> {
    let declaration = case.declaration?;
    let is_needed = !case.need?.is_renewal;
    // After a rollback, it may differ from the config though no issuance is needed.
    let differs = case.current.is_some_and(|current| {
        let difference = declaration.difference(&current.directory, &current.request);
        difference.is_some()
    });
    if !is_needed && !differs {
        return None;
    }

    let delivery = case.oldest_failing_delivery();
    Some(Verdict {
        error: delivery.map(|retry| retry.error.clone()),
        ..Verdict::new(HealthState::Pending)
    })
}

fn undelivered(case: &Case<'_>) -> Option<Verdict> {
    let first = &case.pending.first()?.target;
    let because = |error: String| Verdict::because(HealthState::Undelivered, error);

    let errors: Vec<&str> = case
        .failing_deliveries()
        .map(|retry| retry.error.as_str())
        .chain(case.unsaved_error())
        .take(CAUSES_SHOWN)
        .collect();
    if !errors.is_empty() {
        return Some(because(errors.join("; ")));
    }
    if case.awaited_window().is_some() {
        return None;
    }

    let mut targets = case.pending.iter().map(|pending| &pending.target);
    if !case.is_worked_on() || targets.any(|target| serves_unknown_revision(case, target)) {
        return Some(because(format!("{first} is owed")).since(case.record.changed_at));
    }
    if let Some(end) = case.in_use_until().filter(|end| *end <= case.now) {
        let error =
            format!("the certificate in use expired at {end}, and {first} has not finished");
        return Some(because(error).since(end));
    }

    let could_begin = case
        .window_openings()
        .fold(case.record.changed_at, Timestamp::max);
    let allowed = (case.record.lifetime()? / 5).clamp(LEAST_DELIVERY_TIME, MOST_DELIVERY_TIME);
    let overdue_at = could_begin + allowed;
    if overdue_at > case.now {
        return None;
    }
    Some(because(format!("{first} is overdue")).since(overdue_at))
}

/// After a lost store, nothing shows that a server's own certificate is still valid.
fn serves_unknown_revision(case: &Case<'_>, target: &TargetId) -> bool {
    let has_earlier_revision = case.record.counter > Revision::PLACEHOLDER.next();
    let delivery = case.record.deliveries.get(target);

    matches!(target.stage(), Stage::Reload | Stage::Verify)
        && has_earlier_revision
        && delivery.is_none_or(|delivery| delivery.done.is_none())
}

fn at_risk(case: &Case<'_>) -> Option<Verdict> {
    if let Some(verdict) = fleet::cut_off(case) {
        return Some(verdict);
    }
    case.current?;

    if let Some(ExternalFiles::Unfit(error)) = &case.record.external {
        let error =
            format!("the certificate in use stays, since its given files are unfit: {error}");
        return Some(Verdict::because(HealthState::AtRisk, error));
    }

    let preflight = case.record.preflight.as_ref()?;
    let risks: Vec<_> = preflight.warnings().take(CAUSES_SHOWN).collect();
    if risks.is_empty() {
        return None;
    }
    let error = format!("its next renewal will fail: {}", risks.join(". Also: "));
    Some(Verdict::because(HealthState::AtRisk, error).since(preflight.since()))
}

fn renewing(case: &Case<'_>) -> Option<Verdict> {
    let is_ordering = fleet::attempt_opened_at(case).is_some() && case.is_worked_on();
    let is_renewing = is_ordering || !case.pending.is_empty();
    is_renewing.then_some(Verdict::new(HealthState::Renewing))
}

fn partial(case: &Case<'_>) -> Option<Verdict> {
    let missing = optional::missing(case.declaration?, case.record);
    let missing = text::some_of(missing, NAMES_SHOWN);
    if missing.is_empty() {
        return None;
    }

    let error = format!("it is in place without {missing}");
    Some(Verdict::because(HealthState::Partial, error).since(case.record.dropped_at))
}
