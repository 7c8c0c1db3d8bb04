//! The driver behind `run` and every command that changes something. It feeds events to the scheduler, and carries
//! out its actions. Its loop waits for nothing but the next event, so nothing outside can stall it.

mod config;
mod fleet;
mod handle;
mod jobs;
pub mod scheduler;
mod shared;
mod supervisor;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Level;

pub use self::handle::Handle;
#[cfg(test)]
pub use self::handle::REFRESH_LIMIT;
use self::handle::{Caller, Message};
use self::jobs::Runner;
pub use self::shared::Shared;
use crate::command::*;
use crate::engine::scheduler::{
    Action, Answer, CommandId, Event, Facts, Job, Scheduler, Sizes, Subject,
};
use crate::model::{CertificateName, Command, Limits, Record};

/// An idle daemon wakes this often, to notice a clock that has jumped or a resume from suspend.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Works on every certificate, for ever.
    Daemon,
    /// Works only on what commands ask for. With `is_config_fresh`, the first of them has just read the config.
    OneShot { is_config_fresh: bool },
}

struct Driver {
    scheduler: Scheduler,
    shared: Arc<Shared>,
    runner: Arc<Runner>,
    tasks: JoinSet<()>,
    cancels: BTreeMap<Subject, CancellationToken>,
    callers: HashMap<CommandId, Caller>,
    readers: HashMap<CommandId, oneshot::Sender<()>>,
    last_id: CommandId,
    /// For the fleet's tasks, until they run. A one-shot joins only for a command that concerns the fleet.
    joiner: Option<Handle>,
}

/// The task ends when the engine has been told to stop or drain, and has stored everything.
pub fn start(shared: Arc<Shared>, mode: Mode) -> (Handle, JoinHandle<()>) {
    let (sender, inbox) = mpsc::unbounded_channel();
    let handle = Handle::new(shared.clone(), sender);
    let (sizes, seed) = (
        Sizes::for_open_files(crate::os::open_files::limit()),
        shared.cx.effects.jitter().to_bits(),
    );
    let mut driver = Driver {
        scheduler: Scheduler::new(shared.certificate_set(), mode == Mode::Daemon, sizes, seed),
        runner: Arc::new(Runner::new(
            handle.clone(),
            mode == Mode::OneShot {
                is_config_fresh: true,
            },
        )),
        shared,
        tasks: JoinSet::new(),
        cancels: BTreeMap::new(),
        callers: HashMap::new(),
        readers: HashMap::new(),
        last_id: 0,
        joiner: Some(handle.clone()),
    };
    if mode == Mode::Daemon {
        driver.join_fleet();
    }
    driver.tasks.spawn(handle.clone().keep_publishing());
    (handle, tokio::spawn(driver.run(inbox)))
}

