//! A report in Prometheus's text format, version 0.0.4.
//!
//! It is written by hand: prometheus-client speaks only OpenMetrics, whose counters `promtool check
//! metrics` rejects. No label needs escaping, since each is a `CertificateName` or a word of ours.

use std::fmt::{Display, Write};

use super::scale::declared;
use crate::health::{FleetHealth, Health, HealthState, Report, Severity};
use crate::model::Timestamp;
use crate::os::stderr;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const STATES: [HealthState; 12] = [
    HealthState::AtRisk,
    HealthState::Paused,
    HealthState::Partial,
    HealthState::Waiting,
    HealthState::Ok,
    HealthState::Renewing,
    HealthState::Undelivered,
    HealthState::Pending,
    HealthState::Failing,
    HealthState::Expired,
    HealthState::Revoked,
    HealthState::Retired,
];

struct CertificateMetric {
    name: &'static str,
    help: &'static str,
    /// A certificate that has no value has no sample.
    value: fn(&Health) -> Option<u64>,
}

const CERTIFICATE_METRICS: [CertificateMetric; 9] = [
    CertificateMetric {
        name: "certificate_at_risk",
        help: "Whether its next renewal is known to fail.",
        value: |health| Some((health.state == HealthState::AtRisk).into()),
    },
    CertificateMetric {
        name: "certificate_healthy",
        help: "Whether the certificate is ok or renewing.",
        value: |health| Some(health.state.is_healthy().into()),
    },
    CertificateMetric {
        name: "certificate_severity",
        help: "0 for ok, 1 for warning, 2 for critical.",
        value: |health| Some(level(health.severity)),
    },
    CertificateMetric {
        name: "certificate_revision",
        help: "The current revision; 0 before the first issuance.",
        value: |health| Some(health.revision.0),
    },
    CertificateMetric {
        name: "certificate_failures_total",
        help: "Failed tries to issue or deliver it.",
        value: |health| Some(health.failures_total),
    },
    CertificateMetric {
        name: "certificate_not_before_timestamp_seconds",
        help: "When the current revision begins.",
        value: |health| health.not_before.map(unix_time),
    },
    CertificateMetric {
        name: "certificate_not_after_timestamp_seconds",
        help: "When the current revision ends.",
        value: |health| health.not_after.map(unix_time),
    },
    CertificateMetric {
        name: "certificate_in_use_until_timestamp_seconds",
        help: "When the oldest certificate in use ends.",
        value: |health| health.in_use_until.map(unix_time),
    },
    CertificateMetric {
        name: "certificate_renewal_timestamp_seconds",
        help: "When its renewal is due.",
        value: |health| health.renew_at.map(unix_time),
    },
];

pub fn render(report: &Report, now: Timestamp) -> String {
    let mut page = MetricsPage::default();
    page.add_host(report, now);
    if let Some(fleet) = &report.fleet {
        page.add_fleet(fleet);
    }
    let version = [(env!("CARGO_PKG_VERSION"), 1)];
    page.labelled(
        "build_info",
        "The release of certkeeper.",
        "version",
        version,
    );
    page.add_certificates(report);
    page.0
}

/// A failure to write is ignored throughout: a `String` takes everything.
#[derive(Default)]
struct MetricsPage(String);

impl MetricsPage {
    fn add_host(&mut self, report: &Report, now: Timestamp) {
        self.single(
            "healthy",
            "Whether the config is good and every declared certificate is healthy.",
            report.healthy.into(),
        );
        self.single(
            "severity",
            "The worst on this host: 0 for ok, 1 for warning, 2 for critical.",
            level(report.severity),
        );
        self.single(
            "config_valid",
            "Whether every config file was accepted.",
            report.config_valid.into(),
        );
        self.single(
            "errors",
            "Errors of the host as a whole, config errors included.",
            report.errors.len() as u64,
        );
        self.single(
            "warnings",
            "Warnings, such as leftovers and alerts that could not be sent.",
            report.warnings.len() as u64,
        );
        self.single(
            "last_run_timestamp_seconds",
            "When certkeeper computed these metrics.",
            unix_time(now),
        );
        self.single(
            "log_lines_dropped_total",
            "Log lines dropped because standard error was not read.",
            stderr::dropped_lines(),
        );
    }

    fn add_fleet(&mut self, fleet: &FleetHealth) {
        self.single(
            "fleet_connected",
            "Whether this host can use its fleet's etcd.",
            fleet.connected.into(),
        );
        self.single(
            "fleet_hosts",
            "The hosts that the fleet knows.",
            fleet.hosts as u64,
        );
        self.single(
            "fleet_hosts_running",
            "The hosts on which certkeeper runs and is connected.",
            fleet.running as u64,
        );
        self.single(
            "fleet_hosts_lagging",
            "The hosts that say that they lack one of the fleet's certificates.",
            fleet.lagging as u64,
        );
    }

    /// Retired certificates are only counted, so that no rule can fire for one.
    fn add_certificates(&mut self, report: &Report) {
        let counts = STATES.map(|state| {
            let in_state = report
                .certificates
                .iter()
                .filter(|health| health.state == state);
            (state, in_state.count() as u64)
        });
        self.labelled(
            "certificates",
            "How many certificates are in each state.",
            "state",
            counts,
        );

        for CertificateMetric { name, help, value } in CERTIFICATE_METRICS {
            let samples =
                declared(report).filter_map(|health| Some((&health.name, value(health)?)));
            self.labelled(name, help, "certificate", samples);
        }
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.header(name, help);
        let _ = writeln!(self.0, "certkeeper_{name} {value}");
    }

    /// A family with one label. With no sample, it is left out.
    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, u64)>,
    ) {
        for (index, (label_value, value)) in samples.into_iter().enumerate() {
            if index == 0 {
                self.header(name, help);
            }
            let _ = writeln!(
                self.0,
                "certkeeper_{name}{{{label}=\"{label_value}\"}} {value}"
            );
        }
    }

    fn header(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.0, "# HELP certkeeper_{name} {help}");
        let _ = writeln!(self.0, "# TYPE certkeeper_{name} {kind}");
    }
}

fn level(severity: Severity) -> u64 {
    match severity {
        Severity::Ok => 0,
        Severity::Warning => 1,
        Severity::Critical => 2,
    }
}

fn unix_time(time: Timestamp) -> u64 {
    time.seconds().unsigned_abs()
}
