//! What a failed request to the CA means for its order. A lost answer never means that the request
//! had no effect.

use std::time::Duration;

use super::outcome::{self, OrderOutcome};
use super::progress::OrderProgress;
use crate::model::order::{IssuerError, IssuerErrorKind as Kind};
use crate::model::{Attempt, Timestamp};
use crate::plan::backoff::{Cost, DAY, HOUR, MINUTE, SECOND};

/// The pauses before a request that got no usable answer is followed up within the same run.
const QUICK_RETRIES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(1),
    Duration::from_secs(2),
];
/// An order whose creation got no answer is lost, so few are risked.
const PLACING_RETRIES: u32 = 2;
/// Each time-out takes long, so the second one ends the run.
const TIMEOUT_LIMIT: u32 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Go on in this run, after the pause.
    Retry(Duration),
    End(OrderOutcome),
}

/// `progress` counts this error among its `timeouts`, but not yet among its `errors`.
pub fn recovery(
    attempt: &Attempt,
    progress: &OrderProgress,
    error: IssuerError,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> Recovery {
    let Some(order) = &attempt.order else {
        return before_the_order(progress, error);
    };

    let age = now.since(order.placed_at);
    if let Some(pause) = retry_pause(progress, error.kind, age) {
        return Recovery::Retry(pause);
    }

    // The certificate that a stale order might yield would itself be due by now.
    let is_stale = age > lifetime.map_or(DAY, |lifetime| (lifetime / 2).clamp(HOUR, 7 * DAY));
    Recovery::End(match error.kind {
        Kind::AccountGone => outcome::dead(progress, &error.message),
        Kind::NotFound => outcome::dead(
            progress,
            &format!("the CA no longer has the order: {error}"),
        ),
        Kind::Refused if !attempt.is_finalized() => OrderOutcome::Fail(error, Cost::Order),
        Kind::Refused | Kind::OrderNotReady | Kind::Garbled if is_stale => {
            OrderOutcome::Fail(error, Cost::Order)
        }
        _ => OrderOutcome::Pause(error),
    })
}

fn before_the_order(progress: &OrderProgress, error: IssuerError) -> Recovery {
    if matches!(error.kind, Kind::Lost | Kind::Garbled)
        && progress.errors < PLACING_RETRIES
        && let Some(pause) = quick_retry(progress)
    {
        return Recovery::Retry(pause);
    }

    let cost = match error.kind {
        Kind::Refused | Kind::NotFound => Cost::Order,
        _ => Cost::Free,
    };
    Recovery::End(OrderOutcome::Fail(error, cost))
}

/// The pause before asking about an order of this `age` again, if that is worth it.
fn retry_pause(progress: &OrderProgress, kind: Kind, age: Duration) -> Option<Duration> {
    match kind {
        Kind::NotFound => {
            // A CA's replicas can lag behind an order that it has just made.
            let retries = if age < MINUTE { 6 } else { 2 };
            if progress.errors >= retries {
                return None;
            }
            Some(SECOND / 4 * 2u32.pow(progress.errors))
        }
        Kind::KeyChanged => quick_retry(progress).and(Some(Duration::ZERO)),
        Kind::Lost | Kind::Garbled | Kind::Unreachable => quick_retry(progress),
        Kind::TimedOut if progress.timeouts < TIMEOUT_LIMIT => quick_retry(progress),
        Kind::Refused | Kind::OrderNotReady if progress.errors == 0 => quick_retry(progress),
        _ => None,
    }
}

fn quick_retry(progress: &OrderProgress) -> Option<Duration> {
    QUICK_RETRIES.get(progress.errors as usize).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::Scene;

    #[derive(Debug, PartialEq)]
    enum Expected {
        Retry,
        Restart,
        Pause,
        Fail(Cost),
    }

    #[test]
    fn a_finalized_order_is_given_up_only_when_it_is_gone_or_stale() {
        let scene = Scene::new(90 * DAY, "");
        let begun = scene.attempt();
        let placed = scene.placed_attempt();
        let finalized = Attempt {
            finalized_at: Some(scene.start),
            ..placed.clone()
        };
        // The attempt, its age, the error, the errors before it, and what follows.
        let cases = [
            (&begun, SECOND, Kind::Lost, 1, Expected::Retry),
            (&begun, SECOND, Kind::Lost, 2, Expected::Fail(Cost::Free)),
            (
                &begun,
                SECOND,
                Kind::TimedOut,
                0,
                Expected::Fail(Cost::Free),
            ),
            (
                &begun,
                SECOND,
                Kind::Refused,
                0,
                Expected::Fail(Cost::Order),
            ),
            (&placed, SECOND, Kind::Refused, 0, Expected::Retry),
            (
                &placed,
                SECOND,
                Kind::Refused,
                1,
                Expected::Fail(Cost::Order),
            ),
            (&placed, SECOND, Kind::NotFound, 5, Expected::Retry),
            (&finalized, HOUR, Kind::NotFound, 2, Expected::Restart),
            (&finalized, HOUR, Kind::AccountGone, 0, Expected::Restart),
            (&finalized, HOUR, Kind::Refused, 1, Expected::Pause),
            (&finalized, HOUR, Kind::Lost, 4, Expected::Pause),
            (&finalized, 8 * DAY, Kind::Lost, 4, Expected::Pause),
            (
                &finalized,
                8 * DAY,
                Kind::Refused,
                1,
                Expected::Fail(Cost::Order),
            ),
        ];

        for (row, (attempt, age, kind, errors, expected)) in cases.into_iter().enumerate() {
            let progress = OrderProgress {
                errors,
                ..OrderProgress::default()
            };
            let error = IssuerError::new(kind, "an error");
            let found = match recovery(attempt, &progress, error, Some(90 * DAY), scene.start + age)
            {
                Recovery::Retry(_) => Expected::Retry,
                Recovery::End(OrderOutcome::Restart { .. }) => Expected::Restart,
                Recovery::End(OrderOutcome::Pause(_)) => Expected::Pause,
                Recovery::End(OrderOutcome::Fail(_, cost)) => Expected::Fail(cost),
            };
            assert_eq!(found, expected, "row {row}");
        }
    }
}
