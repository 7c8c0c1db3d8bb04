//! From a certificate's agenda to running steps and reloads, and back.

use std::time::Duration;

use super::certificate::{Agenda, Place, Running, Slot, Stuck};
use super::event::*;
use super::ticket::Ticket;
use super::{Scheduler, Turn, batches};
use crate::jobs::{JobError, Messages};
use crate::model::{CertificateName, TargetId, Timestamp, Wait};
use crate::plan::backoff;
use crate::plan::backoff::Cost;
use crate::plan::delivery::PendingDelivery;
use crate::store::db::StoreError;

/// A step that keeps ending without changing anything is a bug, and must not spin.
const IDLE_RUNS: u32 = 8;
/// The longest pause after a failure that could not be stored. It ends soon after the disk has recovered.
const UNSAVED_PAUSE: Duration = Duration::from_secs(30);

impl Scheduler {
    /// Plans one certificate, and queues what is ready.
    pub(super) fn consider(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        self.queue_inspection(name, turn);
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let mode = (
            self.is_daemon,
            self.certificate_set.config.preflight && self.checks.can_start(),
        );
        let Agenda {
            ready,
            reloads,
            wake,
            check,
            waits_for_fleet,
        } = certificate.agenda(turn.facts, mode, turn.now);
        if let Some(earlier) = std::mem::replace(&mut certificate.wake, wake) {
            self.timers.remove(&(earlier, name.clone()));
        }
        self.timers.extend(wake.map(|at| (at, name.clone())));
        let is_reload_due =
            reloads.iter().any(|(_, wait)| wait.is_none()) && certificate.stuck.is_empty();
        ready
            .into_iter()
            .for_each(|work| self.enqueue(name, work, turn));
        self.owe_reloads(name, reloads, turn);
        self.queue_check(name, check);
        self.recount(name);

        let Some(certificate) = self.certificates.get(name) else {
            return;
        };
        if certificate.passes.all > 0
            && !is_reload_due
            && !waits_for_fleet
            && certificate.is_at_rest()
        {
            self.finish_for_passes(name, turn);
        } else if !self.certificate_set.managed.contains_key(name)
            && certificate.jobs() + certificate.passes.all == 0
        {
            self.forget(name, turn);
        }
    }

    /// Returns the certificates whose queued step no longer fits them.
    pub(super) fn start_steps(&mut self, turn: &mut Turn<'_>) -> Vec<CertificateName> {
        let (mut freed, mut outdated) = (self.batches.freed(turn.now), Vec::new());
        loop {
            freed.into_iter().for_each(|ticket| self.pools.push(ticket));
            while let Some(ticket) = self.pools.pop() {
                outdated.extend(self.start_step(ticket, turn).err());
            }
            freed = self
                .web_server
                .next_turn(self.is_server_stopped(turn), turn.now);
            if freed.is_empty() {
                return outdated;
            }
        }
    }

    pub(super) fn step_paced(
        &mut self,
        name: &CertificateName,
        lane: Lane,
        pace: Pace,
        turn: &mut Turn<'_>,
    ) {
        let Some(work) = self
            .certificates
            .get(name)
            .and_then(|it| Some(it.running(lane)?.ticket.work))
        else {
            return;
        };
        // The number of orders at a CA is a promise, until the CA itself is what they wait for.
        let is_order = matches!(work, Work::Issue | Work::DryRun);
        let place = match pace {
            Pace::Waiting if is_order => Some(Place::None),
            Pace::Slow | Pace::Waiting if self.overflow < self.sizes.overflow => {
                Some(Place::Overflow)
            }
            Pace::Stalled | Pace::Stuck(_) => Some(Place::None),
            _ => None,
        };
        let drops_claims = matches!(pace, Pace::Stuck(_)) || (pace == Pace::Waiting && is_order);
        self.release(name, lane, place, drops_claims);
        // Its claim must not keep the other hosts from the work.
        if matches!(pace, Pace::Stuck(_))
            && self
                .certificates
                .get(name)
                .is_some_and(|it| it.managed.sharing().is_some())
            && matches!(work, Work::Issue | Work::RenewalInfo)
        {
            turn.actions
                .push(Action::Cancel(Subject::Step(name.clone(), lane)));
        }
        self.note_pace(
            name,
            Subject::Step(name.clone(), lane),
            work.describe(),
            pace,
            turn,
        );
    }

