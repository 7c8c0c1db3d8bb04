//! Storing a command's own change. The ordinary steps do the rest.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::{AdoptedAccount, Adoption, Asked, Outcome, Request, accounts};
use crate::command::changes;
use crate::config::Config;
use crate::issuer::Registry;
use crate::jobs::reconcile::owned;
use crate::jobs::{Context, Messages};
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, Problem};
use crate::plan::certificate_set::ManagedCertificate;
use crate::store::files::{StateDir, registry};

/// Changes that are stored at once, and so share their syncs.
const AT_ONCE: usize = 32;

/// Also returns the certificates that the command's pass is to leave alone.
pub async fn store_change(
    cx: &Context,
    issuers: &Registry,
    config: &Config,
    asked: Asked,
    selected: Vec<Arc<ManagedCertificate>>,
) -> (Outcome, HashSet<CertificateName>) {
    let outcome = match asked.request {
        Request::Account { issuer, action } => {
            let act = accounts::act(issuers, config, &issuer, action);
            for_fleet(
                cx,
                config,
                (&issuer, action != super::AccountAction::Show),
                act,
            )
            .await
        }
        Request::TransferAccount {
            issuer,
            account,
            back,
        } => {
            for_fleet(
                cx,
                config,
                (&issuer, true),
                accounts::transfer(issuers, config, &issuer, account, back),
            )
            .await
        }
        Request::AccountRecord { issuer, domain } => {
            for_fleet(
                cx,
                config,
                (&issuer, true),
                accounts::record(issuers, config, &issuer, &domain),
            )
            .await
        }
        Request::Adopt {
            certificates,
            accounts,
        } => adopt(cx, certificates, accounts).await.into(),
        Request::Register { add, drop } => register(cx, add, drop)
            .await
            .err()
            .map(Outcome::problem)
            .unwrap_or_default(),
        Request::PrepareSites { .. } => match crate::jobs::deliver::sites::create_webroot(cx).await
        {
            Ok(()) => return change_each(cx, config, &asked, selected).await,
            Err(error) => Outcome::problem(error),
        },
        _ => return change_each(cx, config, &asked, selected).await,
    };
    (outcome, HashSet::new())
}

async fn for_fleet(
    cx: &Context,
    config: &Config,
    (issuer, changes): (&str, bool),
    work: impl Future<Output = impl Into<Outcome>>,
) -> Outcome {
    let settings = config.issuers.get(issuer).map(Arc::as_ref);
    let result = crate::jobs::fleet::accounts::acting_for_fleet(cx, settings, changes, async {
        work.await.into()
    });
    Box::pin(result)
        .await
        .unwrap_or_else(|error| Outcome::problem(format!("{issuer}: {error}")))
}

async fn change_each(
    cx: &Context,
    config: &Config,
    asked: &Asked,
    selected: Vec<Arc<ManagedCertificate>>,
) -> (Outcome, HashSet<CertificateName>) {
    // Made one by one, since each is as large as the largest change needs.
    let change = |managed: Arc<ManagedCertificate>| async move {
        (
            managed.name.clone(),
            change(cx, config, asked, &managed).await,
        )
    };
    let results: Vec<_> = stream::iter(selected)
        .map(change)
        .buffered(2 * AT_ONCE)
        .collect()
        .await;
    let (mut said, mut skipped) = (Messages::default(), HashSet::new());
    for (name, result) in results {
        if result.is_err() || matches!(asked.request, Request::Prune { dry_run: true }) {
            skipped.insert(name.clone());
        }
        said.add(result.unwrap_or_else(|error| Messages::problem(format!("{name}: {error}"))));
    }
    (said.into(), skipped)
}

