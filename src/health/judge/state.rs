//! Small checks run in order, and the first that fires gives the state and its reason.

use std::time::Duration;

use super::{Case, Verdict};
use crate::health::State;
use crate::model::extras::ExternalFiles;
use crate::model::{Issued, ReissueReason, Revision, TargetId, Timestamp, text};
use crate::plan::delivery::PendingDelivery;
use crate::plan::{ConfigStatus, delivery, issuance, optional, renewal};

const SECOND: Duration = Duration::from_secs(1);

impl Case<'_> {
    pub(super) fn verdict(&self) -> Verdict {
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
        checks
            .into_iter()
            .find_map(|check| check(self))
            .unwrap_or(Verdict::of(State::Ok))
    }

    fn retired(&self) -> Option<Verdict> {
        self.facts
            .config_status
            .is_retired()
            .then(|| Verdict::of(State::Retired))
    }

    fn revoked(&self) -> Option<Verdict> {
        let revision = self.current()?.revision;
        let at = *self.record().owned.revoked.get(&revision)?;
        Verdict::because(
            State::Revoked,
            self.with_cause(format!("revision {revision} is revoked")),
            Some(at),
        )
    }

    fn expired(&self) -> Option<Verdict> {
        let current = self
            .current()
            .filter(|current| current.not_after <= self.facts.now)?;
        let error = match current.not_after <= current.obtained_at {
            true => "it had expired when it arrived, so this host's clock is probably wrong".into(),
            false => format!("it expired at {}", current.not_after),
        };
        let since = self.trouble().map_or(current.not_after, |trouble| {
            trouble.since.min(current.not_after)
        });
        Verdict::because(State::Expired, self.with_cause(error), Some(since))
    }

    fn paused(&self) -> Option<Verdict> {
        self.facts.pause()?;
        let since = self.record().owned.pause.map(|pause| pause.since);
        let last = self
            .current()
            .map(|it| it.not_after - renewal::critical_before(self.declaration, it.lifetime()));
        match last.filter(|last| *last <= self.facts.now) {
            Some(last) => Verdict::because(
                State::Failing,
                "it is paused, and its renewal can wait no longer",
                Some(last),
            ),
            None => Some(Verdict {
                since,
                ..Verdict::of(State::Paused)
            }),
        }
    }

    fn failing(&self) -> Option<Verdict> {
        let failing = |error: String, since| Verdict::because(State::Failing, error, since);
        if let ConfigStatus::SetAside { error, .. } = self.facts.config_status {
            return failing(format!("its config file is set aside: {error}"), None);
        }
        if let Some(error) = self.conditions.unchecked.get(self.facts.name) {
            return failing(error.clone(), None);
        }
        if let Some(ending) = self.ending().or_else(|| self.not_received()) {
            return Some(ending);
        }
        let (record, now) = (self.record(), self.facts.now);
        let need = self
            .need
            .filter(|need| need.at <= now || record.attempt.is_some())?;
        match (
            &record.failure,
            issuance::gate(self.facts, self.declaration?),
        ) {
            (Some(failure), Some(gate)) if gate.reason.ends_with(&failure.retry.error) => {
                return failing(gate.reason, None);
            }
            (Some(failure), Some(gate)) => {
                return failing(format!("{}; {}", failure.retry.error, gate.reason), None);
            }
            (Some(failure), None) => return failing(failure.retry.error.clone(), None),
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
        if record.reissue_reason == Some(ReissueReason::KeyLost) {
            return failing("its private key is lost".into(), None);
        }
        if let Some(verdict) = self.cut_off(need) {
            return Some(verdict).filter(|verdict| verdict.state == State::Failing);
        }
        // A timer that runs twice a day may be half a day late, and still in good time.
        let grace = record.lifetime().map_or(600 * SECOND, |life| {
            (life / 10).clamp(2 * SECOND, 36 * 3600 * SECOND)
        });
        let began = record
            .attempt
            .as_ref()
            .map_or(need.at, |attempt| attempt.opened_at.min(need.at));
        let overdue = Some(began + grace).filter(|overdue| *overdue <= now)?;
        failing(
            format!(
                "it is overdue: issuance was due at {began} ({}), and has not finished",
                need.reason
            ),
            Some(overdue),
        )
    }

    fn waiting(&self) -> Option<Verdict> {
        let is_waiting =
            optional::choose(self.facts, self.declaration?) == optional::Choice::Nothing;
        (is_waiting && self.record().attempt.is_none()).then(|| Verdict::of(State::Waiting))
    }

    fn pending(&self) -> Option<Verdict> {
        let is_held_back = |current: &Issued| {
            self.declaration.is_some_and(|it| {
                it.difference(&current.directory, &current.request)
                    .is_some()
            })
        };
        let is_pending = self.need.is_some_and(|need| !need.is_renewal)
            || self.current().is_some_and(is_held_back);
        let error = self.delivery_trouble().map(|trouble| trouble.error.clone());
        is_pending.then_some(Verdict {
            state: State::Pending,
            error,
            since: None,
        })
    }

    fn undelivered(&self) -> Option<Verdict> {
        let first = self.owed.first()?;
        let record = self.record();
        let errors = self
            .owed
            .iter()
            .filter_map(|pending| delivery::trouble(record, &pending.target));
        let errors: Vec<&str> = errors
            .map(|trouble| trouble.error.as_str())
            .chain(self.unsaved_error())
            .take(5)
            .collect();
        if !errors.is_empty() {
            return Verdict::because(State::Undelivered, errors.join("; "), None);
        }
        if self.closed_until().is_some() {
            return None;
        }
        // After a lost store, nothing shows that the server's own certificate is still valid.
        let is_unknown = |pending: &PendingDelivery| {
            matches!(pending.target, TargetId::Service(_) | TargetId::Verify(_))
                && record.counter > Revision::PLACEHOLDER.next()
                && record
                    .deliveries
                    .get(&pending.target)
                    .is_none_or(|delivery| delivery.done.is_none())
        };
        if !self.is_worked_on() || self.owed.iter().any(is_unknown) {
            return Verdict::because(
                State::Undelivered,
                format!("{} is owed", first.target),
                Some(record.changed_at),
            );
        }
        if let Some(end) =
            delivery::in_use_until(record, &self.owed).filter(|end| *end <= self.facts.now)
        {
            let error = format!(
                "the certificate in use expired at {end}, and {} has not finished",
                first.target
            );
            return Verdict::because(State::Undelivered, error, Some(end));
        }
        // Room for a batch of reloads to gather, and for a slow reload.
        let overdue = self.openings().fold(record.changed_at, Timestamp::max)
            + (record.lifetime()? / 5).clamp(5 * SECOND, 300 * SECOND);
        let error = format!("{} is overdue", first.target);
        Verdict::because(State::Undelivered, error, Some(overdue))
            .filter(|_| overdue <= self.facts.now)
    }

    fn at_risk(&self) -> Option<Verdict> {
        if let Some(verdict) = self.need.and_then(|need| self.cut_off(need)) {
            return Some(verdict);
        }
        if let Some(ExternalFiles::Unfit(error)) = self
            .record()
            .external
            .as_ref()
            .filter(|_| self.current().is_some())
        {
            return Verdict::because(
                State::AtRisk,
                format!("the certificate in use stays, since its given files are unfit: {error}"),
                None,
            );
        }
        let preflight = self
            .record()
            .preflight
            .as_ref()
            .filter(|_| self.current().is_some())?;
        let warnings: Vec<_> = preflight.warnings().take(5).collect();
        let error = format!("its next renewal will fail: {}", warnings.join(". Also: "));
        Verdict::because(State::AtRisk, error, preflight.since()).filter(|_| !warnings.is_empty())
    }

    fn renewing(&self) -> Option<Verdict> {
        let is_under_way = self.opened_at().is_some() && self.is_worked_on();
        (is_under_way || !self.owed.is_empty()).then(|| Verdict::of(State::Renewing))
    }

    fn partial(&self) -> Option<Verdict> {
        let missing = text::some_of(optional::missing(self.declaration?, self.record()), 10);
        Verdict::because(
            State::Partial,
            format!("it is in place without {missing}"),
            self.record().dropped_at,
        )
        .filter(|_| !missing.is_empty())
    }

    /// Nobody but a person can renew a certificate that comes as a file.
    fn ending(&self) -> Option<Verdict> {
        let (declaration, current) = self
            .declaration
            .filter(|it| it.is_external)
            .zip(self.current())?;
        let since =
            Some(renewal::notice_at(declaration, current)).filter(|at| *at <= self.facts.now)?;
        let cause = match &self.record().external {
            Some(ExternalFiles::New(_)) => return None,
            Some(ExternalFiles::Unfit(error)) => error,
            None => "put a new pair into its `cert_file` and `key_file`",
        };
        Verdict::because(
            State::Failing,
            format!("it ends at {}; {cause}", current.not_after),
            Some(since),
        )
    }

    /// An engine is working on an attempt that is not yet late.
    fn is_attempt_on_time(&self) -> bool {
        let allowed = self.record().lifetime().map_or(600 * SECOND, |life| {
            (life / 10).clamp(2 * SECOND, 900 * SECOND)
        });
        self.is_worked_on()
            && self
                .opened_at()
                .is_some_and(|at| self.facts.now.since(at) < allowed)
    }

    fn with_cause(&self, error: String) -> String {
        match self.failing().and_then(|verdict| verdict.error) {
            Some(cause) => format!("{error}; {cause}"),
            None => error,
        }
    }

    fn unsaved_error(&self) -> Option<&str> {
        self.conditions
            .unsaved_errors
            .get(self.facts.name)
            .or(self.conditions.store_error.as_ref())
            .map(String::as_str)
    }
}
