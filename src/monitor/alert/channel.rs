//! The ways out: a command, and a webhook.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::webhook::{Refusal, post};
use crate::config::Alert;
use crate::model::Problem;
use crate::os::process;
use crate::os::process::Job;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    Command,
    Webhook,
}

impl Channel {
    pub(super) const ALL: [Self; 2] = [Self::Command, Self::Webhook];

    pub(super) fn is_in(self, alert: &Alert) -> bool {
        match self {
            Self::Command => alert.command.is_some(),
            Self::Webhook => alert.webhook.is_some(),
        }
    }

    pub(super) async fn send(
        self,
        alert: &Alert,
        message: &Message,
        timeout: Duration,
    ) -> Result<(), Refusal> {
        // To a job, zero means the default.
        let timeout = timeout.max(Duration::from_millis(1));
        match (self, &alert.command, &alert.webhook) {
            (Self::Command, Some(command), _) => {
                let line = encode(message)? + "\n";
                let env = [("CERTKEEPER_ALERT_TEXT".to_owned(), (&message.text).into())];
                process::run(
                    command,
                    Job {
                        stdin: line.as_bytes(),
                        env: &env,
                        timeout,
                        ..Job::default()
                    },
                )
                .await?;
                Ok(())
            }
            (Self::Webhook, _, Some(webhook)) => post(alert, webhook, message, timeout).await,
            _ => Err(format!("[alert] has no {self}").into()),
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "command",
            Self::Webhook => "webhook",
        })
    }
}

fn encode(message: &Message) -> Result<String, Problem> {
    serde_json::to_string(message)
        .map_err(|error| format!("cannot write the alert as JSON: {error}"))
        .map_err(Problem::from)
}
