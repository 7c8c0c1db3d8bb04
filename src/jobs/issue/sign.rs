//! Getting a certificate from a signer. A signer keeps no order, so there is nothing to resume: an
//! attempt that was cut short begins again, whatever it has stored.

use super::interrupt::{OrderInterrupt, RunResult};
use super::job::IssueJob;
use super::{chain, keys, revision};
use crate::config::LocalIssuer;
use crate::jobs::JobError;
use crate::model::Attempt;
use crate::model::order::IssuerError;
use crate::plan::backoff::Cost;
use crate::plan::order::outcome::{self, OrderOutcome};

pub async fn sign(
    job: IssueJob<'_>,
    settings: &LocalIssuer,
    attempt: &Attempt,
) -> Result<RunResult, JobError> {
    RunResult::of(
        sign_and_store(job, settings, attempt).await,
        OrderOutcome::Pause,
    )
}

async fn sign_and_store(
    job: IssueJob<'_>,
    settings: &LocalIssuer,
    attempt: &Attempt,
) -> Result<(), OrderInterrupt> {
    let request = &attempt.request;
    let key = keys::begin(job, false)
        .await
        .map_err(|problem| OrderOutcome::Fail(IssuerError::local(problem), Cost::Free))?;
    let csr = keys::csr(job.certificate, key.as_ref(), request)?;

    let signer = job.cx.issuers.signer(&attempt.issuer, settings);
    let signed = job
        .control
        .unless_cancelled(signer.sign(&csr, request))
        .await?;
    let chain = signed.map_err(IssuerError::local)?;

    let public_key = keys::public_key(key.as_ref(), request)?;
    let chain = chain::arrange(job, chain, public_key, request).await?;
    if let Err(mismatch) = chain.check_for(public_key, request) {
        return Err(outcome::wrong_certificate(&mismatch.to_string()).into());
    }

    let issued = revision::describe(job, attempt, &chain);
    revision::store_new(job, issued, chain).await
}
