//! Passing a retired certificate's pair and outputs on to the section that has taken its place.

use std::path::Path;

use super::bundle;
use crate::jobs::{Context, JobError};
use crate::model::{CertificateName, Issued, Revision};
use crate::os::file::FileError;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::issuance::attempt;
use crate::plan::reconcile::ledger;
use crate::store::db::{Durability, StoreError};
use crate::store::files::{Folder, StoredRevision};

/// Copies the predecessor's pair as the first revision, if there is one whose files are whole.
pub async fn inherit(cx: &Context, managed: &ManagedCertificate) -> Result<(), JobError> {
    let name = &managed.name;
    let record = cx.store.record(name);
    let predecessor = cx
        .certificate_set()
        .and_then(|set| set.predecessor(managed, &record, |old| cx.store.record(old), cx.now()));
    let (Some(predecessor), Some(certificate)) = (predecessor, managed.certificate.clone()) else {
        return Ok(());
    };
    let Some(current) = predecessor.record.current.clone() else {
        return Ok(());
    };

    let state = cx.state.clone();
    let from = state.folder(&predecessor.name);
    let to = state.folder(name);
    let planned = record.counter.next();
    let copy = move || {
        let trust = bundle::fingerprint(&state, &certificate, &current.directory);
        Ok((copy_revision(current, &from, &to, planned)?, trust))
    };
    let (Some(issued), trust) = cx.write_blocking(copy).await? else {
        return Ok(());
    };

    tracing::info!(
        certificate = name.as_str(),
        "takes over the certificate of {}, with no order",
        predecessor.name
    );
    let stored = cx.store.try_update(name, Durability::Soon, |draft| {
        attempt::commit(draft, planned, &issued, trust)
    });
    match stored.await {
        // An inspection has found the new revision first.
        Ok(()) | Err(StoreError::Outdated) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Gives an output to another certificate that declares its path, and says whether one does. The
/// new owner enters it before the old one lets go, so that it is never without an owner.
pub async fn hand_over(
    cx: &Context,
    name: &CertificateName,
    path: &Path,
) -> Result<bool, JobError> {
    let set = cx.certificate_set();
    let claimant = set.as_ref().and_then(|set| set.claimant(path));
    let Some(successor) = claimant.filter(|claimant| *claimant != name) else {
        return Ok(false);
    };
    let Some(owned) = cx.store.record(name).owned.outputs.get(path).cloned() else {
        return Ok(true);
    };

    if !cx.store.record(successor).owned.outputs.contains_key(path) {
        let outputs = [(path.to_owned(), owned)];
        cx.store
            .update(successor, Durability::Now, |draft| {
                ledger::own_outputs(draft, &outputs);
            })
            .await?;
        cx.save_owned(successor).await?;
    }

    let message = format!("handed {} over to {successor}", path.display());
    cx.store
        .update(name, Durability::Now, |draft| {
            ledger::release_output(draft, path, &message);
        })
        .await?;
    cx.save_owned(name).await?;
    Ok(true)
}

/// `None` if the key is lost or compromised.
fn copy_revision(
    current: Issued,
    from: &Folder,
    to: &Folder,
    planned: Revision,
) -> Result<Option<Issued>, FileError> {
    let Some(stored) = from
        .load(current.revision)?
        .filter(StoredRevision::is_whole)
    else {
        return Ok(None);
    };
    if from.compromised_with(stored.chain.leaf())?.is_some() {
        return Ok(None);
    }

    let issued = Issued {
        revision: to.free_revision(planned)?,
        adopted: false,
        ..current
    };
    match &stored.key {
        Some(key) => to.begin(key)?,
        None => to.begin_without_key()?,
    }
    to.seal(&issued, &stored.chain)?;
    to.inherit_next_key(from)?;
    Ok(Some(issued))
}
