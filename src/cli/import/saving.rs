//! Writes a draft, in step with the owner of the state. `add` uses it too.

use std::path::PathBuf;

use crate::cli::{CliError, Invocation, output};
use crate::command::{Outcome, Request};
use crate::config::draft::{Base, Draft};
use crate::os::file;

/// The first request of a command. On a fresh host it needs a main file, which stays only if the request gets through.
pub async fn begin(
    request: Request,
    base: &Base,
    invocation: &Invocation,
) -> Result<Outcome, CliError> {
    let Some(main) = base.missing_main_file() else {
        return ask(request, invocation).await;
    };
    let is_ours = main.write(base)?;
    let asked = async {
        register(
            vec![(main.path.clone(), main.owner.clone())],
            Vec::new(),
            invocation,
        )
        .await?;
        ask(request, invocation).await
    };
    let outcome = asked.await;
    match &outcome {
        Ok(_) if is_ours => output::print_lines([output::printable(&format!(
            "Created {}",
            main.path.display()
        ))]),
        Err(_) if is_ours => drop(file::remove(&main.path)),
        _ => {}
    }
    outcome
}

/// The files must have been entered in `certkeeper files`; they are taken out again if they cannot be written.
pub async fn write(draft: &Draft, base: &Base, invocation: &Invocation) -> Result<(), CliError> {
    let Err(error) = draft.write(base) else {
        return Ok(());
    };
    let unwritten = draft
        .files
        .iter()
        .map(|file| file.path.clone())
        .filter(|path| !path.exists());
    let _ = register(Vec::new(), unwritten.collect(), invocation).await;
    Err(error.into())
}

pub async fn register(
    add: Vec<(PathBuf, String)>,
    drop: Vec<PathBuf>,
    invocation: &Invocation,
) -> Result<(), CliError> {
    succeeded(&ask(Request::Register { add, drop }, invocation).await?)
}

/// For a daemon that does not watch its config. What it finds wrong lies in other files, so it only warns.
pub async fn reload(invocation: &Invocation) -> Result<(), CliError> {
    let outcome = ask(Request::Reload, invocation).await?;
    outcome
        .problems
        .iter()
        .chain(&outcome.warnings)
        .for_each(|line| output::warning(&output::printable(line)));
    Ok(())
}

pub fn succeeded(outcome: &Outcome) -> Result<(), CliError> {
    if outcome.problems.is_empty() {
        Ok(())
    } else {
        Err(CliError::of(outcome))
    }
}

async fn ask(request: Request, invocation: &Invocation) -> Result<Outcome, CliError> {
    let outcome = invocation.ask(request).await?;
    if outcome.misuse {
        Err(CliError::of(&outcome))
    } else {
        Ok(outcome)
    }
}
