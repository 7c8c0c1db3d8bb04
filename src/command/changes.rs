//! What commands change in a record. The ordinary steps then do the rest. Each may be asked twice:
//! `asked_at` tells whether it was already done for this request.

use crate::config;
use crate::config::{AcmeIssuer, Config, IssuerKind};
use crate::jobs::reconcile::inspector;
use crate::jobs::{Context, Messages};
use crate::model::order::RevocationReason;
use crate::model::{
    CertificateName, Endpoint, Issued, OwnedResources, Problem, Record, Removal, Request, Revision,
    Rollback, TargetId, Timestamp,
};
use crate::pki::{Chain, Key};
use crate::plan::ConfigStatus;
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::db::StoreError;
use crate::store::files::Stored;

pub async fn force(
    cx: &Context,
    name: &CertificateName,
    asked_at: Timestamp,
) -> Result<(), Problem> {
    let record = cx.store.record(name);
    let is_met = record
        .current
        .as_ref()
        .is_some_and(|current| (asked_at..=cx.now()).contains(&current.obtained_at));
    if is_met {
        Ok(())
    } else {
        Ok(cx.store.force(name, record.counter).await?)
    }
}

pub async fn deploy(cx: &Context, managed: &ManagedCertificate) -> Result<(), Problem> {
    let name = &managed.name;
    if cx.store.record(name).usable().is_none() {
        return Err(Problem::from(format!(
            "there is no certificate to deliver; `certkeeper renew {name}` gets one"
        )));
    }
    let consumers = managed
        .config_status
        .declaration()
        .into_iter()
        .flat_map(|declaration| &declaration.targets);
    let consumers: Vec<TargetId> = consumers.map(|(consumer, _)| consumer.clone()).collect();
    waive_windows(cx, managed).await?;
    Ok(cx.store.owe(name, &consumers).await?)
}

/// For what a person asks for, and for a certificate that is revoked.
pub async fn waive_windows(cx: &Context, managed: &ManagedCertificate) -> Result<(), StoreError> {
    let services: Vec<_> = managed
        .config_status
        .declaration()
        .into_iter()
        .flat_map(|it| it.windows.keys())
        .collect();
    if services.is_empty() {
        Ok(())
    } else {
        cx.store.waive_windows(&managed.name, &services).await
    }
}

/// An order whose CSR is sent goes on, since its certificate may exist already.
pub async fn cancel(cx: &Context, managed: &ManagedCertificate) -> Result<Messages, Problem> {
    let (name, was_forced) = (&managed.name, cx.store.record(&managed.name).forced);
    cx.store.cancel_force(name).await?;
    let need = |facts: &crate::plan::Facts<'_>| {
        Some(crate::plan::issuance::need(facts, facts.config_status.declaration()?).at)
    };
    let is_needed = cx
        .plan(managed, Default::default(), need)
        .is_some_and(|at| at <= cx.now());
    if let Some(attempt) = cx
        .store
        .record(name)
        .attempt
        .as_ref()
        .filter(|it| was_forced && !is_needed && it.finalized_at.is_none())
    {
        cx.store
            .abandon(name, attempt.number, "it was cancelled")
            .await?;
    }
    Ok(Messages::line(format!(
        "{name}: {}",
        if was_forced {
            "the forced renewal is cancelled"
        } else {
            "no forced renewal was waiting"
        }
    )))
}

/// `None` resumes it.
pub async fn pause(
    cx: &Context,
    name: &CertificateName,
    pause: Option<crate::model::extras::Pause>,
) -> Result<Messages, Problem> {
    change_ledger(
        cx,
        name,
        |ledger| ledger.pause = pause,
        cx.store.set_pause(name, pause),
    )
    .await?;
    Ok(Messages::line(match pause.map(|pause| pause.until) {
        Some(Some(until)) => {
            format!("{name}: paused until {until}; its files, outputs and services are left alone")
        }
        Some(None) => {
            format!(
                "{name}: paused until `certkeeper resume {name}`; its files, outputs and services are left alone"
            )
        }
        None => format!("{name}: resumed"),
    }))
}

pub async fn roll_back(
    cx: &Context,
    managed: &ManagedCertificate,
    asked_at: Timestamp,
) -> Result<Messages, Problem> {
    roll_to(cx, managed, None, asked_at).await
}

