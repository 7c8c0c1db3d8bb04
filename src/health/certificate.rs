//! The verdict on one certificate. Its JSON is that of `status --json`, so fields are only ever
//! added.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::targets::TargetHealth;
use crate::model::{CertificateName, Identifier, KeyType, Revision, Timestamp, rfc3339};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub name: CertificateName,
    pub state: HealthState,
    pub severity: Severity,
    pub revision: Revision,
    pub names: Vec<Identifier>,
    pub issuer: Option<String>,
    pub key_type: Option<KeyType>,
    pub serial: Option<String>,
    #[serde(with = "rfc3339")]
    pub not_before: Option<Timestamp>,
    #[serde(with = "rfc3339")]
    pub not_after: Option<Timestamp>,
    /// The end of the oldest certificate that a target holds.
    #[serde(with = "rfc3339")]
    pub in_use_until: Option<Timestamp>,
    #[serde(with = "rfc3339")]
    pub renew_at: Option<Timestamp>,
    /// Failures in a row.
    pub failures: u32,
    pub failures_total: u64,
    /// When it stopped being healthy, as far as the stored facts tell.
    #[serde(with = "rfc3339")]
    pub since: Option<Timestamp>,
    #[serde(with = "rfc3339")]
    pub next_attempt: Option<Timestamp>,
    pub error: Option<String>,
    /// What happens next, in words.
    pub next: Option<String>,
    /// The CA's page on why it chose its renewal window.
    pub explanation_url: Option<String>,
    /// Whether it was seen at every address, declared or found. `None` without any.
    pub verified: Option<bool>,
    /// Whether the real certificate and all its outputs are on disk. `wait` waits for this.
    pub on_disk: bool,
    /// Whether every output, hook, service and address has had the current revision.
    pub delivered: bool,
    pub notes: Vec<String>,
    /// The optional names that it lacks.
    #[serde(default)]
    pub missing_names: Vec<Identifier>,
    #[serde(default)]
    pub targets: Vec<TargetHealth>,
    #[serde(default, flatten)]
    pub details: Details,
}

impl Health {
    pub fn lifetime(&self) -> Option<Duration> {
        Some(self.not_after?.since(self.not_before?))
    }

    pub fn is_retired(&self) -> bool {
        self.state == HealthState::Retired
    }

    /// Why it is in its state, or else what happens next.
    pub fn explanation(&self) -> Option<&str> {
        self.error.as_deref().or(self.next.as_deref())
    }
}

/// The facts that change no verdict. `status NAME` shows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// This and the next are of the current revision, whatever is declared.
    pub current_names: Vec<Identifier>,
    pub current_issuer: Option<String>,
    /// Whether the current revision is what the config asks for.
    pub as_declared: bool,
    pub staging: bool,
    /// Whether it is the fleet's.
    pub shared: bool,
    pub services: Vec<String>,
    pub outputs: Vec<String>,
    #[serde(with = "rfc3339")]
    pub last_seen: Option<Timestamp>,
    /// When an optional name was taken off it.
    #[serde(with = "rfc3339")]
    pub dropped_at: Option<Timestamp>,
    /// Present if its files could not be inspected in time for this answer.
    pub stale: Option<Stale>,
}

/// Says that a verdict rests on an earlier inspection.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stale {
    /// `None` if none has ended since the daemon started.
    #[serde(with = "rfc3339")]
    pub inspected_at: Option<Timestamp>,
}

/// `status` lists and counts certificates in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthState {
    /// It has left the config.
    Retired,
    Revoked,
    Expired,
    /// Its issuance fails or is overdue, or it cannot be looked after.
    Failing,
    /// What the config asks for has not been issued yet.
    Pending,
    /// It is issued, but a target does not have it.
    Undelivered,
    /// A renewal or a delivery is under way, and on time.
    Renewing,
    Ok,
    /// Valid and delivered, but its next renewal is known to fail.
    #[serde(rename = "at-risk")]
    AtRisk,
    Paused,
    /// It is in place without some of its optional names.
    Partial,
    /// All of its names are optional, and none can be validated yet.
    Waiting,
}

impl HealthState {
    pub fn is_healthy(self) -> bool {
        matches!(
            self,
            Self::Ok | Self::Renewing | Self::Paused | Self::Partial | Self::Waiting
        )
    }
}

impl fmt::Display for HealthState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Retired => "retired",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Failing => "failing",
            Self::Pending => "pending",
            Self::Undelivered => "undelivered",
            Self::Renewing => "renewing",
            Self::Ok => "ok",
            Self::AtRisk => "at-risk",
            Self::Paused => "paused",
            Self::Partial => "partial",
            Self::Waiting => "waiting",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    Critical,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Critical => "critical",
        })
    }
}
