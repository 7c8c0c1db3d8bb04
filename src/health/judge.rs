//! One certificate's health, from its facts.

mod fleet;
mod next;
mod state;

use super::{Conditions, Health, Severity, State};
use crate::model::{Issued, Record, RetryState, Revision, TargetId, Timestamp, text};
use crate::plan::delivery::PendingDelivery;
use crate::plan::issuance::Need;
use crate::plan::{Declaration, Facts, delivery, issuance, optional, renewal};

pub(super) fn certificate(facts: &Facts<'_>, conditions: &Conditions) -> Health {
    let record = facts.record;
    let declaration = facts
        .config_status
        .declaration()
        .map(|declaration| &**declaration);
    let case = Case {
        facts,
        conditions,
        declaration,
        need: declaration.map(|declaration| issuance::need(facts, declaration)),
        owed: declaration
            .map(|declaration| delivery::owed(declaration, record))
            .unwrap_or_default(),
    };
    let verdict = case.verdict();

    let current = record.current.as_ref();
    let first_source = declaration.and_then(|declaration| declaration.sources.first());
    let request = first_source
        .map(|source| &source.request)
        .filter(|it| !it.names.is_empty() || current.is_none())
        .or(current.map(|current| &current.request));
    let in_use_until = delivery::in_use_until(record, &case.owed);
    let next_attempt = case.next_attempt(verdict.state);
    Health {
        name: facts.name.clone(),
        state: verdict.state,
        severity: case.severity(&verdict, in_use_until),
        revision: current.map_or(Revision::PLACEHOLDER, |current| current.revision),
        names: request
            .map(|request| request.names.clone())
            .unwrap_or_default(),
        issuer: case.issuer(),
        key_type: current
            .map(|current| &current.request)
            .or(request)
            .map(|request| request.key_type),
        serial: current.map(|current| current.serial.clone()),
        not_before: current.map(|current| current.not_before),
        not_after: current.map(|current| current.not_after),
        in_use_until,
        renew_at: case
            .need
            .filter(|_| current.is_some())
            .map(|need| need.at)
            .filter(|at| *at != Timestamp::MAX),
        failures: case.trouble().map_or(0, |trouble| trouble.count),
        failures_total: record.failures,
        since: verdict
            .since
            .or(case.trouble().map(|trouble| trouble.since)),
        next_attempt,
        next: case.next(verdict.state, next_attempt),
        error: verdict.error,
        explanation_url: record
            .renewal_info
            .as_ref()
            .and_then(|advice| advice.explanation_url.clone()),
        verified: case.verified(),
        on_disk: case.is_on_disk(),
        delivered: record.usable().is_some() && case.owed.is_empty(),
        notes: [case.notes(), super::details::notes(facts)].concat(),
        missing_names: declaration
            .into_iter()
            .flat_map(|it| optional::missing(it, record))
            .cloned()
            .collect(),
        details: super::details::of(facts),
    }
}

struct Case<'a> {
    facts: &'a Facts<'a>,
    conditions: &'a Conditions,
    declaration: Option<&'a Declaration>,
    need: Option<Need>,
    owed: Vec<PendingDelivery>,
}

struct Verdict {
    state: State,
    error: Option<String>,
    since: Option<Timestamp>,
}

impl Verdict {
    fn of(state: State) -> Self {
        Self {
            state,
            error: None,
            since: None,
        }
    }

    fn because(state: State, error: impl Into<String>, since: Option<Timestamp>) -> Option<Self> {
        Some(Self {
            state,
            error: Some(error.into()),
            since,
        })
    }
}

