//! The verdict on the host. Its JSON is that of `status --json`, so fields are only ever added.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::certificate::{Health, HealthState, Severity, Stale};
use super::view::{Conditions, FleetHealth};
use crate::model::{CertificateName, Timestamp, rfc3339, text};

/// However long the certificates live, a `renew` that is older than this does not look after them.
const LONGEST_ABSENCE: Duration = Duration::from_secs(2 * 86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The host has no error, a certificate is declared, and every declared one is healthy.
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

impl Report {
    pub(super) fn new(certificates: Vec<Health>, conditions: &Conditions, now: Timestamp) -> Self {
        let mut errors = conditions.config_errors.clone();
        errors.extend(conditions.store_error.clone());
        errors.extend(conditions.errors.values().cloned());

        let mut report = Self {
            healthy: false,
            severity: Severity::Warning,
            config_valid: conditions.config_errors.is_empty(),
            daemon: conditions.has_daemon(),
            attended: false,
            last_run: conditions.looked_at,
            errors,
            warnings: conditions.warnings.values().cloned().collect(),
            fleet: conditions.keeper.and(conditions.fleet.clone()),
            certificates,
        };
        report.judge_attendance(now);
        report.judge_host();
        report
    }

    fn judge_attendance(&mut self, now: Timestamp) {
        // A timer that runs twice a day is enough for long lifetimes, and far too little for
        // short ones.
        let allowed = self
            .declared()
            .filter_map(Health::lifetime)
            .map(|lifetime| lifetime / 4)
            .fold(LONGEST_ABSENCE, Duration::min);
        let absence = self.last_run.map(|at| now.since(at));
        self.attended = self.daemon || absence.is_some_and(|absence| absence < allowed);
        if self.attended || self.declared().next().is_none() {
            return;
        }

        let last_run = match self.last_run {
            Some(at) => format!("last ran {}", text::relative(at, now)),
            None => "has never run".into(),
        };
        let message = format!(
            "nothing is looking after these certificates: no daemon is running, and `renew` \
             {last_run}; start `certkeeper run`, or run `certkeeper renew` from a timer"
        );

        // At this pace, a certificate would expire between two runs.
        let least_margin = self.declared().filter_map(renewal_margin).min();
        if least_margin.is_some_and(|margin| absence > Some(margin)) {
            self.errors.push(message);
        } else {
            self.warnings.push(message);
        }
    }

    fn judge_host(&mut self) {
        self.healthy = self.errors.is_empty()
            && self.declared().next().is_some()
            && self.declared().all(|health| health.state.is_healthy());

        let least = if self.healthy {
            Severity::Ok
        } else {
            Severity::Warning
        };
        self.severity = self
            .declared()
            .map(|health| health.severity)
            .fold(least, Severity::max);
    }

    /// Says of these certificates that their verdicts rest on an earlier inspection, and when
    /// that was, if it is known.
    pub fn mark_stale(
        &mut self,
        inspected_at: &BTreeMap<CertificateName, Option<Timestamp>>,
        now: Timestamp,
    ) {
        let mut ages = Vec::new();
        for health in &mut self.certificates {
            let Some(&inspected_at) = inspected_at.get(&health.name) else {
                continue;
            };
            health.details.stale = Some(Stale { inspected_at });
            health.notes.push(format!(
                "its files could not be checked in time; they were last checked {}",
                describe_inspection(inspected_at, now)
            ));
            ages.push(inspected_at);
        }

        if let Some(&oldest) = ages.iter().min() {
            self.warnings.push(format!(
                "the files of {} could not be checked in time; the oldest facts here were \
                 checked {}",
                text::count(ages.len(), "certificate"),
                describe_inspection(oldest, now)
            ));
        }
    }

    /// The certificates that are not retired.
    pub fn declared(&self) -> impl Iterator<Item = &Health> {
        let all = self.certificates.iter();
        all.filter(|health| !health.is_retired())
    }

    /// Whether all that is served is in order. A warning about a later renewal takes no host out
    /// of service.
    pub fn is_in_service(&self) -> bool {
        if self.healthy {
            return true;
        }
        let states = || self.declared().map(|health| health.state);
        self.errors.is_empty()
            && states().any(|state| state == HealthState::AtRisk)
            && states().all(|state| state == HealthState::AtRisk || state.is_healthy())
    }

    /// "1 failing, 3 ok", worst first.
    pub fn summary(&self) -> String {
        let mut parts = Vec::new();
        if !self.config_valid {
            parts.push("the config has errors".into());
        } else if !self.errors.is_empty() {
            parts.push(text::count(self.errors.len(), "error"));
        }

        let mut counts: BTreeMap<HealthState, usize> = BTreeMap::new();
        for health in &self.certificates {
            *counts.entry(health.state).or_default() += 1;
        }
        let retired = counts.remove_entry(&HealthState::Retired);
        if counts.is_empty() {
            parts.push("no certificate is declared".into());
        }
        for (state, count) in counts.into_iter().chain(retired) {
            parts.push(format!("{count} {state}"));
        }
        parts.join(", ")
    }
}

/// How long the renewal of a certificate that is in order may wait.
fn renewal_margin(health: &Health) -> Option<Duration> {
    if !matches!(health.state, HealthState::Ok | HealthState::Partial) {
        return None;
    }
    Some(health.not_after?.since(health.renew_at?))
}

fn describe_inspection(at: Option<Timestamp>, now: Timestamp) -> String {
    match at {
        Some(at) => format!("{} ({at})", text::relative(at, now)),
        None => "before the daemon started".into(),
    }
}
