//! Working for the whole fleet, under a claim. Every write is conditional on it, so a host that has lost it can only
//! repeat what the document already says.

use async_trait::async_trait;

use super::{accounts, limits, relay, sync};
use crate::challenge::Lease;
use crate::fleet::layout::Answer;
use crate::fleet::{Held, Unconfirmed, layout};
use crate::jobs::issue::attempt_store::{AttemptStore, Files};
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::{Control, JobError};
use crate::model::fleet::{Document, SharedAttempt, Stage, TxtRecord};
use crate::model::{Attempt, ChallengeResponse, Issued, Record};
use crate::pki::{Chain, Key};
use crate::plan::fleet::{Seen, Turn};
use crate::plan::order::OrderOutcome;
use crate::plan::{Facts, fleet};

pub struct Claim<'a> {
    files: Files<'a>,
    held: Held,
    document: String,
    /// The step's own, which is also cancelled when the claim is lost.
    pub control: Control,
}

impl<'a> Claim<'a> {
    /// `None` if this host is to act by itself. It is interrupted if it is not this host's turn.
    pub async fn take(
        files: Files<'a>,
        control: &Control,
        turn: fn(&Facts<'_>, &Seen) -> Turn,
    ) -> Result<Option<Self>, JobError> {
        let Files { cx, managed, .. } = files;
        let is_in_step = |seen: &Seen| {
            cx.plan(managed, control.options, |facts| {
                fleet::exchange(facts, seen)
            })
            .is_none()
        };
        let (Some(seen), Some(sharing)) = (cx.fleet.seen(managed), managed.sharing()) else {
            return Ok(None);
        };
        let document = match (
            cx.plan(managed, control.options, |facts| turn(facts, &seen)),
            &seen.key,
        ) {
            (Turn::Alone, _) => return Ok(None),
            (Turn::Claim, Some(key)) if is_in_step(&seen) => key.clone(),
            _ => return Err(JobError::Cancelled),
        };
        let (key, host) = (layout::claim(sharing.names), cx.fleet.process());
        let held = cx
            .fleet
            .hold((&key, &host), &[layout::ACCOUNT_CHANGE], &control.cancel)
            .await?;
        // The last owner may have finished between our plan and our claim.
        if !cx.fleet.seen(managed).as_ref().is_some_and(is_in_step) {
            return Err(JobError::Cancelled);
        }
        limits::exchange(cx).await?;
        let control = Control {
            cancel: held.lost.clone(),
            ..control.clone()
        };
        Ok(Some(Self {
            files,
            held,
            document,
            control,
        }))
    }

    /// Makes the fleet's open order this host's attempt too. Says whether there is one.
    pub async fn take_over(&self) -> Result<bool, JobError> {
        let Files {
            cx,
            managed,
            certificate,
        } = self.files;
        let (name, record) = (&managed.name, cx.store.record(&managed.name));
        let document: Document = cx
            .fleet
            .look(|cache| cache.get(&self.document))
            .unwrap_or_default();
        let Some(shared) = document.attempt.filter(|it| it.order.is_some()) else {
            return Ok(false);
        };
        let is_declared = |it: &SharedAttempt| {
            managed
                .config_status
                .declaration()
                .is_some_and(|declared| declared.difference(&it.directory, &it.request).is_none())
        };
        let issuer = certificate
            .issuers
            .iter()
            .find(|issuer| issuer.directory() == shared.directory);
        let Some(issuer) = issuer.filter(|_| is_declared(&shared)) else {
            return self
                .write(|document| document.close_attempt())
                .await
                .map(|()| false);
        };
        let SharedAttempt {
            number,
            host,
            reason,
            opened_at,
            request,
            directory,
            early,
            key,
            order,
            finalized_at,
            ..
        } = shared.clone();
        let attempt = Attempt {
            number,
            revision: record.counter.next(),
            reason: format!("{reason}; going on with the order of {host}"),
            opened_at,
            request,
            issuer: issuer.name.clone(),
            directory,
            endpoint: issuer.acme().map(|acme| acme.endpoint.clone()),
            early,
            order,
            finalized_at,
        };
        let (folder, kept) = (cx.state.folder(name), attempt.clone());
        let begin = move || {
            let key = key.and_then(|pem| Key::from_pem(pem.as_bytes()).ok());
            key.map_or_else(|| folder.begin_without_key(), |key| folder.begin(&key))?;
            Ok(folder.keep_order(&kept)?)
        };
        cx.write_blocking(begin)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
        let records: Vec<_> = shared
            .records
            .iter()
            .filter_map(|record| self.response(record))
            .collect();
        if !records.is_empty() {
            cx.store.publishing(name, number, &records).await?;
            cx.save_owned(name)
                .await
                .map_err(String::from)
                .map_err(JobError::Disk)?;
        }
        cx.store
            .open_attempt(name, &attempt, &certificate.file)
            .await?;
        let host = layout::host_of(&cx.fleet.process()).to_owned();
        self.write_attempt(number, |attempt| attempt.host.clone_from(&host))
            .await?;
        Ok(true)
    }

    /// After a run that got no certificate. Its failure counts for all only if it `is_common`.
    pub async fn conclude(&self, attempt: u64, is_common: bool) -> Result<(), JobError> {
        let Files { cx, managed, .. } = self.files;
        let record = cx.store.record(&managed.name);
        limits::exchange(cx).await?;
        let conclude = |document: &mut Document| {
            if document.has_attempt(attempt) && record.attempt.is_none() {
                document.close_attempt();
            }
            if is_common {
                document.failure = record.failure.as_deref().cloned();
            }
            document.omitted.clone_from(&record.omitted);
        };
        self.write(conclude).await?;
        self.follow().await
    }

    /// Tells the others what the CA has said of the certificate's renewal.
    pub async fn advise(&self, record: &Record) -> Result<(), JobError> {
        let advise = |document: &mut Document| {
            if document.issued().map(|it| it.fingerprint)
                == record.current.as_ref().map(|it| it.fingerprint)
            {
                document.renewal_info.clone_from(&record.renewal_info);
            }
        };
        self.write(advise).await
    }

    async fn follow(&self) -> Result<(), JobError> {
        match sync::sync(self.files.cx, self.files.managed, &self.control).await {
            Err(JobError::Cancelled) => Ok(()),
            result => result,
        }
    }

    async fn write(&self, change: impl Fn(&mut Document)) -> Result<(), JobError> {
        let change = |document: &mut Document| {
            change(document);
            Ok(())
        };
        Ok(self
            .files
            .cx
            .fleet
            .update(&self.document, Some(&self.held), change)
            .await
            .map(drop)?)
    }

    /// Only while it is still the document's attempt. etcd is asked even if that changes nothing.
    async fn write_attempt(
        &self,
        number: u64,
        change: impl Fn(&mut SharedAttempt),
    ) -> Result<(), JobError> {
        let change = |document: &mut Document| {
            let attempt = document
                .attempt
                .as_mut()
                .filter(|it| it.number == number)
                .ok_or(Unconfirmed::Overtaken)?;
            change(attempt);
            attempt.writes = attempt.writes.wrapping_add(1);
            Ok(())
        };
        Ok(self
            .files
            .cx
            .fleet
            .update(&self.document, Some(&self.held), change)
            .await
            .map(drop)?)
    }

    /// The records that are in this host's ledger now.
    fn records(&self, attempt: u64) -> Vec<TxtRecord> {
        let record = self.files.cx.store.record(&self.files.managed.name);
        sync::txt_records(&record, attempt)
            .into_iter()
            .map(|(record, _)| record)
            .collect()
    }

    fn response(
        &self,
        TxtRecord {
            section,
            fqdn,
            zone,
            value,
        }: &TxtRecord,
    ) -> Option<ChallengeResponse> {
        let Some(dns) = self
            .files
            .cx
            .certificate_set()
            .and_then(|certificate_set| certificate_set.config.dns.get(section).cloned())
        else {
            let certificate = self.files.managed.name.as_str();
            tracing::warn!(
                certificate,
                "this host has no [dns.{section}], so delete the TXT record {value:?} at {fqdn} by hand"
            );
            return None;
        };
        Some(ChallengeResponse::Txt {
            fqdn: fqdn.clone(),
            zone: zone.clone(),
            value: value.clone(),
            dns,
        })
    }
}

#[async_trait]
impl AttemptStore for Claim<'_> {
    async fn prepare(&self, issuer: &crate::config::Issuer) -> Result<(), OrderInterrupt> {
        accounts::ensure(self.files.cx, issuer, &self.control).await
    }