async fn change(
    cx: &Context,
    config: &Config,
    asked: &Asked,
    managed: &ManagedCertificate,
) -> Result<Messages, Problem> {
    let (Asked { request, at, .. }, name) = (asked, &managed.name);
    let mut said = Messages::default();
    if matches!(
        request,
        Request::Prune { .. } | Request::Remove { force: false, .. }
    ) {
        refuse_if_in_use(cx, name).await?;
        refuse_if_named(cx, config, name).await?;
    }
    let is_changing = match request {
        Request::Renew(renew) => renew.force && !renew.dry_run && !renew.names.is_empty(),
        other => matches!(
            other,
            Request::Deploy { .. } | Request::Rollback { .. } | Request::RollbackTo { .. }
        ),
    };
    let is_paused = cx.plan(managed, Default::default(), |facts| facts.pause().is_some());
    match request {
        Request::Revoke { .. }
            if managed
                .config_status
                .declaration()
                .is_some_and(|it| it.receives()) =>
        {
            return Err(
                "this host only receives it; revoke it on a host that declares its names".into(),
            );
        }
        _ if is_paused && is_changing => {
            return Err(Problem::from(format!(
                "it is paused, so nothing was changed; first run `certkeeper resume {name}`"
            )));
        }
        Request::Renew(_) | Request::Prune { .. } if is_paused => return Ok(said),
        Request::Renew(renew)
            if renew.force
                && managed
                    .certificate
                    .as_ref()
                    .is_some_and(|it| it.cert_file.is_some()) => {}
        Request::Cancel { .. } => said = changes::cancel(cx, managed).await?,
        Request::Pause { span, .. } => {
            let pause = crate::model::extras::Pause {
                since: *at,
                until: span.map(|span| *at + span),
            };
            return changes::pause(cx, name, Some(pause)).await;
        }
        Request::Resume { .. } => {
            said = changes::pause(cx, name, None).await?;
            crate::jobs::reconcile::inspector::reconcile_one(cx, managed)
                .await
                .map_err(|halt| halt.to_string())?;
        }
        Request::Tlsa { .. } => return crate::jobs::issue::keys::records(cx, managed).await,
        Request::RollbackTo { revision, .. } => {
            said = changes::roll_to(cx, managed, Some(*revision), *at).await?
        }
        Request::Renew(renew) if renew.dry_run => return Ok(said),
        Request::Renew(renew) if renew.force && !managed.config_status.is_retired() => {
            changes::force(cx, name, *at).await?;
            cx.store.qualify_force(name, *at, renew.new_key).await?;
            if renew.new_key {
                changes::waive_windows(cx, managed).await?;
            }
        }
        Request::PrepareSites { stand_ins, .. } => {
            for pair in stand_ins.iter().filter(|pair| pair.name == *name) {
                crate::jobs::deliver::sites::stand_in(cx, managed, pair).await?;
            }
        }
        Request::Deploy { .. } => changes::deploy(cx, managed).await?,
        Request::Rollback { .. } => said = changes::roll_back(cx, managed, *at).await?,
        Request::Revoke { reason, .. } => {
            said = changes::revoke(cx, managed, config, *reason, *at).await?
        }
        Request::RevokeReplaced {
            revision, reason, ..
        } => said = changes::revoke_replaced(cx, name, config, (*revision, *reason)).await?,
        Request::ForgetLeftovers { .. } => said = changes::forget_leftovers(cx, name).await?,
        Request::Prune { dry_run: true } => {
            let (state, record, name) = (cx.state.clone(), cx.store.record(name), name.clone());
            let paths = cx
                .read_blocking(move || owned::paths(&state, &name, &record))
                .await?;
            said.lines = paths
                .iter()
                .map(|path| format!("would delete {}", path.display()))
                .collect();
            return Ok(said);
        }
        Request::Prune { .. } if cx.store.knows(name) => {
            changes::begin_removal(cx, name, false).await?
        }
        Request::Remove { revoke, force, .. } => {
            if *revoke
                && cx
                    .store
                    .record(name)
                    .current
                    .as_ref()
                    .is_some_and(|current| current.not_after > cx.now())
            {
                let mut revoked = changes::revoke(
                    cx,
                    managed,
                    config,
                    RevocationReason::CessationOfOperation,
                    *at,
                )
                .await;
                if revoked.is_err() {
                    // Vault takes no reason.
                    revoked =
                        changes::revoke(cx, managed, config, RevocationReason::Unspecified, *at)
                            .await;
                }
                said = revoked.map_err(|error| format!("{error}; nothing was deleted"))?;
            }
            changes::begin_removal(cx, name, *force).await?;
        }
        _ => {}
    }
    cx.store
        .clear_backoff(name, !request.only_delivers())
        .await?;
    Ok(said)
}

