//! What a failed attempt costs: a back-off, a wait that the CA demands, a share of a budget.

use std::time::Duration;

use super::{attempt, fallback};
use crate::model::order::{IssuerError, IssuerErrorKind};
use crate::model::{
    Attempt, Draft, IssuanceFailure, Limit, LimitKey, Outdated, Record, RetryState,
};
use crate::plan::backoff::Cost;
use crate::plan::{Declaration, Facts, backoff, blocker};

pub struct FailedAttempt<'a> {
    pub attempt: &'a Attempt,
    pub declaration: &'a Declaration,
    pub error: IssuerError,
    pub cost: Cost,
    /// Whether the attempt ends here. If not, it is resumed after the back-off.
    pub is_final: bool,
}

/// What follows a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FollowUp {
    /// Another issuer is tried at once. These directories have failed in this round.
    FallBack {
        tried: Vec<String>,
    },
    BackOff,
}

impl FailedAttempt<'_> {
    /// The wait that the CA has demanded, and what it applies to.
    pub fn demanded_wait(&self, facts: &Facts<'_>) -> Option<(LimitKey, Limit)> {
        let IssuerErrorKind::RateLimited { scope, retry_after } = self.error.kind else {
            return None;
        };

        let limit = blocker::demanded_wait(retry_after?, &self.error.message, facts.now);
        Some((blocker::refused_key(facts, self.attempt, scope), limit))
    }

    /// If the failure counts against the budget that failing certificates share: the CA's limit of
    /// failures, by which that budget goes. A certificate's first wasted order is free.
    pub fn wasted_order_rate(&self, record: &Record) -> Option<u32> {
        let is_repeat = record
            .failure
            .as_ref()?
            .has_wasted_order_with(self.declaration.settings);
        if !is_repeat || !self.is_final || self.attempt.order.is_none() {
            return None;
        }

        let mut sources = self.declaration.sources.iter();
        sources
            .find(|source| source.directory == self.attempt.directory)?
            .failed_validations_per_hour
    }

    /// `facts` has to hold the limits that this failure has added.
    pub fn follow_up(&self, facts: &Facts<'_>) -> FollowUp {
        match fallback::round_after(facts, self.declaration, &self.attempt.directory) {
            Some(tried) => FollowUp::FallBack { tried },
            None => FollowUp::BackOff,
        }
    }

    pub fn closes_attempt(&self, follow_up: &FollowUp) -> bool {
        self.is_final || *follow_up != FollowUp::BackOff
    }

    /// Stores the failure with its back-off. `jitter` is drawn from 0 to 1.
    pub fn record(
        &self,
        draft: &mut Draft,
        follow_up: &FollowUp,
        jitter: f64,
    ) -> Result<(), Outdated> {
        let had_order = attempt::still_open(draft, self.attempt.number)?
            .order
            .is_some();
        let closes_attempt = self.closes_attempt(follow_up);
        let settings = self.declaration.settings;
        let lifetime = draft.lifetime();
        let pause = |count| match follow_up {
            FollowUp::FallBack { .. } => Duration::ZERO,
            FollowUp::BackOff => backoff::pause(self.backoff_cost(), count, lifetime, jitter),
        };

        let earlier = draft.failure.take();
        let earlier_retry = earlier.as_ref().map(|failure| &failure.retry);
        let retry = RetryState::after(earlier_retry, &self.message(), settings, draft.now, pause);
        draft.count_failure(earlier_retry, &retry, true);

        let had_wasted_order =
            earlier.is_some_and(|failure| failure.has_wasted_order_with(settings));
        draft.failure = Some(Box::new(IssuanceFailure {
            retry,
            tried: match follow_up {
                FollowUp::FallBack { tried } => tried.clone(),
                FollowUp::BackOff => Vec::new(),
            },
            wasted_order: had_wasted_order || (closes_attempt && had_order),
        }));
        if closes_attempt {
            draft.attempt = None;
        }
        Ok(())
    }

    /// A rate limit that names no end gets the back-off of a wasted order.
    fn backoff_cost(&self) -> Cost {
        match self.error.kind {
            IssuerErrorKind::RateLimited {
                retry_after: None, ..
            } => Cost::Order,
            _ => self.cost,
        }
    }

    fn message(&self) -> String {
        if self.declaration.sources.len() == 1 {
            return self.error.message.clone();
        }

        format!("issuer {}: {}", self.attempt.issuer, self.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::order::RateLimitScope;
    use crate::plan::backoff::{MINUTE, SECOND};
    use crate::plan::tests::{DAY, HOUR, Scene};

    const RENEWAL: Duration = DAY.saturating_mul(60);

    /// Fails an attempt that has an order. Says whether the shared budget was charged.
    fn fail(scene: &mut Scene, kind: IssuerErrorKind, cost: Cost, is_final: bool) -> bool {
        let attempt = scene.placed_attempt();
        scene.record.attempt = Some(attempt.clone().into());
        let declaration = scene.declaration().clone();
        let error = IssuerError::new(kind, "an error");
        let failed = FailedAttempt {
            attempt: &attempt,
            declaration: &declaration,
            error,
            cost,
            is_final,
        };

        scene
            .limits
            .extend(failed.demanded_wait(&scene.facts(RENEWAL)));
        let is_charged = failed.wasted_order_rate(&scene.record).is_some();
        let follow_up = failed.follow_up(&scene.facts(RENEWAL));
        scene
            .change(RENEWAL, |draft| failed.record(draft, &follow_up, 0.0))
            .unwrap();
        is_charged
    }

    fn pause(scene: &Scene) -> Duration {
        let wait = scene.record.failure.as_ref().unwrap().retry.wait;
        wait.until.since(wait.since)
    }

    #[test]
    fn the_back_off_goes_by_what_the_failure_has_cost() {
        let limited = |retry_after| IssuerErrorKind::RateLimited {
            scope: RateLimitScope::Request,
            retry_after,
        };
        // The error, its cost, the back-off, and the number of limits that are stored.
        let cases = [
            (IssuerErrorKind::Unreachable, Cost::Free, 2 * SECOND, 0),
            (IssuerErrorKind::Refused, Cost::Order, 2 * MINUTE, 0),
            (IssuerErrorKind::Refused, Cost::Issuance, 6 * HOUR, 0),
            (limited(None), Cost::Free, 2 * MINUTE, 0),
            (limited(Some(HOUR)), Cost::Free, 2 * SECOND, 1),
        ];
        for (kind, cost, expected, limits) in cases {
            let mut scene = Scene::new(90 * DAY, "");
            fail(&mut scene, kind, cost, true);

            assert_eq!(pause(&scene), expected, "{kind:?}");
            assert_eq!(scene.limits.len(), limits, "{kind:?}");
        }
    }

    #[test]
    fn only_a_second_wasted_order_is_charged_to_the_shared_budget() {
        let mut scene = Scene::new(90 * DAY, "");
        for (is_final, is_charged) in [(false, false), (true, false), (false, false), (true, true)]
        {
            assert_eq!(
                fail(&mut scene, IssuerErrorKind::Refused, Cost::Order, is_final),
                is_charged
            );
            assert_eq!(scene.record.attempt.is_none(), is_final);
        }
    }

    #[test]
    fn a_fallback_that_is_due_closes_the_attempt_and_has_no_back_off() {
        let mut scene = Scene::new(90 * DAY, "");
        scene.record.current = None;
        fail(&mut scene, IssuerErrorKind::Unreachable, Cost::Free, false);

        assert_eq!(pause(&scene), Duration::ZERO);
        assert_eq!(scene.record.attempt, None);
        assert_eq!(scene.record.failure.unwrap().tried, ["https://a.test/"]);
    }
}
