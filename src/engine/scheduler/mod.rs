//! When jobs run.
//!
//! The scheduler is a state machine: an event, the stored facts and the time go in, and actions
//! come out. It does no I/O and reads no clock, and its work for one event does not grow with the
//! number of certificates.
//!
//! Whatever concerns a certificate ends in [`Scheduler::consider`], which asks the planner and
//! queues what is ready. After each event, [`Scheduler::dispatch`] starts what has room.

mod agenda;
mod certificate;
mod checks;
mod commands;
mod config;
mod event;
mod faults;
mod host_jobs;
mod host_queue;
mod inspections;
mod job;
mod passes;
mod pools;
mod reload_queue;
mod reloads;
mod routine;
mod sizes;
mod steps;
#[cfg(test)]
mod tests;
mod ticket;
mod web_server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use self::certificate::CertificateState;
use self::checks::CheckQueue;
use self::commands::Commands;
use self::config::ConfigSummary;
pub use self::event::{Action, Answer, Cause, Event, Facts, Inspected, JobOutcome, Pace};
use self::host_queue::HostQueue;
use self::inspections::InspectionQueue;
pub use self::job::{CommandId, HostJob, Job, Subject, Urgency, Work};
use self::pools::Pools;
use self::reload_queue::ReloadQueue;
use self::routine::Routine;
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
    summary: ConfigSummary,
    /// The config is being read for a signal, an edit or `reload`, so that everything is looked
    /// at again afterwards.
    is_reloading_config: bool,

    certificates: BTreeMap<CertificateName, Box<CertificateState>>,
    /// When each certificate is next considered, earliest first.
    timers: BTreeSet<(Timestamp, CertificateName)>,
    routine: Routine,
    commands: Commands,

    pools: Pools,
    /// How many running steps have given their place to another only because they are slow.
    overflow: usize,
    web_server: WebServer,
    reloads: ReloadQueue,
    /// How long reloads still wait for a server that `before` has stopped.
    reloads_held: Option<Wait>,
    inspections: InspectionQueue,
    checks: CheckQueue,
    host_jobs: HostQueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// A one-shot stays here, and changes nothing, until it gets a command.
    Starting,
    Running,
    /// No more commands are taken.
    Draining,
    /// No more jobs are started.
    Stopping {
        grace: Wait,
    },
    /// The last job is running.
    Closing,
}

