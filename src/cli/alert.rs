//! `certkeeper alert test`.

use super::output;
use crate::command::{self, CommandError, Exit, Request};
use crate::daemon::owner::Invocation;
use crate::monitor::alert;
use crate::store::files::StateDir;

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "test")]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Send a test alert to the command and the webhook of [alert]; a running daemon sends it
    /// itself
    Test,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let Action::Test = args.action;
    let config = invocation.load()?;

    // The daemon's sandbox and user may keep it from what this process can do.
    let outcome = if command::is_daemon_running(&StateDir::new(&config.state_dir)).await {
        invocation.ask(Request::AlertTest).await?
    } else {
        alert::test(&config, "this command").await
    };
    Ok(output::show(&outcome))
}
