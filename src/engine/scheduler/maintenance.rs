//! The daemon's routine, taking on a config, and when the chores run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tracing::Level;

use super::certificate::Certificate;
use super::event::*;
use super::{Phase, Scheduler, Turn, batches};
use crate::command::Outcome;
use crate::jobs::issue::{order_hooks, ports};
use crate::model::{CertificateName, Fingerprint, Timestamp, Wait, text};
use crate::plan::backoff;
use crate::plan::certificate_set::{CertificateSet, Edit};

/// What inspecting may take for each certificate; with very many, inspections grow rarer.
const INSPECTION_SHARE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Smaller corrections are ordinary NTP steps.
const CLOCK_SLACK: Duration = Duration::from_secs(30);

pub(super) struct Maintenance {
    /// Until the routine runs again. A one-shot has none.
    routine: Option<Wait>,
    last_refresh: Option<Timestamp>,
    /// How long reloads still wait for a server that `before` has stopped.
    reloads_held: Option<Wait>,
    /// The next config is read for a signal, an edit or `reload`, and everything is looked at again.
    is_reloading: bool,
    /// The owed commands that are known not to start a web server.
    harmless_commands: BTreeSet<Fingerprint>,
    /// Those that certificates name first.
    pub acme_issuers: usize,
}

impl Maintenance {
    pub(super) fn new(certificate_set: &CertificateSet) -> Self {
        let harmless_commands = BTreeSet::new();
        let (routine, last_refresh, reloads_held) = (None, None, None);
        let mut upkeep = Self {
            routine,
            last_refresh,
            reloads_held,
            is_reloading: false,
            harmless_commands,
            acme_issuers: 0,
        };
        upkeep.follow(certificate_set);
        upkeep
    }

    /// Brings the routine forward, as far as a host with so many certificates can afford.
    pub(super) fn run_within(&mut self, pause: Duration, certificates: usize, now: Timestamp) {
        if let Some(routine) = &mut self.routine {
            routine.until = routine
                .until
                .min(now + pause.max(least_pause(certificates)));
        }
    }

    /// Whether a reader that asks often gets an inspection now.
    pub(super) fn take_refresh(
        &mut self,
        max_age: Duration,
        certificates: usize,
        now: Timestamp,
    ) -> bool {
        let pause = max_age.max(least_pause(certificates));
        let is_due = self
            .last_refresh
            .is_none_or(|last| Wait::new(last, pause).end(now).is_none());
        self.last_refresh = self.last_refresh.filter(|_| !is_due).or(Some(now));
        is_due
    }

    pub(super) fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        self.routine
            .map(|wait| wait.until)
            .into_iter()
            .chain(self.reloads_held.and_then(|wait| wait.end(now)))
            .min()
    }

    fn follow(&mut self, certificate_set: &CertificateSet) {
        let certificates = || {
            certificate_set
                .managed
                .values()
                .filter_map(|managed| managed.certificate.as_deref())
        };
        let first = certificates()
            .filter_map(|it| it.issuers.first())
            .filter(|issuer| issuer.acme().is_some());
        self.acme_issuers = first
            .map(|issuer| &issuer.name)
            .collect::<BTreeSet<_>>()
            .len();
        self.harmless_commands = certificates()
            .flat_map(order_hooks::closing_commands)
            .map(|it| it.fingerprint())
            .collect();
        for command in certificates().flat_map(ports::restart_commands) {
            self.harmless_commands.remove(&command.fingerprint());
        }
    }
}

impl Scheduler {
    pub(super) fn begin(&mut self, turn: &mut Turn<'_>) {
        self.phase = Phase::Running;
        self.host_jobs.request(HostJob::Stateless);
        if self.is_daemon {
            self.log_set_aside(&[], turn);
            self.look_at_everything(turn);
        }
    }

    pub(super) fn reload_config(&mut self) {
        self.upkeep.is_reloading = true;
        self.host_jobs.request(HostJob::Config);
    }

    /// Tries at once what has failed, and sends contacts that have changed.
    pub(super) fn retry_chores(&mut self) {
        self.host_jobs.clear_backoff();
        for (name, _) in self
            .certificate_set
            .config
            .issuers
            .iter()
            .filter(|(_, issuer)| issuer.acme().is_some())
        {
            self.host_jobs.request(HostJob::Contact(name.clone()));
        }
    }

