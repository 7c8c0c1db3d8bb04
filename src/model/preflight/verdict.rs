//! What one check concludes.

use super::{Check, Symptom};
use crate::model::text::one_line;
use crate::model::{Identifier, Problem};

/// Room for an error with the last lines that a command printed.
const TEXT_LIMIT: usize = 2000;

/// The result of one check. Its texts are single printable lines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Verdict {
    pub level: Level,
    pub check: Check,
    pub message: String,
    /// `None` only if it is ok.
    pub fix: Option<String>,
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// A renewal or its delivery will fail.
    Error,
    /// It may fail.
    Warning,
    /// It cannot be told from this host, or by this user.
    Unknown,
    Ok,
}

#[derive(Clone)]
pub struct CheckResult {
    pub verdict: Verdict,
    /// Which of a certificate's names it is about.
    pub name: Option<Identifier>,
    /// How the CA's validation would fail, if the verdict is a failure.
    pub symptom: Option<Symptom>,
}

impl Verdict {
    /// With `Level::Ok`, the fix is left out.
    pub fn new(level: Level, check: Check, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let fix = match level {
            Level::Ok => None,
            _ => Some(one_line(fix.as_ref(), TEXT_LIMIT)),
        };
        Self {
            level,
            check,
            message: one_line(message.as_ref(), TEXT_LIMIT),
            fix,
        }
    }

    pub fn ok(check: Check, message: impl AsRef<str>) -> Self {
        Self::new(Level::Ok, check, message, "")
    }

    pub fn unknown(check: Check, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Unknown, check, message, fix)
    }

    pub fn warning(check: Check, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Warning, check, message, fix)
    }

    pub fn error(check: Check, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Error, check, message, fix)
    }

    /// An error, with the problem's own fix if it has one.
    pub fn failed(check: Check, problem: Problem, default_fix: &str) -> Self {
        let fix = problem.fix.as_deref().unwrap_or(default_fix);
        Self::error(check, &problem.what, fix)
    }

    pub fn is_ok(&self) -> bool {
        self.level == Level::Ok
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }

    /// Makes it no worse than `level`.
    pub fn at_worst(self, level: Level) -> Self {
        Self {
            level: self.level.max(level),
            ..self
        }
    }
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Unknown => "unknown",
            Self::Ok => "ok",
        }
    }

    pub fn error_or_warning(is_error: bool) -> Self {
        if is_error { Self::Error } else { Self::Warning }
    }
}
