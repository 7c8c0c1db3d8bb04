//! `certkeeper status`.

use std::cmp::Reverse;

use super::output::printable;
use super::{CliError, Exit, Invocation, output, table};
use crate::health::{Report, Severity, State};
use crate::model::{CertificateName, text};

#[derive(clap::Args)]
pub struct Args {
    /// Show these certificates in detail; a domain stands for those that cover it
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print JSON
    #[arg(long, conflicts_with = "nagios")]
    json: bool,
    /// Act as a Nagios check: one line, and exit 0 to 3 by severity
    #[arg(long)]
    nagios: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let outcome = async {
        invocation
            .status(&resolve(&args.names, invocation)?, true)
            .await
    }
    .await;
    let report =
        outcome.and_then(|mut outcome| outcome.report.take().ok_or_else(|| CliError::of(&outcome)));
    if args.nagios {
        return Ok(nagios(report));
    }
    let mut report = report?;
    if args.json {
        output::print_json(&report)?;
    } else {
        worst_first(&mut report);
        let (now, state) = (crate::os::now(), invocation.state().await?);
        output::print_lines(if args.names.is_empty() {
            table::overview(&report, now)
        } else {
            table::details(&report, &state, invocation.loaded().ok().as_deref(), now)
        });
    }
    Ok(if report.healthy {
        Exit::Success
    } else {
        Exit::Problem
    })
}

/// A word that is no declared certificate's name, and no name in the state, may be a domain.
fn resolve(words: &[String], invocation: &Invocation) -> Result<Vec<CertificateName>, CliError> {
    let (mut names, config) = (
        Vec::new(),
        if words.is_empty() {
            None
        } else {
            invocation.loaded().ok()
        },
    );
    for word in words {
        let (name, before) = (word.parse::<CertificateName>(), names.len());
        if let (Some(config), Ok(domain)) = (&config, word.parse::<crate::model::Identifier>()) {
            let state = crate::store::files::StateDir::new(&config.state_dir);
            let is_known = |name: &CertificateName| {
                config.certificates.contains_key(name) || state.folder(name).path().exists()
            };
            let covering = config.certificates.values().filter(|it| {
                match it.cert_file.is_some() || it.request.names.is_empty() {
                    true => state
                        .folder(&it.name)
                        .installed_chain()
                        .is_some_and(|chain| crate::pki::covers(&chain.leaf().names, &domain)),
                    false => crate::pki::covers(&it.request.names, &domain),
                }
            });
            names.extend(
                covering
                    .filter(|_| !name.as_ref().is_ok_and(is_known))
                    .map(|it| it.name.clone()),
            );
        }
        if names.len() == before {
            let unknown = |_| {
                CliError::misuse(printable(&format!(
                    "no certificate is named {word}, or is for it; `certkeeper status` lists them"
                )))
            };
            names.push(name.map_err(unknown)?);
        }
    }
    Ok(names)
}

fn worst_first(report: &mut Report) {
    report.certificates.sort_by_key(|health| {
        (
            health.state == State::Retired,
            Reverse(health.severity),
            health.state,
            health.not_after,
        )
    });
}

/// In the form that the Monitoring Plugins guidelines give: a verdict, a summary, and performance data after `|`.
fn nagios(report: Result<Report, CliError>) -> Exit {
    let plain = |text: &str| printable(text).replace('|', "/");
    let mut report = match report {
        Ok(report) => report,
        Err(failure) => {
            output::print_lines([format!("CERTKEEPER UNKNOWN - {}", plain(&failure.message))]);
            return Exit::Unknown;
        }
    };
    worst_first(&mut report);
    let (verdict, exit) = match report.severity {
        Severity::Ok => ("OK", Exit::Success),
        Severity::Warning => ("WARNING", Exit::Problem),
        Severity::Critical => ("CRITICAL", Exit::Misuse),
    };
    let declared = || {
        report
            .certificates
            .iter()
            .filter(|health| health.state != State::Retired)
    };
    let unhealthy = || declared().filter(|health| !health.state.is_healthy());
    let causes = unhealthy().map(|it| {
        format!(
            "{} is {}: {}",
            it.name,
            it.state,
            it.error
                .as_ref()
                .or(it.next.as_ref())
                .map_or("", String::as_str)
        )
    });
    // A few of each, so that many failing certificates cannot hide their common cause.
    let of_host = report
        .errors
        .iter()
        .take(2)
        .chain(report.warnings.iter().rev().take(2))
        .cloned();
    let causes = causes
        .take(3)
        .chain(of_host)
        .map(|cause| text::one_line(&cause, 300));
    let summary = [report.summary()]
        .into_iter()
        .chain(causes)
        .collect::<Vec<_>>()
        .join("; ");
    let left = declared()
        .filter_map(|health| health.in_use_until)
        .min()
        .map(|end| format!(" time_left={}s", end.since(crate::os::now()).as_secs()));
    let figures = format!(
        "certificates={} unhealthy={}{}",
        declared().count(),
        unhealthy().count(),
        left.unwrap_or_default()
    );
    output::print_lines([format!(
        "CERTKEEPER {verdict} - {} | {figures}",
        plain(&summary)
    )]);
    exit
}
