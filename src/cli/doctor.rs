//! `certkeeper doctor`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use super::{CliError, Exit, Invocation, log, output};
use crate::checks::doctor;
use crate::checks::doctor::{Level, Report, Subject, Verdict};
use crate::config::Config;
use crate::model::CertificateName;
use crate::model::text::{count, some_of};
use crate::net::dns::DNS_PORT;
use crate::os::signals::Signals;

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
    /// Ask this DNS server, and not the config's or the system's: an IP address with an optional port
    #[arg(long = "resolver", value_name = "ADDRESS", value_parser = resolver)]
    resolvers: Vec<SocketAddr>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let config = invocation.load()?;
    args.names
        .iter()
        .try_for_each(|name| require_declared(&config, name))?;
    let mut signals = Signals::catch().map_err(|error| format!("cannot catch signals: {error}"))?;
    log::progress(Some("checking"));
    let report = doctor::examine(config, &args.names, &args.resolvers, &mut signals).await;
    log::progress(None);
    drop(signals);
    match args.json {
        true => output::print_json(&report)?,
        false => output::print_lines(lines(&report)),
    }
    Ok(if report.ok {
        Exit::Success
    } else {
        Exit::Problem
    })
}

fn resolver(text: &str) -> Result<SocketAddr, &'static str> {
    let with_default_port = |_| {
        text.trim_matches(['[', ']'])
            .parse()
            .map(|ip: IpAddr| SocketAddr::new(ip, DNS_PORT))
    };
    text.parse()
        .or_else(with_default_port)
        .map_err(|_| "write an IP address with an optional port, such as 192.0.2.53")
}

fn require_declared(config: &Config, name: &CertificateName) -> Result<(), CliError> {
    if config.certificates.contains_key(name)
        || config
            .set_aside
            .iter()
            .any(|file| file.certificates.contains(name))
    {
        return Ok(());
    }
    let distances = config
        .certificates
        .keys()
        .map(|it| (strsim::damerau_levenshtein(it.as_str(), name.as_str()), it));
    Err(CliError::misuse(
        match distances.min().filter(|(distance, _)| *distance <= 2) {
            Some((_, near)) => {
                format!("there is no certificate named {name} in the config; did you mean {near}?")
            }
            None => format!(
                "there is no certificate named {name} in the config; `certkeeper status` lists them"
            ),
        },
    ))
}

/// Worst first. A finding that certificates share is shown once.
fn lines(report: &Report) -> Vec<String> {
    let (mut groups, mut places) = (Vec::<(&Verdict, Vec<&Subject>)>::new(), HashMap::new());
    for finding in &report.findings {
        let place = *places.entry(&finding.verdict).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, subjects)) => subjects.push(&finding.subject),
            None => groups.push((&finding.verdict, vec![&finding.subject])),
        }
    }
    let number = |level| {
        groups
            .iter()
            .filter(|(verdict, _)| verdict.level == level)
            .count()
    };
    let [errors, warnings, unknown, passed] =
        [Level::Error, Level::Warning, Level::Unknown, Level::Ok].map(number);
    let mut lines = Vec::new();
    for (verdict, subjects) in groups
        .iter()
        .filter(|(it, _)| it.level != Level::Ok || passed <= PASSED_SHOWN)
    {
        lines.push(format!(
            "{:8} {}: {}: {}",
            verdict.level.name(),
            some_of(subjects, 3),
            verdict.check,
            verdict.message
        ));
        lines.extend(verdict.fix.iter().map(|fix| format!("{:8} fix: {fix}", "")));
    }
    let outcome = match (errors, warnings) {
        (0, 0) => "no problem found".to_owned(),
        _ => format!("{}, {}", count(errors, "error"), count(warnings, "warning")),
    };
    lines.push(format!(
        "\n{outcome}; {} passed, and {unknown} cannot be known from here",
        count(passed, "check")
    ));
    lines
}
