//! The early warning's batches. They take no lock and no place from any step, so they delay no
//! renewal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::event::JobOutcome;
use super::job::{Job, Subject, Urgency};
use super::{Scheduler, Turn};
use crate::model::{CertificateName, Timestamp, Wait};

/// The certificates of one batch share their questions, and one write to the store.
const BATCH: usize = 256;
/// Between two routine batches, so that thousands of certificates come as a trickle.
const REST: Duration = Duration::from_millis(250);
/// After a result that could not be stored, so that a full disk causes no spinning.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct CheckQueue {
    queued: BTreeMap<Urgency, BTreeSet<CertificateName>>,
    running: BTreeMap<Urgency, RunningBatch>,
    rest: Option<Wait>,
}

enum RunningBatch {
    For(Vec<CertificateName>),
    /// It hangs, and its certificates have gone on without it.
    GivenUp(Vec<CertificateName>),
}

impl CheckQueue {
    /// No command can have its checks while the batch of an earlier one still hangs.
    pub(super) fn can_start(&self) -> bool {
        let awaited = self.running.get(&Urgency::Awaited);
        !matches!(awaited, Some(RunningBatch::GivenUp(_)))
    }

    pub(super) fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        if self.queued.get(&Urgency::Routine)?.is_empty() {
            return None;
        }
        self.rest?.end(now)
    }

    /// Takes the certificates whose checks may start now off the queue.
    fn next_batch(&mut self, urgency: Urgency, now: Timestamp) -> Vec<CertificateName> {
        let is_resting =
            urgency == Urgency::Routine && self.rest.is_some_and(|rest| rest.end(now).is_some());
        if is_resting || self.running.contains_key(&urgency) {
            return Vec::new();
        }

        let queued = self.queued.entry(urgency).or_default();
        std::iter::from_fn(|| queued.pop_first())
            .take(BATCH)
            .collect()
    }
}

impl Scheduler {
    /// Replaces the certificate's entry in the queue.
    pub(super) fn queue_check(&mut self, name: &CertificateName, urgency: Option<Urgency>) {
        let Some(certificate) = self.certificates.get_mut(name) else {
            return;
        };
        let check = &mut certificate.check;
        check.is_wanted_again = urgency == Some(Urgency::Awaited);

        if let Some(earlier) = check.queued.take() {
            self.checks.queued.entry(earlier).or_default().remove(name);
        }
        if let Some(urgency) = urgency
            && check.running.is_none()
        {
            check.queued = Some(urgency);
            let queued = self.checks.queued.entry(urgency).or_default();
            queued.insert(name.clone());
        }
    }

    pub(super) fn start_checks(&mut self, turn: &mut Turn<'_>) {
        for urgency in [Urgency::Awaited, Urgency::Prompt, Urgency::Routine] {
            let names = self.checks.next_batch(urgency, turn.now);
            if names.is_empty() {
                continue;
            }

            let mut batch = Vec::new();
            for name in &names {
                let Some(certificate) = self.certificates.get_mut(name) else {
                    continue;
                };
                certificate.check.queued = None;
                certificate.check.running = Some(urgency);
                certificate.check.is_done_for_pass |= urgency == Urgency::Awaited;
                batch.push(certificate.managed.clone());
            }

            self.checks
                .running
                .insert(urgency, RunningBatch::For(names));
            self.start(Subject::Checks(urgency), Job::Checks(batch, urgency), turn);
        }
    }

    pub(super) fn checks_ended(
        &mut self,
        urgency: Urgency,
        outcome: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        if urgency == Urgency::Routine {
            self.checks.rest = Some(Wait::new(turn.now, REST));
        }
        let names = match self.checks.running.remove(&urgency) {
            Some(RunningBatch::For(names)) => names,
            Some(RunningBatch::GivenUp(names)) => return self.hung_checks_ended(&names, turn),
            None => return,
        };
        let unsaved = BTreeSet::from_iter(match outcome {
            JobOutcome::Checked { unsaved } => unsaved,
            _ => names.clone(),
        });

        for name in &names {
            let Some(certificate) = self.certificates.get_mut(name) else {
                continue;
            };
            certificate.check.running = None;
            certificate.check.retry = if unsaved.contains(name) {
                Some(Wait::new(turn.now, RETRY))
            } else {
                None
            };
            self.consider(name, turn);
        }
    }

    /// No command waits for checks that are stuck, and their certificates go on.
    pub(super) fn give_up_checks(&mut self, urgency: Urgency, turn: &mut Turn<'_>) {
        let Some(RunningBatch::For(names)) = self.checks.running.get(&urgency) else {
            return;
        };
        let names = names.clone();
        let batch = RunningBatch::GivenUp(names.clone());
        self.checks.running.insert(urgency, batch);

        for name in &names {
            if let Some(certificate) = self.certificates.get_mut(name) {
                certificate.check.running = None;
                certificate.check.hung += 1;
            }
            self.consider(name, turn);
        }
    }

    fn hung_checks_ended(&mut self, names: &[CertificateName], turn: &mut Turn<'_>) {
        for name in names {
            if let Some(certificate) = self.certificates.get_mut(name) {
                certificate.check.hung = certificate.check.hung.saturating_sub(1);
            }
            self.consider(name, turn);
        }
    }
}
