//! The decisions: from what is declared, the stored facts and the time, to the next step and its reason.
//! Nothing here does I/O or reads a clock, so years of renewals can be simulated in seconds.

pub mod backoff;
pub mod blocker;
pub mod budget;
pub mod certificate_set;
pub mod command;
pub mod declaration;
pub mod delivery;
pub mod fleet;
pub mod forecast;
pub mod issuance;
pub mod keys;
pub mod optional;
pub mod order;
pub mod preflight;
pub mod reconcile;
pub mod renewal;
pub mod roots;

pub use declaration::{ConfigStatus, Declaration, Sharing, Source};

use crate::model::{CertificateName, Fingerprint, Limits, Record, RetryState, Timestamp};

/// Everything that a decision about one certificate rests on.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub name: &'a CertificateName,
    pub config_status: &'a ConfigStatus,
    pub record: &'a Record,
    pub limits: &'a Limits,
    pub now: Timestamp,
    pub options: PlanOptions,
}

/// Plan options: what a command, or the daemon's routine, wants beyond the ordinary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PlanOptions {
    /// A pass tries each thing once: no back-off that begins during it ends during it.
    pub once: bool,
    pub ignore_budget: bool,
    /// Look again at addresses that were already seen serving it.
    pub recheck: bool,
    /// Ask for renewal information as soon as the CA allows, without our own lower bound.
    pub renewal_info: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next<T> {
    Do(T),
    /// Nothing until then.
    At(Timestamp),
    Nothing,
}

/// When something may be done. Of two, the later is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    Now,
    At(Timestamp),
    Never,
}

impl<T> Next<T> {
    /// A step that is ready, the first one's if both are; otherwise the earlier time.
    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Do(_) => self,
            Self::Nothing => other(),
            Self::At(time) => match other() {
                Self::At(other) => Self::At(time.min(other)),
                Self::Nothing => Self::At(time),
                step => step,
            },
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Next<U> {
        match self {
            Self::Do(step) => Next::Do(convert(step)),
            Self::At(time) => Next::At(time),
            Self::Nothing => Next::Nothing,
        }
    }

    pub fn after(wait: Option<Timestamp>, step: impl FnOnce() -> T) -> Self {
        wait.map_or_else(|| Self::Do(step()), Self::At)
    }
}

impl Facts<'_> {
    /// When the pause ends, if it is paused.
    pub fn pause(&self) -> Option<Option<Timestamp>> {
        self.record
            .owned
            .pause
            .map(|pause| pause.until)
            .filter(|until| until.is_none_or(|until| until > self.now))
    }

    /// For what is done again and again. A command's pass does it once.
    pub fn after_pause(&self, pause: crate::model::Wait) -> Next<()> {
        match pause.until > pause.since && self.options.once {
            true => Next::Nothing,
            false => Next::after(pause.end(self.now), || ()),
        }
    }

    /// When the back-off after `trouble` ends; `None` if it has, or if what failed has changed since.
    pub fn backoff(&self, trouble: Option<&RetryState>, about: Fingerprint) -> Option<Timestamp> {
        let trouble =
            trouble.filter(|trouble| trouble.inputs == about && !trouble.is_backoff_cleared())?;
        if self.options.once {
            Some(Timestamp::MAX)
        } else {
            trouble.wait.end(self.now)
        }
    }
}

#[cfg(test)]
pub mod tests;
