//! One certificate's state. Small checks run in order, and the first that fires gives the reason.

use std::time::Duration;

use super::{Conditions, Health, Severity, State};
use crate::model::{Consumer, Damage, Issued, Record, Revision, Timestamp, Trouble, text};
use crate::plan::delivery::{self, Debt};
use crate::plan::issuance::{self, Need};
use crate::plan::{Declaration, Facts, Next, Standing, renewal};

use crate::model::extras::Offer;
use crate::plan::optional;

mod fleet;

const SECOND: Duration = Duration::from_secs(1);

pub(super) fn certificate(facts: &Facts<'_>, conditions: &Conditions) -> Health {
    let record = facts.record;
    let declaration = facts.standing.declaration().map(|declaration| &**declaration);
    let case = Case {
        facts,
        conditions,
        declaration,
        need: declaration.map(|declaration| issuance::need(facts, declaration)),
        owed: declaration.map(|declaration| delivery::owed(declaration, record)).unwrap_or_default(),
    };
    let checks = [
        Case::retired,
        Case::revoked,
        Case::expired,
        Case::paused,
        Case::failing,
        Case::waiting,
        Case::pending,
        Case::undelivered,
        Case::at_risk,
        Case::renewing,
        Case::partial,
    ];
    let verdict = checks.into_iter().find_map(|check| check(&case)).unwrap_or(Verdict::of(State::Ok));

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
        names: request.map(|request| request.names.clone()).unwrap_or_default(),
        issuer: case.issuer(),
        key_type: current.map(|current| &current.request).or(request).map(|request| request.key_type),
        serial: current.map(|current| current.serial.clone()),
        not_before: current.map(|current| current.not_before),
        not_after: current.map(|current| current.not_after),
        in_use_until,
        renew_at: case.need.filter(|_| current.is_some()).map(|need| need.at).filter(|at| *at != Timestamp::MAX),
        failures: case.trouble().map_or(0, |trouble| trouble.count),
        failures_total: record.failures,
        since: verdict.since.or(case.trouble().map(|trouble| trouble.since)),
        next_attempt,
        next: case.next(verdict.state, next_attempt),
        error: verdict.error,
        explanation_url: record.advice.as_ref().and_then(|advice| advice.explanation_url.clone()),
        verified: case.verified(),
        on_disk: case.is_on_disk(),
        delivered: record.usable().is_some() && case.owed.is_empty(),
        notes: [case.notes(), super::details::notes(facts)].concat(),
        missing_names: declaration.into_iter().flat_map(|it| optional::missing(it, record)).cloned().collect(),
        details: super::details::of(facts),
    }
}

struct Case<'a> {
    facts: &'a Facts<'a>,
    conditions: &'a Conditions,
    declaration: Option<&'a Declaration>,
    need: Option<Need>,
    owed: Vec<Debt>,
}

struct Verdict {
    state: State,
    error: Option<String>,
    since: Option<Timestamp>,
}

impl Verdict {
    fn of(state: State) -> Self {
        Self { state, error: None, since: None }
    }

    fn because(state: State, error: impl Into<String>, since: Option<Timestamp>) -> Option<Self> {
        Some(Self { state, error: Some(error.into()), since })
    }
}

