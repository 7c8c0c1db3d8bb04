//! `alert test`: one test alert through each channel, and one heartbeat.

use futures_util::future::join_all;

use super::channel::Channel;
use super::message::Message;
use super::webhook;
use crate::command::CommandOutcome;
use crate::config::{self, Config};
use crate::engine::Handle;
use crate::model::Problem;
use crate::os;
use crate::os::sync::blocking;

/// From the process that sends the real alerts: with its user, sandbox and secrets.
pub async fn test_from_daemon(handle: &Handle) -> CommandOutcome {
    // The operator has probably just edited the config.
    let path = handle.config().path.clone();
    match blocking(move || config::load(&path).map_err(Problem::new)).await {
        Ok(config) => test(&config, "the daemon").await,
        Err(problem) => CommandOutcome::failure(problem),
    }
}

/// `sender` names this process for the operator.
pub async fn test(config: &Config, sender: &str) -> CommandOutcome {
    let Some(alert) = &config.alert else {
        let path = config.path.display();
        let fix = format!("add [alert] with a `command` or a `webhook` to {path}");
        return CommandOutcome::failure(Problem::new("no alert is set up").with_fix(fix));
    };

    let message = Message::test(os::now());
    let channels: Vec<_> = Channel::configured(alert).collect();
    let sendings = channels
        .iter()
        .map(|channel| channel.send(alert, &message, alert.timeout));

    let mut outcome = CommandOutcome::default();
    for (channel, sent) in channels.iter().zip(join_all(sendings).await) {
        match sent {
            Ok(()) => outcome
                .lines
                .push(format!("sent a test alert to the {channel}, from {sender}")),
            Err(error) => outcome.problems.push(error.problem),
        }
    }
    if let Some(url) = &alert.heartbeat {
        match webhook::beat(alert, url).await {
            Ok(()) => outcome
                .lines
                .push(format!("sent a test heartbeat, from {sender}")),
            Err(problem) => outcome.problems.push(problem),
        }
    }
    outcome
}
