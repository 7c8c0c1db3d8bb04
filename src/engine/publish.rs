//! Keeps `status.json` up with the facts, and tells those who watch them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::shared::Shared;
use crate::health::View;
use crate::store::files::snapshot;

/// The least pause between two snapshots of a daemon.
const DAEMON_PAUSE: Duration = Duration::from_millis(100);
/// The same for a one-shot. One that is over by then needs no snapshot but its last.
const ONE_SHOT_PAUSE: Duration = Duration::from_millis(500);
/// The pause is this many times as long as the last snapshot took, so that the work for one step
/// does not grow with the number of certificates.
const PAUSE_FACTOR: u32 = 20;
/// How long a snapshot is waited for. Its disk may hang.
pub(super) const SNAPSHOT_LIMIT: Duration = Duration::from_secs(5);

/// It never returns.
pub(super) async fn keep_publishing(shared: Arc<Shared>) {
    let mut records = shared.cx.store.changes();
    let mut notices = shared.board.changes();

    let least_pause = if shared.is_daemon() {
        DAEMON_PAUSE
    } else {
        // A one-shot that changes nothing needs no snapshot but its last, either.
        let _ = records.changed().await;
        ONE_SHOT_PAUSE
    };

    let mut pause = least_pause;
    loop {
        sleep(pause).await;
        records.mark_unchanged();
        notices.mark_unchanged();

        let began = Instant::now();
        pause = match timeout(SNAPSHOT_LIMIT, publish(&shared)).await {
            Ok(()) => least_pause.max(began.elapsed() * PAUSE_FACTOR),
            Err(_) => least_pause,
        };

        tokio::select! {
            biased;
            _ = records.changed() => {}
            _ = notices.changed() => {}
        }
    }
}

pub(super) async fn publish(shared: &Shared) {
    // Alerts and metrics must hear of the change even if the disk is what hangs.
    shared.published.send_replace(());

    let lock = shared.snapshot.clone().lock_owned().await;
    let mut view = shared.view_all();
    let state = shared.cx.state.clone();
    let write = move || {
        // The thread keeps the lock, since it goes on even if nobody waits for it any more.
        let _lock = lock;
        // A reader takes this from the file's time.
        let last_run = view.conditions.looked_at.take();
        hide_private_facts(&mut view);
        Ok(snapshot::write_latest(&state, view, last_run)?)
    };

    if let Err(error) = shared.cx.write_blocking(write).await {
        tracing::debug!("{error}");
    }
}

/// Every user may read the snapshot.
fn hide_private_facts(view: &mut View) {
    for entry in view.certificates.values_mut() {
        if entry.record.is_private() {
            entry.record = Arc::new(entry.record.public());
        }
    }
}