impl Case<'_> {
    fn openings(&self) -> impl Iterator<Item = Timestamp> {
        self.owed
            .iter()
            .filter_map(|pending| delivery::window(self.facts, self.declaration?, &pending.target))
    }

    /// When the first window opens, if all that is owed waits for one.
    fn closed_until(&self) -> Option<Timestamp> {
        let closed: Vec<_> = self.openings().filter(|at| *at > self.facts.now).collect();
        let owed = self
            .owed
            .iter()
            .filter(|pending| !matches!(pending.target, TargetId::Verify(_)))
            .count();
        closed
            .iter()
            .copied()
            .min()
            .filter(|_| closed.len() == owed)
    }

    fn severity(&self, verdict: &Verdict, in_use_until: Option<Timestamp>) -> Severity {
        let near_its_end = |until: Timestamp| {
            let lifetime = self.record().lifetime().unwrap_or_default();
            until.since(self.facts.now) <= renewal::critical_before(self.declaration, lifetime)
        };
        match verdict.state {
            State::Ok | State::Renewing | State::Partial | State::Waiting => Severity::Ok,
            State::Revoked | State::Expired => Severity::Critical,
            // The CA may revoke it any time now.
            State::Failing if self.record().failure.is_some() && self.is_window_over() => {
                Severity::Critical
            }
            State::Failing | State::Undelivered if in_use_until.is_none_or(near_its_end) => {
                Severity::Critical
            }
            _ => Severity::Warning,
        }
    }

    /// The issuer of the current revision under its present name, or else the first choice.
    fn issuer(&self) -> Option<String> {
        let mut sources = self
            .declaration
            .into_iter()
            .flat_map(|declaration| &declaration.sources);
        let source = sources.find(|source| {
            self.current()
                .is_none_or(|current| current.directory == source.directory)
        });
        source
            .map(|source| &source.issuer)
            .or(self.current().map(|current| &current.issuer))
            .cloned()
    }

    fn verified(&self) -> Option<bool> {
        let mut targets = self
            .declaration?
            .targets
            .iter()
            .filter(|(it, _)| matches!(it, TargetId::Verify(_)))
            .peekable();
        targets.peek()?;
        let is_seen = |consumer: &TargetId| {
            self.owed.iter().all(|pending| pending.target != *consumer)
                && self
                    .record()
                    .deliveries
                    .get(consumer)
                    .is_some_and(|delivery| !delivery.stopped)
        };
        Some(targets.all(|(consumer, _)| is_seen(consumer)))
    }

    fn is_on_disk(&self) -> bool {
        let is_valid = self
            .record()
            .usable()
            .is_some_and(|current| current.not_after > self.facts.now);
        let is_checked = !self.conditions.unchecked.contains_key(self.facts.name);
        is_valid
            && is_checked
            && !self
                .owed
                .iter()
                .any(|pending| matches!(pending.target, TargetId::Files | TargetId::Output(_)))
    }

    fn notes(&self) -> Vec<String> {
        let record = self.record();
        let mut notes = Vec::new();
        for (consumer, _) in record
            .deliveries
            .iter()
            .filter(|(_, delivery)| delivery.stopped)
        {
            match consumer {
                TargetId::Service(name) => {
                    notes.push(format!("{name} was not running, and was left stopped"))
                }
                TargetId::Verify(address) => {
                    notes.push(format!("unverified at {address}: its service is stopped"))
                }
                _ => {}
            }
        }
        if let Some(declaration) = self.declaration {
            if record.current.is_none() && declaration.placeholder {
                notes.push("a self-signed placeholder stands in for it".into());
            }
            if renewal::is_held(declaration, record) {
                notes
                    .push("rolled back: it stays until `renew --force`, an edit, or the last tenth of its life".into());
            }
        }
        if let Some(blind) = record
            .preflight
            .as_ref()
            .map(|it| &it.blind)
            .filter(|blind| !blind.is_empty())
        {
            notes.push(format!(
                "cannot tell from this host whether it will renew, so these checks do not count: {}",
                text::some_of(blind, 4)
            ));
        }
        if self
            .current()
            .is_some_and(|current| current.not_before.is_ahead_of(self.facts.now))
        {
            notes.push("it is not valid yet by this host's clock, which is probably wrong".into());
        }
        notes
    }

    fn is_window_over(&self) -> bool {
        self.record()
            .renewal_info
            .as_ref()
            .and_then(|it| it.window)
            .is_some_and(|window| window.end <= self.facts.now)
    }

    fn is_worked_on(&self) -> bool {
        self.conditions.is_worked_on(self.facts.name)
    }

    fn trouble(&self) -> Option<&RetryState> {
        let is_needed = self.need.is_some_and(|need| need.at <= self.facts.now)
            || self.record().attempt.is_some();
        let failure = self.record().failure.as_ref().filter(|_| is_needed);
        failure
            .map(|failure| &failure.retry)
            .or_else(|| self.delivery_trouble())
    }

    fn delivery_trouble(&self) -> Option<&RetryState> {
        self.owed
            .iter()
            .filter_map(|pending| delivery::trouble(self.record(), &pending.target))
            .min_by_key(|it| it.since)
    }

    fn current(&self) -> Option<&Issued> {
        self.record().current.as_ref()
    }

    fn record(&self) -> &Record {
        self.facts.record
    }
}
