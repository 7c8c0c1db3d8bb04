//! Which host may ask the CA.

use std::time::Duration;

use super::{FleetView, LinkState, compare, host_factor};
use crate::model::fleet::{AloneBefore, Document};
use crate::model::{ReissueReason, Timestamp, Wait};
use crate::plan::backoff::HOUR;
use crate::plan::{Declaration, Facts, issuance};

/// How long a finalized order is left to the hosts that declare its CA, if this one does not.
const FOREIGN_ORDER_PATIENCE: Duration = HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// This host, if it gets the claim.
    Claim,
    /// This host, without the fleet.
    Alone,
    /// Not this host.
    Wait {
        /// Without a time, the wait ends when something changes in the fleet.
        until: Option<Timestamp>,
        /// Whether a command waits for its end.
        is_brief: bool,
    },
}

impl Turn {
    fn brief_wait(until: Option<Timestamp>) -> Self {
        Self::Wait {
            until,
            is_brief: true,
        }
    }

    fn long_wait(until: Option<Timestamp>) -> Self {
        Self::Wait {
            until,
            is_brief: false,
        }
    }

    /// This turn, once the wait is over.
    fn after(self, wait: Wait, now: Timestamp) -> Self {
        match wait.end(now) {
            Some(end) => Self::brief_wait(Some(end)),
            None => self,
        }
    }
}

/// The turn for an order. It holds only while the record and the document are in step.
pub fn turn(facts: &Facts<'_>, seen: &FleetView) -> Turn {
    let Some(declaration) = facts.config_status.declaration() else {
        return Turn::Alone;
    };

    match seen.link {
        LinkState::Connecting => Turn::brief_wait(None),
        LinkState::Down { grace } => match alone_at(facts, declaration) {
            Some(time) if time <= facts.now => Turn::Alone.after(grace, facts.now),
            later => Turn::long_wait(later),
        },
        LinkState::Up { .. } if seen.is_claimed => Turn::brief_wait(None),
        LinkState::Up { settling } => {
            let arrival = compare::arrival(facts, &seen.document);
            match arrival.or(foreign_order_end(facts, declaration, &seen.document)) {
                Some(time) => Turn::long_wait(Some(time)),
                None => Turn::Claim.after(settling, facts.now),
            }
        }
    }
}

/// Until when the fleet's finalized order, which this host cannot resume, is left to the others.
fn foreign_order_end(
    facts: &Facts<'_>,
    declaration: &Declaration,
    document: &Document,
) -> Option<Timestamp> {
    let attempt = document.attempt.as_ref()?;
    let is_foreign = declaration
        .difference(&attempt.directory, &attempt.request)
        .is_some();
    if !is_foreign || attempt.finalized_at.is_none() {
        return None;
    }

    Wait::new(attempt.opened_at, FOREIGN_ORDER_PATIENCE).end(facts.now)
}

/// The turn for renewal information, which is not rationed, and may tell of a revocation.
pub fn turn_to_ask(facts: &Facts<'_>, seen: &FleetView) -> Turn {
    match seen.link {
        LinkState::Down { .. } => Turn::Alone,
        LinkState::Up { .. } if !compare::has_same_certificate(facts.record, &seen.document) => {
            Turn::Alone
        }
        LinkState::Up { .. } if !seen.is_claimed => Turn::Claim,
        LinkState::Up { .. } | LinkState::Connecting => Turn::long_wait(None),
    }
}

/// When a host without etcd orders for itself. It never does for a first certificate, since nothing
/// would expire.
pub fn alone_at(facts: &Facts<'_>, declaration: &Declaration) -> Option<Timestamp> {
    let record = facts.record;
    let sharing = declaration.sharing.as_deref()?;
    let current = record.current.as_ref()?;
    if declaration.receives() {
        return None;
    }

    let span = match sharing.alone_before {
        AloneBefore::Never => return None,
        AloneBefore::Span(span) => span,
        AloneBefore::ByLifetime => current.lifetime() / 6,
    };
    if facts.revocations.has_current(record)
        || record.reissue_reason == Some(ReissueReason::KeyLost)
    {
        // The certificate is of no use any more, so the time has long come.
        return Some(Timestamp::default());
    }

    // Each host draws its own point, so that one's success can still reach the others. Half of the
    // span is left for retries.
    Some(current.not_after - span.mul_f64(host_factor(sharing, current.fingerprint)))
}

/// Whether a command on a host that only receives has a certificate to wait for.
pub fn is_on_its_way(facts: &Facts<'_>, seen: &FleetView) -> bool {
    let Some(declaration) = facts.config_status.declaration() else {
        return false;
    };
    if !declaration.receives() || !seen.link.is_up() {
        return false;
    }

    let document = &seen.document;
    let is_ordered = document.attempt.is_some() || document.forced.is_some();
    is_ordered
        && document.failure.is_none()
        && issuance::need(facts, declaration).due.is_reached(facts.now)
}