impl Driver {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let (cx, mut event) = (self.shared.cx.clone(), Event::Tick);
        loop {
            for action in self.scheduler.handle(event, &*cx, cx.now()) {
                if matches!(action, Action::Exit) {
                    return;
                }
                self.carry_out(action);
            }
            while self.tasks.try_join_next().is_some() {}
            let now = cx.now();
            let pause = self
                .scheduler
                .next_wake(now)
                .map_or(LONGEST_SLEEP, |at| at.since(now).min(LONGEST_SLEEP));
            event = tokio::select! {
                biased;
                Some(message) = inbox.recv() => self.event_for(message),
                () = tokio::time::sleep(pause) => Event::Tick,
            };
        }
    }

    fn join_fleet(&mut self) {
        if let Some(handle) = self.joiner.take() {
            self.tasks.spawn(fleet::take_part(handle));
        }
    }

    fn event_for(&mut self, message: Message) -> Event {
        self.last_id += 1;
        let id = self.last_id;
        match message {
            Message::Event(event) => {
                if let Event::Ended(subject, _) = &event {
                    self.cancels.remove(subject);
                }
                event
            }
            Message::Command(asked, caller) => {
                self.shared.begin_work();
                if asked.request.concerns_fleet() {
                    self.join_fleet();
                }
                self.callers.insert(id, caller);
                Event::Command(id, asked)
            }
            Message::Refresh {
                certificates,
                max_age,
                done,
            } => {
                self.readers.insert(id, done);
                Event::Refresh {
                    id,
                    certificates,
                    max_age,
                }
            }
            Message::Ping(pong) => {
                let _ = pong.send(());
                Event::Tick
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        let board = &self.shared.board;
        match action {
            Action::Start(subject, job) => self.start(subject, job),
            Action::Cancel(subject) => self
                .cancels
                .get(&subject)
                .into_iter()
                .for_each(CancellationToken::cancel),
            Action::SetUnsaved(name, error) => board.set_unsaved(name, error),
            Action::SetUnchecked(name, error) => board.set_unchecked(name, error),
            Action::SetStuck(host_job, error) => {
                board.set_error(&format!("stuck {host_job:?}"), error)
            }
            Action::Attend {
                certificates,
                renews,
            } => board.attend(certificates, renews),
            Action::Log(level, certificate, message) => log(level, certificate.as_ref(), &message),
            Action::Progress(id, progress) => {
                self.callers
                    .get(&id)
                    .map(|caller| caller.progress.send_replace(progress));
            }
            Action::Answer(id, answer) => {
                let outcome = self.outcome_of(*answer);
                if let Some(caller) = self.callers.remove(&id) {
                    let _ = caller.outcome.send(outcome);
                }
            }
            Action::Refreshed(id) => drop(self.readers.remove(&id).map(|reader| reader.send(()))),
            Action::Exit => {}
        }
    }

    fn start(&mut self, subject: Subject, job: Job) {
        let cancel = CancellationToken::new();
        self.cancels.insert(subject.clone(), cancel.clone());
        let mut others = JoinSet::new();
        if subject == Subject::Close {
            // Callers that get no answer ask the next owner of the state.
            (self.callers, self.readers) = Default::default();
            std::mem::swap(&mut others, &mut self.tasks);
        }
        let runner = self.runner.clone();
        self.tasks.spawn(async move {
            others.shutdown().await;
            supervisor::run(&runner, subject, job, cancel).await;
        });
    }

    fn outcome_of(
        &self,
        Answer {
            asked,
            mut outcome,
            judged,
        }: Answer,
    ) -> Outcome {
        let Shared { cx, board, .. } = &*self.shared;
        if let Some(certificates) = judged {
            crate::command::status::judge_command(
                board,
                &cx.store,
                &asked.request,
                &certificates,
                &mut outcome,
                cx.now(),
            );
        }
        if matches!(asked.request, Request::Reload) && !outcome.misuse {
            outcome
                .warnings
                .extend(board.warning(config::NEEDS_RESTART));
        }
        let mut seen = HashSet::new();
        outcome
            .problems
            .retain(|problem| seen.insert(problem.clone()));
        outcome
    }
}

impl Facts for crate::jobs::Context {
    fn record(&self, name: &CertificateName) -> Arc<Record> {
        self.store.record(name)
    }

    fn limits(&self) -> Arc<Limits> {
        self.store.limits()
    }

    fn fleet(
        &self,
        managed: &crate::plan::certificate_set::ManagedCertificate,
    ) -> Option<crate::plan::fleet::Seen> {
        self.fleet.seen(managed)
    }

    fn pending_commands(&self) -> Vec<Command> {
        self.store.pending_commands()
    }

    fn store_needs_repair(&self) -> bool {
        self.store.needs_repair()
    }
}

fn log(level: Level, certificate: Option<&CertificateName>, message: &str) {
    let certificate = certificate.map(CertificateName::as_str);
    match level {
        Level::ERROR => tracing::error!(certificate, "{message}"),
        Level::WARN => tracing::warn!(certificate, "{message}"),
        _ => tracing::info!(certificate, "{message}"),
    }
}
