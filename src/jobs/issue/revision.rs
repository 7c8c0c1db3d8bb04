//! Making a certificate the next revision, wherever it comes from.

use std::sync::Arc;

use super::external;
use super::interrupt::OrderInterrupt;
use crate::config::Certificate;
use crate::jobs::Context;
use crate::jobs::reconcile::inspector;
use crate::model::order::IssuerError;
use crate::model::{Attempt, Issued, Request};
use crate::pki::Chain;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::order::OrderOutcome;
use crate::store::db::StoreError;

/// For a checked certificate whose key is in `.next`: on disk first, then in the store.
pub async fn store(
    cx: &Context,
    certificate: &Arc<Certificate>,
    issued: Issued,
    chain: Chain,
) -> Result<(), OrderInterrupt> {
    let (name, planned) = (&certificate.name, issued.revision);
    let (state, folder, declared) = (cx.state.clone(), cx.state.folder(name), certificate.clone());
    let seal = move || {
        if folder.compromised_with(chain.leaf())?.is_some() {
            return Ok(None);
        }
        let issued = Issued {
            revision: folder.free_revision(planned)?,
            ..issued
        };
        folder.seal(&issued, &chain)?;
        Ok(Some((
            inspector::trust(&state, &declared, &issued.directory),
            issued,
        )))
    };
    let Some((trust, issued)) = cx.write_blocking(seal).await.map_err(IssuerError::local)? else {
        return Err(OrderInterrupt::End(OrderOutcome::Restart(
            "its key was revoked as compromised".into(),
        )));
    };
    match cx
        .store
        .commit_in_place_of(name, planned, &issued, trust)
        .await
    {
        // An inspection has found the revision on disk first.
        Err(StoreError::Outdated) if cx.store.record(name).counter == issued.revision => Ok(()),
        result => Ok(result?),
    }
}

/// Deletes `.next`. If this fails, the next attempt overwrites what is left.
pub async fn discard(cx: &Context, managed: &ManagedCertificate) {
    let folder = cx.state.folder(&managed.name);
    let _ = cx
        .write_blocking(move || Ok(folder.discard_pending()?))
        .await;
}

/// Makes the given pair the attempt's revision.
pub async fn store_given(
    cx: &Context,
    certificate: &Arc<Certificate>,
    attempt: Attempt,
) -> Result<(), OrderInterrupt> {
    let (declared, record, folder, now) = (
        certificate.clone(),
        cx.store.record(&certificate.name),
        cx.state.folder(&certificate.name),
        cx.now(),
    );
    let begin = move || {
        let files = declared
            .cert_file
            .as_deref()
            .zip(declared.key_file.as_deref())
            .ok_or("it has no `cert_file`")?;
        let (key, chain) = external::pair(
            &declared,
            files,
            external::in_use(&record, &folder)?.as_ref(),
            now,
        )?;
        folder.refuse_compromised(key.fingerprint(), "key_file")?;
        folder.begin(&key)?;
        Ok(chain)
    };
    let chain = cx.write_blocking(begin).await.map_err(IssuerError::local)?;
    let leaf = chain.leaf();
    let request = Request {
        names: leaf.names.clone(),
        key_type: leaf.key_type.unwrap_or_default(),
        ..Request::default()
    };
    let issued = leaf.issued(
        attempt.revision,
        request,
        attempt.issuer,
        attempt.directory,
        now,
    );
    store(cx, certificate, issued, chain).await
}
