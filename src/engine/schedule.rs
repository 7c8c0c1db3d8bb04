//! Turning one certificate's plan into jobs and a timer, and starting the jobs.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::handle::Message;
use super::queue::{Job, Lane, Work};
use super::{Done, Engine};
use crate::model::{CertificateName, Consumer, Record, Timestamp, Wait};
use crate::plan::backoff::{self, Cost};
use crate::plan::delivery::{self, Debt};
use crate::plan::issuance::{self, Step};
use crate::plan::{Next, Urges, renewal};
use crate::steps::{self, Control, Halt, Managed, Said, ports};
use crate::store::StoreError;

/// How long a reload waits for the service's other certificates.
const BATCH_WINDOW: Duration = Duration::from_secs(30);
/// A step that keeps ending without changing anything is a bug, and must not spin.
const IDLE_RUNS: u32 = 8;

pub(super) struct Entry {
    pub managed: Arc<Managed>,
    /// What passes and the routine want of it. Each is dropped when the step that meets it starts.
    pub urges: Urges,
    pub wants_rehearsal: bool,
    /// The passes that wait for it, and how many of those are dry runs, and how many may cause an order.
    pub passes: usize,
    pub dry_passes: usize,
    pub ordering_passes: usize,
    lanes: [Slot; 5],
    wake: Option<Timestamp>,
    recheck_at: Option<Timestamp>,
    /// A failure that could not be stored, with how many there were in a row.
    pub snag: Option<(u32, Wait)>,
    idle_runs: u32,
    /// The services that it owes a reload, and how many reloads are running for it.
    owes: Vec<String>,
    reloading: usize,
    /// How it counts in its services' batches: their names, whether it is busy, and whether it is writing.
    counted: (Option<Arc<Managed>>, bool, bool),
}

#[derive(Default)]
enum Slot {
    #[default]
    Idle,
    Queued(Work),
    Running {
        work: Work,
        /// `None` once it has stepped aside.
        job: Option<Box<Job>>,
        cancel: CancellationToken,
        before: Arc<Record>,
    },
}

impl Entry {
    pub fn new(managed: Arc<Managed>) -> Self {
        let (urges, lanes, owes, counted) = Default::default();
        let (wake, recheck_at, snag) = (None, None, None);
        Self {
            managed,
            urges,
            wants_rehearsal: false,
            passes: 0,
            dry_passes: 0,
            ordering_passes: 0,
            lanes,
            wake,
            recheck_at,
            snag,
            idle_runs: 0,
            owes,
            reloading: 0,
            counted,
        }
    }

    pub fn cancel(&self, lane: Lane) {
        if let Slot::Running { cancel, .. } = &self.lanes[lane as usize] {
            cancel.cancel();
        }
    }

    pub fn cancel_all(&self) {
        Lane::ALL.into_iter().for_each(|lane| self.cancel(lane));
    }

    pub fn is_idle(&self) -> bool {
        self.reloading == 0 && self.lanes.iter().all(|slot| matches!(slot, Slot::Idle))
    }

    fn is_active(&self, lane: Lane) -> bool {
        !matches!(self.lanes[lane as usize], Slot::Idle)
    }
}

