//! Telling others about the certificates' health: metrics, health endpoints and alerts.
//! All of it is derived from the same report as `status`.

pub mod alert;
mod deadline;
mod endpoints;
mod metrics;
mod scale;
mod server;
mod textfile;
mod warning;

use self::alert::Heartbeat;
use self::textfile::Textfile;
use crate::engine::Handle;

/// Runs for the daemon's life. Each part follows the config by itself, so none can hold up another.
pub async fn attend(handle: Handle) {
    // A handle reports each change to one waiter only, so every part has its own.
    tokio::join!(
        server::serve(handle.clone()),
        Textfile::new().keep_fresh(handle.clone()),
        Heartbeat::new().keep_beating(handle.clone()),
        alert::keep_watch(&handle),
    );
}

/// Runs when a one-shot's engine has ended, while the store is still open.
pub async fn conclude(handle: &Handle) {
    // The metrics go first, because an alert can be slow.
    let mut textfile = Textfile::new();
    textfile.refresh(handle).await;

    let mut heartbeat = Heartbeat::new();
    let (are_alerts_sent, _) = tokio::join!(alert::send_due(handle), heartbeat.beat(handle));

    // And again, to show what has failed.
    if (!are_alerts_sent || heartbeat.has_failed()) && textfile.is_up_to_date() {
        textfile.refresh(handle).await;
    }
}
