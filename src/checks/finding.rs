//! What the checks conclude.

use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::config::Certificate;
use crate::model::CertificateName;
use crate::model::text::one_line;

/// Room for an error with the last lines that a command printed.
const TEXT_LIMIT: usize = 2000;

/// The JSON of `doctor --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// No finding is an error.
    pub ok: bool,
    /// Worst first.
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

/// Its texts are single printable lines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Verdict {
    pub level: Level,
    pub check: &'static str,
    pub message: String,
    /// `None` only if it is ok.
    pub fix: Option<String>,
}

/// Worst first.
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
        findings.sort_by(|a, b| {
            (a.verdict.level, &a.subject, &a.verdict).cmp(&(
                b.verdict.level,
                &b.subject,
                &b.verdict,
            ))
        });
        findings.dedup();
        Self {
            ok: findings
                .iter()
                .all(|finding| finding.verdict.level != Level::Error),
            findings,
        }
    }
}

impl Subject {
    pub fn of(certificate: &Certificate) -> Self {
        Self::Certificate(certificate.name.clone())
    }
}

impl Verdict {
    pub fn new(
        level: Level,
        check: &'static str,
        message: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Self {
        let fix = (level != Level::Ok).then(|| one_line(fix.as_ref(), TEXT_LIMIT));
        Self {
            level,
            check,
            message: one_line(message.as_ref(), TEXT_LIMIT),
            fix,
        }
    }

    pub fn ok(check: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(Level::Ok, check, message, "")
    }

    pub fn unknown(check: &'static str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Unknown, check, message, fix)
    }

    pub fn warning(check: &'static str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Warning, check, message, fix)
    }

    pub fn error(check: &'static str, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Level::Error, check, message, fix)
    }

    /// From an error of the layers below, which put their fix after a semicolon if they know one.
    pub fn failed(check: &'static str, error: &str, other_fix: &str) -> Self {
        let (message, fix) = error.split_once("; ").unwrap_or((error, other_fix));
        Self::error(check, message, fix)
    }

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
        finding.serialize_field("check", self.verdict.check)?;
        finding.serialize_field("level", self.verdict.level.name())?;
        finding.serialize_field("message", &self.verdict.message)?;
        finding.serialize_field("fix", &self.verdict.fix)?;
        finding.end()
    }
}