    pub(super) fn step_ended(
        &mut self,
        name: &CertificateName,
        lane: Lane,
        ending: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        self.release(name, lane, Some(Place::None), true);
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let Slot::Running(running) = std::mem::take(&mut certificate.lanes[lane as usize]) else {
            return;
        };
        let (work, record) = (running.ticket.work, turn.facts.record(name));
        let result = if let JobOutcome::Step(result) = ending {
            result
        } else {
            Err(JobError::Failed(crate::model::Problem::new(PANICKED)))
        };
        let interval = record
            .lifetime()
            .filter(|_| self.is_daemon)
            .map(backoff::inspection_interval);
        if lane == Lane::Verify {
            certificate.recheck_at = interval.map(|interval| turn.now + interval);
        }
        let must_change = !matches!(work, Work::Verify | Work::DryRun | Work::Answer)
            && !matches!(result, Err(JobError::Cancelled));
        certificate.idle_runs = if must_change && running.before == record {
            certificate.idle_runs + 1
        } else {
            0
        };
        match result {
            Ok(_) | Err(JobError::Store(StoreError::Outdated))
                if certificate.idle_runs > IDLE_RUNS =>
            {
                self.set_unsaved(name, format!("{} makes no progress", work.describe()), turn);
            }
            Ok(said) => {
                self.clear_unsaved(name, turn);
                self.commands.report(name, &said);
            }
            Err(JobError::Cancelled | JobError::Store(StoreError::Outdated)) => {}
            Err(halt) => self.set_unsaved(name, halt.to_string(), turn),
        }
        // A new certificate may have a shorter life than the pause between inspections allows for.
        interval.into_iter().for_each(|interval| {
            self.upkeep
                .run_within(interval, self.certificates.len(), turn.now)
        });
        self.note_pace(
            name,
            Subject::Step(name.clone(), lane),
            "",
            Pace::Resumed,
            turn,
        );
    }

    pub(super) fn start_reloads(&mut self, turn: &mut Turn<'_>) {
        for (service, deliveries_due) in self.batches.start_due(self.sizes.commands, turn.now) {
            let mut settings = self.certificate_set.config.services.get(&service).cloned();
            for (name, _) in &deliveries_due {
                let Some(certificate) = self.certificates.get_mut(name) else {
                    continue;
                };
                certificate.reloading += 1;
                // A certificate whose file is set aside still knows the service from the last good config.
                let mut own = certificate
                    .managed
                    .certificate
                    .iter()
                    .flat_map(|certificate| &certificate.services);
                let kept = || {
                    turn.facts
                        .record(name)
                        .owned
                        .services
                        .iter()
                        .find(|it| it.name == service)
                        .cloned()
                };
                settings = own
                    .find(|it| it.name == service)
                    .cloned()
                    .or(settings)
                    .or_else(kept);
            }
            self.start(
                Subject::Service(service),
                Job::Reload(settings, deliveries_due),
                turn,
            );
        }
    }

    pub(super) fn reload_paced(&mut self, service: &str, pace: Pace, turn: &mut Turn<'_>) {
        self.batches.step_aside(service, self.sizes.overflow);
        if pace != Pace::Slow {
            let (subject, what) = (
                Subject::Service(service.into()),
                format!("the reload of {service}"),
            );
            for name in self.batches.certificates(service) {
                self.note_pace(&name, subject.clone(), &what, pace, turn);
            }
        }
    }

    pub(super) fn reload_ended(&mut self, service: &str, ending: JobOutcome, turn: &mut Turn<'_>) {
        let names = self.batches.finish(service);
        let unsaved = match ending {
            JobOutcome::Reloaded(unsaved) => unsaved,
            _ => names
                .iter()
                .map(|name| (name.clone(), PANICKED.into()))
                .collect(),
        };
        unsaved
            .into_iter()
            .for_each(|(name, error)| self.set_unsaved(&name, error, turn));
        for name in &names {
            self.certificates
                .entry(name.clone())
                .and_modify(|certificate| certificate.reloading -= 1);
            self.note_pace(
                name,
                Subject::Service(service.into()),
                "",
                Pace::Resumed,
                turn,
            );
        }
    }