impl Engine {
    /// Plans one certificate, and queues what is ready.
    pub(super) fn consider(&mut self, name: &CertificateName) {
        let now = self.cx.now();
        let Some(entry) = self.entries.get_mut(name) else { return };
        let is_in_pass = entry.passes > 0;
        let is_wanted = self.is_daemon || entry.passes > entry.dry_passes;
        let snag_end = entry.snag.and_then(|(_, wait)| if is_in_pass { Some(Timestamp::MAX) } else { wait.end(now) });
        entry.urges.once = is_in_pass;
        entry.urges.recheck |= entry.recheck_at.take_if(|at| *at <= now).is_some();

        let (mut works, mut reloads, mut wake) = (Vec::new(), Vec::new(), snag_end.or(entry.recheck_at));
        if entry.wants_rehearsal {
            works.push(Work::Rehearse);
        }
        if is_wanted && snag_end.is_none() {
            let (issuance, advice, deliveries) = self.cx.plan(&entry.managed, entry.urges, |facts| {
                (issuance::next(facts), renewal::advice_due(facts), delivery::next(facts))
            });
            let may_ask_a_ca = !is_in_pass || entry.ordering_passes > 0;
            let advice = if may_ask_a_ca { advice } else { Next::Nothing };
            let issuance = match issuance {
                Next::Do(Step::Open { .. } | Step::Continue { .. }) if !may_ask_a_ca => Next::Nothing,
                next => next.map(|step| {
                    if matches!(step, Step::Open { .. } | Step::Continue { .. }) { Work::Issue } else { Work::Tidy }
                }),
            };
            let (files, hook, verify) = (
                deliveries.files.map(|_| Work::Files),
                deliveries.hook.map(|_| Work::Hook),
                deliveries.verify.map(|_| Work::Verify),
            );
            let mut later = |at: Timestamp| wake = Some(wake.map_or(at, |earlier| earlier.min(at)));
            for next in [issuance, advice.map(|()| Work::Advice), files, hook, verify] {
                match next {
                    Next::Do(work) => works.push(work),
                    Next::At(at) => later(at),
                    Next::Nothing => {}
                }
            }
            deliveries.reloads.iter().filter_map(|(_, wait)| *wait).for_each(later);
            reloads = deliveries.reloads;
        }

        if let Some(earlier) = std::mem::replace(&mut entry.wake, wake) {
            self.timers.remove(&(earlier, name.clone()));
        }
        self.timers.extend(wake.map(|at| (at, name.clone())));
        let owes_now = reloads.iter().any(|(_, wait)| wait.is_none());
        works.into_iter().for_each(|work| self.enqueue(name, work));
        self.enter_in_batches(name, reloads, now);
        if is_in_pass && !owes_now && self.entries.get(name).is_some_and(Entry::is_idle) {
            self.settle(name);
        }
    }