/// Without a revision, to the last valid one before the current.
pub async fn roll_to(
    cx: &Context,
    managed: &ManagedCertificate,
    wanted: Option<Revision>,
    asked_at: Timestamp,
) -> Result<Messages, Problem> {
    let (name, record, now) = (&managed.name, cx.store.record(&managed.name), cx.now());
    let (Some(current), Some(declaration)) = (&record.current, managed.config_status.declaration())
    else {
        return Err("there is no revision to roll back from".into());
    };
    if wanted == Some(current.revision)
        || record
            .owned
            .rollback
            .is_some_and(|rollback| (asked_at..=now).contains(&rollback.at))
    {
        return Ok(Messages::line(format!(
            "{name}: revision {} is current again",
            current.revision
        )));
    }
    if record
        .attempt
        .as_ref()
        .is_some_and(|attempt| attempt.finalized_at.is_some())
    {
        return Err(
            "a new revision is about to arrive; roll back once `certkeeper renew` has finished it"
                .into(),
        );
    }
    let (folder, from, revoked) = (
        cx.state.folder(name),
        current.revision,
        record.owned.revoked.clone(),
    );
    let find = move || {
        let mut reason = match wanted {
            Some(wanted) => {
                format!(
                    "revision {wanted} is not kept, has expired or is revoked (see `certkeeper history`)"
                )
            }
            None => format!("no valid revision before {from} is kept"),
        };
        for revision in folder.revisions()?.into_iter().rev().filter(|it| {
            wanted.map_or(*it < from, |wanted| *it == wanted) && !revoked.contains_key(it)
        }) {
            let Some(Stored {
                issued: Some(issued),
                chain,
                ..
            }) = folder.load(revision)?.filter(Stored::is_whole)
            else {
                continue;
            };
            if folder.compromised_with(chain.leaf())?.is_some() {
                reason = format!("the key of revision {revision} was revoked as compromised");
            } else if issued.not_after > now {
                return Ok(issued);
            }
        }
        Err(Problem::new(format!("{reason}, so nothing was changed")))
    };
    let to = cx.read_blocking(find).await?;
    waive_windows(cx, managed).await?;
    if crate::config::well_known::is_staging(&to.issuer, &to.directory) {
        tracing::warn!(
            "{name}: revision {} is from a staging CA, which no browser trusts",
            to.revision
        );
    }
    if to.revision == record.counter {
        change_ledger(
            cx,
            name,
            |ledger| ledger.rollback = None,
            cx.store.roll_forward(name, from, &to),
        )
        .await?;
        return Ok(Messages::line(format!(
            "{name}: revision {}, its newest, is current again",
            to.revision
        )));
    }
    let rollback = Rollback {
        to: to.revision,
        counter: record.counter,
        at: now,
        declared: declaration.fingerprint(),
    };
    let in_store = cx.store.apply_rollback(name, from, &to, rollback);
    change_ledger(
        cx,
        name,
        |ledger| ledger.rollback = Some(rollback),
        in_store,
    )
    .await?;
    Ok(Messages::line(format!(
        "{name}: revision {} is current again, until `renew --force`, an edit, or the last tenth of its life",
        to.revision
    )))
}

