//! An order's transitions (RFC 8555, section 7.1.6): what to ask next, and what a failed request means.

use std::time::Duration;

use super::backoff::Cost;
use crate::model::order::{IssuerError, IssuerErrorKind, OrderState, OrderStatus};
use crate::model::{Attempt, Issued, Record, Timestamp, text};

const SECOND: Duration = Duration::from_secs(1);
/// How long one run waits for the CA to validate, and to issue. The order is resumed after that.
const VALIDATION_PATIENCE: Duration = Duration::from_secs(300);
const ISSUANCE_PATIENCE: Duration = Duration::from_secs(600);
const PROCESSING_LIMIT: Duration = Duration::from_secs(4 * 3600);
/// The pauses before a request that got no usable answer is followed up within the same run.
const QUICK_RETRIES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(1),
    Duration::from_secs(2),
];

/// What one run has learnt about the order. It is never stored: after a crash, the CA is asked.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// `None` when the order's state is unknown.
    pub seen: Option<OrderState>,
    /// This run placed the order.
    pub placed: bool,
    /// This run told the CA to validate every name that needed it.
    pub answered: bool,
    /// This run has already replaced a dead order.
    pub restarted: bool,
    /// Why the CA refused the CSR.
    pub refusal: Option<String>,
    /// Polls, and the time waited for them, since the last request that moved the order on.
    pub polls: u32,
    pub waited: Duration,
    /// Failed requests in this run.
    pub faults: u32,
    pub timeouts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Place,
    /// Ask for the order's state after this pause.
    Look(Duration),
    Answer,
    Finalize,
    Download,
    /// Find out which names failed, and why.
    Explain,
    End(OrderOutcome),
}

/// How a run ends without a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OrderOutcome {
    /// The order is dead, through no fault that a new one would meet too.
    Restart(String),
    /// The order is kept, and resumed after a back-off.
    Pause(IssuerError),
    /// The attempt is closed.
    Fail(IssuerError, Cost),
}

/// `usual` is how long this CA tends to take for what the order waits for.
pub fn next(
    attempt: &Attempt,
    progress: &Progress,
    usual: Duration,
    lifetime: Option<Duration>,
) -> Step {
    let Some(state) = &progress.seen else {
        return if attempt.order.is_some() {
            Step::Look(Duration::ZERO)
        } else {
            Step::Place
        };
    };
    let poll = |patience: Duration, what: &str| match progress.waited < patience {
        true => Step::Look(poll_pause(progress, state.retry_after, usual, lifetime)),
        false => {
            let message = format!(
                "the CA has not {what} after {}; the order is kept",
                text::span(progress.waited)
            );
            Step::End(OrderOutcome::Pause(IssuerError::new(
                IssuerErrorKind::Garbled,
                message,
            )))
        }
    };
    match (state.status, &progress.refusal) {
        (OrderStatus::Pending, _) if !progress.answered => Step::Answer,
        (OrderStatus::Pending, _) => poll(VALIDATION_PATIENCE, "finished validating"),
        (OrderStatus::Ready, Some(refusal)) => Step::End(refused(refusal, Cost::Order)),
        (OrderStatus::Ready, None) => Step::Finalize,
        (OrderStatus::Processing, _) => poll(ISSUANCE_PATIENCE, "issued the certificate"),
        (OrderStatus::Valid, _) => Step::Download,
        (OrderStatus::Invalid, _) => Step::Explain,
        (OrderStatus::Expired, _) => Step::End(dead(progress, "the order has expired")),
    }
}

/// The pause before asking again, or the end of the run. A lost answer never means that the request failed.
pub fn after_fault(
    attempt: &Attempt,
    progress: &Progress,
    fault: IssuerError,
    lifetime: Option<Duration>,
    now: Timestamp,
) -> Result<Duration, OrderOutcome> {
    let quick_retry = QUICK_RETRIES.get(progress.faults as usize).copied();
    let Some(order) = &attempt.order else {
        return match (fault.kind, quick_retry) {
            // An order whose creation got no answer is lost, so few are risked.
            (IssuerErrorKind::Lost | IssuerErrorKind::Garbled, Some(pause))
                if progress.faults < 2 =>
            {
                Ok(pause)
            }
            (IssuerErrorKind::Refused | IssuerErrorKind::NotFound, _) => {
                Err(OrderOutcome::Fail(fault, Cost::Order))
            }
            _ => Err(OrderOutcome::Fail(fault, Cost::Free)),
        };
    };
    let age = now.since(order.placed_at);
    // By then, the certificate that it might yield would itself be due.
    let is_stale = age
        > lifetime.map_or(86_400 * SECOND, |life| {
            (life / 2).clamp(3600 * SECOND, 7 * 86_400 * SECOND)
        });
    match (fault.kind, quick_retry) {
        (IssuerErrorKind::AccountGone, _) => Err(dead(progress, &fault.message)),
        // A CA's replicas can lag behind an order that it has just made.
        (IssuerErrorKind::NotFound, _)
            if progress.faults < if age < 60 * SECOND { 6 } else { 2 } =>
        {
            Ok(SECOND / 4 * 2u32.pow(progress.faults))
        }
        (IssuerErrorKind::NotFound, _) => Err(dead(
            progress,
            &format!("the CA no longer has the order: {fault}"),
        )),
        (IssuerErrorKind::TimedOut, Some(pause)) if progress.timeouts < 2 => Ok(pause),
        (IssuerErrorKind::KeyChanged, Some(_)) => Ok(Duration::ZERO),
        (
            IssuerErrorKind::Lost | IssuerErrorKind::Garbled | IssuerErrorKind::Unreachable,
            Some(pause),
        ) => Ok(pause),
        (IssuerErrorKind::Refused | IssuerErrorKind::OrderNotReady, Some(pause))
            if progress.faults == 0 =>
        {
            Ok(pause)
        }
        (IssuerErrorKind::Refused, _) if attempt.finalized_at.is_none() => {
            Err(OrderOutcome::Fail(fault, Cost::Order))
        }
        (
            IssuerErrorKind::Refused | IssuerErrorKind::OrderNotReady | IssuerErrorKind::Garbled,
            _,
        ) if is_stale => Err(OrderOutcome::Fail(fault, Cost::Order)),
        _ => Err(OrderOutcome::Pause(fault)),
    }
}

