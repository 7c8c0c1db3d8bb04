//! The many ways to be `failing`, in the order in which they are reported.

use std::time::Duration;

use super::case::{Case, Verdict};
use super::fleet;
use crate::health::certificate::HealthState;
use crate::model::{ExternalFiles, ReissueReason};
use crate::plan::{ConfigStatus, issuance, renewal};

/// The time that an issuance gets while there is no lifetime to go by.
const FIRST_ISSUANCE_TIME: Duration = Duration::from_secs(600);
/// Even the shortest certificate gets this long.
const LEAST_TIME: Duration = Duration::from_secs(2);
/// The longest that an attempt which is being worked on counts as on time.
const MOST_ATTEMPT_TIME: Duration = Duration::from_secs(900);
/// The longest that an issuance may be late. A timer that runs twice a day may be half a day
/// late, and still in good time.
const MOST_LATENESS: Duration = Duration::from_secs(36 * 3600);

pub(super) fn verdict(case: &Case<'_>) -> Option<Verdict> {
    if let ConfigStatus::SetAside { error, .. } = case.facts.config_status {
        return Some(failing(format!("its config file is set aside: {error}")));
    }
    if let Some(error) = case.unchecked() {
        return Some(failing(error));
    }

    external_near_its_end(case)
        .or_else(|| fleet::not_received(case))
        .or_else(|| issuance_fails(case))
}

/// Nobody but a person can renew a certificate that comes as a file.
fn external_near_its_end(case: &Case<'_>) -> Option<Verdict> {
    if !case.is_external() {
        return None;
    }
    let current = case.current?;
    let notice_at = renewal::notice_at(case.declaration?, current);
    if notice_at > case.now {
        return None;
    }

    let cause = match &case.record.external {
        Some(ExternalFiles::New(_)) => return None,
        Some(ExternalFiles::Unfit(error)) => error,
        _ => "put a new pair into its `cert_file` and `key_file`",
    };
    Some(failing(format!("it ends at {}; {cause}", current.not_after)).since(notice_at))
}

fn issuance_fails(case: &Case<'_>) -> Option<Verdict> {
    if !case.is_issuing() || case.has_pair_by_hand() {
        return None;
    }
    let due_at = case.need?.due.time(case.now);
    let blocker = issuance::blocked_by(case.facts, case.declaration?);
    let is_on_time = is_attempt_on_time(case);

    if let Some(failure) = &case.record.failure {
        let reason = blocker.map(|blocker| blocker.reason);
        return Some(failing(join_once(&failure.retry.error, reason)));
    }
    if let Some(blocker) = blocker
        && !is_on_time
    {
        return Some(failing(blocker.reason).since(due_at.max(Some(blocker.since))));
    }
    if let Some(error) = case.unsaved_error() {
        return Some(failing(error));
    }
    if is_on_time {
        return None;
    }

    if case.record.reissue_reason == Some(ReissueReason::KeyLost) {
        return Some(failing("its private key is lost"));
    }
    match fleet::cut_off(case) {
        Some(verdict) if verdict.state == HealthState::Failing => Some(verdict),
        // It is only at risk, which a later check says.
        Some(_) => None,
        // It is meant to wait, until it can wait no longer.
        None if case.facts.is_paused() => None,
        None => overdue(case),
    }
}

/// The last error, and why the next try has to wait. A CA's demand to wait may quote that error.
fn join_once(error: &str, blocker: Option<String>) -> String {
    match blocker {
        Some(reason) if reason.ends_with(error) => reason,
        Some(reason) => format!("{error}; {reason}"),
        None => error.to_owned(),
    }
}

/// Whether an engine is working on an attempt that is not yet late.
fn is_attempt_on_time(case: &Case<'_>) -> bool {
    let allowed = tenth_of_lifetime(case, MOST_ATTEMPT_TIME);
    // Another host's attempt may delay the work, but excuses nothing.
    let attempt = case.record.attempt.as_ref();
    let opened_at = attempt.map(|attempt| attempt.opened_at);
    case.is_worked_on() && opened_at.is_some_and(|at| case.now.since(at) < allowed)
}

fn overdue(case: &Case<'_>) -> Option<Verdict> {
    let need = case.need?;
    let attempt = case.record.attempt.as_ref();
    let opened_at = attempt.map(|attempt| attempt.opened_at);
    let began = opened_at.into_iter().chain(need.due.time(case.now)).min()?;

    let overdue_at = began + tenth_of_lifetime(case, MOST_LATENESS);
    if overdue_at > case.now {
        return None;
    }
    let error = format!(
        "it is overdue: issuance was due at {began} ({}), and has not finished",
        need.reason
    );
    Some(failing(error).since(overdue_at))
}

fn tenth_of_lifetime(case: &Case<'_>, most: Duration) -> Duration {
    match case.record.lifetime() {
        Some(lifetime) => (lifetime / 10).clamp(LEAST_TIME, most),
        None => FIRST_ISSUANCE_TIME,
    }
}

fn failing(error: impl Into<String>) -> Verdict {
    Verdict::because(HealthState::Failing, error)
}
