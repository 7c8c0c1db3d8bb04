//! A report in Prometheus's text format, version 0.0.4.
//!
//! Written by hand: prometheus-client speaks only OpenMetrics, whose counters `promtool check metrics` rejects.
//! No label needs escaping, since each is a `CertificateName` or a word of ours.

use std::fmt::Write;

use super::declared;
use crate::health::{Health, Report, Severity, State};
use crate::model::Timestamp;
use crate::os::stderr;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const STATES: [State; 12] = [
    State::AtRisk,
    State::Paused,
    State::Partial,
    State::Waiting,
    State::Ok,
    State::Renewing,
    State::Undelivered,
    State::Pending,
    State::Failing,
    State::Expired,
    State::Revoked,
    State::Retired,
];

/// A name, its help, and its value. A certificate that has no value has no sample.
type PerCertificate = (&'static str, &'static str, fn(&Health) -> Option<u64>);

const PER_CERTIFICATE: [PerCertificate; 9] = [
    (
        "certificate_at_risk",
        "Whether its next renewal is known to fail.",
        |it| Some((it.state == State::AtRisk).into()),
    ),
    (
        "certificate_healthy",
        "Whether the certificate is ok or renewing.",
        |it| Some(it.state.is_healthy().into()),
    ),
    (
        "certificate_severity",
        "0 for ok, 1 for warning, 2 for critical.",
        |it| Some(level(it.severity)),
    ),
    (
        "certificate_revision",
        "The current revision; 0 before the first issuance.",
        |it| Some(it.revision.0),
    ),
    (
        "certificate_failures_total",
        "Failed tries to issue or deliver it.",
        |it| Some(it.failures_total),
    ),
    (
        "certificate_not_before_timestamp_seconds",
        "When the current revision begins.",
        |it| it.not_before.map(unix),
    ),
    (
        "certificate_not_after_timestamp_seconds",
        "When the current revision ends.",
        |it| it.not_after.map(unix),
    ),
    (
        "certificate_in_use_until_timestamp_seconds",
        "When the oldest revision that a service still has ends.",
        |it| it.in_use_until.map(unix),
    ),
    (
        "certificate_renewal_timestamp_seconds",
        "When its renewal is due.",
        |it| it.renew_at.map(unix),
    ),
];

/// Retired certificates are only counted, so that no rule can fire for one.
pub fn render(report: &Report, now: Timestamp) -> String {
    let mut page = String::new();
    let host = [
        (
            "healthy",
            "Whether the config is good and every declared certificate is healthy.",
            report.healthy.into(),
        ),
        (
            "severity",
            "The worst on this host: 0 for ok, 1 for warning, 2 for critical.",
            level(report.severity),
        ),
        (
            "config_valid",
            "Whether every config file was accepted.",
            report.config_valid.into(),
        ),
        (
            "errors",
            "Errors of the host as a whole, config errors included.",
            report.errors.len() as u64,
        ),
        (
            "warnings",
            "Warnings, such as leftovers and alerts that could not be sent.",
            report.warnings.len() as u64,
        ),
        (
            "last_run_timestamp_seconds",
            "When certkeeper computed these metrics.",
            unix(now),
        ),
        (
            "log_lines_dropped_total",
            "Log lines dropped because standard error was not read.",
            stderr::dropped_lines(),
        ),
    ];
    for (name, help, value) in host {
        family(&mut page, name, help, [(String::new(), value)]);
    }
    if let Some(fleet) = &report.fleet {
        let figures = [
            (
                "fleet_connected",
                "Whether this host can use its fleet's etcd.",
                fleet.connected.into(),
            ),
            (
                "fleet_hosts",
                "The hosts that the fleet knows.",
                fleet.hosts,
            ),
            (
                "fleet_hosts_running",
                "The hosts on which certkeeper runs and is connected.",
                fleet.running,
            ),
            (
                "fleet_hosts_lagging",
                "The hosts that say that they lack one of the fleet's certificates.",
                fleet.lagging,
            ),
        ];
        figures.into_iter().for_each(|(name, help, value)| {
            family(&mut page, name, help, [(String::new(), value as u64)])
        });
    }
    let version = format!("{{version=\"{}\"}}", env!("CARGO_PKG_VERSION"));
    family(
        &mut page,
        "build_info",
        "The release of certkeeper.",
        [(version, 1)],
    );

    let count = |state| {
        report
            .certificates
            .iter()
            .filter(|health| health.state == state)
            .count() as u64
    };
    let counts = STATES.map(|state| (format!("{{state=\"{state}\"}}"), count(state)));
    family(
        &mut page,
        "certificates",
        "How many certificates are in each state.",
        counts,
    );
    for (name, help, value) in PER_CERTIFICATE {
        let sample = |health: &Health| {
            Some((
                format!("{{certificate=\"{}\"}}", health.name),
                value(health)?,
            ))
        };
        family(&mut page, name, help, declared(report).filter_map(sample));
    }
    page
}

fn family(
    page: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, u64)>,
) {
    let mut samples = samples.into_iter().peekable();
    if samples.peek().is_some() {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            page,
            "# HELP certkeeper_{name} {help}\n# TYPE certkeeper_{name} {kind}"
        );
    }
    for (labels, value) in samples {
        let _ = writeln!(page, "certkeeper_{name}{labels} {value}");
    }
}

fn level(severity: Severity) -> u64 {
    match severity {
        Severity::Ok => 0,
        Severity::Warning => 1,
        Severity::Critical => 2,
    }
}

fn unix(time: Timestamp) -> u64 {
    time.seconds().unsigned_abs()
}
