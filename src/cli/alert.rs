//! `certkeeper alert test`.

use super::{CliError, Exit, Invocation, output};
use crate::command::{Connection, Request};
use crate::monitor;
use crate::store::files::StateDir;

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "test")]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Send a test alert to the command and the webhook of [alert]; a running daemon sends it itself
    Test,
}

pub async fn run(
    Args {
        action: Action::Test,
    }: Args,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let config = invocation.load()?;
    // The daemon's sandbox and user may keep it from what this process can do.
    if Connection::open(&StateDir::new(&config.state_dir))
        .await
        .is_ok_and(|owner| owner.is_daemon())
    {
        return Ok(output::conclude(&invocation.ask(Request::AlertTest).await?));
    }
    Ok(output::conclude(
        &monitor::alert::test(&config, "this command").await,
    ))
}
