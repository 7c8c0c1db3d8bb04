//! How a run at an order ends when it gets no certificate.

use super::progress::OrderProgress;
use crate::model::order::{IssuerError, IssuerErrorKind};
use crate::model::{Issued, Record, Timestamp};
use crate::plan::backoff::Cost;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderOutcome {
    /// The attempt is abandoned, for a cause that a new one would not meet. That is no failure.
    Restart { cause: RestartCause, reason: String },
    /// The attempt stays open, and is resumed after a back-off.
    Pause(IssuerError),
    /// The attempt is closed.
    Fail(IssuerError, Cost),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RestartCause {
    /// The order is gone, expired, invalid or stuck.
    DeadOrder,
    KeyLost,
    KeyCompromised,
    /// The CA has refused a key that was reused or made ahead.
    KeyRefused,
    /// The next order leaves out the optional names that failed.
    NamesOmitted,
    /// The fleet has another account than the one that placed the order.
    AccountChanged,
}

impl OrderOutcome {
    pub fn restart(cause: RestartCause, reason: impl Into<String>) -> Self {
        Self::Restart {
            cause,
            reason: reason.into(),
        }
    }

    pub fn refused(reason: &str, cost: Cost) -> Self {
        Self::Fail(IssuerError::new(IssuerErrorKind::Refused, reason), cost)
    }

    /// For an order that needs nothing but time.
    pub fn postponed(message: String) -> Self {
        Self::Pause(IssuerError::new(IssuerErrorKind::Garbled, message))
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Restart { reason, .. } => reason,
            Self::Pause(error) | Self::Fail(error, _) => &error.message,
        }
    }

    /// Whether every host of a fleet would fail alike, since the CA has judged the order itself.
    pub fn concerns_all_hosts(&self) -> bool {
        matches!(self, Self::Fail(_, Cost::Order | Cost::Issuance))
    }
}

/// For an order that cannot go on. It is replaced at once, but only once.
pub fn dead(progress: &OrderProgress, reason: &str) -> OrderOutcome {
    restart_once(progress, reason, Cost::Order)
}

pub(super) fn restart_once(progress: &OrderProgress, reason: &str, cost: Cost) -> OrderOutcome {
    if progress.is_restart {
        OrderOutcome::refused(reason, cost)
    } else {
        OrderOutcome::restart(RestartCause::DeadOrder, reason)
    }
}

/// For an order that was found invalid.
pub fn invalid(progress: &OrderProgress, has_failed_name: bool, reason: &str) -> OrderOutcome {
    // A validation that ran while certkeeper was down had nothing to find, and says nothing about
    // the next one.
    let was_validated_now = progress.has_placed && (has_failed_name || progress.has_responded);
    if was_validated_now || progress.csr_refusal.is_some() {
        OrderOutcome::refused(reason, Cost::Order)
    } else {
        dead(progress, reason)
    }
}

/// For a certificate that was issued for our CSR, and does not fit its key or names.
pub fn wrong_certificate(mismatch: &str) -> OrderOutcome {
    let reason =
        format!("the CA returned a wrong certificate, which was not installed: {mismatch}");
    OrderOutcome::refused(&reason, Cost::Issuance)
}

/// For an order that the CA handed back to us after someone else had finalized it.
pub fn finalized_by_another(progress: &OrderProgress, mismatch: &str) -> OrderOutcome {
    dead(
        progress,
        &format!("the order was finalized by someone else: {mismatch}"),
    )
}

/// A certificate that has long waited at the CA, as for a host that was down, counts from its
/// order. Else its age would be taken for a wrong clock, and its renewal be put off.
pub fn obtained_at(downloaded: &Issued, finalized_at: Option<Timestamp>) -> Timestamp {
    let now = downloaded.obtained_at;
    let is_long_ago = |at: &Timestamp| now.since(*at) > downloaded.lifetime() / 10;
    finalized_at.filter(is_long_ago).unwrap_or(now)
}

