//! Comparing records with files, in small batches. A dead mount costs one batch once, and from
//! then on only its own certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::certificate::{CertificateState, FailedInspection, StuckJob};
use super::event::{Action, Inspected, JobOutcome, internal_error};
use super::faults::next_backoff;
use super::job::{BatchId, CommandId, HostJob, Job, Lane, Subject};
use super::{Scheduler, Turn};
use crate::jobs::reconcile::batch;
use crate::model::{CertificateName, Record, Timestamp};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery;

#[derive(Default)]
pub(super) struct InspectionQueue {
    ready: BTreeSet<CertificateName>,
    /// Those that wait for their local issuer's roots, which decide what their files should hold.
    after_roots: BTreeSet<CertificateName>,
    running: BTreeMap<BatchId, Vec<CertificateName>>,
    /// The running batches that count against the limit.
    counted: BTreeSet<BatchId>,
    last_batch: BatchId,
}

impl InspectionQueue {
    /// Lets another batch start beside this one.
    pub(super) fn step_aside(&mut self, batch: BatchId) {
        self.counted.remove(&batch);
    }

    fn start(&mut self, names: Vec<CertificateName>) -> BatchId {
        self.last_batch += 1;
        self.running.insert(self.last_batch, names);
        self.counted.insert(self.last_batch);
        self.last_batch
    }

    fn finish(&mut self, batch: BatchId) -> Vec<CertificateName> {
        self.counted.remove(&batch);
        self.running.remove(&batch).unwrap_or_default()
    }
}

impl Scheduler {
    /// When this scheduler last knew the certificate's record to agree with its files.
    pub fn inspected_at(&self, name: &CertificateName) -> Option<Timestamp> {
        self.certificates.get(name)?.inspection.done_at
    }

    /// For a reader: [`Action::Refreshed`] follows once the stored facts are as fresh as they can
    /// be.
    pub(super) fn refresh(
        &mut self,
        id: CommandId,
        certificates: &[Arc<ManagedCertificate>],
        max_age: Option<Duration>,
        turn: &mut Turn<'_>,
    ) {
        let count = self.certificates.len();
        if let Some(max_age) = max_age
            && !self.routine.take_refresh(max_age, count, turn.now)
        {
            turn.actions.push(Action::Refreshed(id));
            return;
        }

        let surveys = self.request_survey(id);
        self.commands.add_reader(id, certificates.len() + surveys);
        for managed in certificates {
            self.request_inspection(&managed.name, Some(id), turn);
        }
    }

