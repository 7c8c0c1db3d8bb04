//! What the early warning has found out about a certificate's next renewal.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Revision, Timestamp, Wait};

/// Only the store has it. A lost store costs the baseline, until the next check takes a new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Preflight {
    /// From the last check until the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Wait>,
    /// The settings that the last check was made with.
    pub settings: Fingerprint,
    /// The revision that was current then.
    pub checked: Revision,
    /// Whether the CA has validated a name since `baseline` was taken.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_validated: bool,
    /// The revision that `baseline` was taken for.
    pub revision: Revision,
    /// The checks that passed on this host when the CA last validated. Sorted: a set would take a node of 280
    /// bytes for each certificate.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub baseline: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wrote_dns_at: Option<Timestamp>,
    /// By check.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub risks: BTreeMap<String, Risk>,
    /// The checks that cannot tell from this host. Sorted too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blind: Vec<String>,
    /// The pid file that each service was last found running by.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pid_files: BTreeMap<String, PathBuf>,
    /// Why its `web_server` will not answer the next challenge. Each inspection keeps it up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unrouted: Option<String>,
    /// What its import left to do, until a renewal has worked. Each inspection keeps it up to date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_do: Option<String>,
    /// The CA's last failed validation, until one succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Risk {
    pub message: String,
    pub fix: String,
    pub since: Timestamp,
    /// Until a second check has found it too, it may be a glitch.
    pub is_confirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub at: Timestamp,
    /// The revision that was asked for.
    pub revision: Revision,
    pub symptom: Symptom,
    pub error: String,
}

/// How a validation fails, in the terms that the CA's errors and our own test share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    NoAddress,
    NoConnection,
    WrongAnswer,
}

impl Symptom {
    pub fn of_problem(problem_type: &str) -> Option<Self> {
        match problem_type.strip_prefix("urn:ietf:params:acme:error:")? {
            "dns" => Some(Self::NoAddress),
            "connection" => Some(Self::NoConnection),
            "unauthorized" | "incorrectResponse" | "tls" => Some(Self::WrongAnswer),
            _ => None,
        }
    }
}

impl Preflight {
    /// The causes for which the next renewal is known to fail, each with its fix.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let confirmed = self.risks.values().filter(|risk| risk.is_confirmed);
        self.unrouted
            .iter()
            .chain(&self.to_do)
            .cloned()
            .chain(confirmed.map(|risk| format!("{}; {}", risk.message, risk.fix)))
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.risks
            .values()
            .filter(|risk| risk.is_confirmed)
            .map(|risk| risk.since)
            .min()
    }
}
