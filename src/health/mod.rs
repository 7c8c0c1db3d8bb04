//! The one function from the stored facts and the clock to a certificate's health.
//! `status`, exit codes, metrics and alerts all come from it.

mod details;
mod judge;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use report::{Details, FleetHealth, Health, Report, Severity, State};
use serde::{Deserialize, Serialize};

use crate::model::{CertificateName, Limits, Record, Timestamp};
use crate::plan::{ConfigStatus, Facts, PlanOptions};
use crate::store::files::snapshot::ByCertificate;

/// The facts about a host at one moment. It holds no verdict, so it cannot go stale unnoticed:
/// whoever reads it judges it by their own clock.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct View {
    pub certificates: BTreeMap<CertificateName, Entry>,
    pub limits: Arc<Limits>,
    pub conditions: Conditions,
}

impl ByCertificate for View {
    type Entry = Entry;

    fn entries(&mut self) -> &mut BTreeMap<CertificateName, Entry> {
        &mut self.certificates
    }
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct Entry {
    #[serde(rename = "standing")]
    pub config_status: ConfigStatus,
    pub record: Arc<Record>,
}

/// What concerns the host as a whole.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// Who is running the engine, if anyone.
    pub keeper: Option<Keeper>,
    /// When an engine last looked at the certificates.
    pub looked_at: Option<Timestamp>,
    pub config_errors: Vec<String>,
    /// Why nothing can be stored at the moment.
    pub store_error: Option<String>,
    /// What is broken besides, by its subject, such as an `after` command that is owed. Any makes the host unhealthy.
    pub errors: BTreeMap<String, String>,
    pub warnings: BTreeMap<String, String>,
    /// Unsaved errors: steps that failed and could not even store that.
    #[serde(rename = "snags")]
    pub unsaved_errors: BTreeMap<CertificateName, String>,
    /// Certificates whose files could not be checked, or whose work is stuck, and why. None of them is healthy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unchecked: BTreeMap<CertificateName, String>,
    /// The certificates that a one-shot keeper works on. `None` is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Arc<BTreeSet<CertificateName>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetHealth>,
}

impl Conditions {
    /// Whether an engine is running that would carry out what this certificate needs.
    fn is_worked_on(&self, name: &CertificateName) -> bool {
        self.keeper.is_some() && self.scope.as_ref().is_none_or(|scope| scope.contains(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keeper {
    pub pid: u32,
    pub daemon: bool,
}

impl View {
    pub fn report(&self, now: Timestamp) -> Report {
        let judge = |(
            name,
            Entry {
                config_status,
                record,
            },
        ): (&CertificateName, &Entry)| {
            let facts = Facts {
                name,
                config_status,
                record,
                limits: &self.limits,
                now,
                options: PlanOptions::default(),
            };
            judge::certificate(&facts, &self.conditions)
        };
        Report::new(
            self.certificates.iter().map(judge).collect(),
            &self.conditions,
            now,
        )
    }
}

#[cfg(test)]
mod tests;
