//! Gathering the reloads that one service is owed into one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::queue::Job;
use crate::model::{CertificateName, Timestamp};
use crate::plan::delivery::Debt;

/// How long a reload keeps its certificates' files from changing. One that hangs must not hold up other services.
const FILES_HELD: Duration = Duration::from_secs(3);
const CONCURRENT_RELOADS: usize = 32;

#[derive(Default)]
pub struct Batches {
    services: HashMap<String, Batch>,
    /// The services that have a certificate ready and no reload running.
    gathering: BTreeSet<String>,
    running: BTreeSet<String>,
    /// Jobs that were held for a reload that is over, or no longer needed.
    freed: Vec<Job>,
}

#[derive(Default)]
struct Batch {
    /// With those that are backing off: a reload that happens anyway serves them too.
    owed: BTreeMap<CertificateName, Debt>,
    ready: BTreeSet<CertificateName>,
    /// Its certificates that are about to owe it a reload too, and those whose files are being written.
    busy: usize,
    writing: usize,
    /// When the reload stops waiting for the busy ones.
    deadline: Option<Timestamp>,
    files_held_until: Option<Timestamp>,
    held: Vec<Job>,
}

impl Batches {
    /// `deadline` is `None` while the certificate backs off.
    pub fn owe(&mut self, service: &str, name: &CertificateName, debt: Debt, deadline: Option<Timestamp>) {
        let batch = self.services.entry(service.to_owned()).or_default();
        batch.owed.insert(name.clone(), debt);
        match deadline {
            Some(deadline) => {
                batch.ready.insert(name.clone());
                batch.deadline = Some(batch.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
                self.gathering.insert(service.to_owned());
            }
            None => drop(batch.ready.remove(name)),
        }
    }

    pub fn withdraw(&mut self, service: &str, name: &CertificateName) {
        if let Some(batch) = self.services.get_mut(service) {
            batch.owed.remove(name);
            batch.ready.remove(name);
        }
    }

    pub fn count(&mut self, service: &str, busy: isize, writing: isize) {
        let batch = self.services.entry(service.to_owned()).or_default();
        batch.busy = batch.busy.saturating_add_signed(busy);
        batch.writing = batch.writing.saturating_add_signed(writing);
    }

    /// Keeps a job that would write files while one of these services reloads, or is about to. Else hands it back.
    pub fn hold<'a>(&mut self, mut services: impl Iterator<Item = &'a str>, job: Job, now: Timestamp) -> Option<Job> {
        let holds = |batch: &Batch| batch.files_held_until.is_some_and(|until| now < until);
        let Some(service) = services.find(|service| self.services.get(*service).is_some_and(holds)) else {
            return Some(job);
        };
        self.services.entry(service.to_owned()).or_default().held.push(job);
        None
    }

    /// The reloads to start now.
    pub fn start_due(&mut self, now: Timestamp) -> Vec<(String, Vec<(CertificateName, Debt)>)> {
        let (mut due, mut done) = (Vec::new(), Vec::new());
        for service in self.gathering.iter().filter(|service| !self.running.contains(*service)) {
            let Some(batch) = self.services.get_mut(service) else { continue };
            if self.running.len() + due.len() >= CONCURRENT_RELOADS {
                break;
            } else if batch.ready.is_empty() {
                (batch.deadline, batch.files_held_until) = (None, None);
                self.freed.append(&mut batch.held);
                done.push(service.clone());
            } else if batch.busy == 0
                || batch.deadline.is_some_and(|deadline| deadline <= now || deadline.is_ahead_of(now))
            {
                batch.files_held_until = Some(now + FILES_HELD);
                if batch.writing == 0 {
                    (batch.deadline, batch.ready) = (None, BTreeSet::new());
                    due.push((service.clone(), std::mem::take(&mut batch.owed).into_iter().collect()));
                    done.push(service.clone());
                }
            }
        }
        self.running.extend(due.iter().map(|(service, _)| service.clone()));
        for service in done {
            self.gathering.remove(&service);
        }
        due
    }

    pub fn finish(&mut self, service: &str) {
        self.running.remove(service);
        let batch = self.services.entry(service.to_owned()).or_default();
        batch.files_held_until = None;
        self.freed.append(&mut batch.held);
    }

    /// The jobs whose hold is over.
    pub fn freed_jobs(&mut self, now: Timestamp) -> Vec<Job> {
        let mut jobs = std::mem::take(&mut self.freed);
        for service in &self.running {
            let is_over = |until: Timestamp| until <= now || until > now + FILES_HELD;
            if let Some(batch) =
                self.services.get_mut(service).filter(|batch| batch.files_held_until.is_some_and(is_over))
            {
                batch.files_held_until = None;
                jobs.append(&mut batch.held);
            }
        }
        jobs
    }

    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let gathering =
            self.gathering.iter().take(4 * CONCURRENT_RELOADS).filter_map(|it| self.services.get(it)?.deadline);
        let holding = self.running.iter().filter_map(|service| self.services.get(service)?.files_held_until);
        gathering.chain(holding).filter(|deadline| *deadline > now).min()
    }
}