    pub(super) fn run_routine_if_due(&mut self, turn: &mut Turn<'_>) {
        match self.upkeep.routine {
            Some(routine) if routine.since > turn.now + CLOCK_SLACK => {
                turn.actions.push(Action::Log(
                    Level::WARN,
                    None,
                    "the clock was set back; planning everything again".into(),
                ));
                self.look_at_everything(turn);
            }
            Some(routine) if routine.until <= turn.now => self.run_routine(turn),
            _ => {}
        }
    }

    pub(super) fn start_chores(&mut self, turn: &mut Turn<'_>) {
        // Those that are due together run one after another, in the order in which they were declared.
        let mut is_running = false;
        for command in turn
            .facts
            .pending_commands()
            .iter()
            .map(|command| command.fingerprint())
        {
            let host_job = HostJob::After(command);
            let may_run = self
                .web_server
                .may_run(command, !self.upkeep.harmless_commands.contains(&command));
            if may_run && !is_running && (self.is_daemon || !self.host_jobs.is_failing(&host_job)) {
                self.host_jobs.need(host_job.clone(), turn.now);
            }
            is_running |= self.host_jobs.is_awaited(&host_job);
        }
        if self.is_daemon && turn.facts.store_needs_repair() {
            self.host_jobs.need(HostJob::Store, turn.now);
        }
        for host_job in self.host_jobs.start_due(self.is_daemon, turn.now) {
            if host_job == HostJob::Config {
                self.commands.config_is_being_read();
            }
            self.start(
                Subject::HostJob(host_job.clone()),
                Job::HostJob(host_job),
                turn,
            );
        }
    }

    /// Whether a server waits for its `after` command, which has not just failed.
    pub(super) fn is_server_stopped(&self, turn: &Turn<'_>) -> bool {
        let mut owed = turn
            .facts
            .pending_commands()
            .into_iter()
            .map(|command| command.fingerprint());
        owed.any(|it| {
            !self.upkeep.harmless_commands.contains(&it)
                && !self.host_jobs.is_failing(&HostJob::After(it))
        })
    }

    /// A stopped server cannot be reloaded. Which service it is, is not known, so the others wait only so long.
    pub(super) fn holds_reloads(&mut self, turn: &Turn<'_>) -> bool {
        let hold = self
            .upkeep
            .reloads_held
            .unwrap_or(Wait::new(turn.now, 2 * batches::WINDOW));
        self.upkeep.reloads_held = self.is_server_stopped(turn).then_some(hold);
        self.upkeep
            .reloads_held
            .is_some_and(|hold| hold.end(turn.now).is_some())
    }

    pub(super) fn chore_paced(&mut self, host_job: &HostJob, pace: Pace, turn: &mut Turn<'_>) {
        self.host_jobs.set_pace(host_job, pace);
        self.roots_are_ready(turn);
        match pace {
            Pace::Stuck(cause) => turn.actions.push(Action::SetStuck(
                host_job.clone(),
                Some(cause.explain(&host_job.describe())),
            )),
            Pace::Resumed => turn.actions.push(Action::SetStuck(host_job.clone(), None)),
            Pace::GivenUp if *host_job == HostJob::Config => self.refuse_without_config(turn),
            _ => {}
        }
    }

    pub(super) fn chore_ended(
        &mut self,
        host_job: &HostJob,
        ending: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        turn.actions.push(Action::SetStuck(host_job.clone(), None));
        let (problem, again_at) = match ending {
            JobOutcome::Config(result) => return self.config_read(result, turn),
            JobOutcome::HostJob { problem, again_at } => (problem, again_at),
            _ if *host_job == HostJob::Config => {
                return self.config_read(Err(Outcome::problem(PANICKED).into()), turn);
            }
            _ => (Some(PANICKED.to_owned()), None),
        };
        let failures = self.host_jobs.ended(host_job, problem.is_some(), turn.now);
        if let (Some(routine), Some(at)) = (&mut self.upkeep.routine, again_at) {
            routine.until = routine.until.min(at);
        }
        match (host_job, problem) {
            (HostJob::Roots(_), _) => self.roots_are_ready(turn),
            (HostJob::Contact(_), Some(problem)) => {
                self.commands.report_to_renewals(&problem, false);
                turn.actions.extend((failures == 1).then_some(Action::Log(
                    Level::ERROR,
                    None,
                    problem,
                )));
            }
            (HostJob::After(_), Some(problem)) => self.commands.report_to_renewals(&problem, true),
            _ => {}
        }
    }