/// Tells the CA that issued the current revision, whatever is declared now.
pub async fn revoke(
    cx: &Context,
    managed: &ManagedCertificate,
    config: &Config,
    reason: RevocationReason,
    asked_at: Timestamp,
) -> Result<Messages, Problem> {
    let (name, record) = (&managed.name, cx.store.record(&managed.name));
    let done = record
        .owned
        .revoked
        .iter()
        .find(|(_, at)| (asked_at..=cx.now()).contains(at))
        .map(|(revision, _)| *revision);
    let current = record
        .current
        .as_ref()
        .ok_or("there is no certificate to revoke")?;
    let is_revoked = |revision| {
        Ok(Messages::line(format!(
            "{name}: revision {revision} is revoked"
        )))
    };
    if let Some(revision) = done {
        return is_revoked(revision);
    }
    let (folder, revision) = (cx.state.folder(name), current.revision);
    // The key is barred first: it has leaked whatever the CA answers.
    let load = move || {
        let stored = folder.load(revision)?;
        if let Some(stored) = stored
            .as_ref()
            .filter(|_| reason == RevocationReason::KeyCompromise)
        {
            // A full disk must not keep the CA from hearing of it.
            if let Err(error) = folder.mark_compromised(stored.chain.leaf(), revision) {
                tracing::error!("{error}; do not roll back to a revision with the same key");
            }
        }
        Ok(stored)
    };
    let stored = cx.write_blocking(load).await?;
    if record.is_revoked() {
        return is_revoked(revision);
    }
    let stored = stored.ok_or("its certificate files are lost")?;
    let mut line = format!(
        "{name}: revoked revision {revision}, serial {}",
        current.serial
    );
    match issuer_of(current, config)? {
        Some(issuer) => {
            let revoked = cx
                .issuers
                .issuer(&issuer)
                .revoke(&stored.chain, stored.key.as_ref(), reason)
                .await;
            revoked.map_err(|fault| format!("revision {revision} was not revoked: {fault}"))?;
        }
        None => line.push_str(
            "; a local issuer publishes no revocation list, so peers accept it until it expires",
        ),
    }
    waive_windows(cx, managed).await?;
    cx.store.revoked(name, revision, reason.name()).await?;
    cx.save_owned(name).await?;
    if managed.config_status.is_retired() {
        crate::jobs::fleet::tell_revoked(cx, name, current.fingerprint).await;
    }
    Ok(Messages::line(line))
}

/// Revokes a revision that is no longer the current one.
pub async fn revoke_replaced(
    cx: &Context,
    name: &CertificateName,
    config: &Config,
    (revision, reason): (Revision, RevocationReason),
) -> Result<Messages, Problem> {
    let folder = cx.state.folder(name);
    let Some(Stored {
        issued: Some(issued),
        chain,
        ..
    }) = cx.read_blocking(move || Ok(folder.load(revision)?)).await?
    else {
        return Err(Problem::from(format!(
            "the files of revision {revision} are lost"
        )));
    };
    if let Some(issuer) = issuer_of(&issued, config)? {
        let revoked = cx
            .issuers
            .issuer(&issuer)
            .revoke(&chain, None, reason)
            .await;
        revoked.map_err(|fault| {
            format!("revision {revision} is replaced, but was not revoked: {fault}")
        })?;
    }
    cx.store.revoked(name, revision, reason.name()).await?;
    cx.save_owned(name).await?;
    crate::jobs::fleet::tell_revoked(cx, name, issued.fingerprint).await;
    Ok(Messages::line(format!(
        "{name}: revoked revision {revision}, serial {}",
        issued.serial
    )))
}

pub async fn begin_removal(
    cx: &Context,
    name: &CertificateName,
    force: bool,
) -> Result<(), Problem> {
    cx.store.set_removal(name, Some(Removal { force })).await?;
    cx.save_owned(name).await
}

/// Forgets the challenge responses that could not be cleaned up. The operator deletes them by hand.
pub async fn forget_leftovers(cx: &Context, name: &CertificateName) -> Result<Messages, Problem> {
    let record = cx.store.record(name);
    let failed = record
        .owned
        .published
        .iter()
        .filter(|published| published.retry.is_some());
    let leftovers: Vec<_> = failed.map(|published| published.response.clone()).collect();
    if !leftovers.is_empty() {
        forget_published(cx, name, &leftovers).await?;
        cx.store.flush().await?;
    }
    let lines = leftovers
        .iter()
        .map(|leftover| format!("{name}: forgot {leftover}; delete it by hand"))
        .collect();
    Ok(Messages {
        lines,
        problems: Vec::new(),
    })
}

/// Takes answers out of the ledger, and leaves them where they are.
pub async fn forget_published(
    cx: &Context,
    name: &CertificateName,
    placements: &[crate::model::ChallengeResponse],
) -> Result<(), Problem> {
    let forget = |ledger: &mut OwnedResources| {
        ledger
            .published
            .retain(|it| !placements.contains(&it.response))
    };
    change_ledger(cx, name, forget, cx.store.withdrawn(name, placements)).await
}

