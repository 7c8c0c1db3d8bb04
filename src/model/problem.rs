//! An error as an operator reads it: what is wrong, and how to fix it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where an error ends up once no code needs to tell it from another. An error that code acts on is
/// an enum of its own, which converts to this.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Problem {
    pub what: String,
    pub fix: Option<String>,
}

impl Problem {
    pub fn new(what: impl fmt::Display) -> Self {
        Self {
            what: what.to_string(),
            fix: None,
        }
    }

    /// Several as one. Each fix stays beside its cause, so only a single one keeps its fields.
    pub fn join(mut problems: Vec<Self>) -> Option<Self> {
        if problems.len() <= 1 {
            return problems.pop();
        }

        let lines: Vec<_> = problems.iter().map(ToString::to_string).collect();
        Some(Self::new(lines.join("; ")))
    }

    #[must_use]
    pub fn with_fix(self, fix: impl fmt::Display) -> Self {
        Self {
            fix: Some(fix.to_string()),
            ..self
        }
    }

    /// Adds this fix, unless the cause has come with one of its own.
    #[must_use]
    pub fn or_fix(self, fix: impl fmt::Display) -> Self {
        if self.fix.is_some() {
            self
        } else {
            self.with_fix(fix)
        }
    }

    /// Says what was being done, before the cause. The fix stays.
    #[must_use]
    pub fn context(self, context: impl fmt::Display) -> Self {
        Self {
            what: format!("{context}: {}", self.what),
            ..self
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.fix {
            Some(fix) => write!(f, "{}; {fix}", self.what),
            None => f.write_str(&self.what),
        }
    }
}

impl std::error::Error for Problem {}
