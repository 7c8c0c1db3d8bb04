//! The verdicts. Their JSON is that of `status --json`, so fields are only ever added.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Conditions;
use crate::model::{CertificateName, Identifier, KeyType, Revision, Timestamp, rfc3339, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The config is good, a certificate is declared, and every declared one is `ok` or `renewing`.
    pub healthy: bool,
    pub severity: Severity,
    pub config_valid: bool,
    /// Whether a daemon is running.
    pub daemon: bool,
    /// Whether a daemon, or a recent `renew`, is looking after the certificates.
    pub attended: bool,
    #[serde(with = "rfc3339")]
    pub last_run: Option<Timestamp>,
    /// What is wrong with the host as a whole, config errors included.
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    /// Only while a daemon runs on a host with `[fleet]`, and for the command that joined it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetHealth>,
    pub certificates: Vec<Health>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct FleetHealth {
    pub name: String,
    pub host: String,
    pub connected: bool,
    /// Why this host is cut off.
    pub error: Option<String>,
    /// These count hosts, as last seen from here.
    pub hosts: usize,
    pub running: usize,
    pub lagging: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub name: CertificateName,
    pub state: State,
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
    /// The end of the oldest revision that a service still has.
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
    /// Whether it was seen at every `verify` address. `None` without any.
    pub verified: Option<bool>,
    /// Whether the real certificate and all its outputs are on disk, which is what `wait` waits for.
    pub on_disk: bool,
    /// Whether every output, hook, service and address has had the current revision.
    pub delivered: bool,
    pub notes: Vec<String>,
    /// The optional names that it lacks.
    #[serde(default)]
    pub missing_names: Vec<Identifier>,
    #[serde(default, flatten)]
    pub details: Details,
}

/// What `status NAME` adds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// These two are of the current revision, whatever is declared.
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
}

/// The first that fits is the one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Retired,
    Revoked,
    Expired,
    Failing,
    Pending,
    Undelivered,
    Renewing,
    Ok,
    /// Valid and delivered, but its next renewal is known to fail.
    #[serde(rename = "at-risk")]
    AtRisk,
    Paused,
    Partial,
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    Critical,
}

impl Report {
    pub(super) fn new(certificates: Vec<Health>, conditions: &Conditions, now: Timestamp) -> Self {
        let declared = || {
            certificates
                .iter()
                .filter(|health| health.state != State::Retired)
        };
        let mut errors = conditions.config_errors.clone();
        errors.extend(
            conditions
                .store_error
                .iter()
                .chain(conditions.errors.values())
                .cloned(),
        );

        // A timer that runs twice a day is enough for long lifetimes, and far too little for short ones.
        let shortest = declared().filter_map(Health::lifetime).min();
        let recent = shortest
            .map_or(Duration::MAX, |life| life / 4)
            .min(Duration::from_secs(2 * 86_400));
        let daemon = conditions.keeper.is_some_and(|keeper| keeper.daemon);
        let idle = conditions.looked_at.map(|at| now.since(at));
        let attended = daemon || idle.is_some_and(|idle| idle < recent);
        let mut warnings: Vec<String> = conditions.warnings.values().cloned().collect();
        if declared().next().is_some() && !attended {
            let last = conditions.looked_at.map_or("has never run".into(), |at| {
                format!("last ran {}", text::relative(at, now))
            });
            // At this pace, a certificate would expire between two runs.
            let is_too_long = declared()
                .filter_map(Health::renewal_margin)
                .any(|margin| idle > Some(margin));
            (if is_too_long { &mut errors } else { &mut warnings }).push(format!(
                "nothing is looking after these certificates: no daemon is running, and `renew` {last}; \
                 start `certkeeper run`, or run `certkeeper renew` from a timer"
            ));
        }
        let healthy = errors.is_empty()
            && declared().next().is_some()
            && declared().all(|it| it.state.is_healthy());
        let least = if healthy {
            Severity::Ok
        } else {
            Severity::Warning
        };
        Self {
            healthy,
            severity: declared()
                .map(|health| health.severity)
                .fold(least, Severity::max),
            config_valid: conditions.config_errors.is_empty(),
            daemon,
            attended,
            last_run: conditions.looked_at,
            errors,
            warnings,
            fleet: conditions
                .fleet
                .clone()
                .filter(|_| conditions.keeper.is_some()),
            certificates,
        }
    }

    /// "1 failing, 3 ok", worst first.
    /// Whether all that is served is in order. A warning about a later renewal takes no host out of service.
    pub fn is_in_service(&self) -> bool {
        let is_fine = |health: &Health| {
            health.state.is_healthy() || matches!(health.state, State::AtRisk | State::Retired)
        };
        let is_at_risk = self
            .certificates
            .iter()
            .any(|health| health.state == State::AtRisk);
        self.healthy
            || (is_at_risk && self.errors.is_empty() && self.certificates.iter().all(is_fine))
    }

    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::new();
        for health in &self.certificates {
            *counts
                .entry((health.state == State::Retired, health.state))
                .or_insert(0) += 1;
        }
        let mut parts: Vec<String> = counts
            .iter()
            .map(|((_, state), count)| format!("{count} {state}"))
            .collect();
        if counts.keys().all(|(retired, _)| *retired) {
            parts.insert(0, "no certificate is declared".into());
        }
        if !self.config_valid {
            parts.insert(0, "the config has errors".into());
        } else if !self.errors.is_empty() {
            parts.insert(0, text::count(self.errors.len(), "error"));
        }
        parts.join(", ")
    }
}

impl Health {
    pub fn lifetime(&self) -> Option<Duration> {
        Some(self.not_after?.since(self.not_before?))
    }

    /// How long its renewal may wait.
    fn renewal_margin(&self) -> Option<Duration> {
        Some(self.not_after?.since(self.renew_at?))
            .filter(|_| matches!(self.state, State::Ok | State::Partial))
    }
}

impl State {
    pub fn is_healthy(self) -> bool {
        matches!(
            self,
            Self::Ok | Self::Renewing | Self::Paused | Self::Partial | Self::Waiting
        )
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if *self == Self::AtRisk {
            "at-risk".into()
        } else {
            format!("{self:?}").to_lowercase()
        })
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
