//! The one engine behind `run` and every command that changes something. It only says when steps run.
//! Its work for a step does not grow with the number of certificates.

mod batches;
mod commands;
mod configuration;
mod handle;
mod inspection;
mod passes;
mod queue;
mod reading;
mod request;
mod roster;
mod schedule;
mod shared;
mod upkeep;

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};

use self::batches::Batches;
pub use self::handle::Handle;
use self::handle::Message;
use self::passes::{Pass, Prepared};
use self::queue::{Lane, Queue};
pub use self::reading::status_from_outside;
pub use self::request::*;
use self::schedule::Entry;
pub use self::shared::Shared;
use self::upkeep::Upkeep;
use crate::model::{CertificateName, Timestamp};
use crate::steps::{Context, Halt, Said};
use crate::store::StoreError;

/// An idle daemon wakes this often, to notice a clock that has jumped or a resume from suspend.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);
/// How long steps get to end by themselves when the engine stops.
const STOP_GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Works on every certificate, for ever.
    Daemon,
    /// Works only on what commands ask for. With `is_config_fresh`, the first of them has just read the config.
    OneShot { is_config_fresh: bool },
}

struct Engine {
    handle: Handle,
    cx: Arc<Context>,
    is_daemon: bool,
    is_config_fresh: bool,
    entries: HashMap<CertificateName, Entry>,
    timers: BTreeSet<(Timestamp, CertificateName)>,
    queue: Queue,
    batches: Batches,
    passes: Vec<Pass>,
    /// Requests that are taken, and whose pass has not begun.
    preparing: usize,
    upkeep: Upkeep,
    tasks: JoinSet<Done>,
}

/// What a task hands back to the loop.
enum Done {
    Step(CertificateName, Lane, Result<Said, Halt>),
    Reload(String, Vec<CertificateName>, Vec<(CertificateName, StoreError)>),
    Prepared(Box<Prepared>),
    GaveBack(Result<(), String>),
    Contacts(Said),
}

/// The task ends when the engine has been told to stop or drain, and has stored everything.
pub fn start(shared: Arc<Shared>, mode: Mode) -> (Handle, JoinHandle<()>) {
    let (sender, inbox) = mpsc::unbounded_channel();
    let handle = Handle::with(shared.clone(), sender, Arc::new(watch::Sender::new(())));
    let engine = Engine {
        is_daemon: mode == Mode::Daemon,
        is_config_fresh: mode == Mode::OneShot { is_config_fresh: true },
        handle: handle.clone(),
        cx: shared.cx.clone(),
        entries: HashMap::new(),
        timers: BTreeSet::new(),
        queue: Queue::default(),
        batches: Batches::default(),
        passes: Vec::new(),
        preparing: 0,
        upkeep: Upkeep::default(),
        tasks: JoinSet::new(),
    };
    (handle, tokio::spawn(engine.run(inbox)))
}

impl Engine {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let publisher = tokio::spawn(self.handle.clone().keep_publishing());
        self.begin().await;
        let mut is_draining = false;
        loop {
            self.keep_up().await;
            self.dispatch();
            self.finish_passes();
            if is_draining && self.passes.is_empty() && self.preparing == 0 {
                break;
            }
            let now = self.cx.now();
            let deadlines =
                [self.timers.first().map(|(at, _)| *at), self.batches.next_deadline(now), self.next_upkeep()];
            let pause = deadlines.into_iter().flatten().fold(LONGEST_SLEEP, |pause, at| pause.min(at.since(now)));
            tokio::select! {
                message = inbox.recv() => match message {
                    Some(Message::Ask(asked, caller)) if !is_draining => self.take_request(*asked, caller).await,
                    // Its caller sends it to the next owner of the state.
                    Some(Message::Ask(..)) => {}
                    Some(Message::Reload) => drop(self.reload().await),
                    Some(Message::Inspect) => self.upkeep.inspect_soon(now),
                    Some(Message::Ping(pong)) => drop(pong.send(())),
                    Some(Message::SteppedAside(name)) => self.step_aside(&name),
                    Some(Message::Drain) => is_draining = true,
                    Some(Message::Stop) | None => break,
                },
                Some(Ok(done)) = self.tasks.join_next() => self.take_result(done).await,
                () = tokio::time::sleep(pause) => {}
            }
        }
        drop(inbox);
        publisher.abort();
        let _ = publisher.await;
        self.end().await;
    }

    async fn take_result(&mut self, done: Done) {
        match done {
            Done::Step(name, lane, result) => self.step_ended(&name, lane, result),
            Done::Reload(service, names, unstored) => self.reload_ended(&service, &names, unstored),
            Done::Prepared(prepared) => self.begin_pass(*prepared).await,
            Done::GaveBack(result) => self.gave_back(result),
            Done::Contacts(said) => self.contacts_sent(said),
        }
    }

    /// A task that panics is a bug, and must not take the bookkeeping of its certificate with it.
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        done: impl FnOnce(Option<T>) -> Done + Send + 'static,
    ) {
        self.tasks.spawn(async move { done(AssertUnwindSafe(work).catch_unwind().await.ok()) });
    }

    async fn end(mut self) {
        self.entries.values().for_each(Entry::cancel_all);
        self.passes.clear();
        let grace = tokio::time::sleep(STOP_GRACE);
        tokio::pin!(grace);
        // `after` is never cut short: a web server may be waiting for it.
        loop {
            tokio::select! {
                done = self.tasks.join_next() => match done {
                    Some(Ok(Done::GaveBack(result))) => self.gave_back(result),
                    Some(_) => {}
                    None => break,
                },
                () = &mut grace, if !self.upkeep.is_giving_back() => break,
            }
        }
        self.tasks.shutdown().await;
        self.give_back_at_last().await;
        if let Err(error) = self.cx.store.flush().await {
            tracing::error!("{error}");
        }
        self.handle.shared.conditions.send_modify(|it| (it.keeper, it.looked_at) = (None, Some(self.cx.now())));
        self.handle.publish().await;
    }
}
