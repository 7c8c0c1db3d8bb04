//! Optional names, the next key, and what commands ask beyond a renewal.

use super::{Durability, Store, StoreError};
use crate::model::extras::{NextKey, OmittedName, Pause};
use crate::model::{CertificateName, EventKind, Identifier, Issued, Revision, TargetId};

impl Store {
    /// `next` makes a name's new entry from its old one.
    pub async fn judge_names(
        &self,
        name: &CertificateName,
        names: &[&Identifier],
        next: impl Fn(&Identifier, Option<&OmittedName>) -> Option<OmittedName>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            for domain in names.iter().copied() {
                let earlier = record.omitted.remove(domain);
                let Some(absence) = next(domain, earlier.as_ref()) else {
                    continue;
                };
                if earlier.is_none() {
                    record.tell(
                        EventKind::Attempt,
                        format!(
                            "the optional name {domain} cannot be validated: {}",
                            absence.error
                        ),
                    );
                }
                record.omitted.insert(domain.clone(), absence);
            }
            Ok(())
        })
        .await
    }

    pub async fn next_key_checked(
        &self,
        name: &CertificateName,
        key: &NextKey,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.next_key = Some(key.clone().into());
            Ok(())
        })
        .await
    }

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

    /// Lets these services be reloaded outside their windows, once.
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

    /// Ends a rollback by making the newest revision current again.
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
}
