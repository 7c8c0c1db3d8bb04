//! `rollback`.

use super::{CommandOutcome, pause};
use crate::config::well_known;
use crate::jobs::reconcile::{bundle, owned};
use crate::jobs::{Context, chains};
use crate::model::{CertificateName, Issued, Problem, Record, Revision, Revocations, Timestamp};
use crate::pki::Chain;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::command::rollback::{self, Destination, Switch};
use crate::plan::issuance::wishes::waive_windows;
use crate::store::db::Durability;
use crate::store::files::{Folder, StoredRevision};

pub(super) async fn roll_back(
    cx: &Context,
    managed: &ManagedCertificate,
    destination: Destination,
    asked_at: Timestamp,
) -> Result<CommandOutcome, Problem> {
    pause::refuse_if_paused(cx, managed)?;
    let name = &managed.name;
    let record = cx.store.record(name);
    let now = cx.now();
    let (Some(current), Some(declaration)) = (&record.current, managed.config_status.declaration())
    else {
        return Err(Problem::new("there is no revision to roll back from"));
    };

    let from = current.revision;
    if rollback::is_done(&record, destination, asked_at, now) {
        return Ok(CommandOutcome::line(format!(
            "{name}: revision {from} is current again"
        )));
    }
    rollback::check_no_arrival(&record)?;

    // An installation deletes old revisions under this lock.
    let lock = cx.ledgers.lock(name.clone()).await;
    let folder = cx.state.folder(name);
    let seen = record.clone();
    let revocations = cx.store.revocations();
    let check_chain = chain_check(cx, managed);
    let to = cx
        .read_blocking(move || {
            find_revision(
                &folder,
                &seen,
                &revocations,
                from,
                destination,
                now,
                check_chain,
            )
        })
        .await?;
    let revision = to.revision;
    if well_known::is_staging(&to.issuer, &to.directory) {
        tracing::warn!("{name}: revision {revision} is from a staging CA, which no browser trusts");
    }

    // The rollback happens when `ledger.json` is written, and that file cannot hold the waiver. So
    // the waiver comes first: no crash then leaves a rollback that waits for a window.
    cx.store
        .update(name, Durability::Now, |draft| {
            waive_windows(draft, Some(declaration));
        })
        .await?;
    let switch = Switch::new(&record, declaration, from, to, now);
    let in_store = cx
        .store
        .try_update(name, Durability::Now, |draft| switch.apply(draft));
    owned::change_locked_ledger(
        cx,
        name,
        lock,
        |ledger| ledger.rollback = switch.rollback,
        in_store,
    )
    .await?;

    Ok(CommandOutcome::line(announce(name, revision, &switch)))
}

fn chain_check(
    cx: &Context,
    managed: &ManagedCertificate,
) -> impl Fn(&Issued, &Chain) -> Result<(), Problem> + use<> {
    let state = cx.state.clone();
    let certificate = managed.certificate.clone();
    let now = cx.now();

    move |issued, chain| {
        let Some(certificate) = &certificate else {
            return Ok(());
        };
        // The check of a chain lets an unknown private root pass, but this one may have leaked.
        if bundle::has_lost_root(&state, certificate, &issued.directory, chain) {
            return Err(Problem::new(
                "the root that signed it is no longer its issuer's",
            ));
        }
        Ok(chains::path_of(&state, certificate, issued, chain, now).check()?)
    }
}

fn announce(name: &CertificateName, revision: Revision, switch: &Switch) -> String {
    match switch.rollback {
        Some(_) => format!(
            "{name}: revision {revision} is current again, until `renew --force`, an edit, or the \
             last tenth of its life"
        ),
        None => format!("{name}: revision {revision}, its newest, is current again"),
    }
}

/// The latest candidate that is whole, valid, and has a key that is not barred.
fn find_revision(
    folder: &Folder,
    record: &Record,
    revocations: &Revocations,
    from: Revision,
    destination: Destination,
    now: Timestamp,
    check_chain: impl Fn(&Issued, &Chain) -> Result<(), Problem>,
) -> Result<Issued, Problem> {
    let mut unfit = None;
    for revision in folder.revisions()?.into_iter().rev() {
        if !rollback::is_candidate(record, destination, revision) {
            continue;
        }
        let Some(stored) = folder.load(revision)?.filter(StoredRevision::is_whole) else {
            continue;
        };
        let Some(issued) = stored.issued else {
            continue;
        };

        if folder.is_barred(stored.chain.leaf().key_fingerprint())? {
            unfit = Some(format!(
                "the key of revision {revision} was revoked as compromised"
            ));
        } else if let Err(error) = check_chain(&issued, &stored.chain) {
            unfit = Some(format!("clients would refuse revision {revision}: {error}"));
        } else if issued.not_after > now && !revocations.is_revoked(issued.fingerprint) {
            return Ok(issued);
        }
    }

    let reason = match (unfit, destination) {
        (Some(reason), _) => reason,
        (None, Destination::Previous) => format!("no valid revision before {from} is kept"),
        (None, Destination::Revision(wanted)) => format!(
            "revision {wanted} is not kept, has expired or is revoked (see `certkeeper history`)"
        ),
    };
    Err(Problem::new(format!("{reason}, so nothing was changed")))
}
