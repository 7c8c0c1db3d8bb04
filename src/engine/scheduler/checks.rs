//! The early warning's batches. They take no lock and no place from any step, so they delay no renewal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Job, JobOutcome, Scheduler, Subject, Turn};
use crate::model::{CertificateName, Timestamp, Wait};

const BATCH: usize = 256;
/// Between two routine batches, so that thousands of certificates come as a trickle.
const REST: Duration = Duration::from_millis(250);
/// After a result that could not be stored.
const RETRY: Duration = Duration::from_secs(2);

/// Each has one batch at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A command waits for it.
    Awaited,
    /// After an issuance or an edit.
    Prompt,
    Routine,
}

#[derive(Default)]
pub(super) struct Checks {
    queued: BTreeMap<Urgency, BTreeSet<CertificateName>>,
    running: BTreeMap<Urgency, Vec<CertificateName>>,
    rest: Option<Wait>,
}

/// One certificate's part.
#[derive(Default)]
pub(super) struct Check {
    pub queued: Option<Urgency>,
    pub running: Option<Urgency>,
    /// A pass checks once.
    pub is_done_for_pass: bool,
    /// A pass wants one when the running one has ended.
    pub is_wanted_again: bool,
    pub retry: Option<Wait>,
}

impl Checks {
    /// Not while a batch that was given up still hangs.
    pub(super) fn can_start(&self) -> bool {
        !self
            .running
            .get(&Urgency::Awaited)
            .is_some_and(Vec::is_empty)
    }

    pub(super) fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        self.rest?.end(now).filter(|_| {
            self.queued
                .get(&Urgency::Routine)
                .is_some_and(|names| !names.is_empty())
        })
    }
}

impl Scheduler {
    pub(super) fn queue_check(&mut self, name: &CertificateName, urgency: Option<Urgency>) {
        let Some(check) = self
            .certificates
            .get_mut(name)
            .map(|certificate| &mut certificate.check)
        else {
            return;
        };
        check.is_wanted_again = urgency == Some(Urgency::Awaited);
        let urgency = urgency.filter(|_| check.running.is_none());
        if let Some(earlier) = std::mem::replace(&mut check.queued, urgency) {
            self.checks.queued.entry(earlier).or_default().remove(name);
        }
        urgency.into_iter().for_each(|it| {
            self.checks
                .queued
                .entry(it)
                .or_default()
                .extend([name.clone()])
        });
    }

    pub(super) fn start_checks(&mut self, turn: &mut Turn<'_>) {
        for urgency in [Urgency::Awaited, Urgency::Prompt, Urgency::Routine] {
            let is_resting = urgency == Urgency::Routine
                && self
                    .checks
                    .rest
                    .is_some_and(|it| it.end(turn.now).is_some());
            if is_resting || self.checks.running.contains_key(&urgency) {
                continue;
            }
            let Some(queued) = self
                .checks
                .queued
                .get_mut(&urgency)
                .filter(|it| !it.is_empty())
            else {
                continue;
            };
            let (names, mut batch) = (
                std::iter::from_fn(|| queued.pop_first())
                    .take(BATCH)
                    .collect::<Vec<_>>(),
                Vec::new(),
            );
            for name in &names {
                let Some(certificate) = self.certificates.get_mut(name) else {
                    continue;
                };
                (certificate.check.queued, certificate.check.running) = (None, Some(urgency));
                certificate.check.is_done_for_pass |= urgency == Urgency::Awaited;
                batch.push(certificate.managed.clone());
            }
            self.checks.running.insert(urgency, names);
            self.start(
                Subject::Checks(urgency),
                Job::Checks(batch, urgency == Urgency::Awaited),
                turn,
            );
        }
    }

    pub(super) fn checks_ended(
        &mut self,
        urgency: Urgency,
        ending: JobOutcome,
        turn: &mut Turn<'_>,
    ) {
        let names = self.checks.running.remove(&urgency).unwrap_or_default();
        let unsaved: BTreeSet<_> = if let JobOutcome::Checked(unsaved) = ending {
            unsaved
        } else {
            names.clone()
        }
        .into_iter()
        .collect();
        if urgency == Urgency::Routine {
            self.checks.rest = Some(Wait::new(turn.now, REST));
        }
        for name in &names {
            let Some(check) = self
                .certificates
                .get_mut(name)
                .map(|certificate| &mut certificate.check)
            else {
                continue;
            };
            (check.running, check.retry) = (
                None,
                unsaved.contains(name).then(|| Wait::new(turn.now, RETRY)),
            );
            self.consider(name, turn);
        }
    }

    /// No command waits for checks that are stuck, and their certificates go on.
    pub(super) fn give_up_checks(&mut self, urgency: Urgency, turn: &mut Turn<'_>) {
        let names = self
            .checks
            .running
            .get_mut(&urgency)
            .map(std::mem::take)
            .unwrap_or_default();
        for name in &names {
            self.certificates
                .entry(name.clone())
                .and_modify(|certificate| certificate.check.running = None);
            self.consider(name, turn);
        }
    }
}
