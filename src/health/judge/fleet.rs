//! The verdicts that only a shared certificate can have.

use super::case::{Case, Verdict};
use crate::health::certificate::HealthState;
use crate::model::fleet::AttemptSummary;
use crate::model::{Senders, Timestamp};
use crate::plan::fleet::{self, receive};

/// When the open attempt began, on this host or another.
pub(super) fn attempt_opened_at(case: &Case<'_>) -> Option<Timestamp> {
    if let Some(attempt) = &case.record.attempt {
        return Some(attempt.opened_at);
    }
    // A host that is cut off cannot tell whether the other's attempt is still open.
    if link_error(case).is_some() {
        return None;
    }
    Some(fleet_attempt(case)?.opened_at)
}

/// A host that only receives cannot tell why no newer certificate comes.
pub(super) fn not_received(case: &Case<'_>) -> Option<Verdict> {
    if !case.declaration?.receives() {
        return None;
    }
    let critical_at = case.critical_at().filter(|at| *at <= case.now)?;

    let cause = match link_error(case) {
        Some(error) => describe_cut_off(error),
        None => "`certkeeper fleet` shows the hosts that could order it".into(),
    };
    let error = format!(
        "it ends at {}, and the fleet has brought no newer one; {cause}",
        case.current?.not_after
    );
    Some(Verdict::because(HealthState::Failing, error).since(critical_at))
}

/// A received certificate that no host is left to renew.
pub(super) fn no_sender(case: &Case<'_>) -> Option<Verdict> {
    if !case.declaration?.receives() {
        return None;
    }
    let lifetime = case.current?.lifetime();

    let seen_at = match case.record.reception.as_ref()?.senders {
        Senders::Running => return None,
        Senders::LastSeen(seen_at) => seen_at,
        Senders::None => {
            let error = "no host of the fleet can order it any more; declare it on one, or say \
                         with `names` and `issuer` which other certificate this host is to take";
            return Some(Verdict::because(HealthState::AtRisk, error));
        }
    };

    // Without a daemon, nothing is known of the time since the last run.
    let known_until = match case.conditions.looked_at {
        Some(looked_at) if !case.conditions.has_daemon() => looked_at,
        _ => case.now,
    };
    let gone_at = receive::gone_at(seen_at, lifetime);
    if gone_at > known_until {
        return None;
    }
    let error = format!(
        "no host that can order it has been seen since {seen_at}; `certkeeper fleet` shows the hosts"
    );
    Some(Verdict::because(HealthState::AtRisk, error).since(gone_at))
}

/// An order that waits for etcd. It is only at risk while there is time, so that not every host
/// fails at once.
pub(super) fn cut_off(case: &Case<'_>) -> Option<Verdict> {
    let link_error = link_error(case)?;
    if !case.is_issuance_due() {
        return None;
    }
    let need = case.need?;
    let alone_at = fleet::alone_at(case.facts, case.declaration?);
    let orders_alone = alone_at.is_some_and(|at| at <= case.now) && case.record.attempt.is_some();
    if orders_alone {
        return None;
    }

    let has_time = alone_at.is_some() || case.critical_at().is_some_and(|at| at > case.now);
    let state = if need.is_renewal && has_time {
        HealthState::AtRisk
    } else {
        HealthState::Failing
    };
    let error = format!(
        "it needs an order ({}), but {}",
        need.reason,
        describe_cut_off(link_error)
    );
    Some(Verdict::because(state, error))
}

/// What happens next, if that is up to the fleet.
pub(super) fn describe_next(case: &Case<'_>, state: HealthState) -> Option<String> {
    let declaration = case.declaration?;
    declaration.sharing.as_ref()?;
    let is_needed = case.is_issuance_due() || not_received(case).or(no_sender(case)).is_some();
    if !is_needed || state == HealthState::Undelivered || case.record.attempt.is_some() {
        return None;
    }

    if link_error(case).is_some() {
        match fleet::alone_at(case.facts, declaration) {
            None => return Some("it comes when this host is connected to its fleet again".into()),
            Some(at) if at > case.now => {
                return Some(format!(
                    "it is ordered when etcd is back, or by this host alone from {at}"
                ));
            }
            Some(_) => {}
        }
    } else if let Some(attempt) = fleet_attempt(case) {
        return Some(format!("{} is ordering it for the fleet", attempt.host));
    }

    if !declaration.receives() {
        return None;
    }
    Some("it is fetched as soon as another host of the fleet has it".into())
}

fn fleet_attempt<'a>(case: &Case<'a>) -> Option<&'a AttemptSummary> {
    case.record.fleet.as_ref()?.attempt.as_ref()
}

/// Why this host is cut off, if the certificate is shared.
fn link_error<'a>(case: &Case<'a>) -> Option<&'a str> {
    case.declaration?.sharing.as_ref()?;
    case.conditions.fleet.as_ref()?.error.as_deref()
}

fn describe_cut_off(error: &str) -> String {
    format!("this host is cut off from its fleet: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::judge::failing;
    use crate::health::view::{Conditions, Keeper};
    use crate::model::ReissueReason;
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn another_hosts_order_excuses_nothing() {
        let conditions = Conditions {
            keeper: Some(Keeper {
                pid: 1,
                daemon: true,
            }),
            ..Conditions::default()
        };

        for (day, reissue_reason) in [(70, None), (10, Some(ReissueReason::KeyLost))] {
            let mut scene = Scene::new(90 * DAY, "");
            scene.record.reissue_reason = reissue_reason;
            scene.record.fleet.get_or_insert_default().attempt = Some(AttemptSummary {
                number: 7,
                host: "another".into(),
                opened_at: scene.start + day * DAY,
            });

            let facts = scene.facts(day * DAY);
            let verdict = failing::verdict(&Case::new(&facts, &conditions));
            let state = verdict.map(|verdict| verdict.state);
            assert_eq!(state, Some(HealthState::Failing), "day {day}");
        }
    }
}
