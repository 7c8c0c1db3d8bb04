//! `certkeeper alert test`.

use super::{Exit, Failure, Invocation, output};
use crate::control::Outcome;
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
    let Some(alert) = &config.alert else {
        let path = config.path.display();
        return Err(format!("no alert is set up; add [alert] with a `command` or a `webhook` to {path}").into());
    };
    let mut outcome = Outcome::default();
    for (channel, result) in monitor::alert::send_test(alert).await {
        match result {
            Ok(()) => outcome.lines.push(format!("sent a test alert to the {channel}")),
            Err(error) => outcome.problems.push(error),
        }
    }
    Ok(output::conclude(&outcome))
}
