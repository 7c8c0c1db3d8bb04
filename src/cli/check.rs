//! `certkeeper check`.

use std::collections::HashSet;
use std::path::{self, Path, PathBuf};

use super::{forecast, output};
use crate::command::{CommandError, Exit};
use crate::config::{self, Config, Diagnostic, Loader, Rejected};
use crate::daemon::owner::Invocation;
use crate::model::Problem;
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

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    if args.candidate.is_some() && args.as_path.is_none() && !args.plan {
        let problem = Problem::new("--candidate needs --as PATH, the file that it is to become");
        return Err(CommandError::misuse(problem));
    }

    let main = &invocation.config;
    let errors = match load(&args, main) {
        Ok(config) if config.set_aside.is_empty() => return accept(&args, config).await,
        Err(rejected) if is_unreadable(&rejected) => return Err(reject(&rejected.problems)),
        loaded => errors_of(loaded),
    };

    match &args.as_path {
        Some(as_path) if !args.plan => judge_candidate(errors, as_path, main),
        _ => Err(reject(&errors)),
    }
}

fn load(args: &Args, main: &Path) -> Result<Config, Rejected> {
    let Some(candidate) = &args.candidate else {
        return config::load(main);
    };
    let as_path = args.as_path.as_deref().unwrap_or(main);
    Loader::new(main).with_copy(as_path, candidate)?.load()
}

/// Whether the main file or the candidate cannot be read, so that nothing was checked.
fn is_unreadable(rejected: &Rejected) -> bool {
    rejected
        .problems
        .first()
        .is_some_and(|error| error.line.is_none())
}

async fn accept(args: &Args, config: Config) -> Result<Exit, CommandError> {
    warn(&config.warnings);
    if args.plan {
        return forecast::run(config, args.json).await;
    }

    let certificates = count(config.certificates.len(), "certificate");
    let issuers = count(config.issuers.len(), "issuer");
    output::print_lines([format!("the config is valid: {certificates}, {issuers}")]);
    Ok(Exit::Success)
}

/// Excuses what other files have wrong without the candidate too, so that broken files can be fixed
/// one at a time.
fn judge_candidate(
    errors: Vec<Diagnostic>,
    as_path: &Path,
    main: &Path,
) -> Result<Exit, CommandError> {
    let as_path = path::absolute(as_path).unwrap_or_else(|_| as_path.into());
    let old_errors = errors_of(config::load(main));
    // By place, since a message may list the sections that the candidate declares.
    let old_places: HashSet<_> = old_errors
        .iter()
        .map(|error| (&error.file, &error.line))
        .collect();

    let (excused, own): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| {
        old_places.contains(&(&error.file, &error.line))
            && !config::is_same_file(&error.file, &as_path)
    });
    warn(&excused);
    if !own.is_empty() {
        return Err(reject(&own));
    }

    let excused = count(excused.len(), "error");
    output::print_lines([format!(
        "the candidate is valid; other files still have {excused}"
    )]);
    Ok(Exit::Success)
}

fn errors_of(loaded: Result<Config, Rejected>) -> Vec<Diagnostic> {
    match loaded {
        Ok(config) => config
            .set_aside
            .into_iter()
            .flat_map(|file| file.problems)
            .collect(),
        Err(rejected) => rejected.problems,
    }
}

fn warn(diagnostics: &[Diagnostic]) {
    for diagnostic in diagnostics {
        output::warning(format!("{diagnostic}\n"));
    }
}

/// Prints the errors, and returns the line that sums them up.
fn reject(errors: &[Diagnostic]) -> CommandError {
    for error in errors {
        output::error(format!("{error}\n"));
    }
    let errors = count(errors.len(), "error");
    CommandError::misuse(Problem::new(format!("the config has {errors}")))
}
