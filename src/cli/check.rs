//! `certkeeper check`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{CliError, Exit, Invocation, output};
use crate::config;
use crate::config::{Config, Diagnostic, Rejected};
use crate::model::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// Try this file in the place of the one that --as names, as Ansible's `validate:` needs
    #[arg(long, value_name = "FILE")]
    candidate: Option<PathBuf>,
    /// The main file, or a file in conf.d/, that the candidate is to become
    #[arg(long = "as", value_name = "PATH", requires = "candidate")]
    as_path: Option<PathBuf>,
    /// Also say what this config would order, retire, delete and reload; nothing is changed
    #[arg(long)]
    plan: bool,
    /// Print the plan as JSON
    #[arg(long, requires = "plan")]
    json: bool,
}

pub async fn run(args: &Args, invocation: &Invocation) -> Result<Exit, CliError> {
    if args.candidate.is_some() && args.as_path.is_none() && !args.plan {
        return Err(CliError::misuse(
            "--candidate needs --as PATH, the file that it is to become",
        ));
    }
    let candidate = args.candidate.as_ref().map(|candidate| {
        (
            candidate,
            args.as_path.as_ref().unwrap_or(&invocation.config),
        )
    });
    let loaded = match candidate {
        Some((candidate, as_path)) => {
            config::load_candidate(&invocation.config, candidate, as_path)
        }
        None => config::load(&invocation.config),
    };
    let mut problems = match loaded {
        Ok(config) if config.set_aside.is_empty() && args.plan => {
            config
                .warnings
                .iter()
                .for_each(|warning| output::warning(&format!("{warning}\n")));
            return super::forecast::run(config, args.json).await;
        }
        Ok(config) if config.set_aside.is_empty() => {
            config
                .warnings
                .iter()
                .for_each(|warning| output::warning(&format!("{warning}\n")));
            let (certificates, issuers) = (
                count(config.certificates.len(), "certificate"),
                count(config.issuers.len(), "issuer"),
            );
            output::print_lines([format!("the config is valid: {certificates}, {issuers}")]);
            return Ok(Exit::Success);
        }
        // The main file or the candidate cannot be read, so nothing was checked.
        Err(rejected)
            if rejected
                .problems
                .first()
                .is_some_and(|problem| problem.line.is_none()) =>
        {
            return Err(report(&rejected.problems));
        }
        loaded => problems_of(loaded),
    };
    if let Some((_, as_path)) = candidate.filter(|_| !args.plan) {
        let elsewhere = take_old_problems(&mut problems, as_path, invocation);
        elsewhere
            .iter()
            .for_each(|problem| output::warning(&format!("{problem}\n")));
        if problems.is_empty() {
            let errors = count(elsewhere.len(), "error");
            output::print_lines([format!(
                "the candidate is valid; other files still have {errors}"
            )]);
            return Ok(Exit::Success);
        }
    }
    Err(report(&problems))
}

/// Takes out what other files have wrong without the candidate too, so that broken files can be fixed one at a time.
fn take_old_problems(
    problems: &mut Vec<Diagnostic>,
    as_path: &Path,
    invocation: &Invocation,
) -> Vec<Diagnostic> {
    let old = problems_of(config::load(&invocation.config));
    // By place, since a message may list the sections that the candidate declares.
    let old: HashSet<_> = old
        .iter()
        .map(|problem| (&problem.file, &problem.line))
        .collect();
    let as_path = std::path::absolute(as_path).unwrap_or_else(|_| as_path.into());
    let is_old = |it: &mut Diagnostic| {
        old.contains(&(&it.file, &it.line)) && !config::is_same_file(&it.file, &as_path)
    };
    problems.extract_if(.., is_old).collect()
}

fn problems_of(loaded: Result<Config, Rejected>) -> Vec<Diagnostic> {
    match loaded {
        Ok(config) => config
            .set_aside
            .into_iter()
            .flat_map(|file| file.problems)
            .collect(),
        Err(rejected) => rejected.problems,
    }
}

fn report(problems: &[Diagnostic]) -> CliError {
    problems
        .iter()
        .for_each(|problem| output::error(&format!("{problem}\n")));
    CliError::misuse(format!("the config has {}", count(problems.len(), "error")))
}
