//! When jobs run. The scheduler is a state machine: an event, the stored facts and the time go in, and actions come
//! out. It does no I/O and reads no clock, and its work for one event does not grow with the number of certificates.

mod batches;
mod certificate;
mod checks;
mod commands;
mod event;
mod fleet;
pub mod host_jobs;
mod inspections;
pub mod maintenance;
mod pools;
mod sizes;
mod steps;

mod ticket;
mod web_server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::batches::Batches;
use self::certificate::Certificate;
use self::checks::Checks;
pub use self::checks::Urgency;
use self::commands::Commands;
pub use self::event::*;
use self::host_jobs::HostJobs;
use self::inspections::Inspections;
use self::maintenance::Maintenance;
use self::pools::Pools;
pub use self::sizes::Sizes;
use self::web_server::WebServer;
use crate::model::{CertificateName, Timestamp, Wait};
use crate::plan::certificate_set::CertificateSet;

/// How long jobs get to end by themselves when the engine stops.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Scheduler {
    /// A daemon works on every certificate, for ever; a one-shot only on what commands ask for.
    is_daemon: bool,
    sizes: Sizes,
    jitter: fastrand::Rng,
    phase: Phase,
    /// Every job that has started and not ended.
    jobs: BTreeSet<Subject>,
    certificate_set: Arc<CertificateSet>,
    certificates: BTreeMap<CertificateName, Box<Certificate>>,
    timers: BTreeSet<(Timestamp, CertificateName)>,
    pools: Pools,
    /// How many running steps have given their place to another only because they are slow.
    overflow: usize,
    web_server: WebServer,
    batches: Batches,
    inspections: Inspections,
    checks: Checks,
    host_jobs: HostJobs,
    upkeep: Maintenance,
    commands: Commands,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A one-shot stays here, and changes nothing, until it gets a command.
    Starting,
    Running,
    /// It takes no more commands.
    Draining,
    /// It starts no more jobs.
    Stopping(Wait),
    Closing,
}

/// One call of `handle`.
struct Turn<'a> {
    facts: &'a dyn Facts,
    now: Timestamp,
    actions: Vec<Action>,
}

impl Scheduler {
    pub fn new(
        certificate_set: Arc<CertificateSet>,
        is_daemon: bool,
        sizes: Sizes,
        seed: u64,
    ) -> Self {
        let certificates = certificate_set
            .managed
            .iter()
            .map(|(name, it)| (name.clone(), Certificate::new(it.clone()).into()));
        let (jobs, timers, pools, batches, inspections, host_jobs, commands) = Default::default();
        Self {
            is_daemon,
            sizes,
            jitter: fastrand::Rng::with_seed(seed),
            phase: Phase::Starting,
            jobs,
            certificates: certificates.collect(),
            upkeep: Maintenance::new(&certificate_set),
            certificate_set,
            timers,
            pools,
            overflow: 0,
            web_server: WebServer::new(),
            batches,
            inspections,
            checks: Checks::default(),
            host_jobs,
            commands,
        }
    }

    pub fn handle(&mut self, event: Event, facts: &dyn Facts, now: Timestamp) -> Vec<Action> {
        let turn = &mut Turn {
            facts,
            now,
            actions: Vec::new(),
        };
        if self.phase == Phase::Starting {
            match event {
                _ if self.is_daemon => self.begin(turn),
                Event::Command(..) => self.begin(turn),
                Event::Drain | Event::Stop => return vec![Action::Exit],
                _ => return Vec::new(),
            }
        }
        if let Event::Ended(subject, _) = &event {
            self.jobs.remove(subject);
        }
        match self.phase {
            Phase::Stopping(_) | Phase::Closing => self.take_while_stopping(event, turn),
            _ => self.take(event, turn),
        }
        if matches!(self.phase, Phase::Running | Phase::Draining) {
            self.dispatch(turn);
        }
        if self.phase == Phase::Draining && self.commands.is_empty() {
            self.stop(turn);
        }
        self.close_if_stopped(turn);
        std::mem::take(&mut turn.actions)
    }

