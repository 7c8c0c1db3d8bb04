//! The way in to a running engine, for commands and for those who watch it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use super::Shared;
use crate::command::{Asked, Outcome, Progress};
use crate::config::Config;
use crate::engine::scheduler::Event;
use crate::health::Report;
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::files::snapshot;

/// The least pause between two snapshots. Beyond that they take at most a twentieth of the time,
/// so that the work for one step does not grow with the number of certificates.
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(100);
/// How long a command's answer waits for the snapshot.
const SNAPSHOT_LIMIT: Duration = Duration::from_secs(5);
/// After this long, a reader is answered from what the last inspection found.
pub const REFRESH_LIMIT: Duration = Duration::from_millis(2600);
/// However often the health endpoints are asked, they cause at most one inspection in this time.
const PROBE_AGE: Duration = Duration::from_secs(1);

pub(super) enum Message {
    Event(Event),
    Command(Box<Asked>, Caller),
    Refresh {
        certificates: Vec<Arc<ManagedCertificate>>,
        max_age: Option<Duration>,
        done: oneshot::Sender<()>,
    },
    Ping(oneshot::Sender<()>),
}

pub(super) struct Caller {
    pub progress: watch::Sender<Progress>,
    pub outcome: oneshot::Sender<Outcome>,
}

pub struct Handle {
    shared: Arc<Shared>,
    inbox: mpsc::UnboundedSender<Message>,
    published: Arc<watch::Sender<()>>,
    seen: tokio::sync::Mutex<watch::Receiver<()>>,
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        let Self {
            shared,
            inbox,
            published,
            ..
        } = self;
        Self {
            shared: shared.clone(),
            inbox: inbox.clone(),
            published: published.clone(),
            seen: published.subscribe().into(),
        }
    }
}

impl Handle {
    pub(super) fn new(shared: Arc<Shared>, inbox: mpsc::UnboundedSender<Message>) -> Self {
        let (published, seen) = watch::channel(());
        Self {
            shared,
            inbox,
            published: Arc::new(published),
            seen: seen.into(),
        }
    }

    /// `None` if the engine stopped first. A request that only reads never waits for a pass.
    pub async fn ask(&self, asked: Asked, progress: watch::Sender<Progress>) -> Option<Outcome> {
        if asked.request.only_reads() {
            return Some(self.read(asked).await);
        }
        let (outcome, answer) = oneshot::channel();
        let _ = self.inbox.send(Message::Command(
            Box::new(asked),
            Caller { progress, outcome },
        ));
        let outcome = answer.await.ok()?;
        // Whoever looks next, as whatever user, must see what the command did. A one-shot publishes as it ends.
        if self.is_daemon() {
            let _ = timeout(SNAPSHOT_LIMIT, self.publish()).await;
        }
        Some(outcome)
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// The last good config.
    pub fn config(&self) -> Arc<Config> {
        self.shared.certificate_set().config.clone()
    }

    pub fn is_daemon(&self) -> bool {
        self.shared
            .board
            .keeper()
            .is_some_and(|keeper| keeper.daemon)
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
        let _ = self.inbox.send(Message::Ping(ping));
        if pong.await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub fn reload(&self) {
        self.send(Event::ReloadConfig);
    }

    /// Lets the passes that have begun finish, and then stops the engine.
    pub fn drain(&self) {
        self.send(Event::Drain);
    }

    /// Stops the engine within seconds. What is cut off is resumed by the next start.
    pub fn stop(&self) {
        self.send(Event::Stop);
    }

    /// Has the files inspected as `status` does, unless that has just been done.
    pub async fn refresh_for_probe(&self) {
        self.refresh(
            self.shared
                .certificate_set()
                .managed
                .values()
                .cloned()
                .collect(),
            Some(PROBE_AGE),
        )
        .await;
    }

    /// Inspects the files of these certificates again.
    pub async fn inspect(&self, is_chosen: impl Fn(&ManagedCertificate) -> bool) {
        self.refresh(
            self.shared
                .certificate_set()
                .managed
                .values()
                .filter(|it| is_chosen(it))
                .cloned()
                .collect(),
            None,
        )
        .await;
    }

    pub(super) fn send(&self, event: Event) {
        let _ = self.inbox.send(Message::Event(event));
    }

    /// Keeps `status.json` up with the facts.
    pub(super) async fn keep_publishing(self) {
        let (mut records, mut conditions) =
            (self.shared.cx.store.changes(), self.shared.board.changes());
        let mut cost = Duration::ZERO;
        // A one-shot that changes nothing, or is soon over, needs no snapshot but its last.
        if !self.is_daemon() {
            let _ = records.changed().await;
        }
        loop {
            tokio::time::sleep(
                (cost * 20).max(SNAPSHOT_PAUSE * if self.is_daemon() { 1 } else { 5 }),
            )
            .await;
            records.mark_unchanged();
            conditions.mark_unchanged();
            let began = Instant::now();
            cost = timeout(SNAPSHOT_LIMIT, self.publish())
                .await
                .map_or(Duration::ZERO, |()| began.elapsed());
            tokio::select! {
                biased;
                _ = records.changed() => {}
                _ = conditions.changed() => {}
            }
        }
    }

    pub(super) async fn publish(&self) {
        // Alerts and metrics must hear of the change even if the disk is what hangs.
        self.published.send_replace(());
        let lock = self.shared.snapshot.clone().lock_owned().await;
        let (mut view, state) = (self.shared.view_all(), self.shared.cx.state.clone());
        let write = move || {
            let _lock = lock;
            // Its reader takes this from the file's time.
            let last_run = view.conditions.looked_at.take();
            for entry in view
                .certificates
                .values_mut()
                .filter(|entry| entry.record.is_private())
            {
                entry.record = Arc::new(entry.record.public());
            }
            Ok(snapshot::write_latest(&state, view, last_run)?)
        };
        if let Err(error) = self.shared.cx.write_blocking(write).await {
            tracing::debug!("{error}");
        }
    }

    /// A daemon stores what it finds, so that every other reader is told the same from then on.
    async fn read(&self, Asked { request, .. }: Asked) -> Outcome {
        if !self.is_daemon() {
            return self.shared.read(request).await.0;
        }
        match self.shared.select(&request) {
            Ok(selected) => {
                let (mut selected, mut unseen) = (selected.clone(), selected);
                let refresh = async {
                    // The config may be read again meanwhile.
                    while !unseen.is_empty() {
                        self.refresh(std::mem::take(&mut unseen), None).await;
                        let seen: HashSet<_> =
                            selected.iter().map(|it| Arc::as_ptr(it).addr()).collect();
                        let now = self.shared.select(&request).unwrap_or_default();
                        unseen.extend(
                            now.iter()
                                .filter(|it| !seen.contains(&Arc::as_ptr(it).addr()))
                                .cloned(),
                        );
                        selected = now;
                    }
                };
                let _ = timeout(REFRESH_LIMIT, refresh).await;
                let selected = self.shared.select(&request).unwrap_or(selected);
                self.shared
                    .answer(request, self.shared.view(&selected))
                    .await
            }
            Err(unknown) => Outcome::misuse(unknown),
        }
    }

    async fn refresh(&self, certificates: Vec<Arc<ManagedCertificate>>, max_age: Option<Duration>) {
        let (done, refreshed) = oneshot::channel();
        let _ = self.inbox.send(Message::Refresh {
            certificates,
            max_age,
            done,
        });
        let _ = timeout(REFRESH_LIMIT, refreshed).await;
    }
}
