//! What the checks conclude.

use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::config::Certificate;
use crate::model::preflight::Check;
use crate::model::text::one_line;
use crate::model::{CertificateName, Problem};

/// Room for an error with the last lines that a command printed.
const TEXT_LIMIT: usize = 2000;

/// The JSON of `doctor --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// No finding is an error.
    pub ok: bool,
    /// The worst first.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: Subject,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// What concerns all certificates, such as the state directory.
    Host,
    Issuer(String),
    Certificate(CertificateName),
}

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

impl Report {
    pub fn new(mut findings: Vec<Finding>) -> Self {
        findings.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        findings.dedup();

        let ok = !findings.iter().any(|finding| finding.verdict.is_error());
        Self { ok, findings }
    }
}

impl Finding {
    fn sort_key(&self) -> (Level, &Subject, &Verdict) {
        (self.verdict.level, &self.subject, &self.verdict)
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (certificate, issuer) = match &self.subject {
            Subject::Host => (None, None),
            Subject::Issuer(name) => (None, Some(name)),
            Subject::Certificate(name) => (Some(name), None),
        };

        let mut finding = serializer.serialize_struct("Finding", 6)?;
        finding.serialize_field("certificate", &certificate)?;
        finding.serialize_field("issuer", &issuer)?;
        finding.serialize_field("check", self.verdict.check.name())?;
        finding.serialize_field("level", self.verdict.level.name())?;
        finding.serialize_field("message", &self.verdict.message)?;
        finding.serialize_field("fix", &self.verdict.fix)?;
        finding.end()
    }
}

impl Subject {
    pub fn of(certificate: &Certificate) -> Self {
        Self::Certificate(certificate.name.clone())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("this host"),
            Self::Issuer(name) => write!(f, "issuer {name}"),
            Self::Certificate(name) => name.fmt(f),
        }
    }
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
