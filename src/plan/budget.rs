//! Staying under the limits that a CA is known to have, before it has to refuse anything.

use std::collections::BTreeSet;
use std::time::Duration;

use super::blocker::Blocker;
use super::{Facts, Source, blocker, optional};
use crate::model::{Identifier, Limit, LimitKey, RetryAfter, Timestamp, Wait};

/// At the usual five failures an hour, certificates that keep failing share 20 orders an hour and a
/// burst of 40: a third of Let's Encrypt's 300 in three hours. The rest is left to healthy ones.
const WASTED_ORDER_COST: Duration = Duration::from_secs(15 * 60);
const WASTED_ORDER_CREDIT: Duration = Duration::from_secs(2 * 3600);

/// What blocks a new order at `source` for longest: a wait that the CA demanded, or a budget.
pub fn new_order(facts: &Facts<'_>, source: &Source) -> Option<Blocker> {
    // There is seldom a limit, and this saves building the keys for each certificate.
    if facts.limits.is_empty() {
        return None;
    }

    let declaration = facts.config_status.declaration()?;
    let omitted = optional::omitted(facts, declaration);
    let mut request = source.request.clone();
    request.names.retain(|name| !omitted.contains(&name));

    let mut blockers = vec![blocker::new_order(facts, &source.directory, &request)];
    for name in &request.names {
        blockers.push(of_name(facts, source, name));
    }
    if !facts.options.ignore_budget {
        blockers.push(wasted_orders(facts, source));
    }
    blocker::longest(blockers)
}

/// What blocks every order at `source` that has this name.
pub fn of_name(facts: &Facts<'_>, source: &Source, name: &Identifier) -> Option<Blocker> {
    if facts.limits.is_empty() {
        return None;
    }

    let mut blockers = Vec::new();
    if is_optional(facts, name) {
        blockers.push(blocker::optional_name(facts, &source.directory, name));
    }
    if !facts.options.ignore_budget {
        blockers.push(failed_validations(facts, source, name));
    }
    blocker::longest(blockers)
}

/// The budget of a name, after one more failed validation.
pub fn with_failed_validation(earlier: Option<&Limit>, now: Timestamp) -> Limit {
    let mut times = recent_failures(earlier, now);
    times.push(now);
    Limit::Failures(times)
}

/// The budget that failing certificates share, after one more wasted order.
pub fn with_wasted_order(earlier: Option<&Limit>, failures_per_hour: u32, now: Timestamp) -> Limit {
    let used_until = match earlier {
        Some(Limit::WastedOrders(used)) => used.end(now).unwrap_or(now),
        _ => now,
    };
    Limit::WastedOrders(Wait {
        since: now,
        until: used_until + WASTED_ORDER_COST / failures_per_hour.max(1),
    })
}

/// `own` with what `other`, which is another host's, adds to it. `None` if that is nothing.
pub fn merged(own: Option<&Limit>, other: &Limit, now: Timestamp) -> Option<Limit> {
    if other.is_spent(now) {
        return None;
    }

    match (own, other) {
        (Some(Limit::Failures(own)), Limit::Failures(other)) => merged_failures(own, other, now),
        (Some(own), _) if wait_end(own) >= wait_end(other) => None,
        _ => Some(other.clone()),
    }
}

fn merged_failures(own: &[Timestamp], other: &[Timestamp], now: Timestamp) -> Option<Limit> {
    let still_counts = |at: &Timestamp| *at + Limit::FAILURES_COUNT_FOR > now;
    let all: BTreeSet<_> = own
        .iter()
        .chain(other)
        .copied()
        .filter(still_counts)
        .collect();
    if all.iter().all(|at| own.contains(at)) {
        return None;
    }

    Some(Limit::Failures(all.into_iter().collect()))
}

fn wait_end(limit: &Limit) -> Option<Timestamp> {
    match limit {
        Limit::RetryAfter(RetryAfter { wait, .. }) | Limit::WastedOrders(wait) => Some(wait.until),
        Limit::Failures(_) => None,
    }
}

fn is_optional(facts: &Facts<'_>, name: &Identifier) -> bool {
    let declaration = facts.config_status.declaration();
    declaration.is_some_and(|declaration| declaration.optional.contains(name))
}

/// The last failure that the CA allows is kept for the try that is the likeliest to succeed: the
/// one after an edit, or the one that `--force` gives an optional name.
fn may_use_last_failure(facts: &Facts<'_>, name: &Identifier) -> bool {
    let record = facts.record;
    let is_edited = match (&record.failure, facts.config_status.declaration()) {
        (Some(failure), Some(declaration)) => failure.retry.inputs != declaration.settings,
        _ => false,
    };

    let is_asked_for = record.forced && !record.wants_new_key && is_optional(facts, name);
    is_edited || is_asked_for
}

