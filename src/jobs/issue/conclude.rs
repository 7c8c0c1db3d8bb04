//! Storing the outcome of a run that got no certificate.

use super::job::IssueJob;
use super::revision;
use crate::jobs::JobError;
use crate::model::{Attempt, LimitKey};
use crate::plan::backoff::Cost;
use crate::plan::issuance::attempt;
use crate::plan::issuance::failure::FailedAttempt;
use crate::plan::order::outcome::OrderOutcome;
use crate::plan::{PlanOptions, budget};
use crate::store::db::Durability;

pub async fn store_outcome(
    job: IssueJob<'_>,
    attempt: &Attempt,
    outcome: &OrderOutcome,
) -> Result<(), JobError> {
    let (error, cost) = match outcome {
        OrderOutcome::Restart { reason, .. } => return abandon(job, attempt.number, reason).await,
        OrderOutcome::Pause(error) => (error, Cost::Free),
        OrderOutcome::Fail(error, cost) => (error, *cost),
    };

    let failed = FailedAttempt {
        attempt,
        declaration: job.declaration,
        error: error.clone(),
        cost,
        is_final: matches!(outcome, OrderOutcome::Fail(..)),
    };
    store_limits(job, &failed).await?;
    store_failure(job, &failed).await
}

async fn abandon(job: IssueJob<'_>, number: u64, reason: &str) -> Result<(), JobError> {
    job.cx
        .store
        .try_update(job.name(), Durability::Now, |draft| {
            attempt::abandon(draft, number, reason)
        })
        .await?;
    revision::discard_pending(job.cx, job.name()).await;
    Ok(())
}

async fn store_limits(job: IssueJob<'_>, failed: &FailedAttempt<'_>) -> Result<(), JobError> {
    let store = &job.cx.store;
    if let Some((key, limit)) = job.plan(|facts| failed.demanded_wait(facts)) {
        store.set_limit(key, |_| limit).await?;
    }

    if let Some(rate) = failed.wasted_order_rate(&job.record()) {
        let key = LimitKey::repeats(&failed.attempt.directory);
        let now = job.cx.now();
        store
            .set_limit(key, |earlier| budget::with_wasted_order(earlier, rate, now))
            .await?;
    }
    Ok(())
}

async fn store_failure(job: IssueJob<'_>, failed: &FailedAttempt<'_>) -> Result<(), JobError> {
    let cx = job.cx;
    // A fallback keeps to its budgets, whatever the command has said.
    let follow_up = cx.plan(job.managed, PlanOptions::default(), |facts| {
        failed.follow_up(facts)
    });
    let jitter = cx.effects.jitter();

    cx.store
        .try_update(job.name(), Durability::Now, |draft| {
            failed.record(draft, &follow_up, jitter)
        })
        .await?;
    if failed.closes_attempt(&follow_up) {
        revision::discard_pending(cx, job.name()).await;
    }
    Ok(())
}
