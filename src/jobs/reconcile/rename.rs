//! A certificate follows its names: a new section takes over what a retired one had.

use std::path::Path;

use super::inspector;
use crate::jobs::{Context, JobError};
use crate::model::{CertificateName, Issued};
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::db::StoreError;
use crate::store::files::Stored;

/// Copies the predecessor's pair as the first revision, if there is one whose files are whole.
pub async fn inherit(cx: &Context, managed: &ManagedCertificate) -> Result<(), JobError> {
    let (name, record) = (&managed.name, cx.store.record(&managed.name));
    let found = cx.certificate_set().and_then(|certificate_set| {
        certificate_set.predecessor(managed, &record, |old| cx.store.record(old), cx.now())
    });
    let (Some((old, from)), Some(certificate)) = (found, managed.certificate.clone()) else {
        return Ok(());
    };
    let Some(current) = from.current.clone() else {
        return Ok(());
    };
    let (state, theirs, ours, first) = (
        cx.state.clone(),
        cx.state.folder(&old),
        cx.state.folder(name),
        record.counter.next(),
    );
    let copy = move || {
        let Some(Stored { key, chain, .. }) =
            theirs.load(current.revision)?.filter(Stored::is_whole)
        else {
            return Ok(None);
        };
        if theirs.compromised_with(chain.leaf())?.is_some() {
            return Ok(None);
        }
        let issued = Issued {
            revision: ours.free_revision(first)?,
            adopted: false,
            ..current
        };
        key.map_or_else(|| ours.begin_without_key(), |key| ours.begin(&key))?;
        ours.seal(&issued, &chain)?;
        ours.inherit_next_key(&theirs)?;
        Ok(Some((
            inspector::trust(&state, &certificate, &issued.directory),
            issued,
        )))
    };
    let Some((trust, issued)) = cx
        .write_blocking(copy)
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?
    else {
        return Ok(());
    };
    tracing::info!(
        certificate = name.as_str(),
        "takes over the certificate of {old}, with no order"
    );
    match cx
        .store
        .commit_in_place_of(name, first, &issued, trust)
        .await
    {
        Ok(()) | Err(StoreError::Outdated) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Gives a path to the declared certificate that claims it, and says whether one does.
pub async fn hand_over(
    cx: &Context,
    name: &CertificateName,
    path: &Path,
) -> Result<bool, JobError> {
    let Some(successor) = cx
        .certificate_set()
        .and_then(|certificate_set| certificate_set.claimant(path).cloned())
        .filter(|successor| successor != name)
    else {
        return Ok(false);
    };
    let Some(owned) = cx.store.record(name).owned.outputs.get(path).cloned() else {
        return Ok(true);
    };
    if !cx.store.record(&successor).owned.outputs.contains_key(path) {
        cx.store.own_output(&successor, path, &owned).await?;
        cx.save_owned(&successor)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    cx.store
        .release_output(
            name,
            path,
            &format!("handed {} over to {successor}", path.display()),
        )
        .await?;
    cx.save_owned(name)
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?;
    Ok(true)
}
