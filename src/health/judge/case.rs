//! What the checks have in common: the facts, gathered once, and the form of a verdict.

use std::time::Duration;

use crate::health::certificate::HealthState;
use crate::health::view::Conditions;
use crate::model::{Issued, Record, ReissueReason, RetryState, Stage, Timestamp};
use crate::plan::delivery::{self, Holding, PendingDelivery, ReloadTime};
use crate::plan::issuance::{self, Need};
use crate::plan::{Declaration, Facts, renewal};

/// One certificate's facts, with what several checks derive from them.
pub(super) struct Case<'a> {
    pub facts: &'a Facts<'a>,
    pub conditions: &'a Conditions,
    pub record: &'a Record,
    pub now: Timestamp,
    pub current: Option<&'a Issued>,
    pub declaration: Option<&'a Declaration>,
    /// Its next issuance. `None` without a declaration.
    pub need: Option<Need>,
    pub pending: Vec<PendingDelivery>,
    pub holdings: Vec<Holding<'a>>,
}

pub(super) struct Verdict {
    pub state: HealthState,
    pub error: Option<String>,
    /// When it came to be in that state, if the check can tell.
    pub since: Option<Timestamp>,
}

impl Verdict {
    pub(super) fn new(state: HealthState) -> Self {
        Self {
            state,
            error: None,
            since: None,
        }
    }

    pub(super) fn because(state: HealthState, error: impl Into<String>) -> Self {
        Self {
            error: Some(error.into()),
            ..Self::new(state)
        }
    }

    pub(super) fn since(self, since: impl Into<Option<Timestamp>>) -> Self {
        Self {
            since: since.into(),
            ..self
        }
    }
}

impl<'a> Case<'a> {
    pub(super) fn new(facts: &'a Facts<'a>, conditions: &'a Conditions) -> Self {
        let record = facts.record;
        let declaration = facts.config_status.declaration().map(AsRef::as_ref);
        let holdings = declaration.map(|declaration| delivery::holdings(declaration, record));
        let pending = declaration.map(|declaration| {
            let mut pending = delivery::pending(declaration, record);
            pending
                .retain(|pending| !delivery::is_unexamined(declaration, record, &pending.target));
            pending
        });

        Self {
            facts,
            conditions,
            record,
            now: facts.now,
            current: record.current.as_ref(),
            declaration,
            need: declaration.map(|declaration| issuance::need(facts, declaration)),
            pending: pending.unwrap_or_default(),
            holdings: holdings.unwrap_or_default(),
        }
    }

    pub(super) fn is_worked_on(&self) -> bool {
        self.conditions.is_worked_on(self.facts.name)
    }

    /// Why its files could not be checked, or its work is stuck.
    pub(super) fn unchecked(&self) -> Option<&str> {
        let error = self.conditions.unchecked.get(self.facts.name)?;
        Some(error)
    }

    /// A failure that the record cannot show, since it could not be stored.
    pub(super) fn unsaved_error(&self) -> Option<&str> {
        let own = self.conditions.unsaved_errors.get(self.facts.name);
        own.or(self.conditions.store_error.as_ref())
            .map(String::as_str)
    }

    pub(super) fn is_external(&self) -> bool {
        self.declaration
            .is_some_and(|declaration| declaration.is_external)
    }

    /// Whether the operator has put another pair over the folder's during a pause.
    pub(super) fn has_pair_by_hand(&self) -> bool {
        let folder = self.holdings.first();
        self.facts.is_paused()
            && self.record.reissue_reason == Some(ReissueReason::KeyLost)
            && self.record.installed_leaf().is_none()
            && folder.is_some_and(|folder| folder.not_after.is_some())
    }

    /// Whether it is `pending` only until a revision that is as declared has been delivered.
    pub(super) fn is_delivering_as_declared(&self) -> bool {
        let (Some(current), Some(declaration)) = (self.current, self.declaration) else {
            return false;
        };
        let difference = declaration.difference(&current.directory, &current.request);
        difference.is_none() && self.need.is_some_and(|need| need.is_renewal)
    }

    pub(super) fn is_issuance_due(&self) -> bool {
        self.need.is_some_and(|need| need.due.is_reached(self.now))
    }

    /// Whether an issuance is due or has begun.
    pub(super) fn is_issuing(&self) -> bool {
        self.is_issuance_due() || self.record.attempt.is_some()
    }

    /// How long before its end a certificate with this lifetime is too near it.
    pub(super) fn critical_before(&self, lifetime: Duration) -> Duration {
        renewal::critical_before(self.declaration, lifetime)
    }

    /// When the current revision is too near its end.
    pub(super) fn critical_at(&self) -> Option<Timestamp> {
        let current = self.current?;
        Some(current.not_after - self.critical_before(current.lifetime()))
    }

    /// The end of the oldest certificate that is in use anywhere.
    pub(super) fn in_use_until(&self) -> Option<Timestamp> {
        delivery::in_use_until(self.record, &self.holdings)
    }

    /// Of the issuance if that is failing, or else of the delivery that has failed longest.
    pub(super) fn retry_state(&self) -> Option<&RetryState> {
        match &self.record.failure {
            Some(failure) if self.is_issuing() => Some(&failure.retry),
            _ => self.oldest_failing_delivery(),
        }
    }

    pub(super) fn failing_deliveries(&self) -> impl Iterator<Item = &RetryState> {
        self.pending
            .iter()
            .filter_map(|pending| delivery::retry_state(self.record, &pending.target))
    }

    pub(super) fn oldest_failing_delivery(&self) -> Option<&RetryState> {
        self.failing_deliveries().min_by_key(|retry| retry.since)
    }

    /// When the windows that the pending reloads go by open, or have opened.
    pub(super) fn window_openings(&self) -> impl Iterator<Item = Timestamp> {
        self.pending.iter().filter_map(|pending| {
            match delivery::reload_time(self.facts, self.declaration?, &pending.target) {
                ReloadTime::InWindow { opening } => Some(opening),
                ReloadTime::Now => None,
            }
        })
    }

    /// When the first window opens, if all pending deliveries wait for one. Verifications only
    /// follow the reloads, and do not count.
    pub(super) fn awaited_window(&self) -> Option<Timestamp> {
        let closed: Vec<_> = self.window_openings().filter(|at| *at > self.now).collect();
        let stages = self.pending.iter().map(|pending| pending.target.stage());
        if closed.len() != stages.filter(|stage| *stage != Stage::Verify).count() {
            return None;
        }
        closed.into_iter().min()
    }
}
