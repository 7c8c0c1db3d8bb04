//! `status --nagios`, in the form that the Monitoring Plugins guidelines give: a verdict, a
//! summary, and performance data after `|`.

use crate::cli::output;
use crate::command::{CommandError, Exit, printable};
use crate::health::{Health, Report, Severity};
use crate::model::text;
use crate::os;

/// Only a few of each are shown, so that many failing certificates cannot hide their common cause.
const CERTIFICATES_SHOWN: usize = 3;
const ERRORS_SHOWN: usize = 2;
const WARNINGS_SHOWN: usize = 2;
/// The characters of one cause. Monitoring systems cut a long line short.
const CAUSE_LIMIT: usize = 300;

/// The report has the worst certificates first.
pub(super) fn print(report: Result<Report, CommandError>) -> Exit {
    let report = match report {
        Ok(report) => report,
        Err(error) => {
            let error = plain(&error.to_string());
            output::print_lines([format!("CERTKEEPER UNKNOWN - {error}")]);
            return Exit::Unknown;
        }
    };

    let (verdict, exit) = match report.severity {
        Severity::Ok => ("OK", Exit::Success),
        Severity::Warning => ("WARNING", Exit::Problem),
        Severity::Critical => ("CRITICAL", Exit::Misuse),
    };
    let summary = plain(&summary(&report));
    let figures = performance_data(&report);
    output::print_lines([format!("CERTKEEPER {verdict} - {summary} | {figures}")]);
    exit
}

fn summary(report: &Report) -> String {
    let certificates = unhealthy(report).take(CERTIFICATES_SHOWN).map(|health| {
        let explanation = health.explanation().unwrap_or_default();
        format!("{} is {}: {explanation}", health.name, health.state)
    });
    let errors = report.errors.iter().take(ERRORS_SHOWN);
    // The last warnings are those about the host as a whole.
    let warnings = report.warnings.iter().rev().take(WARNINGS_SHOWN);

    let mut parts = vec![report.summary()];
    for cause in certificates.chain(errors.chain(warnings).cloned()) {
        parts.push(text::one_line(&cause, CAUSE_LIMIT));
    }
    parts.join("; ")
}

fn performance_data(report: &Report) -> String {
    let counts = format!(
        "certificates={} unhealthy={}",
        report.declared().count(),
        unhealthy(report).count()
    );
    let ends = report.declared().filter_map(|health| health.in_use_until);
    match ends.min() {
        Some(end) => format!("{counts} time_left={}s", end.since(os::now()).as_secs()),
        None => counts,
    }
}

fn unhealthy(report: &Report) -> impl Iterator<Item = &Health> {
    let declared = report.declared();
    declared.filter(|health| !health.state.is_healthy())
}

/// One line, with no `|` that would be taken for the start of the performance data.
fn plain(text: &str) -> String {
    printable(text).replace('|', "/")
}
