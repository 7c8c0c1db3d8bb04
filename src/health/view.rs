//! The facts that health is judged from. They are stored as `status.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{CertificateName, Limits, Record, Revocations, Timestamp};
use crate::plan::ConfigStatus;
use crate::store::files::snapshot::ByCertificate;

/// The facts about a host at one moment. It holds no verdict, so it cannot go stale unnoticed:
/// whoever reads it judges it by their own clock.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct View {
    pub certificates: BTreeMap<CertificateName, CertificateFacts>,
    pub limits: Arc<Limits>,
    #[serde(default)]
    pub revocations: Arc<Revocations>,
    pub conditions: Conditions,
}

impl ByCertificate for View {
    type Entry = CertificateFacts;

    fn entries(&mut self) -> &mut BTreeMap<CertificateName, CertificateFacts> {
        &mut self.certificates
    }
}

/// The facts about one certificate.
#[derive(Clone, Debug, Hash, Serialize, Deserialize)]
pub struct CertificateFacts {
    #[serde(rename = "standing")]
    pub config_status: ConfigStatus,
    pub record: Arc<Record>,
}

/// The facts that no record holds.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// Who is running the engine, if anyone.
    pub keeper: Option<Keeper>,
    /// When an engine last looked after the certificates.
    pub looked_at: Option<Timestamp>,
    pub config_errors: Vec<String>,
    /// Why nothing can be stored at the moment.
    pub store_error: Option<String>,
    /// What is broken besides, by topic, such as an `after` command that is pending. Any of these
    /// makes the host unhealthy.
    pub errors: BTreeMap<String, String>,
    pub warnings: BTreeMap<String, String>,
    /// The errors of jobs that failed, and could not even store that.
    #[serde(rename = "snags")]
    pub unsaved_errors: BTreeMap<CertificateName, String>,
    /// The certificates whose files could not be checked, or whose work is stuck, and why. None
    /// of them is healthy.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unchecked: BTreeMap<CertificateName, String>,
    /// The retired certificates whose files a running server still names. `errors` says where.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub still_named: BTreeSet<CertificateName>,
    /// The certificates that a one-shot keeper works on. `None` is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Arc<BTreeSet<CertificateName>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetHealth>,
}

impl Conditions {
    pub(super) fn has_daemon(&self) -> bool {
        self.keeper.is_some_and(|keeper| keeper.daemon)
    }

    /// Whether an engine is running that would carry out what this certificate needs.
    pub(super) fn is_worked_on(&self, name: &CertificateName) -> bool {
        self.keeper.is_some() && self.scope.as_ref().is_none_or(|scope| scope.contains(name))
    }
}

/// The process that runs the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Keeper {
    pub pid: u32,
    pub daemon: bool,
}

/// How this host stands in its fleet.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct FleetHealth {
    pub name: String,
    pub host: String,
    pub connected: bool,
    /// Why this host is cut off.
    pub error: Option<String>,
    /// This and the next two count hosts, as last seen from here.
    pub hosts: usize,
    pub running: usize,
    pub lagging: usize,
}