/// The fleet's certificate, unless it began after the CA had made `new`. A host that was down may
/// fetch an old order's certificate long after the fleet has renewed it.
pub fn replaced_in_fleet<'a>(
    new: &Issued,
    record: &Record,
    fleets: Option<&'a Issued>,
) -> Option<&'a Issued> {
    let attempt = record.attempt.as_deref();
    let asked_at = attempt.and_then(|attempt| {
        attempt
            .finalized_at
            .or(Some(attempt.order.as_ref()?.placed_at))
    });
    let made_at = asked_at.unwrap_or(new.obtained_at).max(new.not_before);
    fleets.filter(|other| other.not_before <= made_at)
}

/// Why `new` must not take the place of `current` now. When our clock makes both look invalid, the
/// clock is more likely to be wrong, and the new one is taken.
pub fn untimely(new: &Issued, current: Option<&Issued>, now: Timestamp) -> Option<OrderOutcome> {
    let current = current?;
    if !(current.not_before..current.not_after).contains(&now) {
        return None;
    }

    if new.not_after <= now {
        let end = new.not_after;
        let reason =
            format!("the CA returned a certificate that expired at {end}, which was not installed");
        return Some(OrderOutcome::refused(&reason, Cost::Issuance));
    }
    if new.not_before.is_ahead_of(now) {
        return Some(OrderOutcome::postponed(format!(
            "the new certificate is not valid before {}, so it waits; check this host's clock",
            new.not_before
        )));
    }

    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn a_certificate_that_has_long_waited_at_the_ca_counts_from_its_order() {
        for (days_waited, counts_from_day) in [(0, 0), (1, 1), (70, 0), (100, 0)] {
            let mut scene = Scene::new(90 * DAY, "");
            let start = scene.start;
            scene.current().obtained_at = start + days_waited * DAY;

            let obtained_at = obtained_at(scene.current(), Some(start));
            assert_eq!(obtained_at, start + counts_from_day * DAY);
        }
    }

    #[test]
    fn an_old_order_does_not_replace_what_the_fleet_got_after_it() {
        for (fleets_day, is_replaced) in [(0, true), (1, false)] {
            let mut scene = Scene::new(90 * DAY, "");
            let record = Record {
                attempt: Some(Box::new(scene.placed_attempt())),
                ..Record::default()
            };
            let start = scene.start;
            let mut fleets = scene.current().clone();
            fleets.not_before = start + fleets_day * DAY;
            scene.current().obtained_at = start + 5 * DAY;

            let replaced = replaced_in_fleet(scene.current(), &record, Some(&fleets));
            assert_eq!(replaced.is_some(), is_replaced);
        }
    }

    #[test]
    fn an_invalid_order_is_a_failure_only_if_this_run_saw_it_fail() {
        let resumed = OrderProgress::default;
        let cases = [
            (resumed(), false),
            (
                OrderProgress {
                    has_responded: true,
                    ..resumed()
                },
                false,
            ),
            (
                OrderProgress {
                    has_placed: true,
                    ..resumed()
                },
                true,
            ),
            (
                OrderProgress {
                    is_restart: true,
                    ..resumed()
                },
                true,
            ),
            (
                OrderProgress {
                    csr_refusal: Some("bad".into()),
                    ..resumed()
                },
                true,
            ),
        ];
        for (progress, is_failure) in cases {
            let outcome = invalid(&progress, true, "no route");
            assert_eq!(outcome.concerns_all_hosts(), is_failure, "{progress:?}");
        }
    }

    #[test]
    fn a_valid_certificate_is_not_replaced_by_one_that_is_not() {
        let mut scene = Scene::new(90 * DAY, "");
        let current = scene.current().clone();
        let day = |number: u32| scene.start + number * DAY;
        // The new certificate's first and last day, today, and whether it is taken.
        let cases = [
            (9, 99, 10, true),
            (0, 9, 10, false),
            (11, 99, 10, false),
            (0, 9, 91, true),
        ];

        for (from, to, today, is_taken) in cases {
            let new = Issued {
                not_before: day(from),
                not_after: day(to),
                ..current.clone()
            };
            assert_eq!(
                untimely(&new, Some(&current), day(today)).is_none(),
                is_taken
            );
        }
    }
}
