//! Working for the whole fleet, under a claim. Every write is conditional on the claim, so a host
//! that has lost it can only repeat what the document already says.

use async_trait::async_trait;

use super::{accounts, limits, relay, shared_attempt, sync};
use crate::challenge::Lease;
use crate::config::{AcmeIssuer, Issuer};
use crate::fleet::layout::Answer;
use crate::fleet::{Held, Unconfirmed, layout};
use crate::jobs::issue::attempt_store::{AttemptStore, LocalAttemptStore};
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::job::IssueJob;
use crate::jobs::{Control, JobError};
use crate::model::fleet::{AttemptStage, Document, SharedAttempt};
use crate::model::{Attempt, Issued};
use crate::pki::{Chain, Key};
use crate::plan::Facts;
use crate::plan::fleet::{self, FleetView, Turn, document};
use crate::plan::order::outcome::{OrderOutcome, RestartCause};

pub struct Claim<'a> {
    unclaimed_job: IssueJob<'a>,
    /// Like the job's own, and also cancelled when the claim is lost.
    control: Control,
    held: Held,
    document_key: String,
}

impl<'a> Claim<'a> {
    /// `None` if this host is to act by itself. The job is interrupted if it is not this host's
    /// turn.
    pub async fn take(
        job: IssueJob<'a>,
        turn: fn(&Facts<'_>, &FleetView) -> Turn,
    ) -> Result<Option<Self>, JobError> {
        let IssueJob {
            cx,
            managed,
            control,
            ..
        } = job;
        let (Some(seen), Some(sharing)) = (cx.fleet.seen(managed), managed.sharing()) else {
            return Ok(None);
        };

        let is_in_step = |seen: &FleetView| {
            job.plan(|facts| fleet::next_sync_step(facts, seen))
                .is_none()
        };
        let document_key = match (job.plan(|facts| turn(facts, &seen)), &seen.key) {
            (Turn::Alone, _) => return Ok(None),
            (Turn::Claim, Some(key)) if is_in_step(&seen) => key.clone(),
            _ => return Err(JobError::Cancelled),
        };

        let key = layout::claim(sharing.names);
        let owner = cx.fleet.process();
        let held = cx
            .fleet
            .hold((&key, &owner), &[layout::ACCOUNT_CHANGE], &control.cancel)
            .await?;
        // The last owner may have finished between our plan and our claim.
        if !cx.fleet.seen(managed).as_ref().is_some_and(is_in_step) {
            return Err(JobError::Cancelled);
        }
        limits::exchange(cx).await?;

        Ok(Some(Self {
            unclaimed_job: job,
            control: Control {
                cancel: held.lost.clone(),
                ..control.clone()
            },
            held,
            document_key,
        }))
    }

    /// The job, such that the loss of the claim interrupts it.
    pub fn job(&self) -> IssueJob<'_> {
        IssueJob {
            control: &self.control,
            ..self.unclaimed_job
        }
    }

    /// Makes the fleet's open order this host's attempt too. Says whether there is one.
    pub async fn take_over_order(&self) -> Result<bool, JobError> {
        let job = self.job();
        let document = job
            .cx
            .fleet
            .read_cache(|cache| cache.get::<Document>(&self.document_key));
        let attempt = document.and_then(|document| document.attempt);
        let Some(shared) = attempt.filter(|shared| shared.order.is_some()) else {
            return Ok(false);
        };
        let Some(issuer) = declared_issuer(job, &shared) else {
            self.edit(Document::close_attempt).await?;
            return Ok(false);
        };

        shared_attempt::adopt(job, &shared, issuer).await?;

        let host = layout::host_of(&job.cx.fleet.process()).to_owned();
        self.edit_attempt(shared.number, |shared| shared.host.clone_from(&host))
            .await?;
        Ok(true)
    }

    /// Tells the fleet what this host has stored of a run that got no certificate.
    pub async fn conclude(&self, attempt: u64, outcome: &OrderOutcome) -> Result<(), JobError> {
        let job = self.job();
        let record = job.record();
        limits::exchange(job.cx).await?;

        let conclude = |latest: &mut Document| {
            if record.attempt.is_none() {
                document::close_attempt(latest, attempt);
            }
            if outcome.concerns_all_hosts() {
                latest.failure = record.failure.as_deref().cloned();
            }
            latest.omitted.clone_from(&record.omitted);
        };
        self.edit(conclude).await?;
        self.sync().await
    }

    /// Tells the fleet what the CA has said of the certificate's renewal.
    pub async fn share_renewal_info(&self) -> Result<(), JobError> {
        let record = self.job().record();
        self.edit(|latest| document::tell_renewal_info(latest, &record))
            .await
    }

    async fn sync(&self) -> Result<(), JobError> {
        let IssueJob {
            cx,
            managed,
            control,
            ..
        } = self.job();
        match sync::sync(cx, managed, control).await {
            // It has written to etcd, or leaves that to a later job.
            Err(JobError::Cancelled) => Ok(()),
            result => result,
        }
    }

