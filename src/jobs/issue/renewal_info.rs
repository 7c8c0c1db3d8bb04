//! Asking the CA when it wants a certificate renewed (RFC 9773). A failure here blocks nothing.

use super::attempt_store::Files;
use crate::jobs::fleet::claim::Claim;
use crate::jobs::{Context, Control, JobError};
use crate::model::order::IssuerErrorKind;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::{Next, renewal};

pub async fn ask(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    cx.store.settle(&managed.name).await?;
    if cx.plan(managed, control.options, crate::plan::keys::check_due) == Next::Do(()) {
        super::keys::check(cx, managed).await?;
    }
    let record = cx.store.record(&managed.name);
    let (Next::Do(()), Some(current)) = (
        cx.plan(managed, control.options, renewal::advice_due),
        &record.current,
    ) else {
        return Ok(());
    };
    let mut issuers = managed
        .certificate
        .iter()
        .flat_map(|certificate| &certificate.issuers);
    let (Some(issuer), Some(id)) = (
        issuers.find(|it| it.directory() == current.directory),
        &current.ari_id,
    ) else {
        return Ok(());
    };

    let Some(certificate) = &managed.certificate else {
        return Ok(());
    };
    let claim = Claim::take(
        Files {
            cx,
            managed,
            certificate,
        },
        control,
        crate::plan::fleet::turn_to_ask,
    )
    .await?;
    if cx.store.record(&managed.name).renewal_info != record.renewal_info {
        return Ok(());
    }
    let answer = control
        .unless_cancelled(cx.issuers.issuer(issuer).suggestion(id))
        .await?;
    // A host that cannot reach the CA leaves the question to one that can.
    let is_answered = !matches!(&answer, Err(fault) if matches!(fault.kind, IssuerErrorKind::Unreachable | IssuerErrorKind::TimedOut | IssuerErrorKind::Local));
    if matches!(
        &answer,
        Ok(None)
            | Err(crate::model::order::IssuerError {
                kind: IssuerErrorKind::NotFound,
                ..
            })
    ) && !record.is_revoked()
    {
        check_crl(cx, managed, control, issuer, current.revision).await?;
    }
    let (earlier, now) = (record.renewal_info.as_ref(), cx.now());
    let advice = match answer {
        Ok(Some(suggestion)) => {
            renewal::advice(current, earlier, &suggestion, now, cx.effects.jitter())
        }
        Ok(None) => renewal::no_advice(current, earlier, None, now),
        Err(fault) => {
            tracing::debug!(
                certificate = managed.name.as_str(),
                "no renewal information: {fault}"
            );
            let retry_after = if let IssuerErrorKind::RateLimited { retry_after, .. } = fault.kind {
                retry_after
            } else {
                None
            };
            renewal::no_advice(current, earlier, retry_after, now)
        }
    };
    let is_news = |url: &&String| earlier.and_then(|it| it.explanation_url.as_ref()) != Some(url);
    if let Some(url) = advice.explanation_url.as_ref().filter(is_news) {
        tracing::warn!(
            certificate = managed.name.as_str(),
            "the CA explains its renewal window at {url}"
        );
    }
    cx.store
        .advised(&managed.name, current.revision, &advice)
        .await?;
    match claim.filter(|_| is_answered) {
        Some(claim) => claim.advise(&cx.store.record(&managed.name)).await,
        None => Ok(()),
    }
}

/// Without renewal information, only the CRL tells of a revocation.
async fn check_crl(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    issuer: &crate::config::Issuer,
    revision: crate::model::Revision,
) -> Result<(), JobError> {
    let (name, folder) = (&managed.name, cx.state.folder(&managed.name));
    let Ok(Some(stored)) = cx
        .read_blocking(move || Ok(folder.load_public(revision)?))
        .await
    else {
        return Ok(());
    };
    match control
        .unless_cancelled(cx.issuers.issuer(issuer).is_in_crl(&stored.chain))
        .await?
    {
        Ok(true) => {
            crate::command::changes::waive_windows(cx, managed).await?;
            cx.store
                .revoked(name, revision, "by the CA, whose CRL lists it")
                .await?;
            cx.save_owned(name)
                .await
                .map_err(String::from)
                .map_err(JobError::Disk)?;
        }
        Ok(false) => {}
        Err(fault) => tracing::warn!(
            certificate = name.as_str(),
            "cannot tell whether it is revoked: {fault}"
        ),
    }
    Ok(())
}
