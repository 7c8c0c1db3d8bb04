//! Writing new config files in step with the owner of the state, as `add` and `import` do. Each
//! file is registered, for `certkeeper files`, before it is created.

use std::path::PathBuf;

use super::Invocation;
use crate::command::{CommandError, CommandOutcome, Request, printable};
use crate::config::draft::{BaseConfig, NewFiles};
use crate::os::file;

/// Sends the first request of a command. On a fresh host that needs a main config file, which
/// stays only if the request gets through.
pub async fn begin(
    invocation: &Invocation,
    base: &BaseConfig,
    request: Request,
) -> Result<CommandOutcome, CommandError> {
    let Some(main) = base.missing_main_file() else {
        return invocation.ask(request).await?.unless_misuse();
    };
    let was_created = main.write(base)?;

    let register_and_ask = async {
        register(invocation, vec![(main.path.clone(), main.owner.clone())]).await?;
        invocation.ask(request).await?.unless_misuse()
    };
    let result = register_and_ask.await;
    if !was_created {
        return result;
    }

    if result.is_ok() {
        let created = format!("Created {}", main.path.display());
        invocation.console.say(created);
    } else {
        let _ = file::remove(&main.path);
    }
    result
}

/// Writes files that are registered already. Those that cannot be written are unregistered.
pub async fn write(
    invocation: &Invocation,
    base: &BaseConfig,
    draft: &NewFiles,
) -> Result<(), CommandError> {
    let Err(error) = draft.write(base) else {
        return Ok(());
    };

    let paths = draft.files.iter().map(|file| file.path.clone());
    let unwritten = paths.filter(|path| !path.exists()).collect();
    let _ = unregister(invocation, unwritten).await;
    Err(error.into())
}

/// Each path comes with its owner.
pub async fn register(
    invocation: &Invocation,
    paths: Vec<(PathBuf, String)>,
) -> Result<(), CommandError> {
    let request = Request::Register { paths };
    invocation.ask(request).await?.require_success()
}

pub async fn unregister(invocation: &Invocation, paths: Vec<PathBuf>) -> Result<(), CommandError> {
    let request = Request::Unregister { paths };
    invocation.ask(request).await?.require_success()
}

/// For a daemon that does not watch its config. What it finds wrong lies in other files, so this
/// only warns.
pub async fn reload(invocation: &Invocation) -> Result<(), CommandError> {
    let outcome = invocation.ask(Request::Reload).await?.unless_misuse()?;

    for problem in &outcome.problems {
        invocation.console.warning(&printable(problem));
    }
    for warning in &outcome.warnings {
        invocation.console.warning(&printable(warning));
    }
    Ok(())
}