    /// Starts everything that may start now.
    pub(super) fn dispatch(&mut self) {
        let now = self.cx.now();
        let due: Vec<_> = self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, name)| name.clone()).collect();
        due.iter().for_each(|name| self.consider(name));

        self.give_back_if_due(now);
        if !self.holds_reloads() {
            for (service, debts) in self.batches.start_due(now) {
                self.start_reload(service, debts);
            }
        }
        self.batches.freed_jobs(now).into_iter().for_each(|job| self.queue.push(job));
        while let Some(job) = self.queue.pop() {
            self.start(job, now);
        }
    }

    pub(super) fn step_ended(&mut self, name: &CertificateName, lane: Lane, result: Result<Said, Halt>) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let Slot::Running { work, job, before, .. } = std::mem::take(&mut entry.lanes[lane as usize]) else { return };
        let record = self.cx.store.record(name);
        if lane == Lane::Verify {
            entry.recheck_at = record
                .lifetime()
                .filter(|_| self.is_daemon)
                .map(|life| self.cx.now() + backoff::inspection_interval(life));
        }
        let must_change = !matches!(work, Work::Verify | Work::Rehearse) && !matches!(result, Err(Halt::Cancelled));
        entry.idle_runs = if must_change && *before == *record { entry.idle_runs + 1 } else { 0 };
        let result = match result {
            Ok(_) | Err(Halt::Store(StoreError::Outdated)) if entry.idle_runs > IDLE_RUNS => {
                Err(Halt::Disk(format!("its next step ({work:?}) makes no progress")))
            }
            result => result,
        };
        if lane == Lane::Files {
            self.upkeep.installing = self.upkeep.installing.saturating_sub(1);
        }
        job.inspect(|job| self.release(job));
        match result {
            Ok(said) => {
                self.clear_snag(name);
                self.tell(name, said);
            }
            Err(Halt::Cancelled | Halt::Store(StoreError::Outdated)) => {}
            Err(halt) => self.snag(name, &halt.to_string()),
        }
        self.consider(name);
    }

    pub(super) fn reload_ended(
        &mut self,
        service: &str,
        names: &[CertificateName],
        unstored: Vec<(CertificateName, StoreError)>,
    ) {
        self.batches.finish(service);
        unstored.into_iter().for_each(|(name, error)| self.snag(&name, &error.to_string()));
        for name in names {
            if let Some(entry) = self.entries.get_mut(name) {
                entry.reloading = entry.reloading.saturating_sub(1);
            }
            self.consider(name);
        }
    }

    /// An order that only waits for a slow CA gives up its place, its turns and its claim on the reload.
    pub(super) fn step_aside(&mut self, name: &CertificateName) {
        if let Some(Slot::Running { job, .. }) =
            self.entries.get_mut(name).map(|entry| &mut entry.lanes[Lane::Issuance as usize])
        {
            job.take().inspect(|job| self.release(job));
            self.consider(name);
        }
    }

    /// Backs off in memory, since the store cannot take the failure.
    pub(super) fn snag(&mut self, name: &CertificateName, error: &str) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let count = entry.snag.map_or(1, |(count, _)| count.saturating_add(1));
        let pause = backoff::pause(Cost::Free, count, self.cx.store.record(name).lifetime(), self.cx.effects.jitter());
        entry.snag = Some((count, Wait::new(self.cx.now(), pause.min(Duration::from_secs(30)))));
        if self.handle.shared.conditions.borrow().snags.get(name).is_none_or(|earlier| earlier != error) {
            tracing::error!(certificate = name.as_str(), "{error}");
        }
        self.handle.shared.set_snag(name, Some(error.to_owned()));
        self.tell(name, Said::problem(format!("{name}: {error}")));
    }

    pub(super) fn clear_snag(&mut self, name: &CertificateName) {
        if self.entries.get_mut(name).and_then(|entry| entry.snag.take()).is_some() {
            self.handle.shared.set_snag(name, None);
        }
    }

    fn enqueue(&mut self, name: &CertificateName, work: Work) {
        let Some(entry) = self.entries.get_mut(name).filter(|entry| !entry.is_active(work.lane())) else { return };
        entry.lanes[work.lane() as usize] = Slot::Queued(work);
        let job = job(&entry.managed, &self.cx.store.record(name), work);
        self.upkeep.port_users += usize::from(job.uses_port);
        self.upkeep.installing += usize::from(work == Work::Files);
        self.queue.push(job);
    }

    fn release(&mut self, job: &Job) {
        self.queue.release(job);
        self.upkeep.port_users = self.upkeep.port_users.saturating_sub(usize::from(job.uses_port));
    }

    fn start(&mut self, job: Job, now: Timestamp) {
        let (name, work, lane) = (job.name.clone(), job.work, job.work.lane());
        let Some(entry) = self.entries.get_mut(&name) else { return self.release(&job) };
        let managed = entry.managed.clone();
        let declaration = managed.standing.declaration().cloned();
        let services = declaration.iter().flat_map(|declaration| declaration.services());
        if work == Work::Files && self.batches.hold(services, job.clone(), now).is_none() {
            return self.queue.release(&job);
        }

        let (inbox, waiting) = (self.handle.inbox.clone(), name.clone());
        let step_aside = Arc::new(move || drop(inbox.send(Message::SteppedAside(waiting.clone()))));
        let control = Control { step_aside, ..Control::new(entry.urges) };
        match work {
            Work::Issue => entry.urges.ignore_budget = false,
            Work::Rehearse => entry.wants_rehearsal = false,
            Work::Advice => entry.urges.advice = false,
            Work::Verify => entry.urges.recheck = false,
            Work::Tidy | Work::Files | Work::Hook => {}
        }
        let (cancel, before) = (control.cancel.clone(), self.cx.store.record(&name));
        entry.lanes[lane as usize] = Slot::Running { work, job: Some(Box::new(job)), cancel, before };
        self.recount(&name);

        let cx = self.cx.clone();
        let step = async move {
            let (cx, managed, control) = (&*cx, &*managed, &control);
            let silently = |result: Result<(), Halt>| result.map(|()| Said::default());
            // Boxed, so that a job is no larger than its own kind needs.
            match work {
                Work::Issue => silently(Box::pin(steps::issuance::issue(cx, managed, control)).await),
                Work::Rehearse => Box::pin(steps::issuance::rehearse(cx, managed, control)).await,
                Work::Tidy => Box::pin(steps::issuance::tidy(cx, managed, control)).await,
                Work::Advice => silently(Box::pin(steps::advice::ask(cx, managed, control)).await),
                Work::Files => silently(Box::pin(steps::install::files(cx, managed, control)).await),
                Work::Hook => silently(Box::pin(steps::services::hook(cx, managed, control)).await),
                Work::Verify => silently(Box::pin(steps::verify::verify(cx, managed, control)).await),
            }
        };
        self.spawn(step, move |result| {
            Done::Step(name, lane, result.unwrap_or_else(|| Err(Halt::Disk(PANICKED.into()))))
        });
    }

    fn start_reload(&mut self, service: String, debts: Vec<(CertificateName, Debt)>) {
        let names: Vec<_> = debts.iter().map(|(name, _)| name.clone()).collect();
        let mut settings = self.handle.config().services.get(&service).cloned();
        for name in &names {
            let Some(entry) = self.entries.get_mut(name) else { continue };
            entry.reloading += 1;
            // A certificate whose file is set aside still knows the service from the last good config.
            let mut own = entry.managed.certificate.iter().flat_map(|certificate| &certificate.services);
            settings = own.find(|it| it.name == service).cloned().or(settings);
            settings = settings
                .or_else(|| self.cx.store.record(name).ledger.services.iter().find(|it| it.name == service).cloned());
        }
        let cx = self.cx.clone();
        self.spawn(async move { steps::services::reload(&cx, settings, debts).await }, move |unstored| {
            let panicked =
                || names.iter().map(|name| (name.clone(), StoreError::Unavailable(PANICKED.into()))).collect();
            let unstored = unstored.unwrap_or_else(panicked);
            Done::Reload(service, names, unstored)
        });
    }

    fn enter_in_batches(&mut self, name: &CertificateName, reloads: Vec<(Debt, Option<Timestamp>)>, now: Timestamp) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        std::mem::take(&mut entry.owes).iter().for_each(|service| self.batches.withdraw(service, name));
        for (debt, wait) in reloads {
            let Consumer::Service(service) = debt.consumer.clone() else { continue };
            let record = self.cx.store.record(name);
            let served = record
                .deliveries
                .get(&debt.consumer)
                .and_then(|it| it.in_use_until)
                .or(record.current.as_ref().map(|it| it.not_after));
            let window = served
                .map_or(BATCH_WINDOW, |until| (until.since(now) / 10).clamp(Duration::from_millis(500), BATCH_WINDOW));
            self.batches.owe(&service, name, debt, wait.is_none().then(|| now + window));
            entry.owes.push(service);
        }
        self.recount(name);
    }

    /// Tells the certificate's services whether to wait for it.
    fn recount(&mut self, name: &CertificateName) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let is_issuing = matches!(
            &entry.lanes[Lane::Issuance as usize],
            Slot::Queued(Work::Issue) | Slot::Running { work: Work::Issue, job: Some(_), .. }
        );
        let is_busy = is_issuing || entry.is_active(Lane::Files) || entry.is_active(Lane::Hook);
        let is_writing = matches!(entry.lanes[Lane::Files as usize], Slot::Running { .. });
        let earlier = std::mem::replace(&mut entry.counted, (Some(entry.managed.clone()), is_busy, is_writing));
        for ((managed, busy, writing), sign) in [(&earlier, -1), (&entry.counted, 1)] {
            let declaration = managed.as_ref().filter(|_| *busy).and_then(|managed| managed.standing.declaration());
            for service in declaration.into_iter().flat_map(|declaration| declaration.services()) {
                self.batches.count(service, sign, sign * isize::from(*writing));
            }
        }
    }
}

