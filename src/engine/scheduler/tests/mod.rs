//! The scheduler's rules, with the test in the place of the clock, the store and every job.

mod commands;
mod deliveries;
mod inspections;
mod orders;

use std::path::Path;

use super::job::Lane;
use super::*;
use crate::command::{CommandOutcome, Renew, Request, Submission};
use crate::config;
use crate::jobs::Messages;
use crate::model::{Command, Delivery, Limits, Problem, Record, Revocations, Stage};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery;
use crate::plan::fleet::FleetView;
use crate::plan::tests::{DAY, Scene};

const SECOND: Duration = Duration::from_secs(1);
const LIFETIME: Duration = Duration::from_secs(90 * 86_400);
/// A limit of open files that limits nothing.
const MANY_FILES: usize = 1 << 20;

/// A certificate's section, with one name of its own and the keys in `more`.
fn certificate(name: &str, more: &str) -> String {
    format!("[certificate.{name}]\nnames = '{name}.test'\nissuer = 'ca'\n{more}\n")
}

/// The certificates `c000`, `c001` and so on.
fn many(count: usize, more: &str) -> String {
    (0..count)
        .map(|number| certificate(&format!("c{number:03}"), more))
        .collect()
}

fn name(name: &str) -> CertificateName {
    name.parse().unwrap()
}

fn step(certificate: &str, work: Work) -> Subject {
    Subject::Step(name(certificate), work.lane())
}

#[derive(Default)]
struct FakeStore {
    records: BTreeMap<CertificateName, Arc<Record>>,
    pending_commands: Vec<Command>,
}

impl Facts for FakeStore {
    fn record(&self, name: &CertificateName) -> Arc<Record> {
        self.records.get(name).cloned().unwrap_or_default()
    }

    fn revocations(&self) -> Arc<Revocations> {
        Arc::default()
    }

    fn limits(&self) -> Arc<Limits> {
        Arc::default()
    }

    fn fleet(&self, _: &ManagedCertificate) -> Option<FleetView> {
        None
    }

    fn pending_commands(&self) -> Vec<Command> {
        self.pending_commands.clone()
    }

    fn store_needs_repair(&self) -> bool {
        false
    }
}

/// A scheduler, with the jobs that it has started and all else that it has asked for.
struct Host {
    scheduler: Scheduler,
    certificate_set: Arc<CertificateSet>,
    store: FakeStore,
    now: Timestamp,
    running: BTreeMap<Subject, Job>,
    actions: Vec<Action>,
}

impl Host {
    /// It has had no event yet. Keys at the start of `config` belong to the issuer `ca`.
    fn daemon(config: &str) -> Self {
        Self::new(config, true, MANY_FILES)
    }

    fn one_shot(config: &str) -> Self {
        Self::new(config, false, MANY_FILES)
    }

    fn new(config: &str, is_daemon: bool, open_files: usize) -> Self {
        let certificate_set = parse(config, None);
        let sizes = Sizes::for_open_files(open_files);
        Self {
            scheduler: Scheduler::new(certificate_set.clone(), is_daemon, sizes, 0),
            certificate_set,
            store: FakeStore::default(),
            now: Scene::new(LIFETIME, "").start,
            running: BTreeMap::new(),
            actions: Vec::new(),
        }
    }

    fn send(&mut self, event: Event) {
        for action in self.scheduler.handle(event, &self.store, self.now) {
            match action {
                Action::Start(subject, job) => {
                    assert!(self.running.insert(subject, job).is_none());
                }
                other => self.actions.push(other),
            }
        }
    }