async fn refuse_if_in_use(cx: &Context, name: &CertificateName) -> Result<(), Problem> {
    let (state, owner) = (cx.state.clone(), format!("certificate.{name}"));
    let find = move || {
        Ok(registry::read(&state)?
            .into_iter()
            .find(|(path, of)| *of == owner && is_link(path, &state)))
    };
    match cx.read_blocking(find).await? {
        Some((path, _)) => Err(Problem::from(format!(
            "{} shows that another client's path still links to it, so nothing was deleted; run the import again \
             with --undo, or `certkeeper remove --force {name}`",
            path.display()
        ))),
        None => Ok(()),
    }
}

/// A server whose config names a missing file does not start.
async fn refuse_if_named(
    cx: &Context,
    config: &Config,
    name: &CertificateName,
) -> Result<(), Problem> {
    let (services, state, owner) = (config.services.clone(), cx.state.clone(), name.clone());
    let outputs: Vec<_> = cx
        .store
        .record(name)
        .owned
        .outputs
        .keys()
        .cloned()
        .collect();
    let places = cx
        .read_blocking(move || {
            Ok(crate::web_server::places_naming(
                &services,
                &state.folder(&owner),
                &outputs,
            ))
        })
        .await?;
    match places.is_empty() {
        true => Ok(()),
        false => Err(Problem::from(format!(
            "it was kept, because its files are still named in {}; edit that, or run `certkeeper detach {name}` if \
             certkeeper wrote it. `certkeeper remove --force {name}` deletes it anyway",
            crate::model::text::some_of(places, 4)
        ))),
    }
}

/// Whether `import --link` left this path: a link into the state, or the original of a file that it took over.
fn is_link(path: &Path, state: &StateDir) -> bool {
    let is_original = path.extension().is_some_and(|it| it == "before-certkeeper")
        && path.symlink_metadata().is_ok();
    is_original || std::fs::read_link(path).is_ok_and(|target| target.starts_with(state.certs()))
}

async fn adopt(
    cx: &Context,
    certificates: Vec<Adoption>,
    accounts: Vec<AdoptedAccount>,
) -> Messages {
    let mut said = Messages::default();
    for account in accounts {
        said.add(accounts::adopt(cx, account).await);
    }
    let adopt = |adoption: Adoption| async move {
        (adoption.name.clone(), changes::adopt(cx, adoption).await)
    };
    for (name, result) in stream::iter(certificates)
        .map(adopt)
        .buffered(AT_ONCE)
        .collect::<Vec<_>>()
        .await
    {
        match result {
            Ok(adopted) => said
                .lines
                .extend(adopted.then(|| format!("{name}: adopted"))),
            Err(error) => said.problems.push(format!("{name}: {error}")),
        }
    }
    said
}

/// A dropped path that is an output is given up too, or `remove` would later delete it.
async fn register(
    cx: &Context,
    add: Vec<(PathBuf, String)>,
    drop: Vec<PathBuf>,
) -> Result<(), Problem> {
    for (path, owner) in drop
        .iter()
        .filter_map(|path| Some((path, cx.store.owner_of(path)?)))
    {
        cx.store
            .release_output(&owner, path, &format!("gave {} back", path.display()))
            .await?;
        cx.save_owned(&owner).await?;
    }
    let (state, _lock) = (cx.state.clone(), cx.files.write().await);
    cx.write_blocking(move || Ok(registry::update(&state, &add, &drop)?))
        .await
}
