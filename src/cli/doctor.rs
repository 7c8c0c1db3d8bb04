//! `certkeeper doctor`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use super::{log, output};
use crate::checks::doctor::{self, Level, Report, Subject, Verdict};
use crate::command::{CommandError, Exit};
use crate::config::Config;
use crate::daemon::owner::Invocation;
use crate::model::text::{count, some_of};
use crate::model::{CertificateName, Problem};
use crate::net::dns::DNS_PORT;
use crate::os::signals::Signals;

/// A declared name that is no more edits away than this is probably the one that was meant.
const TYPO_DISTANCE: usize = 2;
/// More checks that passed than this would push the problems off the screen.
const PASSED_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The certificates to check; all if none is given
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Print every finding as JSON
    #[arg(long)]
    json: bool,
    /// Ask this DNS server, and not the config's or the system's: an IP address with an optional
    /// port
    #[arg(long = "resolver", value_name = "ADDRESS", value_parser = resolver)]
    resolvers: Vec<SocketAddr>,
}

/// A verdict with all that it holds for, so that it is shown once.
struct SharedFinding<'a> {
    verdict: &'a Verdict,
    subjects: Vec<&'a Subject>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let config = invocation.load()?;
    for name in &args.names {
        require_declared(&config, name).map_err(CommandError::misuse)?;
    }

    let mut signals =
        Signals::catch().map_err(|error| Problem::new(error).context("cannot catch signals"))?;
    log::progress(Some("checking"));
    let report = doctor::diagnose(config, &args.names, &args.resolvers, &mut signals).await;
    log::progress(None);
    drop(signals);

    if args.json {
        output::print_json(&report)?;
    } else {
        output::print_lines(lines(&report));
    }
    Ok(Exit::success_if(report.ok))
}

fn resolver(text: &str) -> Result<SocketAddr, Problem> {
    if let Ok(address) = text.parse() {
        return Ok(address);
    }
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => Ok(SocketAddr::new(ip, DNS_PORT)),
        Err(_) => Err(Problem::new(
            "write an IP address with an optional port, such as 192.0.2.53",
        )),
    }
}

/// A file with errors counts too, since those are among the findings.
fn require_declared(config: &Config, name: &CertificateName) -> Result<(), Problem> {
    let is_in_bad_file = config
        .set_aside
        .iter()
        .any(|file| file.certificates.contains(name));
    if is_in_bad_file || config.certificates.contains_key(name) {
        return Ok(());
    }

    let nearest = config
        .certificates
        .keys()
        .map(|known| {
            (
                strsim::damerau_levenshtein(known.as_str(), name.as_str()),
                known,
            )
        })
        .min();
    let fix = match nearest {
        Some((distance, known)) if distance <= TYPO_DISTANCE => format!("did you mean {known}?"),
        _ => "`certkeeper status` lists them".into(),
    };
    Err(Problem::new(format!(
        "there is no certificate named {name} in the config"
    ))
    .with_fix(fix))
}

/// In the report's order, which is the worst first.
fn lines(report: &Report) -> Vec<String> {
    let findings = share_findings(report);
    let shows_passed = number_at(Level::Ok, &findings) <= PASSED_SHOWN;

    let mut lines = Vec::new();
    for SharedFinding { verdict, subjects } in &findings {
        if verdict.level == Level::Ok && !shows_passed {
            continue;
        }
        let level = verdict.level.name();
        let subjects = some_of(subjects, 3);
        lines.push(format!(
            "{level:8} {subjects}: {}: {}",
            verdict.check, verdict.message
        ));
        if let Some(fix) = &verdict.fix {
            lines.push(format!("{:8} fix: {fix}", ""));
        }
    }

    lines.push(String::new());
    lines.push(summary(&findings));
    lines
}

fn share_findings(report: &Report) -> Vec<SharedFinding<'_>> {
    let mut shared = Vec::new();
    let mut positions = HashMap::new();
    for finding in &report.findings {
        let position = *positions.entry(&finding.verdict).or_insert_with(|| {
            shared.push(SharedFinding {
                verdict: &finding.verdict,
                subjects: Vec::new(),
            });
            shared.len() - 1
        });
        shared[position].subjects.push(&finding.subject);
    }
    shared
}

fn summary(findings: &[SharedFinding<'_>]) -> String {
    let errors = number_at(Level::Error, findings);
    let warnings = number_at(Level::Warning, findings);
    let problems = if errors + warnings == 0 {
        "no problem found".into()
    } else {
        format!("{}, {}", count(errors, "error"), count(warnings, "warning"))
    };

    let passed = count(number_at(Level::Ok, findings), "check");
    let unknown = number_at(Level::Unknown, findings);
    format!("{problems}; {passed} passed, and {unknown} cannot be known from here")
}

fn number_at(level: Level, findings: &[SharedFinding<'_>]) -> usize {
    findings
        .iter()
        .filter(|finding| finding.verdict.level == level)
        .count()
}
