//! The waits that a CA has demanded with `Retry-After`. Each binds what was refused, and no more.

use std::time::Duration;

use super::Facts;
use super::backoff::{DAY, SECOND};
use crate::model::order::RateLimitScope;
use crate::model::{Attempt, Identifier, Limit, LimitKey, Request, RetryAfter, Timestamp, Wait};

/// Let's Encrypt's longest limits last a week. A longer `Retry-After` is a mistake.
const LONGEST_RETRY_AFTER: Duration = DAY.saturating_mul(8);

/// Why no request may be made yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub since: Timestamp,
    pub until: Timestamp,
    pub reason: String,
}

/// What blocks every request to a CA.
pub fn any_request(facts: &Facts<'_>, directory: &str) -> Option<Blocker> {
    // There is seldom a limit, and this saves building a key for each certificate.
    if facts.limits.is_empty() {
        return None;
    }

    retry_after(facts, &LimitKey::everything(directory))
}

/// What blocks the requests that continue an order.
pub fn open_order(facts: &Facts<'_>, attempt: &Attempt) -> Option<Blocker> {
    let own_key = LimitKey::order_of(&attempt.directory, facts.name);
    longest([
        any_request(facts, &attempt.directory),
        retry_after(facts, &own_key),
    ])
}

/// What blocks the orders that have this optional name.
pub fn optional_name(facts: &Facts<'_>, directory: &str, name: &Identifier) -> Option<Blocker> {
    retry_after(facts, &LimitKey::optional_name(directory, name))
}

/// What blocks a new order for `request`.
pub fn new_order(facts: &Facts<'_>, directory: &str, request: &Request) -> Option<Blocker> {
    let keys = [
        LimitKey::everything(directory),
        LimitKey::new_orders(directory),
        LimitKey::name_set(directory, request),
        LimitKey::order_of(directory, facts.name),
    ];
    let kind = OrderKind::of(facts, directory, request);

    let mut blockers = Vec::new();
    for refused in [OrderKind::InWindow, OrderKind::First, OrderKind::Renewal] {
        if kind <= refused {
            blockers.extend(
                keys.iter()
                    .map(|key| retry_after(facts, &refused.part_of(key))),
            );
        }
    }
    longest(blockers)
}

/// Of several blockers, the one that lasts longest.
pub fn longest(blockers: impl IntoIterator<Item = Option<Blocker>>) -> Option<Blocker> {
    blockers
        .into_iter()
        .flatten()
        .max_by_key(|blocker| blocker.until)
}

/// What a refusal of the attempt's request applies to. It spares the orders that the CA exempts and
/// has not been seen to refuse.
pub fn refused_key(facts: &Facts<'_>, attempt: &Attempt, scope: RateLimitScope) -> LimitKey {
    let directory = &attempt.directory;
    let refused = OrderKind::of(facts, directory, &attempt.request);
    let name_set = || LimitKey::name_set(directory, &attempt.request);

    match scope {
        RateLimitScope::Everything => LimitKey::everything(directory),
        RateLimitScope::NewOrders => LimitKey::new_orders(directory),
        RateLimitScope::AccountOrders => refused.part_of(&LimitKey::new_orders(directory)),
        RateLimitScope::Request | RateLimitScope::Names if attempt.order.is_some() => {
            LimitKey::order_of(directory, facts.name)
        }
        RateLimitScope::Request => name_set(),
        RateLimitScope::Names => refused.max(OrderKind::Renewal).part_of(&name_set()),
    }
}

/// The limit to store for a refusal's `Retry-After`.
pub fn demanded_wait(retry_after: Duration, reason: &str, now: Timestamp) -> Limit {
    // CAs round the time that is left, so it may be a little more.
    let span = retry_after.saturating_add(SECOND).min(LONGEST_RETRY_AFTER);
    Limit::RetryAfter(RetryAfter {
        wait: Wait::new(now, span),
        reason: reason.to_owned(),
    })
}

fn retry_after(facts: &Facts<'_>, key: &LimitKey) -> Option<Blocker> {
    let Limit::RetryAfter(RetryAfter { wait, reason }) = facts.limits.get(key)? else {
        return None;
    };
    let until = wait.end(facts.now)?;

    Some(Blocker {
        since: wait.since,
        until,
        reason: format!("the CA asked to wait until {until}: {reason}"),
    })
}

/// How far Let's Encrypt exempts an order from its limits, from the least exempt to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OrderKind {
    First,
    /// For exactly the names that this CA issued last time.
    Renewal,
    /// Inside the CA's renewal window.
    InWindow,
}

impl OrderKind {
    fn of(facts: &Facts<'_>, directory: &str, request: &Request) -> Self {
        let record = facts.record;
        let Some(current) = &record.current else {
            return Self::First;
        };
        if current.directory != directory {
            return Self::First;
        }

        let window = record.renewal_info.as_ref().and_then(|info| info.window);
        if window.is_some_and(|window| window.start <= facts.now) {
            Self::InWindow
        } else if current.request.name_set() == request.name_set() {
            Self::Renewal
        } else {
            Self::First
        }
    }

    /// The part of a limit that binds this kind, and those less exempt.
    fn part_of(self, key: &LimitKey) -> LimitKey {
        match self {
            Self::First => key.of_first_orders(),
            Self::Renewal => key.outside_window(),
            Self::InWindow => key.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{HOUR, Scene};

    #[test]
    fn a_refused_first_order_blocks_a_renewal_only_where_the_ca_exempts_none() {
        let cases = [
            (RateLimitScope::Everything, true),
            (RateLimitScope::NewOrders, true),
            (RateLimitScope::Request, true),
            (RateLimitScope::Names, true),
            (RateLimitScope::AccountOrders, false),
        ];
        for (scope, blocks_renewal) in cases {
            let mut scene = Scene::new(90 * DAY, "");
            let attempt = scene.attempt();
            let current = scene.record.current.take();
            let key = refused_key(&scene.facts(HOUR), &attempt, scope);
            scene
                .limits
                .insert(key, demanded_wait(DAY, "too many", scene.start));
            let is_blocked = |scene: &Scene, source: usize| {
                let source = &scene.declaration().sources[source];
                new_order(&scene.facts(HOUR), &source.directory, &source.request).is_some()
            };

            assert!(is_blocked(&scene, 0), "{scope:?}");
            assert!(!is_blocked(&scene, 1), "{scope:?} at another CA");
            scene.record.current = current;
            assert_eq!(is_blocked(&scene, 0), blocks_renewal, "{scope:?}");
        }
    }

    #[test]
    fn an_absurd_retry_after_is_capped() {
        let now = Timestamp::default();
        let limit = demanded_wait(Duration::MAX, "too many", now);

        assert!(!limit.is_spent(now + 7 * DAY));
        assert!(limit.is_spent(now + 8 * DAY));
    }
}