    /// Keeps the certificate's health up with a job that is stuck, or no longer is, and plans it again.
    pub(super) fn note_pace(
        &mut self,
        name: &CertificateName,
        job: Subject,
        what: &str,
        pace: Pace,
        turn: &mut Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let before = certificate.unchecked();
        match pace {
            Pace::Stuck(cause) => {
                certificate.stuck.entry(job).or_insert(Stuck {
                    error: cause.explain(what),
                    is_given_up: false,
                });
            }
            Pace::GivenUp => drop(
                certificate
                    .stuck
                    .entry(job)
                    .and_modify(|stuck| stuck.is_given_up = true),
            ),
            Pace::Resumed => drop(certificate.stuck.remove(&job)),
            Pace::Slow | Pace::Waiting | Pace::Stalled => {}
        }
        if certificate.unchecked() != before {
            turn.actions
                .push(Action::SetUnchecked(name.clone(), certificate.unchecked()));
        }
        self.consider(name, turn);
    }

    pub(super) fn clear_unsaved(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        if self
            .certificates
            .get_mut(name)
            .and_then(|certificate| certificate.unsaved.take())
            .is_some()
        {
            turn.actions.push(Action::SetUnsaved(name.clone(), None));
        }
    }

    /// The back-off in memory after `count` failures that the store could not take.
    pub(super) fn unsaved_backoff(
        &mut self,
        name: &CertificateName,
        count: u32,
        turn: &Turn<'_>,
    ) -> Wait {
        let pause = backoff::pause(
            Cost::Free,
            count,
            turn.facts.record(name).lifetime(),
            self.jitter.f64(),
        );
        Wait::new(turn.now, pause.min(UNSAVED_PAUSE))
    }

    fn set_unsaved(&mut self, name: &CertificateName, error: String, turn: &mut Turn<'_>) {
        let Some(certificate) = self.certificates.get(name) else {
            return;
        };
        let count = certificate
            .unsaved
            .map_or(1, |(count, _)| count.saturating_add(1));
        let wait = self.unsaved_backoff(name, count, turn);
        self.certificates
            .entry(name.clone())
            .and_modify(|certificate| certificate.unsaved = Some((count, wait)));
        self.commands
            .report(name, &Messages::problem(format!("{name}: {error}")));
        turn.actions
            .push(Action::SetUnsaved(name.clone(), Some(error)));
    }

    fn enqueue(&mut self, name: &CertificateName, work: Work, turn: &Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let lane = work.lane() as usize;
        if matches!(certificate.lanes[lane], Slot::Idle) {
            certificate.lanes[lane] = Slot::Queued(work);
            let (record, issuers) = (turn.facts.record(name), self.upkeep.acme_issuers);
            let ticket = Ticket::new(
                &certificate.managed,
                &record,
                work,
                self.sizes,
                issuers,
                turn.now,
            );
            self.web_server.enter(&ticket);
            self.pools.push(Ticket {
                round: certificate.rounds[lane],
                ..ticket
            });
        }
    }

    /// Starts it, or leaves it to wait for a reload or for the web server. The error names one that is outdated.
    fn start_step(&mut self, ticket: Ticket, turn: &mut Turn<'_>) -> Result<(), CertificateName> {
        let (name, work, lane) = (ticket.name.clone(), ticket.work, ticket.work.lane());
        let certificate = self
            .certificates
            .get_mut(&name)
            .ok_or_else(|| name.clone())?;
        let managed = certificate.managed.clone();
        // The ticket's locks and turns are for the certificate as it was declared when it was queued.
        let may_start =
            (certificate.may_start() || work == Work::Answer) && !certificate.is_excluded(work);
        let is_outdated = !may_start || !ticket.is_for(&managed);
        let services = managed
            .config_status
            .declaration()
            .into_iter()
            .flat_map(|declaration| declaration.services());
        let is_admitted = match work {
            _ if is_outdated => false,
            Work::Files => self.batches.admit(services, &ticket),
            _ => self.web_server.admit(&ticket, turn.now),
        };
        if !is_admitted {
            self.pools.give_back_place(&ticket);
            self.pools.give_back_locks(&ticket);
            if !is_outdated {
                return Ok(());
            }
            certificate.lanes[lane as usize] = Slot::Idle;
            self.web_server.leave(&ticket);
            return Err(name);
        }

        let options = certificate.options;
        match work {
            Work::Issue => certificate.options.ignore_budget = false,
            Work::DryRun => certificate.wants_dry_run = false,
            Work::RenewalInfo => certificate.options.renewal_info = false,
            Work::Verify => certificate.options.recheck = false,
            Work::CleanUp | Work::Files | Work::Hook | Work::Sync | Work::Answer => {}
        }
        certificate.rounds[lane as usize] = ticket.round + 1;
        let running = Running {
            ticket,
            place: Place::Pool,
            has_claims: true,
            before: turn.facts.record(&name),
        };
        certificate.lanes[lane as usize] = Slot::Running(running.into());
        self.recount(&name);
        self.start(
            Subject::Step(name, lane),
            Job::Step(work, managed.clone(), options),
            turn,
        );
        Ok(())
    }

