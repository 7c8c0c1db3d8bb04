//! The ledger's operations, and the `after` commands that are owed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Change, Draft, Durability, OWED_COMMANDS, Store, StoreError, encode};
use crate::model::{
    CertificateName, ChallengeResponse, Command, EventKind, Fingerprint, Issued, Owned, Published,
    Removal, RetryState, Revision, Rollback, Service, TargetId,
};

/// Failed clean-ups that are kept for each certificate; with many names, two for each name.
const KEPT_LEFTOVERS: usize = 10;

impl Store {
    pub fn owner_of(&self, path: &Path) -> Option<CertificateName> {
        self.cache().owners.get(path).cloned()
    }

    pub async fn own_output(
        &self,
        name: &CertificateName,
        path: &Path,
        owned: &Owned,
    ) -> Result<(), StoreError> {
        self.own_outputs(name, &[(path.to_owned(), owned.clone())])
            .await
    }

    /// In one write, since each write costs as much as the record is long.
    pub async fn own_outputs(
        &self,
        name: &CertificateName,
        outputs: &[(PathBuf, Owned)],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.owned.outputs.extend(outputs.iter().cloned());
            Ok(())
        })
        .await
    }

    pub async fn keep_services(
        &self,
        name: &CertificateName,
        services: &[Arc<Service>],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.owned.services = services.to_vec();
            Ok(())
        })
        .await
    }

    pub async fn release_output(
        &self,
        name: &CertificateName,
        path: &Path,
        message: &str,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            if record.owned.outputs.remove(path).is_some() {
                record.deliveries.remove(&TargetId::Output(path.to_owned()));
                record.tell(EventKind::Output, message);
            }
            Ok(())
        })
        .await
    }

    /// Enters answers before they are published. The listeners' end with the process, so they need no flush.
    pub async fn publishing(
        &self,
        name: &CertificateName,
        attempt: u64,
        placements: &[ChallengeResponse],
    ) -> Result<(), StoreError> {
        let durability = if placements.iter().any(ChallengeResponse::is_outside) {
            Durability::Now
        } else {
            Durability::Soon
        };
        self.change(name, durability, |record| {
            record
                .preflight
                .iter_mut()
                .for_each(|preflight| preflight.has_validated |= attempt != 0);
            let published = &mut record.owned.published;
            published.retain(|published| !placements.contains(&published.response));
            published.extend(placements.iter().map(|it| Published {
                attempt,
                response: it.clone(),
                retry: None,
            }));
            Ok(())
        })
        .await
    }

    pub async fn withdrawn(
        &self,
        name: &CertificateName,
        placements: &[ChallengeResponse],
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record
                .owned
                .published
                .retain(|published| !placements.contains(&published.response));
            Ok(())
        })
        .await
    }

    pub async fn withdrawal_failed(
        &self,
        name: &CertificateName,
        response: &ChallengeResponse,
        error: &str,
        pause: impl Fn(u32) -> Duration,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let now = record.now;
            let Some(published) = record
                .owned
                .published
                .iter_mut()
                .find(|it| it.response == *response)
            else {
                return Ok(());
            };
            let earlier = published.retry.take();
            let trouble =
                RetryState::after(earlier.as_ref(), error, Fingerprint::default(), now, &pause);
            published.retry = Some(trouble.clone());
            record.count_failure(earlier.as_ref(), &trouble, true);
            drop_oldest_leftovers(record);
            Ok(())
        })
        .await
    }

    pub async fn revoked(
        &self,
        name: &CertificateName,
        revision: Revision,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let now = record.now;
            let revoked = &mut record.owned.revoked;
            revoked.insert(revision, now);
            // Far more than the revisions that are kept, which alone could be rolled back to.
            if revoked.len() > 16 {
                revoked.pop_first();
            }
            record.tell(
                EventKind::Revoked,
                format!("revoked revision {revision} ({reason})"),
            );
            Ok(())
        })
        .await
    }

    /// Makes `to` current in place of `from`.
    pub async fn roll_back(
        &self,
        name: &CertificateName,
        from: Revision,
        to: &Issued,
        declared: Fingerprint,
    ) -> Result<(), StoreError> {
        let rollback = Rollback {
            to: to.revision,
            counter: self.record(name).counter,
            at: (self.clock)(),
            declared,
        };
        self.apply_rollback(name, from, to, rollback).await
    }

    /// `ledger.json` may have the rollback already, and an inspection may have taken it from there.
    pub async fn apply_rollback(
        &self,
        name: &CertificateName,
        from: Revision,
        to: &Issued,
        rollback: Rollback,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let (now, current) = (
                record.now,
                record.current.as_ref().map(|current| current.revision),
            );
            if current == Some(from) && record.counter == rollback.counter {
                record.switch_to(to.clone(), now);
            } else if record.owned.rollback != Some(rollback) {
                return Err(StoreError::Outdated);
            }
            record.forced = false;
            record.owned.rollback = Some(rollback);
            record.tell(
                EventKind::Rollback,
                format!(
                    "rolled back from revision {from} to revision {}",
                    to.revision
                ),
            );
            Ok(())
        })
        .await
    }

    pub async fn set_removal(
        &self,
        name: &CertificateName,
        removal: Option<Removal>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.owned.removal = removal;
            Ok(())
        })
        .await
    }

    /// What is left of a certificate whose files are deleted, while something of its remains outside.
    pub async fn files_removed(&self, name: &CertificateName) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.current = None;
            record.reissue_reason = None;
            record.renewal_info = None;
            record.deliveries.clear();
            record.owned.services.clear();
            record.owned.rollback = None;
            record.owned.removal = None;
            Ok(())
        })
        .await
    }

    /// The `after` commands whose `before` may have run.
    pub fn pending_commands(&self) -> Vec<Command> {
        self.cache().pending_commands.clone()
    }

    pub async fn owe_command(&self, command: &Command) -> Result<(), StoreError> {
        self.write(
            vec![Change::put(command_key(command), encode(command)?)],
            Durability::Now,
        )
        .await?;
        let mut cache = self.cache();
        cache
            .pending_commands
            .retain(|owed| owed.program != command.program);
        cache.pending_commands.push(command.clone());
        Ok(())
    }

    pub async fn command_ran(&self, command: &Command) -> Result<(), StoreError> {
        self.cache()
            .pending_commands
            .retain(|owed| owed.program != command.program);
        self.write(vec![Change::delete(command_key(command))], Durability::Now)
            .await
            .map(drop)
    }
}

/// A clean-up that always fails would otherwise add to the ledger with each renewal.
fn drop_oldest_leftovers(record: &mut Draft) {
    let requests = record
        .current
        .iter()
        .map(|it| &it.request)
        .chain(record.attempt.iter().map(|it| &it.request));
    let limit = requests
        .map(|request| 2 * request.names.len())
        .fold(KEPT_LEFTOVERS, usize::max);
    let failed = record
        .owned
        .published
        .iter()
        .filter_map(|it| Some((it.retry.as_ref()?.since, it.response.clone())));
    let mut failed: Vec<_> = failed.collect();
    failed.sort_by_key(|(since, _)| *since);
    for (_, oldest) in failed.into_iter().rev().skip(limit) {
        record
            .owned
            .published
            .retain(|published| published.response != oldest);
        record.tell(
            EventKind::Abandoned,
            format!(
                "too many clean-ups have failed, so {oldest} is no longer listed; delete it by hand"
            ),
        );
    }
}

fn command_key(command: &Command) -> String {
    format!("{OWED_COMMANDS}{}", command.fingerprint())
}
