//! `certkeeper renew`.

use std::path::Path;

use super::{CliError, Exit, Invocation, output};
use crate::command::{Renew, Request};
use crate::health::{Health, State};
use crate::model::{CertificateName, text};
use crate::store::files::StateDir;

/// With more certificates than this, those that needed nothing are only counted.
const LISTED: usize = 20;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("which").args(["names", "all"])))]
pub struct Args {
    /// Only these certificates
    #[arg(value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Renew even if it is not due; needs names, or --all
    #[arg(long, requires = "which")]
    force: bool,
    /// With --force: every certificate
    #[arg(long, requires = "force")]
    all: bool,
    /// Try even a name that has used up its budget of failed validations
    #[arg(long)]
    ignore_budget: bool,
    /// Validate afresh against the issuer's staging directory, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Forget a --force that has not been met
    #[arg(long, requires = "names", conflicts_with_all = ["force", "dry_run", "ignore_budget"])]
    cancel: bool,
    /// Print only problems
    #[arg(long, short)]
    pub quiet: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    if args.cancel {
        return Ok(output::conclude(
            &invocation
                .ask(Request::Cancel { names: args.names })
                .await?,
        ));
    }
    let Args {
        names,
        force,
        ignore_budget,
        dry_run,
        quiet,
        ..
    } = args;
    let mut outcome = invocation
        .ask(Request::Renew(Renew {
            names,
            force,
            ignore_budget,
            dry_run,
            new_key: false,
        }))
        .await?;
    let config = invocation.loaded()?;

    let certificates = || {
        outcome
            .report
            .iter()
            .flat_map(|report| &report.certificates)
            .filter(|health| health.state.is_healthy())
    };
    let renewed: std::collections::HashSet<_> = outcome.renewed.iter().collect();
    let unchanged = certificates()
        .filter(|health| !renewed.contains(&health.name))
        .count();
    for health in certificates() {
        let is_renewed = renewed.contains(&health.name);
        if is_renewed || unchanged <= LISTED {
            outcome
                .lines
                .push(describe(health, is_renewed, &config.state_dir));
        }
        outcome.warnings.extend(
            health
                .notes
                .iter()
                .filter(|_| is_renewed)
                .map(|note| format!("{}: {note}", health.name)),
        );
    }
    if unchanged > LISTED {
        outcome.lines.push(format!(
            "{} are ok, and not due",
            text::count(unchanged, "certificate")
        ));
    }
    if config.certificates.is_empty() && config.set_aside.is_empty() {
        outcome.lines.push(format!(
            "no certificate is declared in {}; `certkeeper add` declares one",
            config.path.display()
        ));
    }
    if quiet {
        outcome.lines.clear();
    }
    Ok(output::conclude(&outcome))
}

/// Ends another command, in whose pass a certificate may have been renewed.
pub(super) fn conclude(
    mut outcome: crate::command::Outcome,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let certificates = outcome
        .report
        .iter()
        .flat_map(|report| &report.certificates);
    for health in certificates.filter(|health| outcome.renewed.contains(&health.name)) {
        outcome
            .lines
            .push(describe(health, true, &invocation.loaded()?.state_dir));
    }
    Ok(output::conclude(&outcome))
}

pub fn describe(health: &Health, is_renewed: bool, state_dir: &Path) -> String {
    let Health { name, revision, .. } = health;
    if health.serial.is_none() {
        return format!(
            "{name}: {}; {}",
            health.state,
            health
                .notes
                .first()
                .or(health.next.as_ref())
                .map_or("", String::as_str)
        );
    }
    let (now, folder) = (crate::os::now(), StateDir::new(state_dir).folder(name));
    let until = health
        .not_after
        .map(|end| format!(", valid until {end}"))
        .unwrap_or_default();
    let renewal = health
        .renew_at
        .filter(|_| health.state == State::Ok)
        .map(|at| format!("; renewal {}", text::relative(at, now)));
    let what = if is_renewed {
        format!("issued revision {revision}")
    } else {
        format!("revision {revision} is {}", health.state)
    };
    format!(
        "{name}: {what}{until}, in {}{}",
        folder.path().display(),
        renewal.unwrap_or_default()
    )
}