    /// A bad main file leaves the last good config at work.
    fn config_read(
        &mut self,
        result: Result<Arc<CertificateSet>, Box<Outcome>>,
        turn: &mut Turn<'_>,
    ) {
        self.host_jobs.ended(&HostJob::Config, false, turn.now);
        let is_reloading = self.upkeep.is_reloading;
        self.upkeep.is_reloading &= self.host_jobs.is_awaited(&HostJob::Config);
        if let Ok(certificate_set) = &result {
            self.apply(certificate_set.clone(), turn);
            if is_reloading {
                self.look_at_everything(turn);
                turn.actions
                    .push(Action::Log(Level::INFO, None, self.describe_config()));
            }
        }
        self.select_certificates(result.err(), turn);
    }

    pub(super) fn describe_config(&self) -> String {
        format!(
            "read the config again: {}",
            text::count(
                self.certificate_set.config.certificates.len(),
                "certificate"
            )
        )
    }

    /// Only the certificates that it changes are touched.
    fn apply(&mut self, certificate_set: Arc<CertificateSet>, turn: &mut Turn<'_>) {
        let earlier = std::mem::replace(&mut self.certificate_set, certificate_set.clone());
        if Arc::ptr_eq(&earlier, &certificate_set) {
            return;
        }
        self.upkeep.follow(&certificate_set);
        self.log_set_aside(&earlier.config_errors(), turn);
        self.host_jobs.request(HostJob::Stateless);
        if self.is_daemon {
            self.host_jobs.request(HostJob::Port);
        }
        for (name, managed) in &certificate_set.managed {
            let new = || Certificate::new(managed.clone()).into();
            let is_new = !self.certificates.contains_key(name);
            let certificate = self.certificates.entry(name.clone()).or_insert_with(new);
            let edit = Edit::between(
                &std::mem::replace(&mut certificate.managed, managed.clone()),
                managed,
            );
            if edit.is_none() && !is_new {
                continue;
            }
            let cancelled = [
                (
                    Lane::Issuance,
                    edit == Some(Edit::Order) || edit == Some(Edit::Retired),
                ),
                (Lane::Verify, true),
                (Lane::Answers, edit == Some(Edit::Retired)),
            ];
            for (lane, _) in cancelled
                .into_iter()
                .filter(|(lane, is)| *is && certificate.running(*lane).is_some())
            {
                turn.actions
                    .push(Action::Cancel(Subject::Step(name.clone(), lane)));
            }
            if edit == Some(Edit::Retired) {
                let message = "retired: it has left the config, and its files stay";
                turn.actions
                    .push(Action::Log(Level::INFO, Some(name.clone()), message.into()));
            }
            let inspection = &mut certificate.inspection;
            (inspection.is_required, inspection.is_outdated) = (true, inspection.is_running);
            if self.is_daemon || certificate.passes.all > 0 {
                self.request_inspection(name, None, turn);
                self.consider(name, turn);
            }
        }
        let gone = earlier
            .managed
            .keys()
            .filter(|name| !certificate_set.managed.contains_key(*name));
        gone.for_each(|name| self.consider(name, turn));
    }

    fn log_set_aside(&self, known: &[String], turn: &mut Turn<'_>) {
        for error in self
            .certificate_set
            .config_errors()
            .iter()
            .filter(|error| !known.contains(error))
        {
            turn.actions.push(Action::Log(
                Level::ERROR,
                None,
                format!("a config file is set aside: {error}"),
            ));
        }
    }

    fn look_at_everything(&mut self, turn: &mut Turn<'_>) {
        self.retry_chores();
        self.certificates
            .values_mut()
            .for_each(|certificate| certificate.options.recheck = true);
        self.run_routine(turn);
    }

    fn run_routine(&mut self, turn: &mut Turn<'_>) {
        let names: Vec<CertificateName> = self.certificates.keys().cloned().collect();
        names
            .iter()
            .for_each(|name| self.request_inspection(name, None, turn));
        // An account that the CA had deactivated may have been replaced, and its key with it.
        [
            HostJob::Store,
            HostJob::Modes,
            HostJob::Stateless,
            HostJob::Port,
        ]
        .into_iter()
        .for_each(|host_job| self.host_jobs.request(host_job));

        let declared = self
            .certificates
            .iter()
            .filter(|(_, certificate)| certificate.managed.certificate.is_some());
        let shortest = declared
            .filter_map(|(name, _)| turn.facts.record(name).lifetime())
            .min();
        let pause = shortest.map_or(LONGEST_PAUSE, backoff::inspection_interval);
        self.upkeep.routine = Some(Wait::new(turn.now, pause.max(least_pause(names.len()))));
    }
}

fn least_pause(certificates: usize) -> Duration {
    INSPECTION_SHARE.saturating_mul(certificates.try_into().unwrap_or(u32::MAX))
}
