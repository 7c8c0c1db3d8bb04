//! `revoke`. The CA is told before the record is changed, so a record never says "revoked" of a
//! certificate that is still accepted.

use std::sync::Arc;

use super::CommandOutcome;
use crate::config::Config;
use crate::issuer;
use crate::jobs::{Context, fleet};
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Issued, Problem, Revision, Timestamp};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::revoke::{Revoker, mark_revoked, revoked_since, revoker};
use crate::plan::reconcile::ledger;
use crate::store::db::Durability;
use crate::store::files::{Folder, StoredRevision};

pub(super) async fn revoke_current(
    cx: &Context,
    config: &Config,
    managed: &ManagedCertificate,
    reason: RevocationReason,
    asked_at: Timestamp,
) -> Result<CommandOutcome, Problem> {
    let name = &managed.name;
    let declaration = managed.config_status.declaration().map(Arc::as_ref);
    if declaration.is_some_and(|declaration| declaration.receives()) {
        let problem = Problem::new("this host only receives it");
        return Err(problem.with_fix("revoke it on a host that declares its names"));
    }

    let record = cx.store.record(name);
    let Some(current) = &record.current else {
        return Err(Problem::new("there is no certificate to revoke"));
    };
    if let Some(revision) = revoked_since(&record, asked_at, cx.now()) {
        return Ok(already_revoked(name, revision));
    }

    let revision = current.revision;
    let folder = cx.state.folder(name);
    let stored = cx
        .write_blocking(move || load_and_bar_key(&folder, revision, reason))
        .await?;
    if record.is_revoked() {
        return Ok(already_revoked(name, revision));
    }
    let stored = stored.ok_or_else(|| Problem::new("its certificate files are lost"))?;

    let mut line = describe(name, current);
    match revoker(current, config)? {
        Revoker::Ca(ca) => {
            issuer::revoke(
                &*cx.issuers,
                &ca,
                &stored.chain,
                stored.key.as_ref(),
                reason,
            )
            .await
            .map_err(|error| {
                Problem::from(error).context(format!("revision {revision} was not revoked"))
            })?;
        }
        Revoker::Nobody => {
            line += "; a local issuer publishes no revocation list, so peers accept it until it \
                     expires";
        }
    }

    cx.store
        .update(name, Durability::Now, |draft| {
            mark_revoked(draft, declaration, revision, reason);
        })
        .await?;
    cx.save_owned(name).await?;
    // For a certificate that is still declared, the next sync tells the fleet.
    if managed.config_status.is_retired() {
        fleet::tell_revoked(cx, name, current.fingerprint).await;
    }
    Ok(CommandOutcome::line(line))
}

pub(super) async fn revoke_replaced(
    cx: &Context,
    config: &Config,
    name: &CertificateName,
    revision: Revision,
    reason: RevocationReason,
) -> Result<CommandOutcome, Problem> {
    let folder = cx.state.folder(name);
    let stored = cx.read_blocking(move || Ok(folder.load(revision)?)).await?;
    let Some(StoredRevision {
        issued: Some(issued),
        chain,
        ..
    }) = stored
    else {
        return Err(Problem::new(format!(
            "the files of revision {revision} are lost"
        )));
    };

    if let Revoker::Ca(ca) = revoker(&issued, config)? {
        let context = format!("revision {revision} is replaced, but was not revoked");
        issuer::revoke(&*cx.issuers, &ca, &chain, None, reason)
            .await
            .map_err(|error| Problem::from(error).context(context))?;
    }

    cx.store
        .update(name, Durability::Now, |draft| {
            ledger::revoked(draft, revision, reason.name());
        })
        .await?;
    cx.save_owned(name).await?;
    fleet::tell_revoked(cx, name, issued.fingerprint).await;
    Ok(CommandOutcome::line(describe(name, &issued)))
}

/// A compromised key is barred before the CA is asked: it has leaked, whatever the CA answers.
fn load_and_bar_key(
    folder: &Folder,
    revision: Revision,
    reason: RevocationReason,
) -> Result<Option<StoredRevision>, Problem> {
    let stored = folder.load(revision)?;
    if reason == RevocationReason::KeyCompromise
        && let Some(stored) = &stored
        && let Err(error) = folder.mark_compromised(stored.chain.leaf(), revision)
    {
        // A full disk must not keep the CA from hearing of it.
        tracing::error!("{error}; do not roll back to a revision with the same key");
    }
    Ok(stored)
}

fn already_revoked(name: &CertificateName, revision: Revision) -> CommandOutcome {
    CommandOutcome::line(format!("{name}: revision {revision} is revoked"))
}

fn describe(name: &CertificateName, issued: &Issued) -> String {
    format!(
        "{name}: revoked revision {}, serial {}",
        issued.revision, issued.serial
    )
}