    fn local(&self) -> LocalAttemptStore<'_> {
        LocalAttemptStore(self.job())
    }

    async fn edit(&self, change: impl Fn(&mut Document)) -> Result<(), JobError> {
        self.try_edit(|document| {
            change(document);
            Ok(())
        })
        .await
    }

    /// Fails unless this is still the document's attempt. etcd is asked even if nothing changes.
    async fn edit_attempt(
        &self,
        number: u64,
        change: impl Fn(&mut SharedAttempt),
    ) -> Result<(), JobError> {
        self.try_edit(|document| change_attempt(document, number, &change))
            .await
    }

    async fn try_edit(
        &self,
        change: impl Fn(&mut Document) -> Result<(), Unconfirmed>,
    ) -> Result<(), JobError> {
        let fleet = &self.job().cx.fleet;
        fleet
            .update(&self.document_key, Some(&self.held), change)
            .await?;
        Ok(())
    }
}

fn change_attempt(
    document: &mut Document,
    number: u64,
    change: impl Fn(&mut SharedAttempt),
) -> Result<(), Unconfirmed> {
    match &mut document.attempt {
        Some(shared) if shared.number == number => {
            change(shared);
            shared.writes = shared.writes.wrapping_add(1);
            Ok(())
        }
        _ => Err(Unconfirmed::Overtaken),
    }
}

/// The issuer with which this host could finish the attempt, if it declares what that asks for.
fn declared_issuer<'a>(job: IssueJob<'a>, shared: &SharedAttempt) -> Option<&'a Issuer> {
    if job
        .declaration
        .difference(&shared.directory, &shared.request)
        .is_some()
    {
        return None;
    }

    let mut issuers = job.certificate.issuers.iter().map(|issuer| &**issuer);
    issuers.find(|issuer| issuer.directory() == shared.directory)
}

/// Each fact goes to this host's files first, and then to the fleet.
#[async_trait]
impl AttemptStore for Claim<'_> {
    fn is_dry_run(&self) -> bool {
        false
    }

    async fn prepare(&self, issuer: &AcmeIssuer) -> Result<(), OrderInterrupt> {
        accounts::ensure(self.job().cx, issuer, &self.control).await
    }

    async fn begin(
        &self,
        attempt: &Attempt,
        is_key_refused: bool,
    ) -> Result<Option<Key>, OrderInterrupt> {
        let job = self.job();
        let key = self.local().begin(attempt, is_key_refused).await?;

        let shared = shared_attempt::share(job, attempt, key.as_ref());
        let begin = |latest: &mut Document| {
            let is_behind = job.plan(|facts| fleet::newer(facts, latest).is_some());
            if latest.stage() > AttemptStage::Begun || is_behind {
                return Err(Unconfirmed::Overtaken);
            }
            latest.attempt = Some(shared.clone());
            Ok(())
        };
        self.try_edit(begin).await?;
        Ok(key)
    }

    async fn placed(&self, attempt: &Attempt) -> Result<(), OrderInterrupt> {
        self.local().placed(attempt).await?;

        if let (Some(endpoint), Some(order)) = (&attempt.endpoint, &attempt.order)
            && !accounts::is_the_fleets(self.job().cx, endpoint, &order.account).await?
        {
            let reason = "the fleet has another account by now";
            return Err(OrderOutcome::restart(RestartCause::AccountChanged, reason).into());
        }

        let share_order = |latest: &mut Document| {
            change_attempt(latest, attempt.number, |shared| {
                shared.order.clone_from(&attempt.order);
            })
        };
        // A host that got the claim before etcd has the URL would place a second order.
        let fleet = &self.job().cx.fleet;
        let write = || fleet.update(&self.document_key, Some(&self.held), share_order);
        fleet.repeat_after_break(&self.held.lost, write).await?;
        Ok(())
    }

    async fn responding(
        &self,
        attempt: u64,
        answers: Vec<Answer>,
    ) -> Result<Option<Lease>, OrderInterrupt> {
        let records = shared_attempt::txt_records(&self.job().record(), attempt);
        if !records.is_empty() {
            self.edit_attempt(attempt, |shared| shared.records.clone_from(&records))
                .await?;
        }

        Ok(relay::ask(self.job(), answers).await?)
    }

    async fn finalizing(&self, attempt: &Attempt, is_resumed: bool) -> Result<(), OrderInterrupt> {
        self.local().finalizing(attempt, is_resumed).await?;

        let now = self.job().cx.now();
        let records = shared_attempt::txt_records(&self.job().record(), attempt.number);
        let finalize = |shared: &mut SharedAttempt| {
            shared.finalized_at.get_or_insert(now);
            shared.records.clone_from(&records);
        };
        Ok(self.edit_attempt(attempt.number, finalize).await?)
    }

    /// If the fleet does not hear of the certificate now, it is offered later.
    async fn issued(&self, issued: Issued, chain: Chain) -> Result<(), OrderInterrupt> {
        let job = self.job();
        let attempt = job.record().attempts;
        let is_expired = issued.not_after <= job.cx.now();
        self.local().issued(issued, chain).await?;

        // It is never offered, so nothing else would end the order that brings it again and again.
        if is_expired {
            self.edit(|latest| document::close_attempt(latest, attempt))
                .await?;
        }
        Ok(self.sync().await?)
    }
}
