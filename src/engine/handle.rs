//! The way in to a running engine, for commands and for those who watch it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::request::{Asked, Outcome, Progress};
use super::shared::Shared;
use crate::config::Config;
use crate::health::{Report, View};
use crate::state::snapshot;

/// The least pause between two snapshots. Beyond that they take at most a twentieth of the time,
/// so that the work for one step does not grow with the number of certificates.
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Message {
    Ask(Box<Asked>, Caller),
    /// Read the config again, because of a signal or an edit.
    Reload,
    /// The files differ from the store.
    Inspect,
    Ping(oneshot::Sender<()>),
    SteppedAside(crate::model::CertificateName),
    /// Finish the passes that have begun, and stop.
    Drain,
    Stop,
}

pub(super) struct Caller {
    pub progress: watch::Sender<Progress>,
    pub outcome: oneshot::Sender<Outcome>,
}

pub struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    pub(super) published: Arc<watch::Sender<()>>,
    seen: tokio::sync::Mutex<watch::Receiver<()>>,
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self::with(self.shared.clone(), self.inbox.clone(), self.published.clone())
    }
}

impl Handle {
    pub(super) fn with(
        shared: Arc<Shared>,
        inbox: mpsc::UnboundedSender<Message>,
        published: Arc<watch::Sender<()>>,
    ) -> Self {
        Self { seen: published.subscribe().into(), shared, inbox, published }
    }

    /// `None` if the engine stopped first. A request that only reads never waits for a pass.
    pub async fn ask(&self, asked: Asked, progress: watch::Sender<Progress>) -> Option<Outcome> {
        if asked.request.only_reads() {
            let (outcome, differs) = self.shared.read(asked.request).await;
            if differs {
                self.send(Message::Inspect);
            }
            return Some(outcome);
        }
        let (outcome, answer) = oneshot::channel();
        self.send(Message::Ask(Box::new(asked), Caller { progress, outcome }));
        let outcome = answer.await.ok()?;
        // Whoever looks next, as whatever user, must see what the command did. A one-shot publishes as it ends.
        if self.is_daemon() {
            self.publish().await;
        }
        Some(outcome)
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// The last good config.
    pub fn config(&self) -> Arc<Config> {
        self.shared.roster().config.clone()
    }

    pub fn is_daemon(&self) -> bool {
        self.shared.conditions.borrow().keeper.is_some_and(|keeper| keeper.daemon)
    }

    /// The health of all certificates, now. It also changes with the clock alone.
    pub fn report(&self) -> Report {
        self.shared.view_all().report(self.shared.cx.now())
    }

    /// Returns once the facts or the config have changed since this handle last asked. Bursts count as one.
    pub async fn changed(&self) {
        let _ = self.seen.lock().await.changed().await;
    }

    /// Returns once the engine's loop has come round, and never if it has stopped.
    pub async fn ping(&self) {
        let (ping, pong) = oneshot::channel();
        self.send(Message::Ping(ping));
        if pong.await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub fn reload(&self) {
        self.send(Message::Reload);
    }

    /// Lets the passes that have begun finish, and then stops the engine.
    pub fn drain(&self) {
        self.send(Message::Drain);
    }

    /// Stops the engine within seconds. What is cut off is resumed by the next start.
    pub fn stop(&self) {
        self.send(Message::Stop);
    }

    /// Keeps `status.json` up with the facts.
    pub(super) async fn keep_publishing(self) {
        let (mut records, mut conditions) = (self.shared.cx.store.changes(), self.shared.conditions.subscribe());
        let mut cost = Duration::ZERO;
        // A one-shot that changes nothing, or is soon over, needs no snapshot but its last.
        if !self.is_daemon() {
            let _ = records.changed().await;
        }
        loop {
            tokio::time::sleep((cost * 20).max(SNAPSHOT_PAUSE * if self.is_daemon() { 1 } else { 5 })).await;
            records.mark_unchanged();
            conditions.mark_unchanged();
            let began = Instant::now();
            self.publish().await;
            cost = began.elapsed();
            tokio::select! {
                _ = records.changed() => {}
                _ = conditions.changed() => {}
            }
        }
    }

    pub(super) async fn publish(&self) {
        let turn = self.shared.snapshots.clone().lock_owned().await;
        let (mut view, state): (View, _) = (self.shared.view_all(), self.shared.cx.state.clone());
        let write = move || {
            let _turn = turn;
            // Its reader takes this from the file's time.
            view.conditions.looked_at = None;
            for entry in view.certificates.values_mut().filter(|entry| entry.record.is_private()) {
                entry.record = Arc::new(entry.record.public());
            }
            Ok(snapshot::write(&state, &view)?)
        };
        if let Err(error) = self.shared.cx.look(write).await {
            tracing::debug!("{error}");
        }
        self.published.send_replace(());
    }

    fn send(&self, message: Message) {
        let _ = self.inbox.send(message);
    }
}