    /// When `Event::Tick` is next due.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        match self.phase {
            Phase::Stopping(grace) => grace.end(now),
            Phase::Closing => None,
            _ => {
                let retry = self.host_jobs.next_retry(now).filter(|_| self.is_daemon);
                let timer = self.timers.first().map(|(at, _)| *at);
                [
                    timer,
                    retry,
                    self.batches.next_deadline(now),
                    self.upkeep.next_deadline(now),
                    self.checks.next_deadline(now),
                ]
                .into_iter()
                .flatten()
                .min()
            }
        }
    }

    fn take(&mut self, event: Event, turn: &mut Turn<'_>) {
        match event {
            Event::Tick | Event::Pace(Subject::Close, _) | Event::Ended(Subject::Close, _) => {}
            // Its caller sends it to the next owner of the state.
            Event::Command(..) if self.phase == Phase::Draining => {}
            Event::Command(id, asked) => self.take_command(id, asked, turn),
            Event::Refresh {
                id,
                certificates,
                max_age,
            } => self.refresh(id, &certificates, max_age, turn),
            Event::ReloadConfig => self.reload_config(),
            Event::Fleet(names) => {
                let shared = || {
                    self.certificate_set
                        .managed
                        .values()
                        .filter(|it| it.sharing().is_some())
                        .map(|it| it.name.clone())
                };
                names
                    .unwrap_or_else(|| shared().collect())
                    .iter()
                    .for_each(|name| self.consider(name, turn));
            }
            Event::AccountChanged => self.host_jobs.request(HostJob::Stateless),
            Event::Pace(Subject::Step(name, lane), pace) => {
                self.step_paced(&name, lane, pace, turn)
            }
            Event::Pace(Subject::Batch(batch), _) => self.inspections.step_aside(batch),
            Event::Pace(Subject::HungFiles(name), pace) => self.hung_files_paced(&name, pace, turn),
            Event::Pace(Subject::Service(service), pace) => self.reload_paced(&service, pace, turn),
            Event::Pace(Subject::Command(id), pace) => self.command_paced(id, pace, turn),
            Event::Pace(Subject::HostJob(host_job), pace) => {
                self.chore_paced(&host_job, pace, turn)
            }
            Event::Ended(Subject::Step(name, lane), ending) => {
                self.step_ended(&name, lane, ending, turn)
            }
            Event::Ended(Subject::Batch(batch), ending) => self.batch_ended(batch, ending, turn),
            Event::Ended(Subject::HungFiles(name), _) => self.hung_files_answered(&name, turn),
            Event::Ended(Subject::Service(service), ending) => {
                self.reload_ended(&service, ending, turn)
            }
            Event::Ended(Subject::Command(id), ending) => self.command_stored(id, ending, turn),
            Event::Ended(Subject::HostJob(host_job), ending) => {
                self.chore_ended(&host_job, ending, turn)
            }
            Event::Pace(Subject::Checks(urgency), Pace::GivenUp) => {
                self.give_up_checks(urgency, turn)
            }
            Event::Pace(Subject::Checks(_), _) => {}
            Event::Ended(Subject::Checks(urgency), ending) => {
                self.checks_ended(urgency, ending, turn)
            }
            Event::Drain => self.phase = Phase::Draining,
            Event::Stop => self.stop(turn),
        }
    }

    /// Starts everything that may start now.
    fn dispatch(&mut self, turn: &mut Turn<'_>) {
        self.run_routine_if_due(turn);
        let due = self
            .timers
            .iter()
            .take_while(|(at, _)| *at <= turn.now)
            .map(|(_, name)| name.clone());
        due.collect::<Vec<_>>()
            .iter()
            .for_each(|name| self.consider(name, turn));

        loop {
            self.start_inspections(turn);
            self.advance_commands(turn);
            if !self.holds_reloads(turn) {
                self.start_reloads(turn);
            }
            let outdated = self.start_steps(turn);
            if outdated.is_empty() {
                break;
            }
            outdated.iter().for_each(|name| self.consider(name, turn));
        }
        self.start_checks(turn);
        self.start_chores(turn);
        self.finish_passes(turn);
    }

    fn start(&mut self, subject: Subject, job: Job, turn: &mut Turn<'_>) {
        let is_new = self.jobs.insert(subject.clone());
        debug_assert!(is_new, "{subject:?} has a job already");
        turn.actions.push(Action::Start(subject, job));
    }

    fn stop(&mut self, turn: &mut Turn<'_>) {
        self.phase = Phase::Stopping(Wait::new(turn.now, STOP_GRACE));
        let stuck = self
            .certificates
            .values()
            .flat_map(|certificate| certificate.stuck.keys());
        for subject in stuck {
            self.jobs.remove(subject);
        }
        turn.actions
            .extend(self.jobs.iter().cloned().map(Action::Cancel));
    }

    fn take_while_stopping(&mut self, event: Event, turn: &mut Turn<'_>) {
        match event {
            Event::Ended(Subject::Close, _) | Event::Pace(Subject::Close, Pace::Stuck(_)) => {
                turn.actions.push(Action::Exit);
            }
            Event::Ended(Subject::HostJob(host_job), JobOutcome::HostJob { problem, .. }) => {
                self.host_jobs.ended(&host_job, problem.is_some(), turn.now);
            }
            Event::Pace(subject, Pace::Stuck(_)) => drop(self.jobs.remove(&subject)),
            _ => {}
        }
    }

    fn close_if_stopped(&mut self, turn: &mut Turn<'_>) {
        let Phase::Stopping(grace) = self.phase else {
            return;
        };
        // `after` is never cut short: a web server may be waiting for it.
        let is_after_running = self
            .jobs
            .iter()
            .any(|subject| matches!(subject, Subject::HostJob(HostJob::After(_))));
        if self.jobs.is_empty() || (grace.end(turn.now).is_none() && !is_after_running) {
            self.phase = Phase::Closing;
            let mut owed = turn.facts.pending_commands();
            owed.retain(|command| {
                !self
                    .host_jobs
                    .is_failing(&HostJob::After(command.fingerprint()))
            });
            self.start(Subject::Close, Job::Close(owed), turn);
        }
    }
}
