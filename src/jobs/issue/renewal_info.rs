//! Asking the CA when it wants a certificate renewed (RFC 9773). A failure here blocks nothing.

use std::time::Duration;

use super::job::IssueJob;
use super::next_key;
use crate::issuer::Issuer;
use crate::jobs::fleet::claim::Claim;
use crate::jobs::reconcile::revocations;
use crate::jobs::{Context, Control, JobError};
use crate::model::order::{AriResponse, IssuerError, IssuerErrorKind};
use crate::model::{Issued, RenewalInfo, Revision, Revocations};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::{Next, fleet, keys, renewal};
use crate::store::db::Durability;

type AriResult = Result<Option<AriResponse>, IssuerError>;

/// Asks for renewal information, and checks the next key, as far as either is due.
pub async fn ask(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    cx.store.settle(&managed.name).await?;
    let Some(job) = IssueJob::new(cx, managed, control) else {
        return Ok(());
    };

    if job.plan(keys::check_due) == Next::Do(()) {
        next_key::check(cx, managed).await?;
    }
    if job.plan(renewal::renewal_info_due) == Next::Do(()) {
        refresh(job).await?;
    }
    Ok(())
}

async fn refresh(job: IssueJob<'_>) -> Result<(), JobError> {
    let record = job.record();
    let Some(current) = &record.current else {
        return Ok(());
    };
    let mut issuers = job
        .certificate
        .issuers
        .iter()
        .filter_map(|issuer| issuer.acme());
    let settings = issuers.find(|acme| acme.endpoint.directory == current.directory);
    let (Some(settings), Some(ari_id)) = (settings, &current.ari_id) else {
        return Ok(());
    };

    let claim = Claim::take(job, fleet::turn_to_ask).await?;
    if job.record().renewal_info != record.renewal_info {
        // Another host has asked meanwhile.
        return Ok(());
    }

    let client = job.cx.issuers.client(settings);
    let result = job
        .control
        .unless_cancelled(client.renewal_info(ari_id))
        .await?;
    if has_no_information(&result) && !job.cx.store.revocations().has_current(&record) {
        check_crl(job, &*client, current.revision).await?;
    }

    let info = interpret(job, current, record.renewal_info.as_ref(), &result);
    job.cx
        .store
        .update(job.name(), Durability::Soon, |draft| {
            renewal::record_info(draft, current.revision, &info);
        })
        .await?;

    // A host that cannot reach the CA leaves the question to one that can.
    if let Some(claim) = claim
        && has_reached_ca(&result)
    {
        claim.share_renewal_info().await?;
    }
    Ok(())
}

fn interpret(
    job: IssueJob<'_>,
    current: &Issued,
    earlier: Option<&RenewalInfo>,
    result: &AriResult,
) -> RenewalInfo {
    let certificate = job.name().as_str();
    let now = job.cx.now();
    let info = match result {
        Ok(Some(response)) => {
            renewal::answered(current, earlier, response, now, job.cx.effects.jitter())
        }
        Ok(None) => renewal::unanswered(current, earlier, None, now),
        Err(error) => {
            tracing::debug!(certificate, "no renewal information: {error}");
            renewal::unanswered(current, earlier, retry_after(error), now)
        }
    };

    let earlier_url = earlier.and_then(|earlier| earlier.explanation_url.as_ref());
    if let Some(url) = &info.explanation_url
        && earlier_url != Some(url)
    {
        tracing::warn!(certificate, "the CA explains its renewal window at {url}");
    }
    info
}

/// Without renewal information, only the CRL tells of a revocation.
async fn check_crl(
    job: IssueJob<'_>,
    client: &dyn Issuer,
    current: Revision,
) -> Result<(), JobError> {
    let folder = job.folder();
    let Ok(Some(stored)) = job
        .cx
        .read_blocking(move || Ok(folder.load_public(current)?))
        .await
    else {
        return Ok(());
    };

    match job
        .control
        .unless_cancelled(client.is_in_crl(&stored.chain))
        .await?
    {
        Ok(true) => {
            let leaf = stored.chain.leaf();
            let mut news = Revocations::default();
            news.revoke(leaf.fingerprint, leaf.not_after, job.cx.now());
            revocations::add(job.cx, news, "by the CA, whose CRL lists it").await?;
        }
        Ok(false) => {}
        Err(error) => {
            let certificate = job.name().as_str();
            tracing::warn!(certificate, "cannot tell whether it is revoked: {error}");
        }
    }
    Ok(())
}

fn has_no_information(result: &AriResult) -> bool {
    match result {
        Ok(response) => response.is_none(),
        Err(error) => error.kind == IssuerErrorKind::NotFound,
    }
}

fn has_reached_ca(result: &AriResult) -> bool {
    use IssuerErrorKind::{Local, TimedOut, Unreachable};

    !matches!(
        result,
        Err(IssuerError {
            kind: Unreachable | TimedOut | Local,
            ..
        })
    )
}

fn retry_after(error: &IssuerError) -> Option<Duration> {
    match error.kind {
        IssuerErrorKind::RateLimited { retry_after, .. } => retry_after,
        _ => None,
    }
}
