//! Small checks run in order, and the first that fires gives the state and its reason.

use super::case::{Case, Verdict};
use super::{failing, fleet, in_use};
use crate::health::certificate::HealthState;
use crate::model::{ExternalFiles, text};
use crate::plan::issuance::chain;
use crate::plan::optional::{self, NameChoice};
use crate::plan::renewal;

/// How many risks a reason lists.
const CAUSES_SHOWN: usize = 5;
const NAMES_SHOWN: usize = 10;

pub(super) fn verdict(case: &Case<'_>) -> Verdict {
    let checks = [
        retired,
        revoked,
        expired,
        chain_expired,
        in_use::revoked,
        failing::verdict,
        held_too_long,
        waiting,
        pending,
        in_use::undelivered,
        at_risk,
        paused,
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
    let current = case.current?;
    let revoked_at = case.facts.revocations.revoked_at(current.fingerprint)?;

    let error = with_cause(case, format!("revision {} is revoked", current.revision));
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

fn chain_expired(case: &Case<'_>) -> Option<Verdict> {
    let trouble = chain::expired(case.facts)?;
    let error = with_cause(case, trouble.error);
    Some(Verdict::because(HealthState::Expired, error).since(trouble.since))
}

/// Adds why no replacement has come.
fn with_cause(case: &Case<'_>, error: String) -> String {
    match failing::verdict(case).and_then(|verdict| verdict.error) {
        Some(cause) => format!("{error}; {cause}"),
        None => error,
    }
}

/// A pause or a rollback puts the renewal off, but not beyond this.
fn held_too_long(case: &Case<'_>) -> Option<Verdict> {
    let critical_at = case.critical_at().filter(|at| *at <= case.now)?;
    let error = if case.facts.is_paused() {
        "it is paused, and its renewal can wait no longer"
    } else if renewal::is_held(case.declaration?, case.record) && !case.is_issuing() {
        "it is rolled back to a revision that is near its end"
    } else {
        return None;
    };
    Some(Verdict::because(HealthState::Failing, error).since(critical_at))
}

fn paused(case: &Case<'_>) -> Option<Verdict> {
    let pause = case
        .record
        .owned
        .pause
        .filter(|pause| pause.lasts(case.now))?;
    Some(Verdict::new(HealthState::Paused).since(pause.since))
}

fn waiting(case: &Case<'_>) -> Option<Verdict> {
    let has_no_name = optional::choose(case.facts, case.declaration?) == NameChoice::Nothing;
    // A placeholder may be served, and during a pause nobody tests the names.
    let is_harmless = !case.declaration?.placeholder && !case.facts.is_paused();
    let is_waiting = has_no_name && case.record.attempt.is_none() && is_harmless;
    is_waiting.then_some(Verdict::new(HealthState::Waiting))
}

fn pending(case: &Case<'_>) -> Option<Verdict> {
    let declaration = case.declaration?;
    let is_needed = !case.need?.is_renewal && !case.has_pair_by_hand();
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

fn at_risk(case: &Case<'_>) -> Option<Verdict> {
    if let Some(verdict) = fleet::cut_off(case).or_else(|| fleet::no_sender(case)) {
        return Some(verdict);
    }
    case.current?;

    if let Some(error) = case
        .declaration
        .and_then(|declared| declared.stale_hook.clone())
    {
        return Some(Verdict::because(HealthState::AtRisk, error));
    }
    if let Some(ExternalFiles::Unfit(error)) = &case.record.external {
        let error =
            format!("the certificate in use stays, since its given files are unfit: {error}");
        return Some(Verdict::because(HealthState::AtRisk, error));
    }

    if let Some(trouble) = chain::risk(case.facts) {
        return Some(Verdict::because(HealthState::AtRisk, trouble.error).since(trouble.since));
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
