//! The ways out: a command, and a webhook.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::webhook::{self, SendError};
use crate::config::Alert;
use crate::model::{Command, Problem};
use crate::os::process::{self, RunOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Command,
    Webhook,
}

impl Channel {
    pub const ALL: [Self; 2] = [Self::Command, Self::Webhook];

    pub fn configured(alert: &Alert) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|channel| channel.is_in(alert))
    }

    pub fn is_in(self, alert: &Alert) -> bool {
        match self {
            Self::Command => alert.command.is_some(),
            Self::Webhook => alert.webhook.is_some(),
        }
    }

    pub async fn send(
        self,
        alert: &Alert,
        message: &Message,
        timeout: Duration,
    ) -> Result<(), SendError> {
        match (self, &alert.command, &alert.webhook) {
            (Self::Command, Some(command), _) => Ok(run(command, message, timeout).await?),
            (Self::Webhook, _, Some(url)) => webhook::post(alert, url, message, timeout).await,
            _ => Err(Problem::new(format!("[alert] has no {self}")).into()),
        }
    }
}

async fn run(command: &Command, message: &Message, timeout: Duration) -> Result<(), Problem> {
    let json = serde_json::to_string(message)
        .map_err(|error| Problem::new(error).context("cannot write the alert as JSON"))?;
    let line = json + "\n";
    let env = [("CERTKEEPER_ALERT_TEXT".to_owned(), (&message.text).into())];

    let job = RunOptions {
        stdin: line.as_bytes(),
        env: &env,
        timeout,
        ..RunOptions::default()
    };
    process::run(command, job).await?;
    Ok(())
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "command",
            Self::Webhook => "webhook",
        })
    }
}