    /// Moves a running step out of its pool, and takes its claims away.
    fn release(
        &mut self,
        name: &CertificateName,
        lane: Lane,
        place: Option<Place>,
        drops_claims: bool,
    ) {
        let slot = self
            .certificates
            .get_mut(name)
            .map(|certificate| &mut certificate.lanes[lane as usize]);
        let Some(Slot::Running(running)) = slot else {
            return;
        };
        if let Some(place) = place.filter(|_| running.place != Place::None) {
            match std::mem::replace(&mut running.place, place) {
                Place::Pool => self.pools.give_back_place(&running.ticket),
                _ => self.overflow -= 1,
            }
            self.overflow += usize::from(place == Place::Overflow);
        }
        if drops_claims && std::mem::take(&mut running.has_claims) {
            self.pools.give_back_locks(&running.ticket);
            self.web_server.leave(&running.ticket);
        }
    }

    fn owe_reloads(
        &mut self,
        name: &CertificateName,
        reloads: Vec<(PendingDelivery, Option<Timestamp>)>,
        turn: &Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        std::mem::take(&mut certificate.owes)
            .iter()
            .for_each(|service| self.batches.withdraw(service, name));
        for (pending, wait) in reloads {
            let TargetId::Service(service) = pending.target.clone() else {
                continue;
            };
            let record = turn.facts.record(name);
            let delivered = record
                .deliveries
                .get(&pending.target)
                .and_then(|delivery| delivery.in_use_until);
            let left = delivered
                .or(record.current.as_ref().map(|it| it.not_after))
                .map(|end| end.since(turn.now));
            let window = left.map_or(batches::WINDOW, |left| {
                (left / 10).clamp(Duration::from_millis(500), batches::WINDOW)
            });
            self.batches.owe(
                &service,
                name,
                pending,
                wait.is_none().then(|| turn.now + window),
            );
            certificate.owes.push(service);
        }
    }

    /// Tells the certificate's services whether to wait for it.
    pub(super) fn recount(&mut self, name: &CertificateName) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let counted = certificate
            .delays_reloads()
            .map(|is_writing| (certificate.managed.clone(), is_writing));
        let earlier = std::mem::replace(&mut certificate.counted, counted.clone());
        for (counted, sign) in [(earlier, -1), (counted, 1)] {
            let Some((managed, is_writing)) = counted else {
                continue;
            };
            for service in managed
                .config_status
                .declaration()
                .into_iter()
                .flat_map(|declaration| declaration.services())
            {
                self.batches
                    .count(service, sign, sign * isize::from(is_writing));
            }
        }
    }

    /// For a certificate that is gone from the config and from the state.
    fn forget(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        let is_awaited = |it: &super::Certificate| {
            it.inspection.is_wanted || it.changing > 0 || !it.owes.is_empty()
        };
        if self
            .certificates
            .get(name)
            .is_some_and(|certificate| is_awaited(certificate))
        {
            return;
        }
        if let Some(at) = self
            .certificates
            .remove(name)
            .and_then(|certificate| certificate.wake)
        {
            self.timers.remove(&(at, name.clone()));
        }
        turn.actions.extend([
            Action::SetUnsaved(name.clone(), None),
            Action::SetUnchecked(name.clone(), None),
        ]);
    }
}
