//! Comparing records with files, in small batches. A dead mount costs one batch once, and then only its certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::certificate::Stuck;
use super::event::*;
use super::{Scheduler, Turn};
use crate::jobs::reconcile::inspect;
use crate::model::CertificateName;
use crate::plan::certificate_set::ManagedCertificate;

#[derive(Default)]
pub(super) struct Inspections {
    ready: BTreeSet<CertificateName>,
    /// Those that wait for their local issuer's roots, which decide what their files should hold.
    after_roots: BTreeSet<CertificateName>,
    running: BTreeMap<u64, Vec<CertificateName>>,
    /// The running batches that count against the limit.
    counted: BTreeSet<u64>,
    started: u64,
}

impl Inspections {
    pub(super) fn step_aside(&mut self, batch: u64) {
        self.counted.remove(&batch);
    }
}

impl Scheduler {
    /// `command` is told when it has happened, or cannot happen now.
    pub(super) fn request_inspection(
        &mut self,
        name: &CertificateName,
        command: Option<CommandId>,
        turn: &mut Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return command
                .into_iter()
                .for_each(|id| self.commands.inspected(id));
        };
        certificate.inspection.is_wanted = true;
        certificate.inspection.next_for.extend(command);
        local_issuers(&certificate.managed).for_each(|roots| self.host_jobs.request(roots));
        self.queue_inspection(name, turn);
        self.recount(name);
    }

    /// Makes a wanted inspection ready, unless something stands in its way.
    pub(super) fn queue_inspection(&mut self, name: &CertificateName, turn: &Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let is_blocked = certificate.is_changing_files() || certificate.has_hung_files();
        let is_commanded = certificate.changing > 0 && !certificate.has_hung_files();
        let inspection = &mut certificate.inspection;
        let is_retry_due = inspection
            .failure
            .as_ref()
            .is_some_and(|failure| failure.2.end(turn.now).is_none());
        inspection.is_wanted |= is_retry_due && self.is_daemon && !inspection.is_running;
        if !inspection.is_wanted || inspection.is_running {
            return;
        }
        if is_blocked {
            // The record already says that work is under way, or why it is stuck. A command has not written that
            // yet, so a reader waits for it.
            let waits = |id: &CommandId| is_commanded && self.commands.is_refresh(*id);
            let (waiting, answered) = inspection
                .next_for
                .iter()
                .copied()
                .partition::<Vec<_>, _>(waits);
            inspection.next_for = waiting;
            answered
                .into_iter()
                .for_each(|id| self.commands.inspected(id));
        } else if local_issuers(&certificate.managed).any(|roots| self.host_jobs.is_awaited(&roots))
        {
            self.inspections.after_roots.insert(name.clone());
        } else {
            self.inspections.ready.insert(name.clone());
        }
    }

    pub(super) fn roots_are_ready(&mut self, turn: &Turn<'_>) {
        let waiting = std::mem::take(&mut self.inspections.after_roots);
        waiting
            .iter()
            .for_each(|name| self.queue_inspection(name, turn));
    }

    pub(super) fn start_inspections(&mut self, turn: &mut Turn<'_>) {
        while self.inspections.counted.len() < self.sizes.inspections
            && !self.inspections.ready.is_empty()
        {
            let mut batch = Vec::new();
            while batch.len() < inspect::BATCH
                && let Some(name) = self.inspections.ready.pop_first()
            {
                let Some(certificate) = self.certificates.get_mut(&name) else {
                    continue;
                };
                if certificate.is_changing_files() {
                    self.queue_inspection(&name, turn);
                    continue;
                }
                let inspection = &mut certificate.inspection;
                (inspection.is_wanted, inspection.is_running) = (false, true);
                inspection.running_for = std::mem::take(&mut inspection.next_for);
                batch.push(certificate.managed.clone());
            }
            if !batch.is_empty() {
                self.inspections.started += 1;
                let number = self.inspections.started;
                self.inspections
                    .running
                    .insert(number, batch.iter().map(|it| it.name.clone()).collect());
                self.inspections.counted.insert(number);
                self.start(Subject::Batch(number), Job::Inspect(batch), turn);
            }
        }
    }

    pub(super) fn batch_ended(&mut self, batch: u64, ending: JobOutcome, turn: &mut Turn<'_>) {
        self.inspections.step_aside(batch);
        let names = self.inspections.running.remove(&batch).unwrap_or_default();
        let results = match ending {
            JobOutcome::Inspected(results) => results,
            _ => names
                .into_iter()
                .map(|name| (name, Inspected::Failed(PANICKED.into())))
                .collect(),
        };
        results
            .into_iter()
            .for_each(|(name, result)| self.inspected(&name, result, turn));
    }

    pub(super) fn hung_files_paced(
        &mut self,
        name: &CertificateName,
        pace: Pace,
        turn: &mut Turn<'_>,
    ) {
        self.note_pace(name, Subject::HungFiles(name.clone()), "", pace, turn);
    }

    /// What that thread has found is old by now. The certificate stays unchecked until a new inspection ends.
    pub(super) fn hung_files_answered(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        let backoff = self.unsaved_backoff(name, 1, turn);
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let Some(stuck) = certificate.stuck.remove(&Subject::HungFiles(name.clone())) else {
            return;
        };
        certificate.inspection.failure = Some(Box::new((stuck.error, 1, backoff)));
        // A mount that is only slow would keep a pass going round for ever.
        if self.is_daemon && certificate.passes.all == 0
            || !std::mem::replace(&mut certificate.inspection.was_slow, true)
        {
            self.request_inspection(name, None, turn);
        }
        self.consider(name, turn);
    }

    /// For a reader: `Action::Refreshed` follows once the stored facts are as fresh as they can be.
    pub(super) fn refresh(
        &mut self,
        id: CommandId,
        certificates: &[Arc<ManagedCertificate>],
        max_age: Option<Duration>,
        turn: &mut Turn<'_>,
    ) {
        if max_age.is_some_and(|max_age| {
            !self
                .upkeep
                .take_refresh(max_age, self.certificates.len(), turn.now)
        }) {
            return turn.actions.push(Action::Refreshed(id));
        }
        self.commands.await_refresh(id, certificates.len());
        certificates
            .iter()
            .for_each(|managed| self.request_inspection(&managed.name, Some(id), turn));
    }

    fn inspected(&mut self, name: &CertificateName, result: Inspected, turn: &mut Turn<'_>) {
        let failures = self
            .certificates
            .get(name)
            .and_then(|it| Some(it.inspection.failure.as_ref()?.1));
        let count = failures.unwrap_or(0).saturating_add(1);
        let backoff =
            matches!(result, Inspected::Failed(_)).then(|| self.unsaved_backoff(name, count, turn));
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let before = certificate.unchecked();
        let inspection = &mut certificate.inspection;
        inspection.is_running = false;
        match result {
            // An edit during the inspection has asked for another.
            Inspected::Done if inspection.is_outdated => {}
            Inspected::Done => {
                (
                    inspection.is_required,
                    inspection.was_slow,
                    inspection.failure,
                ) = (false, false, None)
            }
            Inspected::Outdated => {
                inspection.is_wanted = true;
                inspection.next_for.append(&mut inspection.running_for);
            }
            Inspected::Failed(error) => {
                inspection.failure = backoff.map(|wait| Box::new((error, count, wait)))
            }
            Inspected::Hung => {
                let stuck = Stuck {
                    error: inspect::no_answer(&certificate.managed),
                    is_given_up: false,
                };
                certificate
                    .stuck
                    .insert(Subject::HungFiles(name.clone()), stuck);
                self.jobs.insert(Subject::HungFiles(name.clone()));
            }
        }
        certificate.inspection.is_outdated = false;
        certificate
            .inspection
            .running_for
            .drain(..)
            .for_each(|id| self.commands.inspected(id));
        if certificate.unchecked() != before {
            turn.actions
                .push(Action::SetUnchecked(name.clone(), certificate.unchecked()));
        }
        self.consider(name, turn);
    }
}

fn local_issuers(managed: &ManagedCertificate) -> impl Iterator<Item = HostJob> {
    let issuers = managed
        .certificate
        .iter()
        .flat_map(|certificate| &certificate.issuers);
    issuers
        .filter(|issuer| issuer.is_local())
        .map(|issuer| HostJob::Roots(issuer.name.clone()))
}
