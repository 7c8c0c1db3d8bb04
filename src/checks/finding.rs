//! What the checks conclude.

use std::fmt;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::config::Certificate;
use crate::model::CertificateName;
pub use crate::model::preflight::{Level, Verdict};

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