impl Case<'_> {
    fn retired(&self) -> Option<Verdict> {
        self.facts.standing.is_retired().then(|| Verdict::of(State::Retired))
    }

    fn revoked(&self) -> Option<Verdict> {
        let revision = self.current()?.revision;
        let at = *self.record().ledger.revoked.get(&revision)?;
        Verdict::because(State::Revoked, self.with_cause(format!("revision {revision} is revoked")), Some(at))
    }

    fn expired(&self) -> Option<Verdict> {
        let current = self.current().filter(|current| current.not_after <= self.facts.now)?;
        let error = match current.not_after <= current.obtained_at {
            true => "it had expired when it arrived, so this host's clock is probably wrong".into(),
            false => format!("it expired at {}", current.not_after),
        };
        let since = self.trouble().map_or(current.not_after, |trouble| trouble.since.min(current.not_after));
        Verdict::because(State::Expired, self.with_cause(error), Some(since))
    }

    fn paused(&self) -> Option<Verdict> {
        self.facts.pause()?;
        let since = self.record().ledger.pause.map(|pause| pause.since);
        let last = self.current().map(|it| it.not_after - renewal::critical_before(self.declaration, it.lifetime()));
        match last.filter(|last| *last <= self.facts.now) {
            Some(last) => {
                Verdict::because(State::Failing, "it is paused, and its renewal can wait no longer", Some(last))
            }
            None => Some(Verdict { since, ..Verdict::of(State::Paused) }),
        }
    }

    fn waiting(&self) -> Option<Verdict> {
        let is_waiting = optional::choose(self.facts, self.declaration?) == optional::Choice::Nothing;
        (is_waiting && self.record().attempt.is_none()).then(|| Verdict::of(State::Waiting))
    }

    fn partial(&self) -> Option<Verdict> {
        let missing = text::some_of(optional::missing(self.declaration?, self.record()), 10);
        Verdict::because(State::Partial, format!("it is in place without {missing}"), self.record().dropped_at)
            .filter(|_| !missing.is_empty())
    }

    /// Nobody but a person can renew a certificate that comes as a file.
    fn ending(&self) -> Option<Verdict> {
        let (declaration, current) = self.declaration.filter(|it| it.is_given).zip(self.current())?;
        let since = Some(renewal::notice_at(declaration, current)).filter(|at| *at <= self.facts.now)?;
        let cause = match &self.record().offer {
            Some(Offer::New(_)) => return None,
            Some(Offer::Unfit(error)) => error,
            None => "put a new pair into its `cert_file` and `key_file`",
        };
        Verdict::because(State::Failing, format!("it ends at {}; {cause}", current.not_after), Some(since))
    }

    fn failing(&self) -> Option<Verdict> {
        let failing = |error: String, since| Verdict::because(State::Failing, error, since);
        if let Standing::SetAside { error, .. } = self.facts.standing {
            return failing(format!("its config file is set aside: {error}"), None);
        }
        if let Some(error) = self.conditions.unchecked.get(self.facts.name) {
            return failing(error.clone(), None);
        }
        if let Some(ending) = self.ending().or_else(|| self.not_received()) {
            return Some(ending);
        }
        let (record, now) = (self.record(), self.facts.now);
        let need = self.need.filter(|need| need.at <= now || record.attempt.is_some())?;
        match (&record.failure, issuance::gate(self.facts, self.declaration?)) {
            (Some(failure), Some(gate)) if gate.reason.ends_with(&failure.trouble.error) => {
                return failing(gate.reason, None);
            }
            (Some(failure), Some(gate)) => return failing(format!("{}; {}", failure.trouble.error, gate.reason), None),
            (Some(failure), None) => return failing(failure.trouble.error.clone(), None),
            (None, Some(gate)) if !self.is_attempt_on_time() => {
                return failing(gate.reason, Some(gate.since.max(need.at)));
            }
            (None, _) => {}
        }
        if let Some(error) = self.unsaved_error() {
            return failing(error.into(), None);
        }
        if self.is_attempt_on_time() {
            return None;
        }
        if record.damage == Some(Damage::KeyLost) {
            return failing("its private key is lost".into(), None);
        }
        if let Some(verdict) = self.cut_off(need) {
            return Some(verdict).filter(|verdict| verdict.state == State::Failing);
        }
        // A timer that runs twice a day may be half a day late, and still in good time.
        let grace = record.lifetime().map_or(600 * SECOND, |life| (life / 10).clamp(2 * SECOND, 36 * 3600 * SECOND));
        let began = record.attempt.as_ref().map_or(need.at, |attempt| attempt.opened_at.min(need.at));
        let overdue = Some(began + grace).filter(|overdue| *overdue <= now)?;
        failing(
            format!("it is overdue: issuance was due at {began} ({}), and has not finished", need.reason),
            Some(overdue),
        )
    }

    fn pending(&self) -> Option<Verdict> {
        let is_held_back = |current: &Issued| {
            self.declaration.is_some_and(|it| it.difference(&current.directory, &current.request).is_some())
        };
        let is_pending = self.need.is_some_and(|need| !need.is_renewal) || self.current().is_some_and(is_held_back);
        let error = self.delivery_trouble().map(|trouble| trouble.error.clone());
        is_pending.then_some(Verdict { state: State::Pending, error, since: None })
    }

    fn undelivered(&self) -> Option<Verdict> {
        let first = self.owed.first()?;
        let record = self.record();
        let errors = self.owed.iter().filter_map(|debt| delivery::trouble(record, &debt.consumer));
        let errors: Vec<&str> =
            errors.map(|trouble| trouble.error.as_str()).chain(self.unsaved_error()).take(5).collect();
        if !errors.is_empty() {
            return Verdict::because(State::Undelivered, errors.join("; "), None);
        }
        if self.closed_until().is_some() {
            return None;
        }
        // After a lost store, nothing shows that the server's own certificate is still valid.
        let is_unknown = |debt: &Debt| {
            matches!(debt.consumer, Consumer::Service(_) | Consumer::Verify(_))
                && record.counter > Revision::PLACEHOLDER.next()
                && record.deliveries.get(&debt.consumer).is_none_or(|delivery| delivery.done.is_none())
        };
        if !self.is_worked_on() || self.owed.iter().any(is_unknown) {
            return Verdict::because(
                State::Undelivered,
                format!("{} is owed", first.consumer),
                Some(record.changed_at),
            );
        }
        if let Some(end) = delivery::in_use_until(record, &self.owed).filter(|end| *end <= self.facts.now) {
            let error = format!("the certificate in use expired at {end}, and {} has not finished", first.consumer);
            return Verdict::because(State::Undelivered, error, Some(end));
        }
        // Room for a batch of reloads to gather, and for a slow reload.
        let overdue = self.openings().fold(record.changed_at, Timestamp::max)
            + (record.lifetime()? / 5).clamp(5 * SECOND, 300 * SECOND);
        let error = format!("{} is overdue", first.consumer);
        Verdict::because(State::Undelivered, error, Some(overdue)).filter(|_| overdue <= self.facts.now)
    }

    fn openings(&self) -> impl Iterator<Item = Timestamp> {
        self.owed.iter().filter_map(|debt| delivery::window(self.facts, self.declaration?, &debt.consumer))
    }

    /// When the first window opens, if all that is owed waits for one.
    fn closed_until(&self) -> Option<Timestamp> {
        let closed: Vec<_> = self.openings().filter(|at| *at > self.facts.now).collect();
        let owed = self.owed.iter().filter(|debt| !matches!(debt.consumer, Consumer::Verify(_))).count();
        closed.iter().copied().min().filter(|_| closed.len() == owed)
    }

    fn at_risk(&self) -> Option<Verdict> {
        if let Some(verdict) = self.need.and_then(|need| self.cut_off(need)) {
            return Some(verdict);
        }
        if let Some(Offer::Unfit(error)) = self.record().offer.as_ref().filter(|_| self.current().is_some()) {
            return Verdict::because(
                State::AtRisk,
                format!("the certificate in use stays, since its given files are unfit: {error}"),
                None,
            );
        }
        let preflight = self.record().preflight.as_ref().filter(|_| self.current().is_some())?;
        let warnings: Vec<_> = preflight.warnings().take(5).collect();
        let error = format!("its next renewal will fail: {}", warnings.join(". Also: "));
        Verdict::because(State::AtRisk, error, preflight.since()).filter(|_| !warnings.is_empty())
    }

    fn renewing(&self) -> Option<Verdict> {
        let is_under_way = self.opened_at().is_some() && self.is_worked_on();
        (is_under_way || !self.owed.is_empty()).then(|| Verdict::of(State::Renewing))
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
            State::Failing if self.record().failure.is_some() && self.is_window_over() => Severity::Critical,
            State::Failing | State::Undelivered if in_use_until.is_none_or(near_its_end) => Severity::Critical,
            _ => Severity::Warning,
        }
    }

    /// When the next step of what is wrong is tried.
    fn next_attempt(&self, state: State) -> Option<Timestamp> {
        let time = |next: Next<()>| match next {
            Next::Do(()) => Some(self.facts.now),
            Next::At(time) => Some(time),
            Next::Nothing => None,
        };
        match state {
            State::Ok | State::Renewing | State::Retired => None,
            State::Paused => self.facts.pause()?,
            State::Partial | State::Waiting => {
                time(optional::test_due(self.facts)).or(optional::next_order(self.facts))
            }
            State::AtRisk => {
                Some(self.record().preflight.as_ref()?.pause?.end(self.facts.now).unwrap_or(self.facts.now))
            }
            State::Undelivered => {
                let plan = delivery::next(self.facts);
                let steps = [plan.files.map(drop), plan.hook.map(drop), plan.verify.map(drop)];
                let reloads = plan.reloads.into_iter().map(|(_, wait)| wait.unwrap_or(self.facts.now));
                steps.into_iter().filter_map(time).chain(reloads).min()
            }
            _ => time(issuance::next(self.facts).map(drop)),
        }
    }

    fn next(&self, state: State, next_attempt: Option<Timestamp>) -> Option<String> {
        if state == State::Ok {
            return None;
        }
        let name = self.facts.name;
        let gate =
            self.declaration.and_then(|it| issuance::gate(self.facts, it)).filter(|_| state != State::Undelivered);
        let when = match (self.conditions.keeper.is_some_and(|keeper| keeper.daemon), next_attempt, gate) {
            (true, Some(at), _) => text::relative(at, self.facts.now),
            (_, _, Some(gate)) => format!("with the first `certkeeper renew` after {}", gate.until),
            _ => "with the next `certkeeper renew`".into(),
        };
        Some(match (state, self.facts.standing, &self.record().attempt) {
            (State::Retired, ..) => format!("it is not renewed; `certkeeper remove {name}` deletes its files"),
            _ if self.facts.pause().is_some() => match self.facts.pause()? {
                Some(until) => format!("it is left alone until {until}, or until `certkeeper resume {name}`"),
                None => format!("it is left alone until `certkeeper resume {name}`"),
            },
            _ if self.next_in_fleet(state).is_some() => self.next_in_fleet(state)?,
            (State::Partial | State::Waiting, ..) => {
                format!("what is missing is tried again {when}, and added by itself")
            }
            (State::Failing | State::Expired | State::AtRisk, ..) if self.declaration.is_some_and(|it| it.is_given) => {
                "a good pair in its `cert_file` and `key_file` is installed by itself".into()
            }
            (State::Renewing, ..) if self.closed_until().is_some() => {
                format!(
                    "its reload waits for the window at {}; `certkeeper deploy {name}` does it now",
                    self.closed_until()?
                )
            }
            (State::Failing, ..) if self.record().forced && self.current().is_some() => {
                format!("it is tried again {when}; `certkeeper renew --cancel {name}` gives the forced renewal up")
            }
            (_, Standing::SetAside { .. }, _) => "fix the file; `certkeeper check` shows every error".into(),
            (State::Failing, ..) if self.conditions.unchecked.contains_key(name) => {
                "it is checked again as soon as possible, and the other certificates do not wait for it".into()
            }
            (State::AtRisk, ..) => {
                format!("it is checked again {when}; after a fix, `certkeeper renew {name}` checks it at once")
            }
            (State::Undelivered, ..) => format!("the delivery is tried again {when}, with no new order"),
            (State::Renewing, _, None) => format!("{} is under way", self.owed.first()?.consumer),
            (State::Renewing | State::Pending, _, Some(attempt)) if self.is_worked_on() => {
                format!("revision {} is being requested from {}: {}", attempt.revision, attempt.issuer, attempt.reason)
            }
            (State::Pending, ..) if self.need?.is_renewal => {
                format!("`certkeeper renew --force {name}` ends the rollback")
            }
            (State::Pending, ..) => format!("it is requested {when}: {}", self.need?.reason),
            (_, _, Some(attempt)) if attempt.order.is_some() => format!("its order is resumed {when}"),
            _ => format!("it is tried again {when}"),
        })
    }

    /// The issuer of the current revision under its present name, or else the first choice.
    fn issuer(&self) -> Option<String> {
        let mut sources = self.declaration.into_iter().flat_map(|declaration| &declaration.sources);
        let source = sources.find(|source| self.current().is_none_or(|current| current.directory == source.directory));
        source.map(|source| &source.issuer).or(self.current().map(|current| &current.issuer)).cloned()
    }

    fn verified(&self) -> Option<bool> {
        let mut targets =
            self.declaration?.consumers.iter().filter(|(it, _)| matches!(it, Consumer::Verify(_))).peekable();
        targets.peek()?;
        let is_seen = |consumer: &Consumer| {
            self.owed.iter().all(|debt| debt.consumer != *consumer)
                && self.record().deliveries.get(consumer).is_some_and(|delivery| !delivery.stopped)
        };
        Some(targets.all(|(consumer, _)| is_seen(consumer)))
    }

    fn is_on_disk(&self) -> bool {
        let is_valid = self.record().usable().is_some_and(|current| current.not_after > self.facts.now);
        let is_checked = !self.conditions.unchecked.contains_key(self.facts.name);
        is_valid
            && is_checked
            && !self.owed.iter().any(|debt| matches!(debt.consumer, Consumer::Files | Consumer::Output(_)))
    }

    fn notes(&self) -> Vec<String> {
        let record = self.record();
        let mut notes = Vec::new();
        for (consumer, _) in record.deliveries.iter().filter(|(_, delivery)| delivery.stopped) {
            match consumer {
                Consumer::Service(name) => notes.push(format!("{name} was not running, and was left stopped")),
                Consumer::Verify(address) => notes.push(format!("unverified at {address}: its service is stopped")),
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
        if let Some(blind) = record.preflight.as_ref().map(|it| &it.blind).filter(|blind| !blind.is_empty()) {
            notes.push(format!(
                "cannot tell from this host whether it will renew, so these checks do not count: {}",
                text::some_of(blind, 4)
            ));
        }
        if self.current().is_some_and(|current| current.not_before.is_ahead_of(self.facts.now)) {
            notes.push("it is not valid yet by this host's clock, which is probably wrong".into());
        }
        notes
    }

    fn is_window_over(&self) -> bool {
        self.record().advice.as_ref().and_then(|it| it.window).is_some_and(|window| window.end <= self.facts.now)
    }

    /// An engine is working on an attempt that is not yet late.
    fn is_attempt_on_time(&self) -> bool {
        let allowed = self.record().lifetime().map_or(600 * SECOND, |life| (life / 10).clamp(2 * SECOND, 900 * SECOND));
        self.is_worked_on() && self.opened_at().is_some_and(|at| self.facts.now.since(at) < allowed)
    }

    fn with_cause(&self, error: String) -> String {
        match self.failing().and_then(|verdict| verdict.error) {
            Some(cause) => format!("{error}; {cause}"),
            None => error,
        }
    }

    fn is_worked_on(&self) -> bool {
        self.conditions.is_worked_on(self.facts.name)
    }

    fn unsaved_error(&self) -> Option<&str> {
        self.conditions.snags.get(self.facts.name).or(self.conditions.store_error.as_ref()).map(String::as_str)
    }

    fn trouble(&self) -> Option<&Trouble> {
        let is_needed = self.need.is_some_and(|need| need.at <= self.facts.now) || self.record().attempt.is_some();
        let failure = self.record().failure.as_ref().filter(|_| is_needed);
        failure.map(|failure| &failure.trouble).or_else(|| self.delivery_trouble())
    }

    fn delivery_trouble(&self) -> Option<&Trouble> {
        self.owed.iter().filter_map(|debt| delivery::trouble(self.record(), &debt.consumer)).min_by_key(|it| it.since)
    }

    fn current(&self) -> Option<&Issued> {
        self.record().current.as_ref()
    }

    fn record(&self) -> &Record {
        self.facts.record
    }
}
