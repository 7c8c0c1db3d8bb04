//! `status` for people: a table of all certificates, or the details of some.

mod colours;
mod facts;

use self::colours::Colours;
use self::facts::{Fact, life_bar, remarks};
use crate::command::printable;
use crate::config::Config;
use crate::health::{Health, Report, Severity};
use crate::model::{Timestamp, text};
use crate::store::files::StateDir;

/// One very long name must not push every row apart.
const MOST_NAME_WIDTH: usize = 40;
const NAMES_SHOWN: usize = 3;

pub fn overview(report: &Report, now: Timestamp) -> Vec<String> {
    let colours = Colours::for_stdout();
    let width = report
        .certificates
        .iter()
        .map(|health| health.name.as_str().len())
        .fold("NAME".len(), usize::max)
        .min(MOST_NAME_WIDTH);

    let mut lines = Vec::new();
    if !report.certificates.is_empty() {
        lines.push(format!(
            "{:width$}  {:11}  {:>4}  {:14}  {:15}  {:15}  NAMES",
            "NAME", "STATE", "REV", "LIFE", "EXPIRES", "RENEWS"
        ));
    }
    for health in &report.certificates {
        lines.push(row(health, width, colours, now));
        for Fact { label, value } in remarks(health) {
            lines.push(format!("  {label}: {}", printable(&value)));
        }
    }
    lines.extend(footer(report, colours));
    lines
}

fn row(health: &Health, width: usize, colours: Colours, now: Timestamp) -> String {
    let relative = |time: Option<Timestamp>| match time {
        Some(time) => text::relative(time, now),
        None => "-".into(),
    };

    let name = &health.name;
    let state = colours.by_health(&format!("{:11}", health.state), health);
    let revision = health.revision.0;
    let life = life_bar(health, now);
    let expires = relative(health.in_use_until.or(health.not_after));
    // "2 hours ago" would read as if it had happened.
    let renews = if health.renew_at.is_some_and(|at| at <= now) {
        "due".into()
    } else {
        relative(health.renew_at)
    };
    let names = text::some_of(&health.names, NAMES_SHOWN);

    let row = format!(
        "{name:width$}  {state}  {revision:>4}  {life:14}  {expires:15}  {renews:15}  {names}"
    );
    row.trim_end().to_owned()
}

pub fn details(
    report: &Report,
    state: &StateDir,
    config: Option<&Config>,
    now: Timestamp,
) -> Vec<String> {
    let colours = Colours::for_stdout();
    let mut lines = Vec::new();
    for health in &report.certificates {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.push(heading(health, colours));
        for Fact { label, value } in facts::all(health, state, config, now) {
            lines.push(format!("  {label:12} {}", printable(&value)));
        }
    }
    lines.extend(footer(report, colours));
    lines
}

fn heading(health: &Health, colours: Colours) -> String {
    let verdict = match health.severity {
        Severity::Ok => health.state.to_string(),
        severity => format!("{} ({severity})", health.state),
    };
    format!("{}: {}", health.name, colours.by_health(&verdict, health))
}

/// What concerns the host as a whole.
fn footer(report: &Report, colours: Colours) -> Vec<String> {
    let mut lines = Vec::new();
    if !report.certificates.is_empty() {
        lines.push(String::new());
    }

    for error in &report.errors {
        let label = colours.by_severity("error:", Severity::Critical);
        lines.push(format!("{label} {}", printable(error)));
    }
    for warning in &report.warnings {
        let label = colours.by_severity("warning:", Severity::Warning);
        lines.push(format!("{label} {}", printable(warning)));
    }

    if let Some(fleet) = report.fleet.as_ref().filter(|fleet| fleet.connected) {
        lines.push(printable(format!(
            "fleet {}: this is {}; {}, {} running, {} lagging",
            fleet.name,
            fleet.host,
            text::count(fleet.hosts, "host"),
            fleet.running,
            fleet.lagging
        )));
    }

    lines.push(verdict(report, colours));
    lines
}

fn verdict(report: &Report, colours: Colours) -> String {
    let label = if report.healthy {
        "healthy:"
    } else {
        "not healthy:"
    };
    let label = colours.by_severity(label, report.severity);

    let mut line = format!("{label} {}", report.summary());
    if report.daemon {
        line.push_str("; the daemon is running");
    }
    line
}
