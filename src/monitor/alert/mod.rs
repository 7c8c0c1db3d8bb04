//! Alerts.
//!
//! There is no queue: each channel is sent the difference between what it was last told and what is
//! true now. So nothing stale is ever sent, and an outage of the channel piles nothing up.

mod allowance;
mod channel;
mod format;
mod heartbeat;
mod incident_file;
mod incidents;
mod message;
mod patience;
mod sender;
#[cfg(test)]
mod tests;
mod trial;
mod webhook;

use futures_util::future::join_all;
use tokio::sync::Mutex;

use self::channel::Channel;
pub use self::heartbeat::Heartbeat;
use self::incident_file::IncidentFile;
use self::patience::Watcher;
use self::sender::Sender;
pub use self::trial::{test, test_from_daemon};
use crate::engine::Handle;
use crate::os;

/// The daemon's part. A channel that hangs does not hold up the other.
pub(super) async fn keep_watch(handle: &Handle) {
    let file = Mutex::new(IncidentFile::new());
    let watcher = Watcher::Daemon { started: os::now() };

    let senders = Channel::ALL.map(|channel| Sender::new(channel, handle, &file, watcher));
    join_all(senders.map(Sender::keep_watch)).await;
}

/// A one-shot's part, over within the alerts' `timeout`. Says whether all that was due went out.
pub(super) async fn send_due(handle: &Handle) -> bool {
    let Some(alert) = &handle.config().alert else {
        return true;
    };

    let mut file = IncidentFile::new();
    // A run that stored nothing has not yet found out whether the disk has recovered.
    if file.incidents(handle).await.concerns_the_host() {
        let _ = handle.shared().cx.store.probe().await;
    }

    let file = Mutex::new(file);
    let sendings = Channel::configured(alert)
        .map(|channel| Sender::new(channel, handle, &file, Watcher::OneShot).send_due(alert));
    !join_all(sendings).await.contains(&false)
}
