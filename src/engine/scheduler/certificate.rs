//! What the scheduler knows of one certificate, and the work that its plan calls for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checks::{Check, Urgency};
use super::event::{CommandId, Facts, Lane, Subject, Work};
use super::ticket::Ticket;
use crate::model::{Record, Timestamp, Wait};
use crate::plan;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;
use crate::plan::issuance::Step;
use crate::plan::{Next, PlanOptions, delivery, issuance, preflight, renewal};

pub(super) struct Certificate {
    pub managed: Arc<ManagedCertificate>,
    /// What passes and the routine want of it. Each is dropped when the step that meets it starts.
    pub options: PlanOptions,
    pub wants_dry_run: bool,
    pub passes: PassCount,
    /// The commands that are storing a change to it.
    pub changing: usize,
    pub lanes: [Slot; Lane::ALL.len()],
    /// For each lane, the first round of its pool in which it may be served again.
    pub rounds: [u64; Lane::ALL.len()],
    pub inspection: Inspection,
    pub check: Check,
    pub wake: Option<Timestamp>,
    pub recheck_at: Option<Timestamp>,
    /// A failure that could not be stored, with how many there were in a row.
    pub unsaved: Option<(u32, Wait)>,
    /// Steps in a row that changed nothing.
    pub idle_runs: u32,
    /// The services that it owes a reload, and how many reloads are running for it.
    pub owes: Vec<String>,
    pub reloading: usize,
    /// How it counts in its services' batches: as declared then, whether it is busy, and whether it is writing.
    pub counted: Option<(Arc<ManagedCertificate>, bool)>,
    pub stuck: BTreeMap<Subject, Stuck>,
}

/// The passes that wait for a certificate.
#[derive(Clone, Copy, Default)]
pub(super) struct PassCount {
    pub all: usize,
    pub dry: usize,
    /// Those that may cause an order.
    pub ordering: usize,
    /// Those that wait for the fleet, and how long they do.
    pub with_fleet: usize,
    pub patience: Option<Wait>,
}

#[derive(Default)]
pub(super) enum Slot {
    #[default]
    Idle,
    Queued(Work),
    Running(Box<Running>),
}

pub(super) struct Running {
    pub ticket: Ticket,
    pub place: Place,
    /// Whether it still has its locks, its turn at the web server, and its claim on the reload.
    pub has_claims: bool,
    pub before: Arc<Record>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Pool,
    Overflow,
    None,
}

#[derive(Default)]
pub(super) struct Inspection {
    /// Its record has not been compared with its files since it was declared as it is, so no step may start.
    pub is_required: bool,
    pub is_wanted: bool,
    pub is_running: bool,
    /// The running one goes by a declaration that has been edited since.
    pub is_outdated: bool,
    /// The last one took too long, but did end.
    pub was_slow: bool,
    /// The commands that wait for the next inspection, and for the running one.
    pub next_for: Vec<CommandId>,
    pub running_for: Vec<CommandId>,
    /// Why the last one failed, and when it is tried again.
    pub failure: Option<Box<(String, u32, Wait)>>,
}

pub(super) struct Stuck {
    pub error: String,
    pub is_given_up: bool,
}

/// What a certificate's plan comes to.
#[derive(Default)]
pub(super) struct Agenda {
    pub ready: Vec<Work>,
    /// Each with the end of its back-off, if it has to wait.
    pub reloads: Vec<(PendingDelivery, Option<Timestamp>)>,
    pub wake: Option<Timestamp>,
    pub check: Option<Urgency>,
    /// A pass is not over, though nothing runs.
    pub waits_for_fleet: bool,
}

impl Certificate {
    pub(super) fn new(managed: Arc<ManagedCertificate>) -> Self {
        let (options, passes, lanes, owes, stuck) = Default::default();
        Self {
            managed,
            options,
            wants_dry_run: false,
            passes,
            changing: 0,
            lanes,
            rounds: Default::default(),
            inspection: Inspection {
                is_required: true,
                ..Inspection::default()
            },
            check: Check::default(),
            wake: None,
            recheck_at: None,
            unsaved: None,
            idle_runs: 0,
            owes,
            reloading: 0,
            counted: None,
            stuck,
        }
    }

