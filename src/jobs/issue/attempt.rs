//! The jobs that take the steps of `plan::issuance`: opening attempts, carrying them out, and
//! cleaning up after them.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::time::Duration;

use super::attempt_store::{AttemptStore, LocalAttemptStore};
use super::interrupt::RunResult;
use super::job::IssueJob;
use super::order::{OrderRun, Retrial};
use super::{challenges, conclude, external, revision, sign};
use crate::config::{AcmeIssuer, Issuer, IssuerKind};
use crate::jobs::fleet::claim::Claim;
use crate::jobs::fleet::takeover;
use crate::jobs::reconcile::{inspector, removal, rename};
use crate::jobs::{Context, Control, JobError, Messages};
use crate::model::order::{AuthorizationStatus, IssuerError};
use crate::model::{Attempt, Revision};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::issuance::{IssuanceStep, Need, attempt};
use crate::plan::order::outcome::{OrderOutcome, RestartCause};
use crate::plan::{Next, PlanOptions, fleet, issuance, optional};
use crate::store::db::Durability;

/// Deactivating an abandoned order's authorizations is a courtesy, and not worth a long wait.
const DEACTIVATION_PATIENCE: Duration = Duration::from_secs(5);

/// Issues the next revision if one is needed, going through the fallback issuers that are due.
pub async fn issue(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    let Some(job) = IssueJob::new(cx, managed, control) else {
        return Ok(());
    };

    // The files may know of an order or a revision that the store has lost, or could not take.
    inspector::reconcile_one(cx, managed).await?;
    rename::inherit(cx, managed).await?;

    let claim = match job.plan(issuance::next) {
        Next::Do(IssuanceStep::Open { .. } | IssuanceStep::Continue { .. }) => {
            Claim::take(job, fleet::turn).await?
        }
        // Another step may lead to an order, for which this job would have no claim.
        _ if job.declaration.sharing.is_some() => return Ok(()),
        _ => None,
    };

    let issuance = Issuance {
        job: claim.as_ref().map_or(job, Claim::job),
        claim: claim.as_ref(),
        options: control.options,
        retrial: Retrial::default(),
        restarts: HashSet::new(),
        has_opened: false,
    };
    issuance.run().await
}

/// Takes one step that asks nothing new of an issuer: closing an attempt, withdrawing challenge
/// responses, or removing the certificate.
pub async fn clean_up(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<Messages, JobError> {
    cx.store.settle(&managed.name).await?;

    match cx.plan(managed, control.options, issuance::next) {
        Next::Do(step) => take_clean_up_step(cx, managed, control, &step).await,
        Next::At(_) | Next::Nothing => Ok(Messages::default()),
    }
}

/// One job's way through its attempts.
///
/// It stops wherever it would go round in a circle. If something is still to be done then, the
/// scheduler starts another job.
struct Issuance<'a> {
    job: IssueJob<'a>,
    claim: Option<&'a Claim<'a>>,
    options: PlanOptions,
    retrial: Retrial,
    /// Why an attempt was started again, and at which source.
    restarts: HashSet<(RestartCause, usize)>,
    has_opened: bool,
}

