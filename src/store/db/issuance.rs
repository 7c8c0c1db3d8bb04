//! The life of an attempt. These operations are what makes it one issuance for each revision.

use std::path::Path;
use std::time::Duration;

use super::{Draft, Durability, Store, StoreError};
use crate::model::{
    Attempt, CertificateName, EventKind, Fingerprint, IssuanceFailure, Issued, OrderRef, Record,
    RenewalInfo, RetryState, Revision,
};

/// A failure to issue.
pub struct FailedAttempt<'a> {
    pub error: &'a str,
    /// The settings that failed.
    pub inputs: Fingerprint,
    /// The issuers that have failed in this round, this one included.
    pub tried: Vec<String>,
    /// Whether the attempt ends here. If not, its order is resumed after the pause.
    pub closes: bool,
    /// The back-off, by the number of failures in a row.
    pub pause: &'a (dyn Fn(u32) -> Duration + Sync),
}

impl Store {
    /// Opens the attempt only if it is for the next revision, and no other is open. Nothing is lost with an
    /// attempt that has no order, and `order.json` restores one that has, so this and `order_placed` need no flush.
    /// An attempt without an ID gets the one after the last.
    pub async fn open_attempt(
        &self,
        name: &CertificateName,
        attempt: &Attempt,
        source: &Path,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if record.attempt.is_some() || attempt.revision != record.counter.next() {
                return Err(StoreError::Outdated);
            }
            record.attempts = if attempt.number == 0 {
                record.attempts.saturating_add(1)
            } else {
                attempt.number
            };
            record.attempt = Some(Box::new(Attempt {
                number: record.attempts,
                ..attempt.clone()
            }));
            record.source = Some(source.to_owned());
            let message = format!(
                "requesting revision {} from {}: {}",
                attempt.revision, attempt.issuer, attempt.reason
            );
            // A long run of retries would drown the log, and push its own cause out of the history.
            if record
                .failure
                .as_ref()
                .is_none_or(|failure| failure.retry.count < 3)
            {
                record.tell(EventKind::Attempt, message);
            }
            Ok(())
        })
        .await
    }

    pub async fn order_placed(
        &self,
        name: &CertificateName,
        attempt: u64,
        order: &OrderRef,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            match &mut open(record, attempt)?.order {
                Some(other) if other != order => Err(StoreError::Outdated),
                slot => {
                    *slot = Some(order.clone());
                    Ok(())
                }
            }
        })
        .await
    }

    pub async fn finalizing(&self, name: &CertificateName, attempt: u64) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let now = record.now;
            open(record, attempt)?.finalized_at.get_or_insert(now);
            Ok(())
        })
        .await
    }

    /// Notes when the CA was first seen at work on the CSR.
    pub async fn seen_processing(
        &self,
        name: &CertificateName,
        attempt: u64,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.processing = record
                .processing
                .filter(|(of, _)| *of == attempt)
                .or(Some((attempt, record.now)));
            Ok(())
        })
        .await
    }

    /// Commits the revision only if it is the next one. Its files are on disk by now, and they would
    /// restore this change, so it need not wait for a flush.
    pub async fn commit(
        &self,
        name: &CertificateName,
        issued: &Issued,
        trust: Option<Fingerprint>,
    ) -> Result<(), StoreError> {
        self.commit_in_place_of(name, issued.revision, issued, trust)
            .await
    }

    /// Like `commit`, for a revision that had to take a higher number than the `planned` one.
    pub async fn commit_in_place_of(
        &self,
        name: &CertificateName,
        planned: Revision,
        issued: &Issued,
        trust: Option<Fingerprint>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if planned != record.counter.next() {
                return Err(StoreError::Outdated);
            }
            let now = record.now;
            record.advance_to(issued.clone(), now);
            record.trust = trust;
            let Issued { revision, issuer, serial, not_after, .. } = issued;
            record.tell(
                EventKind::Issued,
                format!("got revision {revision} from {issuer}, serial {serial}, valid until {not_after}"),
            );
            Ok(())
        })
        .await
    }

    /// Closes an attempt that did not fail, but cannot go on.
    pub async fn abandon(
        &self,
        name: &CertificateName,
        attempt: u64,
        reason: &str,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let revision = open(record, attempt)?.revision;
            record.tell(
                EventKind::Abandoned,
                format!("gave up an attempt at revision {revision}: {reason}"),
            );
            record.attempt = None;
            Ok(())
        })
        .await
    }

    pub async fn attempt_failed(
        &self,
        name: &CertificateName,
        attempt: u64,
        setback: FailedAttempt<'_>,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            let had_order = open(record, attempt)?.order.is_some();
            let earlier = record.failure.take();
            let earlier_trouble = earlier.as_ref().map(|failure| &failure.retry);
            let trouble = RetryState::after(
                earlier_trouble,
                setback.error,
                setback.inputs,
                record.now,
                setback.pause,
            );
            record.count_failure(earlier_trouble, &trouble, true);
            let wasted_before =
                earlier.is_some_and(|it| it.wasted_order && it.retry.inputs == setback.inputs);
            let wasted_order = wasted_before || (setback.closes && had_order);
            record.failure = Some(Box::new(IssuanceFailure {
                retry: trouble,
                tried: setback.tried.clone(),
                wasted_order,
            }));
            if setback.closes {
                record.attempt = None;
            }
            Ok(())
        })
        .await
    }

    /// Forgets a failure when nothing needs issuing any more, as after an edit that was taken back.
    pub async fn drop_failure(&self, name: &CertificateName) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            record.failure = None;
            Ok(())
        })
        .await
    }

    /// Stores the wish for a new revision, unless the counter has passed `seen`, which has met it.
    pub async fn force(&self, name: &CertificateName, seen: Revision) -> Result<(), StoreError> {
        self.change(name, Durability::Now, |record| {
            record.forced |= record.counter <= seen;
            Ok(())
        })
        .await
    }

    /// Adds to a `force` that is not met yet.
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

    /// Ends our own back-off for deliveries and clean-up, and with `issuance` for that too.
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

    /// Advice belongs to one certificate, so it is dropped if another has become current.
    pub async fn advised(
        &self,
        name: &CertificateName,
        revision: Revision,
        advice: &RenewalInfo,
    ) -> Result<(), StoreError> {
        self.change(name, Durability::Soon, |record| {
            if record
                .current
                .as_ref()
                .is_some_and(|current| current.revision == revision)
            {
                record.renewal_info = Some(advice.clone());
            }
            Ok(())
        })
        .await
    }

    /// Replaces the record with what the files say, unless it changed while they were being read.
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

fn open(record: &mut Draft, number: u64) -> Result<&mut Attempt, StoreError> {
    record.attempt_mut(number).ok_or(StoreError::Outdated)
}
