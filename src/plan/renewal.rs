//! When a certificate that is as declared is renewed, and when the CA is asked about it.

use std::time::Duration;

use super::{Declaration, Facts, Next};
use crate::model::order::AriResponse;
use crate::model::{Issued, Record, RenewalInfo, Timestamp, Wait, Window};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renewal {
    pub at: Timestamp,
    pub reason: &'static str,
    /// How many early renewals in a row there will have been with this one.
    pub early: u32,
}

pub fn schedule(
    declaration: &Declaration,
    record: &Record,
    current: &Issued,
    now: Timestamp,
) -> Renewal {
    let lifetime = current.lifetime();
    if is_held(declaration, record) {
        let reason = "the revision that was rolled back to is in the last tenth of its life";
        return Renewal {
            at: current.not_after - lifetime / 10,
            reason,
            early: 0,
        };
    }

    let window = record
        .renewal_info
        .as_ref()
        .and_then(|advice| advice.window);
    let advised = window.map(|window| (window.chosen, "inside the CA's renewal window"));
    // A `renew_before` of the whole lifetime or more cannot be met by any renewal.
    let demanded = declaration.renew_before.filter(|before| *before < lifetime);
    let demanded = demanded.map(|before| (current.not_after - before, "`renew_before` is reached"));
    let (wanted, reason) = advised
        .into_iter()
        .chain(demanded)
        .min()
        .unwrap_or_else(|| by_lifetime(current));

    // A clock that was set back makes `obtained_at` useless, and the certificate's own dates right.
    let has_arrived = current.obtained_at <= now + Duration::from_secs(30);
    if !has_arrived || wanted >= current.obtained_at + lifetime / 10 {
        return Renewal {
            at: wanted,
            reason,
            early: 0,
        };
    }

    // One that was due on arrival would be followed by another just like it, unless the CA itself asks for it.
    let left = current.not_after.since(current.obtained_at);
    let is_skewed = by_lifetime(current).0 <= current.obtained_at;
    let is_urgent =
        !is_skewed && (advised.is_some_and(|(at, _)| at == wanted) || wanted > current.obtained_at);
    let half = if left.is_zero() {
        lifetime / 2
    } else {
        left / 2
    };
    let early = current.early.saturating_add(1);
    let pause = match (is_urgent, current.early) {
        (true, 0) => Duration::ZERO,
        (true, count) => early_pause(lifetime, count).min(half),
        // Even a CA that issues what is all but expired must not cause a loop.
        (false, _) => half.max(early_pause(lifetime, early).min(lifetime / 10)),
    };
    Renewal {
        at: wanted.max(current.obtained_at + pause),
        reason,
        early,
    }
}

/// Whether a rollback keeps the current revision in place, whatever is declared.
pub fn is_held(declaration: &Declaration, record: &Record) -> bool {
    record
        .owned
        .rollback
        .is_some_and(|rollback| rollback.declared == declaration.fingerprint())
}

/// How near its end a certificate in use makes a failure critical.
pub fn critical_before(declaration: Option<&Declaration>, lifetime: Duration) -> Duration {
    declaration
        .and_then(|it| it.critical_before)
        .unwrap_or((lifetime / 4).min(14 * DAY))
}

/// When somebody is to be told to replace a certificate that came as a file.
pub fn notice_at(declaration: &Declaration, current: &Issued) -> Timestamp {
    current.not_after
        - declaration
            .renew_before
            .unwrap_or((current.lifetime() / 3).min(30 * DAY))
}

/// When to ask the CA for renewal information.
pub fn advice_due(facts: &Facts<'_>) -> Next<()> {
    let (Some(declaration), Some(current)) =
        (facts.config_status.declaration(), facts.record.usable())
    else {
        return Next::Nothing;
    };
    let can_ask = declaration
        .sources
        .iter()
        .any(|source| source.directory == current.directory && !source.is_local());
    // RFC 9773, section 4.3: not for a certificate that has expired or is being replaced.
    if !can_ask
        || facts.pause().is_some()
        || current.ari_id.is_none()
        || current.not_after <= facts.now
        || facts.record.attempt.is_some()
    {
        return Next::Nothing;
    }
    if let Some(gate) = super::blocker::any_request(facts, &current.directory) {
        return Next::At(gate.until);
    }
    let Some(RenewalInfo { fresh, .. }) = &facts.record.renewal_info else {
        return Next::Do(());
    };
    // A CA that keeps saying "ask again at once" is asked less and less often, down to once a minute.
    let age = fresh.since.since(current.obtained_at);
    let least = (current.lifetime() / 60)
        .min(age / 2)
        .clamp(Duration::from_secs(2), Duration::from_secs(60));
    let wait = match facts.options {
        options if options.renewal_info => *fresh,
        options if options.once => return Next::Nothing,
        _ => Wait {
            since: fresh.since,
            until: fresh.until.max(fresh.since + least),
        },
    };
    Next::after(wait.end(facts.now), || ())
}

/// What to store of the CA's answer. `jitter` is drawn from 0 to 1.
pub fn advice(
    current: &Issued,
    earlier: Option<&RenewalInfo>,
    suggestion: &AriResponse,
    now: Timestamp,
    jitter: f64,
) -> RenewalInfo {
    let AriResponse { start, end, .. } = *suggestion;
    let lifetime = current.lifetime();
    let earlier = earlier.and_then(|advice| advice.window);
    let chosen = if end < start {
        None
    } else if end <= now {
        // A window that slides along behind the clock is still the same news.
        Some(earlier.map_or(now, |window| window.chosen.min(now)))
    } else if end.since(start) > lifetime / 2 || end == start {
        None
    } else {
        let same = earlier.filter(|window| (window.start, window.end) == (start, end));
        let latest = current.not_before + lifetime.mul_f64(0.75);
        Some(same.map_or(
            (start + end.since(start).mul_f64(jitter)).clamp(now.min(latest), latest),
            |it| it.chosen,
        ))
    };
    RenewalInfo {
        fresh: freshness(current, suggestion.retry_after, now),
        window: chosen.map(|chosen| Window { start, end, chosen }),
        explanation_url: suggestion.explanation_url.clone(),
    }
}

/// What to store when the CA has no answer: the last window stands (RFC 9773, section 4.3.3).
pub fn no_advice(
    current: &Issued,
    earlier: Option<&RenewalInfo>,
    retry_after: Option<Duration>,
    now: Timestamp,
) -> RenewalInfo {
    let fresh = freshness(current, retry_after, now);
    earlier.map_or(
        RenewalInfo {
            fresh,
            window: None,
            explanation_url: None,
        },
        |advice| RenewalInfo {
            fresh,
            ..advice.clone()
        },
    )
}

fn freshness(current: &Issued, retry_after: Option<Duration>, now: Timestamp) -> Wait {
    let longest = (current.lifetime() / 12).clamp(Duration::from_secs(1), DAY);
    Wait::new(now, retry_after.unwrap_or(DAY / 4).min(longest))
}

fn by_lifetime(current: &Issued) -> (Timestamp, &'static str) {
    match current.lifetime() {
        short if short < 10 * DAY => (
            current.not_after - short / 2,
            "half of its lifetime is over",
        ),
        long => (
            current.not_after - long / 3,
            "two thirds of its lifetime are over",
        ),
    }
}

/// Grows fast, since each of these renewals is a whole certificate against the CA's weekly limit.
fn early_pause(lifetime: Duration, count: u32) -> Duration {
    (lifetime / 100)
        .max(Duration::from_secs(10))
        .saturating_mul(4u32.saturating_pow(count.saturating_sub(1)))
}
