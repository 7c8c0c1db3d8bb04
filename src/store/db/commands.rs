//! The `after` commands that are pending. They belong to no one certificate.

use super::{Change, Durability, PENDING_COMMANDS, Store, StoreError, encode};
use crate::model::Command;

impl Store {
    /// The `after` commands whose `before` may have run.
    pub fn pending_commands(&self) -> Vec<Command> {
        self.cache().pending_commands.clone()
    }

    /// Call it before the `before` command runs, so that its `after` follows even after a crash.
    pub async fn add_pending_command(&self, command: &Command) -> Result<(), StoreError> {
        let change = Change::put(command_key(command), encode(command)?);
        self.write(vec![change], Durability::Now).await?;

        let pending = &mut self.cache().pending_commands;
        pending.retain(|other| other.program != command.program);
        pending.push(command.clone());
        Ok(())
    }

    /// It is no longer pending in this process, even if that cannot be stored.
    pub async fn command_ran(&self, command: &Command) -> Result<(), StoreError> {
        self.cache()
            .pending_commands
            .retain(|other| other.program != command.program);

        let change = Change::delete(command_key(command));
        self.write(vec![change], Durability::Now).await?;
        Ok(())
    }
}

pub(super) fn command_key(command: &Command) -> String {
    format!("{PENDING_COMMANDS}{}", command.fingerprint())
}
