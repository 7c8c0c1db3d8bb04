//! Gathering the reloads that one service is owed into one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ticket::Ticket;
use crate::model::{CertificateName, Timestamp, Wait};
use crate::plan::delivery::PendingDelivery;

/// How long a reload waits for the service's other certificates, or for a server that `before` has stopped.
pub(super) const WINDOW: Duration = Duration::from_secs(30);
/// How long a reload keeps its certificates' files from changing. One that hangs must not hold up other services.
const FILES_HELD: Duration = Duration::from_secs(3);
/// How many waiting services are searched for the next deadline.
const SEARCHED: usize = 128;

#[derive(Default)]
pub(super) struct Batches {
    services: BTreeMap<String, Batch>,
    /// The services that have a certificate ready.
    gathering: BTreeSet<String>,
    /// Each with the certificates that its reload is for.
    running: BTreeMap<String, Vec<CertificateName>>,
    /// Running reloads that no longer count against the limit.
    slow: BTreeSet<String>,
    /// The services that keep files from changing.
    holding: BTreeMap<String, Wait>,
    /// Steps that were held for a reload that is over, or no longer needed.
    freed: Vec<Ticket>,
}

#[derive(Default)]
struct Batch {
    /// With those that are backing off: a reload that happens anyway serves them too.
    owed: BTreeMap<CertificateName, PendingDelivery>,
    ready: BTreeSet<CertificateName>,
    /// Its certificates that are about to owe it a reload too, and those whose files are being written.
    busy: usize,
    writing: usize,
    /// When the reload stops waiting for the busy ones.
    deadline: Option<Timestamp>,
    /// The round in which it was last reloaded, so that services take turns.
    served: u64,
    held: Vec<Ticket>,
}

impl Batches {
    /// `deadline` is `None` while the certificate backs off.
    pub(super) fn owe(
        &mut self,
        service: &str,
        name: &CertificateName,
        pending: PendingDelivery,
        deadline: Option<Timestamp>,
    ) {
        let batch = self.services.entry(service.to_owned()).or_default();
        batch.owed.insert(name.clone(), pending);
        if let Some(deadline) = deadline {
            batch.ready.insert(name.clone());
            batch.deadline = Some(
                batch
                    .deadline
                    .map_or(deadline, |earlier| earlier.min(deadline)),
            );
            self.gathering.insert(service.to_owned());
        }
    }

    pub(super) fn withdraw(&mut self, service: &str, name: &CertificateName) {
        if let Some(batch) = self.services.get_mut(service) {
            batch.owed.remove(name);
            batch.ready.remove(name);
        }
    }

    pub(super) fn count(&mut self, service: &str, busy: isize, writing: isize) {
        let batch = self.services.entry(service.to_owned()).or_default();
        batch.busy = batch.busy.saturating_add_signed(busy);
        batch.writing = batch.writing.saturating_add_signed(writing);
    }

    /// Whether a step may write files now. While one of these services reloads, or is about to, the step is kept.
    pub(super) fn admit<'a>(
        &mut self,
        mut services: impl Iterator<Item = &'a str>,
        ticket: &Ticket,
    ) -> bool {
        let Some(service) = services.find(|service| self.holding.contains_key(*service)) else {
            return true;
        };
        self.services
            .entry(service.to_owned())
            .or_default()
            .held
            .push(ticket.clone());
        false
    }

    /// The reloads to start now, with at most `limit` running that are not slow.
    pub(super) fn start_due(
        &mut self,
        limit: usize,
        now: Timestamp,
    ) -> Vec<(String, Vec<(CertificateName, PendingDelivery)>)> {
        let room = limit.saturating_sub(self.running.len() - self.slow.len());
        if room == 0 {
            return Vec::new();
        }
        let (mut due, mut unneeded) = (Vec::new(), Vec::new());
        for service in self
            .gathering
            .iter()
            .filter(|service| !self.running.contains_key(*service))
        {
            let Some(batch) = self.services.get(service) else {
                continue;
            };
            let is_late = batch
                .deadline
                .is_some_and(|deadline| deadline <= now || deadline.is_ahead_of(now));
            if batch.ready.is_empty() {
                unneeded.push(service.clone());
            } else if batch.busy == 0 || is_late {
                due.push((batch.writing > 0, batch.served, service.clone()));
            }
        }
        for service in unneeded {
            self.stop_gathering(&service);
            self.let_go(&service);
        }
        due.sort();
        let round = due
            .iter()
            .map(|(_, served, _)| served + 1)
            .max()
            .unwrap_or_default();
        let mut started = Vec::new();
        for (is_writing, _, service) in due.into_iter().take(room) {
            // No further writing begins, so that the reload finds a moment in which none is under way.
            self.holding
                .insert(service.clone(), Wait::new(now, FILES_HELD));
            if !is_writing {
                let batch = self.stop_gathering(&service);
                batch.served = round;
                let deliveries_due: Vec<_> = std::mem::take(&mut batch.owed).into_iter().collect();
                self.running.insert(
                    service.clone(),
                    deliveries_due
                        .iter()
                        .map(|(name, _)| name.clone())
                        .collect(),
                );
                started.push((service, deliveries_due));
            }
        }
        started
    }

    /// The certificates that a running reload is for.
    pub(super) fn certificates(&self, service: &str) -> Vec<CertificateName> {
        self.running.get(service).cloned().unwrap_or_default()
    }

    /// Lets another reload start beside this one, unless `limit` slow ones are running already.
    pub(super) fn step_aside(&mut self, service: &str, limit: usize) {
        if self.running.contains_key(service) && self.slow.len() < limit {
            self.slow.insert(service.to_owned());
        }
    }

    /// Returns the certificates that it was for.
    pub(super) fn finish(&mut self, service: &str) -> Vec<CertificateName> {
        self.let_go(service);
        self.slow.remove(service);
        self.running.remove(service).unwrap_or_default()
    }

    /// The steps whose hold is over.
    pub(super) fn freed(&mut self, now: Timestamp) -> Vec<Ticket> {
        let over = self
            .holding
            .iter()
            .filter(|(_, hold)| hold.end(now).is_none())
            .map(|(service, _)| service.clone());
        over.collect::<Vec<_>>()
            .iter()
            .for_each(|service| self.let_go(service));
        std::mem::take(&mut self.freed)
    }

    pub(super) fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let gathering = self
            .gathering
            .iter()
            .take(SEARCHED)
            .filter_map(|it| self.services.get(it)?.deadline);
        gathering
            .chain(self.holding.values().map(|hold| hold.until))
            .filter(|deadline| *deadline > now)
            .min()
    }

    fn stop_gathering(&mut self, service: &str) -> &mut Batch {
        self.gathering.remove(service);
        let batch = self.services.entry(service.to_owned()).or_default();
        (batch.deadline, batch.ready) = (None, BTreeSet::new());
        batch
    }

    fn let_go(&mut self, service: &str) {
        self.holding.remove(service);
        self.freed.extend(
            self.services
                .get_mut(service)
                .into_iter()
                .flat_map(|batch| batch.held.drain(..)),
        );
    }
}
