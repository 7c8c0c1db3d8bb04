//! HTTP-01 answers that the operator's command puts in place.

use crate::model::{Command, Fingerprint, Identifier, Problem};
use crate::os::process::Job;
use crate::os::sync::KeyedMutex;
use crate::os::{crash, process};

#[derive(Default)]
pub struct HttpCommands {
    /// certbot runs one hook at a time, and scripts written for it rely on that.
    turns: KeyedMutex<Fingerprint>,
}

impl HttpCommands {
    /// `verb` is `present` or `cleanup`.
    pub async fn run(
        &self,
        command: &Command,
        verb: &str,
        name: &Identifier,
        token: &str,
        answer: &str,
    ) -> Result<(), Problem> {
        let _turn = self.turns.lock(command.fingerprint()).await;
        let args = [verb.into(), name.to_string(), token.into(), answer.into()];
        let result = process::run(
            command,
            Job {
                args: &args,
                ..Job::default()
            },
        )
        .await;
        result.map_err(|error| format!("`http_command` failed ({verb}): {error}"))?;
        crash::point();
        Ok(())
    }
}
