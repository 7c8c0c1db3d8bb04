//! `certkeeper alert test`.

use super::{Exit, Failure, Invocation, output};
use crate::monitor;

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = "test")]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Send a test alert to the command and the webhook of [alert], from this process
    Test,
}

pub async fn run(Args { action: Action::Test }: Args, invocation: &Invocation) -> Result<Exit, Failure> {
    let config = invocation.load()?;
    Ok(output::conclude(&monitor::alert::test(&config, "this command").await))
}