    /// Lets time pass, and the jobs that only look or repair succeed.
    fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
        self.send(Event::Tick);
        self.settle();
    }

    fn start(&mut self) {
        self.wait(Duration::ZERO);
    }

    /// Lets inspections, commands' own changes and host jobs but `after` succeed.
    fn settle(&mut self) {
        loop {
            let mut running = self.running.iter();
            let next = running.find_map(|(subject, job)| Some((subject, self.success(job)?)));
            let Some((subject, outcome)) = next else {
                return;
            };
            self.end(&subject.clone(), outcome);
        }
    }

    fn success(&self, job: &Job) -> Option<JobOutcome> {
        Some(match job {
            Job::Inspect(batch) => {
                let names = batch.iter().map(|managed| managed.name.clone());
                JobOutcome::Inspected(names.map(|name| (name, Inspected::Done)).collect())
            }
            Job::Command(..) => JobOutcome::Stored {
                outcome: Box::default(),
                skipped: Default::default(),
            },
            Job::Host(HostJob::Config) => JobOutcome::Config(Ok(self.certificate_set.clone())),
            Job::Host(HostJob::After(_)) => return None,
            Job::Host(_) => host_job_outcome(None),
            _ => return None,
        })
    }

    #[track_caller]
    fn end(&mut self, subject: &Subject, outcome: JobOutcome) {
        assert!(self.running.remove(subject).is_some(), "no {subject:?}");
        self.send(Event::Ended(subject.clone(), outcome));
    }

    /// Ends a step well, with what it would have stored.
    #[track_caller]
    fn finish(&mut self, certificate: &str, work: Work) {
        match work {
            Work::Issue => self.store_revision(certificate),
            Work::Files => self.store_deliveries(certificate, Stage::Write),
            Work::Hook => self.store_deliveries(certificate, Stage::Hook),
            _ => {}
        }
        let outcome = JobOutcome::Step(Ok(Messages::default()));
        self.end(&step(certificate, work), outcome);
    }

    /// Ends a step with a failure that it could not store.
    #[track_caller]
    fn fail(&mut self, certificate: &str, work: Work) {
        let error = Problem::new("the disk is full").into();
        self.end(&step(certificate, work), JobOutcome::Step(Err(error)));
    }

    fn pace(&mut self, subject: Subject, pace: Pace) {
        self.send(Event::Pace(subject, pace));
    }

    fn command(&mut self, request: Request) {
        let asked = Submission {
            request,
            started_at: self.now,
            is_resent: false,
        };
        self.send(Event::Command(1, Box::new(asked)));
    }

    fn renew(&mut self) {
        self.command(Request::Renew(Renew::default()));
        self.settle();
    }

    fn edit(&mut self, config: &str) {
        self.certificate_set = parse(config, Some(&self.certificate_set));
        self.send(Event::ReloadConfig);
        self.settle();
    }

    /// Gives the certificate its first revision, as declared and delivered nowhere.
    fn store_revision(&mut self, certificate: &str) {
        let managed = &self.certificate_set.managed[certificate];
        let source = &managed.config_status.declaration().unwrap().sources[0];

        let mut record = Scene::new(LIFETIME, "").record;
        let current = record.current.as_mut().unwrap();
        current.request = source.request.clone();
        current.issuer = source.issuer.clone();
        current.directory = source.directory.clone();
        self.store.records.insert(name(certificate), record.into());
    }

    /// Stores the deliveries up to this stage as done.
    fn store_deliveries(&mut self, certificate: &str, last: Stage) {
        let managed = &self.certificate_set.managed[certificate];
        let declaration = managed.config_status.declaration().unwrap();
        let record = Arc::make_mut(self.store.records.get_mut(certificate).unwrap());

        for pending in delivery::pending(declaration, record) {
            if pending.target.stage() <= last {
                let done = Delivery {
                    done: Some(pending.content),
                    ..Delivery::default()
                };
                record.deliveries.insert(pending.target, done);
            }
        }
    }

    /// Every certificate is issued, and delivered up to this stage.
    fn with_deliveries(mut self, last: Stage) -> Self {
        for name in self.certificate_set.clone().managed.keys() {
            self.store_revision(name.as_str());
            self.store_deliveries(name.as_str(), last);
        }
        self
    }

    /// The certificates that have this work running.
    fn doing(&self, work: Work) -> Vec<&str> {
        self.running
            .values()
            .filter_map(|job| match job {
                Job::Step(running, managed, _) if *running == work => Some(managed.name.as_str()),
                _ => None,
            })
            .collect()
    }

    fn is_running(&self, subject: &Subject) -> bool {
        self.running.contains_key(subject)
    }

    fn is_cancelled(&self, subject: &Subject) -> bool {
        let mut actions = self.actions.iter();
        actions.any(|action| matches!(action, Action::Cancel(cancelled) if cancelled == subject))
    }

    /// Why the certificate's health is not known, as last told.
    fn unchecked(&self, certificate: &str) -> Option<String> {
        let last = self.actions.iter().rev().find_map(|action| match action {
            Action::SetUnchecked(name, problem) if name.as_str() == certificate => Some(problem),
            _ => None,
        });
        Some(last?.as_ref()?.to_string())
    }

    fn answer(&self) -> Option<&CommandOutcome> {
        self.actions.iter().find_map(|action| match action {
            Action::Answer(_, answer) => Some(&answer.outcome),
            _ => None,
        })
    }
}

fn host_job_outcome(problem: Option<Problem>) -> JobOutcome {
    JobOutcome::HostJob {
        problem,
        again_at: None,
    }
}

fn parse(config: &str, earlier: Option<&CertificateSet>) -> Arc<CertificateSet> {
    let text = format!(
        "preflight = false\n[issuer.ca]\ndirectory = 'https://ca.test/'\naccept_terms = true\n\
         {config}"
    );
    let config = config::parse(&text, Path::new("/etc")).unwrap();
    let names = earlier.into_iter().flat_map(|set| set.managed.keys());
    let known = names.map(|name| (name.clone(), Arc::default()));
    Arc::new(CertificateSet::new(Arc::new(config), known, earlier))
}