    /// Asks the planner. A one-shot works only for passes, and for other hosts' challenges.
    pub(super) fn agenda(
        &mut self,
        facts: &dyn Facts,
        mode: (bool, bool),
        now: Timestamp,
    ) -> Agenda {
        let seen = facts.fleet(&self.managed);
        let mut agenda = self.plan(facts, seen.as_ref(), mode, now);
        if seen.is_some_and(|seen| seen.is_asked)
            && !self.has_hung_files()
            && self.unsaved.is_none_or(|(_, it)| it.end(now).is_none())
        {
            agenda.ready.insert(0, Work::Answer);
        }
        agenda.ready.retain(|work| !self.is_excluded(*work));
        agenda
    }

    fn plan(
        &mut self,
        facts: &dyn Facts,
        seen: Option<&plan::fleet::Seen>,
        (is_daemon, has_checks): (bool, bool),
        now: Timestamp,
    ) -> Agenda {
        let is_in_pass = self.passes.all > 0;
        self.options.once = is_in_pass;
        self.options.recheck |= self
            .recheck_at
            .take_if(|at| *at <= now || at.since(now).as_secs() > 3600)
            .is_some();
        // A pass tries each thing once.
        let backoff = self.unsaved.and_then(|(_, wait)| {
            if is_in_pass {
                Some(Timestamp::MAX)
            } else {
                wait.end(now)
            }
        });
        let mut agenda = Agenda::default();
        let retry = self
            .inspection
            .failure
            .as_ref()
            .and_then(|failure| failure.2.end(now))
            .filter(|_| is_daemon);
        [backoff, self.recheck_at, retry]
            .into_iter()
            .flatten()
            .for_each(|at| agenda.wake_at(at));
        if !self.may_start() {
            return agenda;
        }
        agenda
            .ready
            .extend(self.wants_dry_run.then_some(Work::DryRun));
        if backoff.is_some() || !(is_daemon || self.passes.all > self.passes.dry) {
            return agenda;
        }

        let ManagedCertificate {
            name,
            config_status,
            ..
        } = &*self.managed.clone();
        let (record, limits) = (facts.record(name), facts.limits());
        let facts = plan::Facts {
            name,
            config_status,
            record: &record,
            limits: &limits,
            now,
            options: self.options,
        };
        let may_ask_a_ca = !is_in_pass || self.passes.ordering > 0;
        let next = issuance::next(&facts);
        let is_ordering = matches!(next, Next::Do(Step::Open { .. } | Step::Continue { .. }));
        agenda.add(match next {
            Next::Do(Step::Open { .. } | Step::Continue { .. }) if may_ask_a_ca => {
                Next::Do(Work::Issue)
            }
            Next::Do(Step::Open { .. } | Step::Continue { .. }) => Next::Nothing,
            // It would take a check's test answers for leftovers.
            _ if self.check.running.is_some() && record.attempt.is_none() => Next::Nothing,
            next => next.map(|_| Work::CleanUp),
        });
        if may_ask_a_ca {
            agenda.add(
                renewal::advice_due(&facts)
                    .or(|| plan::keys::check_due(&facts))
                    .map(|()| Work::RenewalInfo),
            );
            agenda.add(plan::optional::test_due(&facts).map(|()| Work::Issue));
        }
        if let Some(seen) = seen {
            self.consult_fleet(&facts, seen, is_ordering, &mut agenda);
        }
        let deliveries = delivery::next(&facts);
        agenda.add(deliveries.files.map(|_| Work::Files));
        agenda.add(deliveries.hook.map(|_| Work::Hook));
        agenda.add(deliveries.verify.map(|_| Work::Verify));
        deliveries
            .reloads
            .iter()
            .filter_map(|(_, wait)| *wait)
            .for_each(|at| agenda.wake_at(at));
        if has_checks && may_ask_a_ca && facts.pause().is_none() {
            self.plan_check(&record, is_daemon, now, &mut agenda);
        }
        Agenda {
            reloads: deliveries.reloads,
            ..agenda
        }
    }