    async fn begin(
        &self,
        attempt: &Attempt,
        is_key_refused: bool,
    ) -> Result<Option<Key>, OrderInterrupt> {
        let Files { cx, managed, .. } = self.files;
        let key = self.files.begin(attempt, is_key_refused).await?;
        let shared = sync::share(cx, managed, attempt, key.as_ref());
        let begin = |document: &mut Document| {
            let is_behind = cx.plan(managed, self.control.options, |facts| {
                fleet::newer(facts, document).is_some()
            });
            if document.stage() > Stage::Begun || is_behind {
                return Err(Unconfirmed::Overtaken);
            }
            document.attempt = Some(shared.clone());
            Ok(())
        };
        cx.fleet
            .update(&self.document, Some(&self.held), begin)
            .await?;
        Ok(key)
    }

    async fn placed(&self, attempt: &Attempt) -> Result<(), OrderInterrupt> {
        self.files.placed(attempt).await?;
        if let Some((endpoint, order)) = attempt.endpoint.as_ref().zip(attempt.order.as_ref())
            && !accounts::is_the_fleets(self.files.cx, endpoint, &order.account).await?
        {
            return Err(OrderInterrupt::End(OrderOutcome::Restart(
                "the fleet has another account by now".into(),
            )));
        }
        Ok(self
            .write_attempt(attempt.number, |shared| {
                shared.order.clone_from(&attempt.order)
            })
            .await?)
    }

    async fn answering(
        &self,
        attempt: u64,
        answers: Vec<Answer>,
    ) -> Result<Option<Lease>, OrderInterrupt> {
        let records = self.records(attempt);
        if !records.is_empty() {
            self.write_attempt(attempt, |shared| shared.records.clone_from(&records))
                .await?;
        }
        Ok(relay::ask(self.files.cx, self.files.managed, &self.control, answers).await?)
    }

    async fn finalizing(&self, attempt: &Attempt, is_resumed: bool) -> Result<(), OrderInterrupt> {
        self.files.finalizing(attempt, is_resumed).await?;
        let (now, records) = (self.files.cx.now(), self.records(attempt.number));
        let finalize = |shared: &mut SharedAttempt| {
            shared.finalized_at.get_or_insert(now);
            shared.records.clone_from(&records);
        };
        Ok(self.write_attempt(attempt.number, finalize).await?)
    }

    /// This host's files come first. If the fleet does not hear of it now, it is offered later.
    async fn issued(&self, issued: Issued, chain: Chain) -> Result<(), OrderInterrupt> {
        self.files.issued(issued, chain).await?;
        Ok(self.follow().await?)
    }
}
