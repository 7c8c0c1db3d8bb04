//! `certkeeper check`.

use std::path::PathBuf;

use super::{Exit, Failure, Invocation, output};
use crate::config;
use crate::model::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// Try this file in the place of the one that --as names, as Ansible's `validate:` needs
    #[arg(long, value_name = "FILE", requires = "as_path")]
    candidate: Option<PathBuf>,
    /// The main file, or a file in conf.d/, that the candidate is to become
    #[arg(long = "as", value_name = "PATH", requires = "candidate")]
    as_path: Option<PathBuf>,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Exit, Failure> {
    let loaded = match args.candidate.as_ref().zip(args.as_path.as_ref()) {
        Some((candidate, as_path)) => config::load_candidate(&invocation.config, candidate, as_path),
        None => config::load(&invocation.config),
    };
    let problems = match loaded {
        Ok(config) if config.set_aside.is_empty() => {
            config.warnings.iter().for_each(|warning| output::warning(&format!("{warning}\n")));
            let (certificates, issuers) =
                (count(config.certificates.len(), "certificate"), count(config.issuers.len(), "issuer"));
            output::print_lines([format!("the config is valid: {certificates}, {issuers}")]);
            return Ok(Exit::Success);
        }
        Ok(config) => config.set_aside.into_iter().flat_map(|file| file.problems).collect(),
        Err(rejected) => rejected.problems,
    };
    problems.iter().for_each(|problem| output::error(&format!("{problem}\n")));
    Err(Failure::misuse(format!("the config has {}", count(problems.len(), "error"))))
}
