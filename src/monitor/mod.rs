//! Telling others about the certificates' health.

use crate::engine::Handle;

/// Runs for the daemon's life.
pub async fn attend(_: Handle) {}

/// Runs when a one-shot's engine has ended, while the store is still open.
pub async fn conclude(_: &Handle) {}