/// Changes `ledger.json` first, then the store. In the other order, an inspection between the two would
/// take the old file for the truth, and undo the change.
async fn change_ledger(
    cx: &Context,
    name: &CertificateName,
    in_file: impl FnOnce(&mut OwnedResources),
    in_store: impl Future<Output = Result<(), StoreError>>,
) -> Result<(), Problem> {
    let lock = cx.ledgers.lock(name.clone()).await;
    let (folder, mut record) = (cx.state.folder(name), Record::clone(&cx.store.record(name)));
    in_file(&mut record.owned);
    cx.write_blocking(move || Ok(folder.update_ledger(&record)?))
        .await?;
    let stored = in_store.await;
    drop(lock);
    if stored.is_err() {
        let _ = cx.save_owned(name).await;
    }
    Ok(stored?)
}

/// Another client's certificate, to be taken over with no order.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Adoption {
    pub name: CertificateName,
    /// Empty for one that was made from a request.
    pub key_pem: String,
    pub chain_pem: String,
    pub issuer: String,
    pub directory: String,
    pub profile: Option<String>,
}

/// Makes it the first revision, unless the certificate has one or is about to. Says whether it did.
pub async fn adopt(cx: &Context, adoption: Adoption) -> Result<bool, Problem> {
    let Adoption {
        name,
        key_pem,
        chain_pem,
        issuer,
        directory,
        profile,
    } = adoption;
    let managed = ManagedCertificate {
        name: name.clone(),
        config_status: ConfigStatus::Retired,
        certificate: None,
    };
    inspector::reconcile_one(cx, &managed)
        .await
        .map_err(|halt| halt.to_string())?;
    let record = cx.store.record(&name);
    if record.counter != Revision::PLACEHOLDER || record.attempt.is_some() {
        return Ok(false);
    }
    let key = Some(key_pem)
        .filter(|pem| !pem.is_empty())
        .map(|pem| Key::from_pem(pem.as_bytes()))
        .transpose()?;
    let chain = Chain::from_pem(chain_pem.as_bytes())?;
    let leaf = chain.leaf();
    if key.as_ref().is_some_and(|key| !leaf.matches(key)) {
        return Err("its key does not match its certificate".into());
    }
    let request = Request {
        names: leaf.names.clone(),
        key_type: leaf.key_type.unwrap_or_default(),
        profile,
        external_key: key.is_none().then(|| leaf.key_fingerprint()),
        ..Request::default()
    };
    let (folder, first) = (cx.state.folder(&name), record.counter.next());
    let issued = Issued {
        adopted: true,
        ..leaf.issued(first, request, issuer, directory, leaf.not_before)
    };
    let install = move || {
        let issued = Issued {
            revision: folder.free_revision(first)?,
            ..issued
        };
        key.map_or_else(|| folder.begin_without_key(), |key| folder.begin(&key))?;
        folder.seal(&issued, &chain)?;
        folder.install(Some(&issued), None)?;
        Ok(issued)
    };
    let issued = cx.write_blocking(install).await?;
    match cx
        .store
        .commit_in_place_of(&name, first, &issued, None)
        .await
    {
        Ok(()) | Err(StoreError::Outdated) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// `None` for a local issuer. One that has left the config is reached with the system's trust.
fn issuer_of(current: &Issued, config: &Config) -> Result<Option<config::Issuer>, Problem> {
    if current.directory.starts_with("files:") {
        return Err("it came as a file, so only whoever issued it can revoke it".into());
    }
    if let Some(issuer) = config
        .issuers
        .values()
        .find(|issuer| issuer.directory() == current.directory)
    {
        return Ok(issuer.acme().map(|_| config::Issuer::clone(issuer)));
    }
    match current.directory.split_once(':') {
        Some(("local", _)) => Ok(None),
        Some(_) => {
            let timeout = std::time::Duration::from_secs(30);
            let endpoint = Endpoint {
                directory: current.directory.clone(),
                ca_file: None,
                account_key_file: None,
                proxy: None,
                timeout,
            };
            Ok(Some(config::Issuer {
                name: current.issuer.clone(),
                kind: IssuerKind::Acme(Box::new(AcmeIssuer::at(endpoint))),
            }))
        }
        None => Err("it is not known which CA issued it".into()),
    }
}
