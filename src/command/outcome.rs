//! What a command gets back from the owner of the state.

use serde::{Deserialize, Serialize};

use super::CommandError;
use crate::health::{Health, Report};
use crate::issuer::acme::AccountSummary;
use crate::jobs::Messages;
use crate::model::{CertificateName, Event, Fingerprint, Issued, Problem, Revision};
use crate::store::db::Export;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandOutcome {
    pub usage: Usage,
    /// For standard output.
    pub lines: Vec<String>,
    /// What is not in place. Any of these makes the command fail.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// The health of the certificates that the request concerned.
    pub report: Option<Report>,
    /// The certificates in `report` that got a new revision.
    pub renewed: Vec<CertificateName>,
    pub listing: Option<Listing>,
    /// The answer to `Request::InUse`.
    pub in_use: Vec<InUse>,
    /// The other sections whose certificates a `revoke` has concerned.
    pub revoked_too: Vec<CertificateName>,
}

/// A certificate that is current, that a target holds, or that the fleet has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InUse {
    /// `None` if only the fleet has it.
    pub revision: Option<Revision>,
    pub fingerprint: Fingerprint,
    pub serial: String,
}

/// Whether a command could be taken at all. It tells exit code 2 from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    #[default]
    Valid,
    /// The request made no sense, or the main config file is bad. Nothing was changed.
    Misuse,
}

impl CommandOutcome {
    /// A success with one line to print.
    pub fn line(line: impl Into<String>) -> Self {
        Self::lines(vec![line.into()])
    }

    pub fn lines(lines: Vec<String>) -> Self {
        Self {
            lines,
            ..Self::default()
        }
    }

    pub fn failure(problem: impl Into<Problem>) -> Self {
        Self {
            problems: vec![problem.into()],
            ..Self::default()
        }
    }

    pub fn misuse(problem: impl Into<Problem>) -> Self {
        Self::misuses(vec![problem.into()])
    }

    pub fn misuses(problems: Vec<Problem>) -> Self {
        Self {
            usage: Usage::Misuse,
            problems,
            ..Self::default()
        }
    }

    pub fn is_misuse(&self) -> bool {
        self.usage == Usage::Misuse
    }

    /// The certificates in `report`.
    pub fn certificates(&self) -> &[Health] {
        match &self.report {
            Some(report) => &report.certificates,
            None => &[],
        }
    }

    pub fn health_of(&self, name: &CertificateName) -> Option<&Health> {
        self.certificates()
            .iter()
            .find(|health| health.name == *name)
    }

    /// Adds what a later step has to say.
    pub fn append(&mut self, later: Self) {
        self.lines.extend(later.lines);
        self.problems.extend(later.problems);
        self.in_use.extend(later.in_use);
        self.revoked_too.extend(later.revoked_too);
        for warning in later.warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// For a step after which a command goes on, unless its request was refused.
    pub fn unless_misuse(self) -> Result<Self, CommandError> {
        if self.is_misuse() {
            return Err(CommandError::of(&self));
        }
        Ok(self)
    }

    /// For a step without which a command cannot go on.
    pub fn require_success(&self) -> Result<(), CommandError> {
        if self.problems.is_empty() {
            return Ok(());
        }
        Err(CommandError::of(self))
    }
}

impl From<Messages> for CommandOutcome {
    fn from(messages: Messages) -> Self {
        Self {
            lines: messages.lines,
            problems: messages.problems,
            ..Self::default()
        }
    }
}

impl From<Listing> for CommandOutcome {
    fn from(listing: Listing) -> Self {
        Self {
            listing: Some(listing),
            ..Self::default()
        }
    }
}

impl From<Report> for CommandOutcome {
    fn from(report: Report) -> Self {
        Self {
            report: Some(report),
            ..Self::default()
        }
    }
}

/// The data that a request asked to see. The command decides how to print it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    Files(Files),
    History(History),
    HostHistory(Vec<(CertificateName, Event)>),
    Account(AccountSummary),
    ExportPage(Export),
}

/// How many of a command's certificates are done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    /// The revisions that are kept, oldest first.
    pub revisions: Vec<Issued>,
    pub current: Revision,
    pub events: Vec<Event>,
}

/// The JSON of `files --json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    pub files: Vec<OwnedFile>,
    pub leftovers: Vec<Leftover>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OwnedFile {
    pub path: String,
    pub owner: String,
}

/// Something outside the state directory that could not be cleaned up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leftover {
    pub owner: String,
    pub what: String,
    pub error: String,
    pub fix: String,
}
