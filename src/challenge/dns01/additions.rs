//! What became of the records that this process tried to add, so that one which never existed is no leftover.

use std::collections::HashMap;
use std::sync::Mutex;

use super::Txt;
use crate::model::Problem;
use crate::os::sync::locked;

/// Why a provider did not make a change.
#[derive(Debug)]
pub enum ChangeError {
    /// Nothing was changed: the provider said no, or a secret or setting is missing.
    Refused(String),
    /// The change may have been made all the same.
    Failed(String),
}

impl From<Problem> for ChangeError {
    fn from(problem: Problem) -> Self {
        problem.to_string().into()
    }
}

impl From<String> for ChangeError {
    fn from(reason: String) -> Self {
        Self::Failed(reason)
    }
}

impl ChangeError {
    pub fn map(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Refused(reason) => Self::Refused(reword(reason)),
            Self::Failed(reason) => Self::Failed(reword(reason)),
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::Refused(reason) | Self::Failed(reason)) = self;
        reason
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Added,
    Failed,
    Refused,
}

#[derive(Default)]
pub struct Additions {
    /// By name and value, until the record is removed.
    records: Mutex<HashMap<(String, String), Outcome>>,
    /// The latest of each section.
    sections: Mutex<HashMap<String, Outcome>>,
}

impl Additions {
    pub fn note<T>(&self, txt: Txt<'_>, result: &Result<T, ChangeError>) {
        let outcome = match result {
            Ok(_) => Outcome::Added,
            Err(ChangeError::Failed(_)) => Outcome::Failed,
            Err(ChangeError::Refused(_)) => Outcome::Refused,
        };
        locked(&self.sections).insert(txt.dns.name.clone(), outcome);
        let mut records = locked(&self.records);
        // A later refusal does not undo what an earlier try may have added.
        let known = records.entry(key(txt)).or_insert(outcome);
        if *known == Outcome::Refused || outcome == Outcome::Added {
            *known = outcome;
        }
    }

    /// An order stops at the first record that fails, so one that was never tried goes by its section.
    pub fn of_record(&self, txt: Txt<'_>) -> Option<Outcome> {
        let own = locked(&self.records).get(&key(txt)).copied();
        own.or_else(|| self.of_section(&txt.dns.name))
    }

    pub fn of_section(&self, name: &str) -> Option<Outcome> {
        locked(&self.sections).get(name).copied()
    }

    pub fn forget(&self, txt: Txt<'_>) {
        locked(&self.records).remove(&key(txt));
    }
}

fn key(txt: Txt<'_>) -> (String, String) {
    (txt.fqdn.to_owned(), txt.value.to_owned())
}