pub(super) const PANICKED: &str = "an internal error occurred; please report it with the log";

fn job(managed: &Managed, record: &Record, work: Work) -> Job {
    let certificate = managed.certificate.as_deref();
    let issuer = certificate.and_then(|certificate| certificate.issuers.first());
    let concurrency = issuer.and_then(|issuer| issuer.acme()).map_or(8, |acme| acme.concurrency);
    let at_issuer = |what: &str| format!("{what} {}", issuer.map(|issuer| issuer.name.as_str()).unwrap_or_default());
    let orders = matches!(work, Work::Issue | Work::Rehearse) && issuer.is_some_and(|issuer| issuer.acme().is_some());
    let (pool, capacity) = match work {
        Work::Issue | Work::Rehearse => (at_issuer("orders"), concurrency),
        Work::Advice => (at_issuer("advice"), concurrency),
        Work::Tidy => ("tidy".into(), 16),
        Work::Files => ("files".into(), 8),
        Work::Hook => ("hooks".into(), 16),
        Work::Verify => ("verify".into(), 64),
    };
    let mut turns: Vec<String> = match certificate {
        // A CA hands the same open order, or the same authorization, to all who ask for a name.
        Some(certificate) if orders => certificate.request.names.iter().map(|name| name.base()).collect(),
        // Hooks written for certbot never expect to run twice at once.
        Some(certificate) if work == Work::Hook => {
            certificate.deploy_hooks.iter().map(|hook| format!("hook {}", hook.fingerprint())).collect()
        }
        _ => Vec::new(),
    };
    turns.dedup();
    Job {
        failures: record.failure.as_ref().map_or(0, |failure| failure.trouble.count),
        // One that is in use and about to expire is more pressing than one that nobody has yet.
        expires: record
            .current
            .as_ref()
            .map_or(crate::host::now() + Duration::from_secs(3600), |current| current.not_after),
        name: managed.name.clone(),
        work,
        pool,
        capacity,
        turns,
        uses_port: orders && certificate.is_some_and(|certificate| !ports::needed(certificate).is_empty()),
    }
}
