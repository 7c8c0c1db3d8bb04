//! Keeping within a CA's limits: those it has stated in a refusal, and those it is known to have.

use std::time::Duration;

use super::blocker::hold;
pub use super::blocker::{Blocker, any_request};
use super::{Facts, Source};
use crate::model::order::Scope;
use crate::model::{Attempt, CertificateName, Limit, LimitKey, RetryAfter, Timestamp, Wait};

/// Let's Encrypt's longest limits last a week. A longer `Retry-After` is a mistake.
const LONGEST_HOLD: Duration = Duration::from_secs(8 * 86_400);
/// At the usual five failures an hour, certificates that keep failing share 20 orders an hour and a
/// burst of 40: a third of Let's Encrypt's 300 in three hours. The rest is left to the healthy ones.
const WASTED_ORDER_COST: Duration = Duration::from_secs(15 * 60);
const WASTED_ORDER_CREDIT: Duration = Duration::from_secs(2 * 3600);

/// What stands in the way of a new order at `source`: the one that lasts longest.
pub fn new_order(facts: &Facts<'_>, source: &Source) -> Option<Blocker> {
    if facts.limits.is_empty() {
        return None;
    }
    let directory = &source.directory;
    let keys = [
        LimitKey::everything(directory),
        LimitKey::new_orders(directory),
        LimitKey::name_set(directory, &source.request),
        LimitKey::order_of(directory, facts.name),
    ];
    let kind = OrderKind::of(facts, directory, &source.request);
    let parts = [OrderKind::First, OrderKind::Renewal]
        .into_iter()
        .filter(|refused| kind <= *refused);
    let parts = parts.flat_map(|refused| keys.iter().map(move |key| refused.part_of(key)));
    let holds = keys
        .iter()
        .cloned()
        .chain(parts)
        .filter_map(|key| hold(facts, &key));
    let budgets = [
        failed_validations(facts, source),
        wasted_orders(facts, source),
    ];
    holds
        .chain(
            budgets
                .into_iter()
                .flatten()
                .filter(|_| !facts.options.ignore_budget),
        )
        .max_by_key(|gate| gate.until)
}

/// What stands in the way of going on with an order.
pub fn open_order(facts: &Facts<'_>, attempt: &Attempt) -> Option<Blocker> {
    let own = hold(facts, &LimitKey::order_of(&attempt.directory, facts.name));
    any_request(facts, &attempt.directory)
        .into_iter()
        .chain(own)
        .max_by_key(|gate| gate.until)
}

/// The hold that a refusal's `Retry-After` puts on what was refused, and no more.
pub fn hold_for(
    name: &CertificateName,
    attempt: &Attempt,
    scope: Scope,
    wait: Duration,
    reason: &str,
    now: Timestamp,
) -> (LimitKey, Limit) {
    let directory = &attempt.directory;
    let key = match scope {
        Scope::Everything => LimitKey::everything(directory),
        Scope::NewOrders | Scope::AccountOrders => LimitKey::new_orders(directory),
        Scope::Request | Scope::Names if attempt.order.is_some() => {
            LimitKey::order_of(directory, name)
        }
        Scope::Request | Scope::Names => LimitKey::name_set(directory, &attempt.request),
    };
    (
        key,
        Limit::Hold(RetryAfter {
            wait: Wait::new(now, wait.min(LONGEST_HOLD)),
            reason: reason.to_owned(),
        }),
    )
}

/// The key of `hold_for`, without the orders that the CA exempts and has not been seen to refuse.
pub fn narrowed(facts: &Facts<'_>, attempt: &Attempt, scope: Scope, key: LimitKey) -> LimitKey {
    let refused = OrderKind::of(facts, &attempt.directory, &attempt.request);
    match scope {
        Scope::AccountOrders => refused.part_of(&key),
        Scope::Names if attempt.order.is_none() => refused.max(OrderKind::Renewal).part_of(&key),
        _ => key,
    }
}

/// From the least exempt to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderKind {
    First,
    /// For exactly the names that this CA issued last time.
    Renewal,
    InWindow,
}

impl OrderKind {
    fn of(facts: &Facts<'_>, directory: &str, request: &crate::model::Request) -> Self {
        let current = facts
            .record
            .current
            .as_ref()
            .filter(|current| current.directory == directory);
        let window = facts
            .record
            .renewal_info
            .as_ref()
            .and_then(|advice| advice.window);
        match current.map(|current| current.request.name_set() == request.name_set()) {
            Some(_) if window.is_some_and(|window| window.start <= facts.now) => Self::InWindow,
            Some(true) => Self::Renewal,
            _ => Self::First,
        }
    }