/// One call of [`Scheduler::handle`].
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
            .map(|(name, managed)| (name.clone(), CertificateState::new(managed.clone())))
            .collect();

        Self {
            is_daemon,
            sizes,
            jitter: fastrand::Rng::with_seed(seed),
            phase: Phase::Starting,
            jobs: BTreeSet::new(),
            summary: ConfigSummary::of(&certificate_set),
            certificate_set,
            is_reloading_config: false,
            certificates,
            timers: BTreeSet::new(),
            routine: Routine::default(),
            commands: Commands::default(),
            pools: Pools::default(),
            overflow: 0,
            web_server: WebServer::default(),
            reloads: ReloadQueue::default(),
            reloads_held: None,
            inspections: InspectionQueue::default(),
            checks: CheckQueue::default(),
            host_jobs: HostQueue::default(),
        }
    }

    pub fn handle(&mut self, event: Event, facts: &dyn Facts, now: Timestamp) -> Vec<Action> {
        let mut turn = Turn {
            facts,
            now,
            actions: Vec::new(),
        };

        if self.phase == Phase::Starting {
            if self.is_daemon || matches!(event, Event::Command(..)) {
                self.begin(&mut turn);
            } else if matches!(event, Event::Drain | Event::Stop) {
                return vec![Action::Exit];
            } else {
                return Vec::new();
            }
        }

        if let Event::Ended(subject, _) = &event {
            self.jobs.remove(subject);
        }
        if self.is_stopping() {
            self.take_while_stopping(event, &mut turn);
        } else {
            self.take(event, &mut turn);
        }

        if !self.is_stopping() {
            self.dispatch(&mut turn);
        }
        if self.phase == Phase::Draining && !self.commands.has_callers() {
            self.stop(&mut turn);
        }
        self.close_if_stopped(&mut turn);
        turn.actions
    }

    /// When [`Event::Tick`] is next due.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        match self.phase {
            Phase::Stopping { grace } => return grace.end(now),
            Phase::Closing => return None,
            Phase::Starting | Phase::Running | Phase::Draining => {}
        }

        let host_retry = if self.is_daemon {
            self.host_jobs.next_retry(now)
        } else {
            None
        };
        let deadlines = [
            self.timers.first().map(|(at, _)| *at),
            host_retry,
            self.reloads.next_deadline(now),
            self.reloads_held.and_then(|hold| hold.end(now)),
            self.routine.next_run(),
            self.checks.next_deadline(now),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn begin(&mut self, turn: &mut Turn<'_>) {
        self.phase = Phase::Running;
        self.host_jobs.request(HostJob::Stateless);
        if self.is_daemon {
            self.log_new_config_errors(&[], turn);
            self.look_at_everything(turn);
        }
    }

    fn take(&mut self, event: Event, turn: &mut Turn<'_>) {
        match event {
            Event::Tick => {}
            // Its caller sends it to the next owner of the state.
            Event::Command(..) if self.phase == Phase::Draining => {}
            Event::Command(id, asked) => self.take_command(id, asked, turn),
            Event::Refresh {
                id,
                certificates,
                max_age,
            } => self.refresh(id, &certificates, max_age, turn),
            Event::ReloadConfig => self.reload_config(),
            Event::Fleet(names) => self.fleet_changed(names, turn),
            Event::Revoked => {
                let names: Vec<_> = self.certificates.keys().cloned().collect();
                self.consider_all(&names, turn);
            }
            Event::AccountChanged => self.host_jobs.request(HostJob::Stateless),
            Event::Pace(subject, pace) => self.job_paced(subject, pace, turn),
            Event::Ended(subject, outcome) => self.job_ended(subject, outcome, turn),
            Event::Drain => self.phase = Phase::Draining,
            Event::Stop => self.stop(turn),
        }
    }

    fn job_paced(&mut self, subject: Subject, pace: Pace, turn: &mut Turn<'_>) {
        match &subject {
            Subject::Step(name, lane) => self.step_paced(name, *lane, pace, turn),
            Subject::Inspection(batch) => self.inspections.step_aside(*batch),
            Subject::HungFiles(name) => self.note_pace(name, subject.clone(), pace, turn),
            Subject::Service(service) => self.reload_paced(service, pace, turn),
            Subject::HostJob(job) => self.host_job_paced(job, pace, turn),
            Subject::Command(id) if pace == Pace::GivenUp => self.give_up_command(*id, turn),
            Subject::Checks(urgency) if pace == Pace::GivenUp => {
                self.give_up_checks(*urgency, turn);
            }
            Subject::Command(_) | Subject::Checks(_) | Subject::Close => {}
        }
    }

    fn job_ended(&mut self, subject: Subject, outcome: JobOutcome, turn: &mut Turn<'_>) {
        match subject {
            Subject::Step(name, lane) => self.step_ended(&name, lane, outcome, turn),
            Subject::Inspection(batch) => self.inspection_ended(batch, outcome, turn),
            Subject::HungFiles(name) => self.hung_files_answered(&name, turn),
            Subject::Service(service) => self.reload_ended(&service, outcome, turn),
            Subject::HostJob(job) => self.host_job_ended(&job, outcome, turn),
            Subject::Command(id) => self.begin_pass(id, outcome, turn),
            Subject::Checks(urgency) => self.checks_ended(urgency, outcome, turn),
            Subject::Close => {}
        }
    }

    fn fleet_changed(&mut self, names: Option<Vec<CertificateName>>, turn: &mut Turn<'_>) {
        let names = names.unwrap_or_else(|| {
            let all = self.certificate_set.managed.values();
            all.filter(|managed| managed.sharing().is_some())
                .map(|managed| managed.name.clone())
                .collect()
        });
        self.consider_all(&names, turn);
    }

    /// Starts everything that may start now.
    fn dispatch(&mut self, turn: &mut Turn<'_>) {
        self.run_routine_if_due(turn);

        let due: Vec<_> = self
            .timers
            .iter()
            .take_while(|(at, _)| *at <= turn.now)
            .map(|(_, name)| name.clone())
            .collect();
        self.consider_all(&due, turn);

        loop {
            self.start_inspections(turn);
            self.advance_commands(turn);
            self.start_reloads(turn);
            let outdated = self.start_steps(turn);
            if outdated.is_empty() {
                break;
            }
            self.consider_all(&outdated, turn);
        }

        self.start_checks(turn);
        self.start_host_jobs(turn);
        self.answer_finished_passes(turn);
    }

    fn start(&mut self, subject: Subject, job: Job, turn: &mut Turn<'_>) {
        let is_new = self.jobs.insert(subject.clone());
        debug_assert!(is_new, "{subject:?} has a job already");
        turn.actions.push(Action::Start(subject, job));
    }

    fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping { .. } | Phase::Closing)
    }

    fn stop(&mut self, turn: &mut Turn<'_>) {
        self.phase = Phase::Stopping {
            grace: Wait::new(turn.now, STOP_GRACE),
        };

        // A job that is stuck would only use up the grace.
        for certificate in self.certificates.values() {
            for subject in certificate.stuck.keys() {
                self.jobs.remove(subject);
            }
        }
        turn.actions
            .extend(self.jobs.iter().cloned().map(Action::Cancel));
    }

    fn take_while_stopping(&mut self, event: Event, turn: &mut Turn<'_>) {
        match event {
            Event::Ended(Subject::Close, _) | Event::Pace(Subject::Close, Pace::Stuck(_)) => {
                turn.actions.push(Action::Exit);
            }
            Event::Ended(Subject::HostJob(job), JobOutcome::HostJob { problem, .. }) => {
                self.host_jobs.ended(&job, problem.is_some(), turn.now);
            }
            Event::Pace(subject, Pace::Stuck(_)) => {
                self.jobs.remove(&subject);
            }
            _ => {}
        }
    }

    fn close_if_stopped(&mut self, turn: &mut Turn<'_>) {
        let Phase::Stopping { grace } = self.phase else {
            return;
        };

        // `after` is never cut short: a web server may be waiting for it.
        let is_after = |subject: &Subject| matches!(subject, Subject::HostJob(HostJob::After(_)));
        let has_grace = grace.end(turn.now).is_some() && !self.jobs.is_empty();
        if has_grace || self.jobs.iter().any(is_after) {
            return;
        }

        self.phase = Phase::Closing;
        let mut pending = turn.facts.pending_commands();
        pending.retain(|command| {
            let job = HostJob::After(command.fingerprint());
            !self.host_jobs.is_failing(&job)
        });
        self.start(Subject::Close, Job::Close(pending), turn);
    }
}