/// Blocks a name that has used up its failed validations.
fn failed_validations(facts: &Facts<'_>, source: &Source, name: &Identifier) -> Option<Blocker> {
    let limit = source.failed_validations_per_hour? as usize;
    let allowed = if may_use_last_failure(facts, name) {
        limit
    } else {
        limit.saturating_sub(1)
    };

    let name = name.base();
    let key = LimitKey::validations(&source.directory, &name);
    let failures = recent_failures(facts.limits.get(&key), facts.now);
    let oldest_allowed = *failures.get(failures.len().checked_sub(allowed.max(1))?)?;

    let until = oldest_allowed + Limit::FAILURES_COUNT_FOR;
    let count = failures.len();
    let cause =
        format!("{name} failed {count} validations within an hour, and the CA allows {limit}");
    Some(over_budget(&cause, *failures.first()?, until))
}

/// Blocks a certificate that has wasted an order, while all such have used up their shared budget.
fn wasted_orders(facts: &Facts<'_>, source: &Source) -> Option<Blocker> {
    let settings = facts.config_status.declaration()?.settings;
    if !facts
        .record
        .failure
        .as_ref()?
        .has_wasted_order_with(settings)
    {
        return None;
    }
    let Limit::WastedOrders(used) = facts.limits.get(&LimitKey::repeats(&source.directory))? else {
        return None;
    };

    let until = used.end(facts.now)? - WASTED_ORDER_CREDIT;
    if until <= facts.now {
        return None;
    }

    let cause = format!(
        "failing certificates have placed too many orders at {}",
        source.issuer
    );
    Some(over_budget(&cause, used.since, until))
}

fn over_budget(cause: &str, since: Timestamp, until: Timestamp) -> Blocker {
    let reason = format!(
        "{cause}. Paused until {until} to stay under the CA's limit. \
         After you fix it, run: certkeeper renew --ignore-budget"
    );
    Blocker {
        since,
        until,
        reason,
    }
}

/// The failures that still count. Those far in the future were counted by a clock that has been set
/// back since.
fn recent_failures(limit: Option<&Limit>, now: Timestamp) -> Vec<Timestamp> {
    let Some(Limit::Failures(times)) = limit else {
        return Vec::new();
    };

    let still_counts =
        |at: &Timestamp| Wait::new(*at, Limit::FAILURES_COUNT_FOR).end(now).is_some();
    times.iter().copied().filter(still_counts).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{DAY, HOUR, Scene};

    #[test]
    fn the_last_failed_validation_is_kept_for_the_try_after_an_edit() {
        // Failures so far, whether the config was edited since, and whether an order is blocked.
        let cases = [
            (3, false, false),
            (4, false, true),
            (4, true, false),
            (5, true, true),
        ];
        for (failures, is_edited, is_blocked) in cases {
            let mut scene = Scene::new(90 * DAY, "");
            scene.fail(Duration::ZERO);
            if is_edited {
                scene.config_status = Scene::new(90 * DAY, "webroot = '/srv'").config_status;
            }
            let mut source = scene.declaration().sources[0].clone();
            source.failed_validations_per_hour = Some(5);
            let key = LimitKey::validations(&source.directory, "example.org");
            scene
                .limits
                .insert(key, Limit::Failures(vec![scene.start; failures]));

            let until = new_order(&scene.facts(HOUR / 2), &source).map(|blocker| blocker.until);
            assert_eq!(
                until,
                is_blocked.then_some(scene.start + HOUR),
                "{failures} failures"
            );
            assert_eq!(new_order(&scene.facts(HOUR), &source), None);
        }
    }

    #[test]
    fn merging_keeps_all_failures_and_the_longer_wait() {
        let now = Timestamp::from_seconds(1_800_000_000);
        let wait = |span| Limit::WastedOrders(Wait::new(now, span));
        let failures = |times: &[Timestamp]| Limit::Failures(times.to_vec());
        let earlier = now - HOUR / 2;
        let cases = [
            (None, wait(HOUR), Some(wait(HOUR))),
            (None, wait(Duration::ZERO), None),
            (Some(wait(HOUR)), wait(DAY), Some(wait(DAY))),
            (Some(wait(DAY)), wait(HOUR), None),
            (Some(failures(&[now])), failures(&[now]), None),
            (
                Some(failures(&[now])),
                failures(&[earlier]),
                Some(failures(&[earlier, now])),
            ),
        ];
        for (own, other, expected) in cases {
            assert_eq!(
                merged(own.as_ref(), &other, now),
                expected,
                "{own:?} and {other:?}"
            );
        }
    }
}
