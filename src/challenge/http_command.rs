//! HTTP-01 responses that the operator's command puts in place.

use super::Change;
use crate::model::{Command, Fingerprint, Identifier, Problem};
use crate::os::process::RunOptions;
use crate::os::sync::KeyedMutex;
use crate::os::{crash, process};

#[derive(Default)]
pub struct HttpCommands {
    /// certbot runs one hook at a time, and scripts that were written for it rely on that.
    running: KeyedMutex<Fingerprint>,
}

impl HttpCommands {
    pub async fn apply(
        &self,
        change: Change,
        command: &Command,
        name: &Identifier,
        token: &str,
        key_authorization: &str,
    ) -> Result<(), Problem> {
        let verb = change.verb();
        let args = [verb, &name.to_string(), token, key_authorization].map(String::from);
        let options = RunOptions {
            args: &args,
            ..RunOptions::default()
        };

        let _lock = self.running.lock(command.fingerprint()).await;
        if let Err(error) = process::run(command, options).await {
            return Err(Problem::from(error).context(format!("`http_command` failed ({verb})")));
        }

        crash::point();
        Ok(())
    }
}