    fn plan_check(&self, record: &Record, is_daemon: bool, now: Timestamp, agenda: &mut Agenda) {
        let declared = self
            .managed
            .config_status
            .declaration()
            .filter(|_| self.managed.certificate.is_some());
        let Some((declaration, current)) =
            declared.zip(record.usable().filter(|it| it.not_after > now))
        else {
            return;
        };
        let is_issuing = agenda.ready.contains(&Work::Issue)
            || !matches!(self.lanes[Lane::Issuance as usize], Slot::Idle);
        if is_issuing || record.attempt.is_some() || record.failure.is_some() {
            return;
        }
        let earlier = record.preflight.as_deref();
        let (has_risks, is_new) = earlier.map_or((false, true), |it| {
            (!it.risks.is_empty(), it.checked != current.revision)
        });
        let due_at = preflight::due_at(record, current, declaration.settings, now)
            .or(self.check.retry.and_then(|it| it.end(now)));
        // A daemon's command need not wait for a baseline.
        let is_for_pass =
            has_risks || (due_at.is_none() && !(is_daemon && is_new && !current.adopted));
        if self.passes.ordering > 0 && is_for_pass && !self.check.is_done_for_pass {
            agenda.check = Some(Urgency::Awaited);
        } else if let Some(at) = due_at.filter(|_| is_daemon) {
            agenda.wake_at(at);
        } else if is_daemon {
            let is_prompt = is_new
                || has_risks
                || earlier.is_some_and(|it| it.settings != declaration.settings);
            agenda.check = Some(if is_prompt {
                Urgency::Prompt
            } else {
                Urgency::Routine
            });
        }
    }

    /// A step on a record that the files have not confirmed could undo them, and one on hung files would hang too.
    pub(super) fn may_start(&self) -> bool {
        !self.inspection.is_required && !self.has_hung_files()
    }

    pub(super) fn has_hung_files(&self) -> bool {
        self.stuck
            .keys()
            .any(|subject| matches!(subject, Subject::HungFiles(_)))
    }

    /// Whether an inspection could meet a change half done. A hook may take minutes, and changes only modes.
    pub(super) fn is_changing_files(&self) -> bool {
        let changes_files = |work: Work| match work {
            Work::Files | Work::Sync => true,
            Work::CleanUp => self.managed.config_status.is_retired(),
            Work::Hook => !self.inspection.is_required,
            _ => false,
        };
        self.changing > 0
            || Lane::ALL.into_iter().any(|lane| {
                self.running(lane)
                    .is_some_and(|it| changes_files(it.ticket.work))
            })
    }

    pub(super) fn running(&self, lane: Lane) -> Option<&Running> {
        match &self.lanes[lane as usize] {
            Slot::Running(running) => Some(running),
            _ => None,
        }
    }

    /// Its steps, reloads and inspections, queued or running.
    pub(super) fn jobs(&self) -> usize {
        let lanes = self
            .lanes
            .iter()
            .filter(|slot| !matches!(slot, Slot::Idle))
            .count();
        let is_checked = [self.check.queued, self.check.running].contains(&Some(Urgency::Awaited));
        // A pass that wants a check of its own has to wait for the one that is running.
        let is_checked = is_checked || (self.check.running.is_some() && self.check.is_wanted_again);
        lanes
            + usize::from(is_checked)
            + self.reloading
            + usize::from(self.inspection.is_running)
            + usize::from(self.has_hung_files())
    }

    /// Whether a pass has nothing left to wait for.
    pub(super) fn is_at_rest(&self) -> bool {
        let given_up = self
            .stuck
            .values()
            .filter(|stuck| stuck.is_given_up)
            .count();
        self.jobs() <= given_up && (given_up > 0 || !self.inspection.is_wanted)
    }

    /// Whether its services' reloads should wait for it, and if so, whether it is writing files.
    pub(super) fn delays_reloads(&self) -> Option<bool> {
        let claims = |lane: Lane, work: Work| match &self.lanes[lane as usize] {
            Slot::Idle => false,
            Slot::Queued(queued) => *queued == work,
            Slot::Running(running) => running.ticket.work == work && running.has_claims,
        };
        let is_busy = claims(Lane::Issuance, Work::Issue)
            || claims(Lane::Sync, Work::Sync)
            || claims(Lane::Files, Work::Files)
            || claims(Lane::Hook, Work::Hook);
        let is_awaited = self.inspection.is_required
            && (self.inspection.is_running || self.inspection.is_wanted);
        (is_busy || (is_awaited && self.stuck.is_empty()))
            .then(|| self.running(Lane::Files).is_some_and(|it| it.has_claims))
    }

    /// Why its health is not known.
    pub(super) fn unchecked(&self) -> Option<String> {
        let stuck = self.stuck.values().next().map(|stuck| stuck.error.clone());
        stuck.or_else(|| Some(self.inspection.failure.as_ref()?.0.clone()))
    }
}

impl Agenda {
    pub(super) fn add(&mut self, next: Next<Work>) {
        match next {
            Next::Do(work) => self.ready.push(work),
            Next::At(at) => self.wake_at(at),
            Next::Nothing => {}
        }
    }

    fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
    }
}
