//! Shorthands for the rules of `plan`.

use super::{Durability, Store, StoreError};
use crate::model::{
    CertificateName, EventKind, Fingerprint, Issued, Pause, Record, RetryState, Revision, TargetId,
};
use crate::plan::issuance::attempt;

impl Store {
    #[deprecated(note = "use plan::issuance::attempt::commit, with Durability::Soon")]
    pub async fn commit_in_place_of(
        &self,
        name: &CertificateName,
        planned: Revision,
        issued: &Issued,
        trust: Option<Fingerprint>,
    ) -> Result<(), StoreError> {
        self.try_update(name, Durability::Soon, |draft| {
            attempt::commit(draft, planned, issued, trust)
        })
        .await
    }

    #[deprecated(note = "use plan::issuance::attempt::abandon, with Durability::Now")]
    pub async fn abandon(
        &self,
        name: &CertificateName,
        number: u64,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.try_update(name, Durability::Now, |draft| {
            attempt::abandon(draft, number, reason)
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn force(&self, name: &CertificateName, seen: Revision) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.forced |= record.counter <= seen;
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn qualify_force(
        &self,
        name: &CertificateName,
        at: crate::model::Timestamp,
        new_key: bool,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if record.forced {
                record.forced_at = Some(at);
                record.wants_new_key |= new_key;
            }
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn clear_backoff(
        &self,
        name: &CertificateName,
        issuance: bool,
    ) -> Result<(), StoreError> {
        let record = self.record(name);
        // Most records have never failed, and every `renew` asks this of each.
        if record.failures == 0
            && record.owned.published.is_empty()
            && record.omitted.is_empty()
            && record.next_key.is_none()
        {
            return Ok(());
        }
        self.change(name, Durability::Soon, |draft| {
            let Record {
                failure,
                deliveries,
                owned: ledger,
                omitted,
                next_key,
                ..
            } = &mut **draft;
            let tests = omitted.values_mut().flat_map(|absence| &mut absence.test);
            let checks = next_key
                .iter_mut()
                .filter(|key| key.lack.is_some() || key.announced.is_some())
                .map(|key| &mut key.pause);
            tests
                .chain(checks)
                .filter(|_| issuance)
                .for_each(|wait| wait.until = wait.since);
            failure
                .iter_mut()
                .filter(|_| issuance)
                .for_each(|failure| failure.retry.clear_backoff());
            deliveries
                .values_mut()
                .flat_map(|delivery| &mut delivery.retry)
                .for_each(|trouble| trouble.clear_backoff());
            ledger
                .published
                .iter_mut()
                .flat_map(|published| &mut published.retry)
                .for_each(RetryState::clear_backoff);
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn cancel_force(&self, name: &CertificateName) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            if record.forced {
                record.tell(EventKind::Abandoned, "a forced renewal was cancelled");
            }
            (record.forced, record.forced_at, record.wants_new_key) = (false, None, false);
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn set_pause(
        &self,
        name: &CertificateName,
        pause: Option<Pause>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            if record.owned.pause != pause {
                record.tell(
                    EventKind::Paused,
                    if pause.is_some() { "paused" } else { "resumed" },
                );
                // What it owes is late only from now on.
                record.changed_at = record.now;
            }
            record.owned.pause = pause;
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::command")]
    pub async fn roll_forward(
        &self,
        name: &CertificateName,
        from: Revision,
        to: &Issued,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            if record.counter != to.revision
                || record
                    .current
                    .as_ref()
                    .is_none_or(|it| ![from, to.revision].contains(&it.revision))
            {
                return Err(StoreError::Outdated);
            }
            let now = record.now;
            record.switch_to(to.clone(), now);
            record.owned.rollback = None;
            record.tell(
                EventKind::Rollback,
                format!("went forward to revision {}", to.revision),
            );
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use plan::issuance::wishes::waive_windows")]
    pub async fn waive_windows(
        &self,
        name: &CertificateName,
        services: &[&String],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            for service in services {
                record
                    .deliveries
                    .entry(TargetId::Service(service.to_string()))
                    .or_default()
                    .is_urgent = true;
            }
            Ok(())
        })
        .await
    }

    #[deprecated(note = "use jobs::reconcile::store_finding")]
    pub async fn reconcile(
        &self,
        name: &CertificateName,
        seen: &Record,
        found: &Record,
        repairs: &[String],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if **record != *seen {
                return Err(StoreError::Outdated);
            }
            **record = found.clone();
            repairs
                .iter()
                .for_each(|repair| record.tell(EventKind::Repair, repair));
            Ok(())
        })
        .await
    }
}
