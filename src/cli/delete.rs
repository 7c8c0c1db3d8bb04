//! `certkeeper delete`.

use std::io::{self, IsTerminal};

use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::model::CertificateName;
use crate::os::stderr;
use crate::setup::Deletion;

#[derive(clap::Args)]
pub struct Args {
    /// Certificates that `add` or `import` declared, or that are no longer declared
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Do not ask first; without a terminal, it never asks
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let mut deletion = Deletion::check(invocation, &args.names).await?;
    if !args.yes && io::stdin().is_terminal() {
        if !confirm(&deletion.steps()) {
            invocation.console.say("Nothing was changed.");
            return Ok(Exit::Problem);
        }
        // Files may have been edited while the question was open.
        deletion = Deletion::check(invocation, &args.names).await?;
    }
    deletion.run(invocation).await
}

fn confirm(steps: &[String]) -> bool {
    stderr::write(format!("{}\nGo on? [y/N] ", steps.join("\n")));
    stderr::flush();

    let mut answer = String::new();
    if io::stdin().read_line(&mut answer).is_err() {
        return false;
    }
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
