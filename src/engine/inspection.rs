//! Looking at what lies outside the store: the certificates' files, and the local issuers' roots.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::schedule::Entry;
use crate::config::{Issuer, IssuerKind};
use crate::model::{Consumer, Fingerprint, Timestamp, Wait};
use crate::plan::{backoff, delivery};
use crate::steps::{Halt, Managed, audit};
use crate::store::StoreError;

/// What an inspection may take for each certificate; with very many, inspections grow rarer.
const INSPECTION_SHARE: Duration = Duration::from_millis(10);
const LONGEST_INSPECTION_PAUSE: Duration = Duration::from_secs(600);
/// How soon a port, a disk or a root that failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

impl Engine {
    /// Tends the local roots, and lets the files correct these certificates' records.
    pub(super) async fn inspect(&mut self, certificates: Vec<Arc<Managed>>) {
        self.tend_roots(&certificates).await;
        for (name, result) in audit::reconcile(&self.cx, certificates).await {
            match result {
                Ok(()) | Err(Halt::Store(StoreError::Outdated)) => {}
                Err(halt) => self.snag(&name, &halt.to_string()),
            }
            self.consider(&name);
        }
    }

    pub(super) async fn look_at_everything(&mut self) {
        self.upkeep.retry_now();
        self.routine().await;
        let names: Vec<_> = self.entries.keys().cloned().collect();
        for name in &names {
            if let Some(entry) = self.entries.get_mut(name) {
                entry.urges.recheck = true;
            }
            self.consider(name);
        }
    }

    pub(super) async fn routine(&mut self) {
        let certificates: Vec<_> = self.entries.values().map(|entry| entry.managed.clone()).collect();
        self.inspect(certificates).await;
        // An idle store writes nothing, and would never find out that its disk has recovered.
        if self.cx.store.trouble().is_some() {
            let _ = self.cx.store.probe().await;
        }
        let _ = self.cx.store.drop_spent_limits().await;
        // An account that the CA had deactivated may have been replaced, and its key with it.
        self.set_stateless().await;
        let is_port_held = self.hold_port().await;

        let declared = || self.entries.values().filter(|entry| entry.managed.certificate.is_some());
        let pause_for =
            |entry: &Entry| self.cx.store.record(&entry.managed.name).lifetime().map(backoff::inspection_interval);
        // Until a certificate is issued, nobody knows how short its life will be.
        let pause = declared()
            .map(|entry| pause_for(entry).unwrap_or(Duration::from_secs(2)))
            .min()
            .unwrap_or(LONGEST_INSPECTION_PAUSE);
        let pause = if is_port_held && self.cx.store.trouble().is_none() { pause } else { pause.min(RETRY) };
        let least = INSPECTION_SHARE.saturating_mul(self.entries.len().try_into().unwrap_or(u32::MAX));
        self.upkeep.inspection = Some(Wait::new(self.cx.now(), pause.max(least)));
    }

    pub(super) fn next_inspection(&self) -> Option<Timestamp> {
        self.upkeep.inspection.map(|wait| wait.until).into_iter().chain(self.upkeep.roots_due).min()
    }

    async fn tend_roots(&mut self, certificates: &[Arc<Managed>]) {
        let (shared, config) = (self.handle.shared.clone(), self.handle.config());
        let users = || certificates.iter().filter_map(|managed| managed.certificate.as_ref());
        let is_everything = certificates.len() >= self.entries.len();
        let mut due = self.upkeep.roots_due.filter(|_| !is_everything);
        let mut subjects = Vec::new();
        for issuer in config.issuers.values() {
            let IssuerKind::Local(settings) = &issuer.kind else { continue };
            let subject = format!("root {}", issuer.name);
            if users().any(|certificate| certificate.issuers.iter().any(|used| used.name == issuer.name)) {
                let tended =
                    shared.registry.local(&issuer.name, settings).tend(self.has_delivered_roots(issuer).await).await;
                due = due.into_iter().chain(tended.as_ref().map_or(Some(self.cx.now() + RETRY), |it| it.next)).min();
                shared.set_warning(
                    &subject,
                    tended.map_or_else(|error| Some(format!("issuer {}: {error}", issuer.name)), |it| it.warning),
                );
            }
            subjects.push(subject);
        }
        shared.conditions.send_if_modified(|conditions| {
            let before = conditions.warnings.len();
            conditions.warnings.retain(|subject, _| !subject.starts_with("root ") || subjects.contains(subject));
            conditions.warnings.len() != before
        });
        self.upkeep.roots_due = due;
    }

    /// Whether every output and service of the issuer's certificates has had its trust bundle as it is now.
    async fn has_delivered_roots(&self, issuer: &Arc<Issuer>) -> bool {
        let (state, settings) = (self.cx.state.clone(), issuer.clone());
        let bundle = self.cx.look(move || Ok(state.trust_bundle(&settings)?)).await.ok().flatten().map(Fingerprint::of);
        let directory = issuer.directory();
        self.entries.values().all(|Entry { managed, .. }| {
            let record = self.cx.store.record(&managed.name);
            let declaration = managed
                .standing
                .declaration()
                .filter(|_| record.current.as_ref().is_some_and(|it| it.directory == directory));
            let takes_trust = |consumer: &Consumer| matches!(consumer, Consumer::Output(_) | Consumer::Service(_));
            declaration.is_none_or(|it| {
                record.trust == bundle && !delivery::owed(it, &record).iter().any(|debt| takes_trust(&debt.consumer))
            })
        })
    }
}
