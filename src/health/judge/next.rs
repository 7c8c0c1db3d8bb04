//! What happens next to a certificate that is not ok, and when.

use super::Case;
use crate::health::State;
use crate::model::{Timestamp, text};
use crate::plan::{ConfigStatus, Next, delivery, issuance, optional};

impl Case<'_> {
    /// When the next step of what is wrong is tried.
    pub(super) fn next_attempt(&self, state: State) -> Option<Timestamp> {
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
            State::AtRisk => Some(
                self.record()
                    .preflight
                    .as_ref()?
                    .pause?
                    .end(self.facts.now)
                    .unwrap_or(self.facts.now),
            ),
            State::Undelivered => {
                let plan = delivery::next(self.facts);
                let steps = [
                    plan.files.map(drop),
                    plan.hook.map(drop),
                    plan.verify.map(drop),
                ];
                let reloads = plan
                    .reloads
                    .into_iter()
                    .map(|(_, wait)| wait.unwrap_or(self.facts.now));
                steps.into_iter().filter_map(time).chain(reloads).min()
            }
            _ => time(issuance::next(self.facts).map(drop)),
        }
    }

    pub(super) fn next(&self, state: State, next_attempt: Option<Timestamp>) -> Option<String> {
        if state == State::Ok {
            return None;
        }
        let name = self.facts.name;
        let gate = self
            .declaration
            .and_then(|it| issuance::gate(self.facts, it))
            .filter(|_| state != State::Undelivered);
        let when = match (
            self.conditions.keeper.is_some_and(|keeper| keeper.daemon),
            next_attempt,
            gate,
        ) {
            (true, Some(at), _) => text::relative(at, self.facts.now),
            (_, _, Some(gate)) => format!("with the first `certkeeper renew` after {}", gate.until),
            _ => "with the next `certkeeper renew`".into(),
        };
        Some(match (state, self.facts.config_status, &self.record().attempt) {
            (State::Retired, ..) => format!("it is not renewed; `certkeeper remove {name}` deletes its files"),
            _ if self.facts.pause().is_some() => match self.facts.pause()? {
                Some(until) => format!("it is left alone until {until}, or until `certkeeper resume {name}`"),
                None => format!("it is left alone until `certkeeper resume {name}`"),
            },
            _ if self.next_in_fleet(state).is_some() => self.next_in_fleet(state)?,
            (State::Partial | State::Waiting, ..) => {
                format!("what is missing is tried again {when}, and added by itself")
            }
            (State::Failing | State::Expired | State::AtRisk, ..)
                if self.declaration.is_some_and(|it| it.is_external) =>
            {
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
            (_, ConfigStatus::SetAside { .. }, _) => "fix the file; `certkeeper check` shows every error".into(),
            (State::Failing, ..) if self.conditions.unchecked.contains_key(name) => {
                "it is checked again as soon as possible, and the other certificates do not wait for it".into()
            }
            (State::AtRisk, ..) => {
                format!("it is checked again {when}; after a fix, `certkeeper renew {name}` checks it at once")
            }
            (State::Undelivered, ..) => format!("the delivery is tried again {when}, with no new order"),
            (State::Renewing, _, None) => format!("{} is under way", self.owed.first()?.target),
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
}
