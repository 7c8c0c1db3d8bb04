//! The verdicts that only a shared certificate can have.

use super::{Case, Verdict};
use crate::health::State;
use crate::model::Timestamp;
use crate::plan::issuance::Need;
use crate::plan::{fleet, renewal};

impl Case<'_> {
    /// When the open attempt began, on this host or another.
    pub(super) fn opened_at(&self) -> Option<Timestamp> {
        let (own, theirs) = (
            self.record().attempt.as_ref(),
            self.record()
                .fleet
                .as_ref()
                .and_then(|it| it.attempt.as_ref()),
        );
        own.map(|attempt| attempt.opened_at).or(theirs
            .filter(|_| self.link_error().is_none())
            .map(|it| it.opened_at))
    }

    /// A host that only receives cannot tell why no newer one comes.
    pub(super) fn not_received(&self) -> Option<Verdict> {
        let (declaration, current) = self
            .declaration
            .filter(|it| it.receives())
            .zip(self.current())?;
        let since =
            current.not_after - renewal::critical_before(Some(declaration), current.lifetime());
        let cause = self.link_error().map_or(
            "`certkeeper fleet` shows the hosts that could order it".into(),
            cut_off,
        );
        let error = format!(
            "it ends at {}, and the fleet has brought no newer one; {cause}",
            current.not_after
        );
        Verdict::because(State::Failing, error, Some(since)).filter(|_| since <= self.facts.now)
    }

    /// An order that waits for etcd. It is only at risk while there is time, so that not every host fails at once.
    pub(super) fn cut_off(&self, need: Need) -> Option<Verdict> {
        let (declaration, now) = (
            self.declaration.filter(|_| need.at <= self.facts.now)?,
            self.facts.now,
        );
        let (error, alone_at) = (
            cut_off(self.link_error()?),
            fleet::alone_at(self.facts, declaration),
        );
        if alone_at.is_some_and(|at| at <= now) && self.record().attempt.is_some() {
            return None;
        }
        let last = self
            .current()
            .map(|it| it.not_after - renewal::critical_before(Some(declaration), it.lifetime()));
        let has_time =
            need.is_renewal && (alone_at.is_some() || last.is_some_and(|last| last > now));
        let state = if has_time {
            State::AtRisk
        } else {
            State::Failing
        };
        Verdict::because(
            state,
            format!("it needs an order ({}), but {error}", need.reason),
            None,
        )
    }

    pub(super) fn next_in_fleet(&self, state: State) -> Option<String> {
        let declaration = self.declaration.filter(|it| it.sharing.is_some())?;
        let is_issuing = self.need?.at <= self.facts.now || self.not_received().is_some();
        if state == State::Undelivered || !is_issuing || self.record().attempt.is_some() {
            return None;
        }
        let begun = self
            .record()
            .fleet
            .as_ref()
            .and_then(|fleet| fleet.attempt.as_ref());
        match (
            self.link_error(),
            fleet::alone_at(self.facts, declaration),
            begun,
        ) {
            (Some(_), Some(at), _) if at > self.facts.now => Some(format!(
                "it is ordered when etcd is back, or by this host alone from {at}"
            )),
            (Some(_), None, _) => {
                Some("it comes when this host is connected to its fleet again".into())
            }
            (None, _, Some(begun)) => Some(format!("{} is ordering it for the fleet", begun.host)),
            _ => declaration
                .receives()
                .then(|| "it is fetched as soon as another host of the fleet has it".into()),
        }
    }

    fn link_error(&self) -> Option<&str> {
        self.conditions
            .fleet
            .as_ref()
            .filter(|_| self.declaration.is_some_and(|it| it.sharing.is_some()))?
            .error
            .as_deref()
    }
}

fn cut_off(error: &str) -> String {
    format!("this host is cut off from its fleet: {error}")
}