    /// The part of a limit that holds for this kind, and for those less exempt.
    fn part_of(self, key: &LimitKey) -> LimitKey {
        match self {
            Self::First => key.of_first_orders(),
            Self::Renewal => key.outside_window(),
            Self::InWindow => key.clone(),
        }
    }
}

pub fn with_failed_validation(earlier: Option<&Limit>, now: Timestamp) -> Limit {
    let mut times = recent_failures(earlier, now);
    times.push(now);
    Limit::Failures(times)
}

/// `own` with what `other`, which is another host's, adds to it. `None` if that is nothing.
pub fn merged(own: Option<&Limit>, other: &Limit, now: Timestamp) -> Option<Limit> {
    let end = |limit: &Limit| match limit {
        Limit::Hold(RetryAfter { wait, .. }) | Limit::Debt(wait) => wait.until,
        Limit::Failures(_) => Timestamp::default(),
    };
    match (own, other) {
        _ if other.is_spent(now) => None,
        (Some(Limit::Failures(own)), Limit::Failures(other)) => {
            let counts = |at: &&Timestamp| **at + Limit::FAILURES_COUNT_FOR > now;
            let all: std::collections::BTreeSet<_> =
                own.iter().chain(other).filter(counts).copied().collect();
            all.iter()
                .any(|at| !own.contains(at))
                .then(|| Limit::Failures(all.into_iter().collect()))
        }
        (Some(own), _) if end(own) >= end(other) => None,
        _ => Some(other.clone()),
    }
}

pub fn with_wasted_order(earlier: Option<&Limit>, failures_per_hour: u32, now: Timestamp) -> Limit {
    let owed = match earlier {
        Some(Limit::Debt(pending)) => pending.end(now).unwrap_or(now),
        _ => now,
    };
    Limit::Debt(Wait {
        since: now,
        until: owed + WASTED_ORDER_COST / failures_per_hour.max(1),
    })
}

/// The CA's last allowed failure is kept for the try after an edit, which is the likeliest to succeed.
fn failed_validations(facts: &Facts<'_>, source: &Source) -> Option<Blocker> {
    let limit = source.failed_validations_per_hour? as usize;
    let settings = facts.config_status.declaration()?.settings;
    let edited = facts
        .record
        .failure
        .as_ref()
        .is_some_and(|failure| failure.retry.inputs != settings);
    let allowed = if edited {
        limit
    } else {
        limit.saturating_sub(1)
    }
    .max(1);
    let omitted = super::optional::omitted(facts, facts.config_status.declaration()?);
    let gates = source.request.names.iter().filter(|name| !omitted.contains(name)).filter_map(|name| {
        let name = name.base();
        let times = recent_failures(facts.limits.get(&LimitKey::validations(&source.directory, &name)), facts.now);
        let until = *times.get(times.len().checked_sub(allowed)?)? + Limit::FAILURES_COUNT_FOR;
        let reason = format!(
            "{name} failed {} validations within an hour, and the CA allows {limit}. Paused until {until} to stay \
             under the CA's limit. After you fix it, run: certkeeper renew --ignore-budget",
            times.len()
        );
        Some(Blocker { since: *times.first()?, until, reason })
    });
    gates.max_by_key(|gate| gate.until)
}

fn wasted_orders(facts: &Facts<'_>, source: &Source) -> Option<Blocker> {
    let settings = facts.config_status.declaration()?.settings;
    facts
        .record
        .failure
        .as_ref()
        .filter(|failure| failure.wasted_order && failure.retry.inputs == settings)?;
    let Limit::Debt(pending) = facts.limits.get(&LimitKey::repeats(&source.directory))? else {
        return None;
    };
    let until =
        Some(pending.end(facts.now)? - WASTED_ORDER_CREDIT).filter(|until| *until > facts.now)?;
    let reason = format!(
        "failing certificates have placed too many orders at {}. Paused until {until} to stay under the CA's limit. \
         After you fix it, run: certkeeper renew --ignore-budget",
        source.issuer
    );
    Some(Blocker {
        since: pending.since,
        until,
        reason,
    })
}

/// Failures that lie far in the future were counted by a clock that has been set back since.
fn recent_failures(limit: Option<&Limit>, now: Timestamp) -> Vec<Timestamp> {
    let Some(Limit::Failures(times)) = limit else {
        return Vec::new();
    };
    times
        .iter()
        .copied()
        .filter(|at| Wait::new(*at, Limit::FAILURES_COUNT_FOR).end(now).is_some())
        .collect()
}