impl Issuance<'_> {
    async fn run(mut self) -> Result<(), JobError> {
        let IssueJob { cx, managed, .. } = self.job;
        let mut last_step = None;
        while let Next::Do(step) = cx.plan(managed, self.options, issuance::next) {
            if last_step.as_ref() == Some(&step) || self.take(&step).await?.is_break() {
                break;
            }
            last_step = Some(step);
        }
        Ok(())
    }

    async fn take(&mut self, step: &IssuanceStep) -> Result<ControlFlow<()>, JobError> {
        let IssueJob {
            cx,
            managed,
            control,
            ..
        } = self.job;
        match *step {
            IssuanceStep::Open {
                revision,
                source,
                need,
            } => self.open(revision, source, need).await?,
            IssuanceStep::Continue { source } => return self.carry_out(source).await,
            _ => drop(take_clean_up_step(cx, managed, control, step).await?),
        }

        if self.has_opened && matches!(step, IssuanceStep::Abandon { .. }) {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The store refuses the attempt if the plan has been overtaken.
    async fn open(
        &mut self,
        revision: Revision,
        source: usize,
        need: Need,
    ) -> Result<(), JobError> {
        let job = self.job;
        self.has_opened = true;
        if let Some(claim) = self.claim
            && claim.take_over_order().await?
        {
            return Ok(());
        }
        let Some(issuer) = job.certificate.issuers.get(source) else {
            return Ok(());
        };

        discard_closed_attempt(job).await?;

        let mut new = job.new_attempt(issuer, revision, need.reason);
        new.early = need.early;
        job.plan(|facts| {
            let omitted = optional::omitted(facts, job.declaration);
            new.request.names.retain(|name| !omitted.contains(&name));
        });
        Ok(LocalAttemptStore(job).open(&new).await?)
    }

    async fn carry_out(&mut self, source: usize) -> Result<ControlFlow<()>, JobError> {
        let job = self.job;
        let attempt = job.record().attempt.as_deref().cloned();
        let (Some(mut attempt), Some(issuer)) = (attempt, job.certificate.issuers.get(source))
        else {
            return Ok(ControlFlow::Break(()));
        };

        let RunResult::NotIssued(outcome) = self.obtain(issuer, &mut attempt).await? else {
            return Ok(ControlFlow::Break(()));
        };

        let restart_cause = match outcome {
            OrderOutcome::Restart { cause, .. } => Some(cause),
            OrderOutcome::Pause(_) | OrderOutcome::Fail(..) => None,
        };
        conclude::store_outcome(job, &attempt, &outcome).await?;
        if let Some(claim) = self.claim {
            claim.conclude(attempt.number, &outcome).await?;
        }

        self.retrial.is_restart = restart_cause.is_some();
        self.retrial.is_key_refused |= restart_cause == Some(RestartCause::KeyRefused);
        // This job does not outlast the back-off of its own failure.
        self.options.once = restart_cause.is_none();

        let is_repeated = restart_cause.is_some_and(|cause| !self.restarts.insert((cause, source)));
        if is_repeated || job.declaration.is_external {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Gets the certificate from wherever it comes, and stores it. `attempt` gains its order.
    async fn obtain(&self, issuer: &Issuer, attempt: &mut Attempt) -> Result<RunResult, JobError> {
        let job = self.job;
        match &issuer.kind {
            IssuerKind::Files => external::take_pair(job, attempt).await,
            IssuerKind::Local(settings) => sign::sign(job, settings, attempt).await,
            IssuerKind::Acme(settings) => {
                let local = LocalAttemptStore(job);
                let store: &dyn AttemptStore = match self.claim {
                    Some(claim) => claim,
                    None => &local,
                };
                OrderRun::new(job, store, settings, attempt, self.retrial)
                    .drive()
                    .await
            }
        }
    }
}

/// The store remembers only its last attempt, so an earlier one's files must not outlast that
/// memory: an inspection would take them for an attempt that the store has lost.
async fn discard_closed_attempt(job: IssueJob<'_>) -> Result<(), JobError> {
    let record = job.record();
    let has_had_attempt = record.attempts != 0;
    if !has_had_attempt || record.attempt.is_some() {
        return Ok(());
    }

    let folder = job.folder();
    let discard = move || {
        if folder
            .pending_attempt()?
            .is_some_and(|pending| pending.number == record.attempts)
        {
            folder.discard_pending()?;
        }
        Ok(())
    };
    Ok(job.cx.write_blocking(discard).await?)
}

async fn take_clean_up_step(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    step: &IssuanceStep,
) -> Result<Messages, JobError> {
    match step {
        IssuanceStep::Abandon { reason } => abandon(cx, managed, control, reason).await?,
        IssuanceStep::Withdraw(responses) => {
            challenges::withdraw(cx, managed, control, responses).await?;
        }
        IssuanceStep::DropFailure => {
            cx.store
                .update(&managed.name, Durability::Soon, |draft| {
                    draft.failure = None;
                })
                .await?;
        }
        IssuanceStep::Remove(request) => return removal::remove(cx, managed, *request).await,
        IssuanceStep::Open { .. } | IssuanceStep::Continue { .. } => {}
    }
    Ok(Messages::default())
}

async fn abandon(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    reason: &str,
) -> Result<(), JobError> {
    let name = &managed.name;
    let record = cx.store.record(name);
    let Some(open) = record.attempt.as_deref() else {
        return Ok(());
    };

    if let Some(successor) = rename::hand_over_order(cx, managed, open).await? {
        cx.store
            .try_update(name, Durability::Now, |draft| {
                attempt::leave_to(draft, open.number, successor.as_str())
            })
            .await?;
        revision::discard_pending(cx, name).await;
        return Ok(());
    }

    if takeover::is_shared(cx, name, open.number) {
        // If only this host's config has changed, the others go on with the order, and need its
        // authorizations.
        let obsolete = cx.plan(managed, control.options, |facts| {
            issuance::obsolete(facts, open)
        });
        if obsolete.is_none() {
            takeover::abandon(cx, managed, open.number).await;
        }
    } else {
        tokio::select! {
            biased;
            done = control.unless_cancelled(deactivate(cx, open)) => drop(done?),
            () = cx.effects.sleep(DEACTIVATION_PATIENCE) => {}
        }
    }

    cx.store
        .try_update(name, Durability::Now, |draft| {
            attempt::abandon(draft, open.number, reason)
        })
        .await?;
    revision::discard_pending(cx, name).await;
    Ok(())
}

/// Pending authorizations count against the account's limits (RFC 8555, section 7.5.2).
async fn deactivate(cx: &Context, attempt: &Attempt) -> Result<(), IssuerError> {
    let (Some(endpoint), Some(reference)) = (&attempt.endpoint, &attempt.order) else {
        return Ok(());
    };
    if attempt.is_finalized() {
        return Ok(());
    }

    let client = cx.issuers.client(&AcmeIssuer::at(endpoint.clone()));
    let mut order = client.resume(reference, &attempt.request).await?;
    for (index, authorization) in order.authorizations().await?.iter().enumerate() {
        if matches!(authorization.status, AuthorizationStatus::Pending { .. }) {
            order.deactivate(index).await?;
        }
    }
    Ok(())
}