/// Gives up an order that the CA has left in `processing`, as Boulder does after a crash of its own.
/// A `--force` ends it sooner, unless that came while the CA was plainly still at work.
pub fn stalled(
    attempt: &Attempt,
    progress: &Progress,
    Record {
        forced_at,
        processing,
        ..
    }: &Record,
    now: Timestamp,
) -> Option<OrderOutcome> {
    progress
        .seen
        .as_ref()
        .filter(|seen| seen.status == OrderStatus::Processing)?;
    let since = attempt
        .finalized_at
        .or(attempt.order.as_ref().map(|order| order.placed_at))?;
    let margin = if progress.placed {
        60 * SECOND
    } else {
        Duration::ZERO
    };
    let is_forced =
        forced_at.is_some_and(|at| at > since + margin) && progress.waited >= 5 * SECOND;
    // Only what was seen counts: a CSR may have been lost on its way, or been sent long after it was noted.
    let since = processing
        .filter(|(of, _)| *of == attempt.number)
        .map_or(now, |(_, at)| at);
    let reason = format!("the CA has been processing the order since {since}");
    (is_forced || now.since(since) > PROCESSING_LIMIT).then(|| match progress.restarted {
        true => refused(&reason, Cost::Issuance),
        false => OrderOutcome::Restart(reason),
    })
}

/// The end of a run that found its order invalid. `failed` is whether a name failed its validation.
pub fn invalid(progress: &Progress, failed: bool, reason: &str) -> OrderOutcome {
    // A validation that ran while certkeeper was down had nothing to find, and says nothing about the next.
    match (failed && progress.placed)
        || progress.refusal.is_some()
        || (progress.answered && progress.placed)
    {
        true => refused(reason, Cost::Order),
        false => dead(progress, reason),
    }
}

/// The end of a run whose certificate does not fit its key or names.
pub fn wrong_certificate(attempt: &Attempt, progress: &Progress, reason: &str) -> OrderOutcome {
    match attempt.finalized_at {
        // The CA handed back an order that someone else finalized.
        None => dead(
            progress,
            &format!("the order was finalized by someone else: {reason}"),
        ),
        Some(_) => refused(
            &format!("the CA returned a wrong certificate, which was not installed: {reason}"),
            Cost::Issuance,
        ),
    }
}

/// Why a new certificate must not take the place of `current` now. When our clock makes both look
/// invalid, the clock is more likely to be wrong, and the new one is taken.
pub fn untimely(
    not_before: Timestamp,
    not_after: Timestamp,
    current: Option<&Issued>,
    now: Timestamp,
) -> Option<OrderOutcome> {
    current.filter(|current| current.not_before <= now && now < current.not_after)?;
    if not_after <= now {
        let message = format!(
            "the CA returned a certificate that expired at {not_after}, which was not installed"
        );
        return Some(refused(&message, Cost::Issuance));
    }
    not_before.is_ahead_of(now).then(|| {
        let message =
            format!("the new certificate is not valid before {not_before}, so it waits; check this host's clock");
        OrderOutcome::Pause(IssuerError::new(IssuerErrorKind::Garbled, message))
    })
}

/// The next guess at how long a CA takes: about one first poll in ten comes too early. `tried` is the guess that
/// this order went by. The new one stays near it, since all the orders that overlap with it have the same news.
pub fn usual_delay(latest: Duration, tried: Duration, progress: &Progress) -> Duration {
    let guess = match progress.polls {
        ..=1 => latest.mul_f64(0.95).max(tried.mul_f64(0.8)).min(latest),
        _ => tried.mul_f64(1.5).max(progress.waited / 4).max(latest),
    };
    guess.clamp(Duration::from_millis(2), 5 * SECOND)
}

/// How soon a poll may follow the request that it is about, if that is well before that request's answer can be back.
/// The pause covers the jitter of a long path, so that the poll does not arrive first.
pub fn early_pause(usual: Duration, round_trip: Duration) -> Option<Duration> {
    (usual < round_trip / 2).then(|| usual.max(round_trip / 5))
}

fn dead(progress: &Progress, reason: &str) -> OrderOutcome {
    if progress.restarted {
        refused(reason, Cost::Order)
    } else {
        OrderOutcome::Restart(reason.to_owned())
    }
}

fn refused(reason: &str, cost: Cost) -> OrderOutcome {
    OrderOutcome::Fail(IssuerError::new(IssuerErrorKind::Refused, reason), cost)
}

/// `Retry-After` on a poll is a hint. It is obeyed up to a cap that grows with the wait, as some CAs send a day.
fn poll_pause(
    progress: &Progress,
    hint: Option<Duration>,
    usual: Duration,
    lifetime: Option<Duration>,
) -> Duration {
    let cap = (10 * SECOND + progress.waited / 2)
        .min(lifetime.map_or(Duration::MAX, |life| (life / 20).max(2 * SECOND)));
    let own = match progress.waited {
        waited if waited < SECOND => usual.max(waited * 2),
        waited => (waited / 3).max(SECOND),
    };
    own.max(hint.unwrap_or_default()).min(cap).min(60 * SECOND)
}