    /// `waiter` is told when the inspection has happened, or cannot happen now.
    pub(super) fn request_inspection(
        &mut self,
        name: &CertificateName,
        waiter: Option<CommandId>,
        turn: &Turn<'_>,
    ) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            if let Some(id) = waiter {
                self.commands.inspected(id);
            }
            return;
        };

        certificate.inspection.is_wanted = true;
        certificate.inspection.next_for.extend(waiter);
        for job in root_jobs(&certificate.managed) {
            self.host_jobs.request(job);
        }
        self.queue_inspection(name, turn);
        self.recount(name);
    }

    /// Makes a wanted inspection ready, unless something stands in its way.
    pub(super) fn queue_inspection(&mut self, name: &CertificateName, turn: &Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let inspection = &mut certificate.inspection;
        if inspection.is_running {
            return;
        }
        if let Some(failure) = &inspection.failure
            && failure.backoff.wait.end(turn.now).is_none()
            && self.is_daemon
        {
            inspection.is_wanted = true;
        }
        if !inspection.is_wanted {
            return;
        }

        if certificate.is_changing_files() || certificate.has_hung_files() {
            let readers_wait = must_readers_wait(certificate, &turn.facts.record(name));
            for id in std::mem::take(&mut certificate.inspection.next_for) {
                if readers_wait && self.commands.is_reader(id) {
                    certificate.inspection.next_for.push(id);
                } else {
                    self.commands.inspected(id);
                }
            }
        } else if root_jobs(&certificate.managed).any(|job| self.host_jobs.is_awaited(&job)) {
            self.inspections.after_roots.insert(name.clone());
        } else {
            self.inspections.ready.insert(name.clone());
        }
    }

    pub(super) fn requeue_after_roots(&mut self, turn: &Turn<'_>) {
        for name in std::mem::take(&mut self.inspections.after_roots) {
            self.queue_inspection(&name, turn);
        }
    }

    pub(super) fn start_inspections(&mut self, turn: &mut Turn<'_>) {
        while self.inspections.counted.len() < self.sizes.inspections {
            let batch = self.next_batch(turn);
            if batch.is_empty() {
                return;
            }
            let names = batch.iter().map(|managed| managed.name.clone()).collect();
            let id = self.inspections.start(names);
            self.start(Subject::Inspection(id), Job::Inspect(batch), turn);
        }
    }

    fn next_batch(&mut self, turn: &Turn<'_>) -> Vec<Arc<ManagedCertificate>> {
        let mut batch = Vec::new();
        while batch.len() < batch::SIZE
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
            inspection.is_wanted = false;
            inspection.is_running = true;
            inspection.began_at = Some(turn.now);
            inspection.running_for = std::mem::take(&mut inspection.next_for);
            batch.push(certificate.managed.clone());
        }
        batch
    }

    pub(super) fn inspection_ended(
        &mut self,
        batch: BatchId,
        outcome: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        let names = self.inspections.finish(batch);

        if let JobOutcome::Inspected(results) = outcome {
            for (name, result) in results {
                self.inspected(&name, result, turn);
            }
        } else {
            for name in names {
                self.inspected(&name, Inspected::Failed(internal_error()), turn);
            }
        }
    }

    fn inspected(&mut self, name: &CertificateName, result: Inspected, turn: &mut Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let before = certificate.unchecked();

        let inspection = &mut certificate.inspection;
        match result {
            // An edit during the inspection has asked for another.
            Inspected::Done if inspection.is_outdated => {}
            Inspected::Done => {
                inspection.is_required = false;
                inspection.was_slow = false;
                inspection.failure = None;
                inspection.done_at = inspection.began_at;
            }
            Inspected::Outdated => {
                inspection.is_wanted = true;
                inspection.next_for.append(&mut inspection.running_for);
            }
            Inspected::Failed(problem) => {
                let earlier = inspection.failure.as_ref().map(|failure| failure.backoff);
                let backoff = next_backoff(earlier, name, self.jitter.f64(), turn);
                inspection.failure = Some(Box::new(FailedInspection { problem, backoff }));
            }
            Inspected::Hung => {
                let job = StuckJob {
                    problem: batch::no_answer(&certificate.managed),
                    is_given_up: false,
                };
                let subject = Subject::HungFiles(name.clone());
                certificate.stuck.insert(subject.clone(), job);
                self.jobs.insert(subject);
            }
        }

        inspection.is_running = false;
        inspection.is_outdated = false;
        for id in inspection.running_for.drain(..) {
            self.commands.inspected(id);
        }

        let after = certificate.unchecked();
        if after != before {
            turn.actions.push(Action::SetUnchecked(name.clone(), after));
        }
        self.consider(name, turn);
    }

    /// What that thread has found is old by now, so the certificate stays unchecked until a new
    /// inspection ends.
    pub(super) fn hung_files_answered(&mut self, name: &CertificateName, turn: &mut Turn<'_>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let Some(job) = certificate.stuck.remove(&Subject::HungFiles(name.clone())) else {
            return;
        };
        certificate.inspection.failure = Some(Box::new(FailedInspection {
            problem: job.problem,
            backoff: next_backoff(None, name, self.jitter.f64(), turn),
        }));

        // A mount that is only slow would keep a pass going round for ever, so a pass tries only
        // once more.
        if self.is_daemon && !certificate.is_in_pass() {
            self.request_inspection(name, None, turn);
        } else if !certificate.inspection.was_slow {
            certificate.inspection.was_slow = true;
            self.request_inspection(name, None, turn);
        }
        self.consider(name, turn);
    }
}

/// For an inspection that cannot start. They need not if they are told anyway that work is stuck,
/// or that a delivery such as a slow hook is pending.
fn must_readers_wait(certificate: &CertificateState, record: &Record) -> bool {
    if certificate.has_hung_files() {
        return false;
    }
    if certificate.changing > 0 {
        return true;
    }
    let Some(declaration) = certificate.managed.config_status.declaration() else {
        return false;
    };

    let is_writing = certificate.running(Lane::Files).is_some();
    certificate.stuck.is_empty()
        && (is_writing || delivery::pending(declaration, record).is_empty())
}

/// The jobs that rotate the roots of the certificate's local issuers.
fn root_jobs(managed: &ManagedCertificate) -> impl Iterator<Item = HostJob> {
    managed
        .certificate
        .iter()
        .flat_map(|certificate| &certificate.issuers)
        .filter(|issuer| issuer.is_local())
        .map(|issuer| HostJob::Roots(issuer.name.clone()))
}
