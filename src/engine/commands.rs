//! Each command's own change: which certificates it concerns, and what it stores before its pass begins.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::reading::paths_of;
use super::request::{AccountAction, AdoptedAccount, Adoption, Asked, Outcome, Request};
use super::roster::Roster;
use super::shared::Shared;
use crate::model::order::RevocationReason;
use crate::model::{CertificateName, text};
use crate::plan::Standing;
use crate::state::accounts::{Registration, account_key};
use crate::state::registry;
use crate::steps::{Managed, Said, requests};

/// Refuses a request that makes no sense, before anything is changed.
pub(super) fn select(roster: &Roster, asked: &Asked) -> Result<Vec<Arc<Managed>>, Box<Outcome>> {
    let named = |names: &[CertificateName]| roster.select(names).map_err(|unknown| Box::new(Outcome::misuse(unknown)));
    let declared = |names: &[CertificateName]| -> Result<_, Box<Outcome>> {
        let selected = named(names)?;
        match selected.iter().find(|managed| managed.standing.is_retired() && !names.is_empty()).map(|it| &it.name) {
            Some(name) => Err(Outcome::misuse(format!(
                "{name} is no longer declared; put it back in the config, or `certkeeper remove {name}`"
            ))
            .into()),
            _ => Ok(selected),
        }
    };
    let selected = match &asked.request {
        Request::Renew(renew) if renew.dry_run => {
            declared(&renew.names)?.into_iter().filter(|it| !it.standing.is_retired()).collect()
        }
        Request::Renew(renew) => declared(&renew.names)?,
        Request::Deploy { names } | Request::Deliver { names } => declared(names)?,
        Request::Rollback { name } => declared(std::slice::from_ref(name))?,
        Request::Revoke { name, .. } => named(std::slice::from_ref(name))?,
        Request::Remove { names, .. } => {
            let left: Vec<_> =
                names.iter().filter(|name| !asked.again || roster.managed.contains_key(*name)).cloned().collect();
            let selected = if left.is_empty() { Vec::new() } else { named(&left)? };
            if let Some(refusal) = selected.iter().find_map(|managed| refuse_removal(managed)) {
                return Err(Outcome::problem(refusal).into());
            }
            selected
        }
        Request::Prune { .. } => match roster.config_errors().first() {
            Some(error) => {
                return Err(Outcome::problem(format!(
                    "nothing was pruned, since a config file is set aside and may declare some of them: {error}"
                ))
                .into());
            }
            None => named(&[])?.into_iter().filter(|managed| managed.standing.is_retired()).collect(),
        },
        Request::Account { issuer, .. }
            if roster.config.issuers.get(issuer).is_none_or(|issuer| issuer.acme().is_none()) =>
        {
            let acme =
                roster.config.issuers.values().filter(|issuer| issuer.acme().is_some()).map(|issuer| &issuer.name);
            let (issuer, known) = (text::one_line(issuer, 100), text::some_of(acme, 10));
            return Err(
                Outcome::misuse(format!("no ACME issuer is named \"{issuer}\"; the config has: {known}")).into()
            );
        }
        _ => Vec::new(),
    };
    Ok(selected)
}

/// Also returns the certificates that the pass is to leave alone.
pub(super) async fn prepare(
    shared: &Shared,
    asked: Asked,
    selected: Vec<Arc<Managed>>,
) -> (Outcome, HashSet<CertificateName>) {
    match asked.request {
        Request::Account { issuer, action } => return (account(shared, &issuer, action).await, HashSet::new()),
        Request::Adopt { certificates, accounts } => {
            return (adopt(shared, certificates, accounts).await.into(), HashSet::new());
        }
        Request::Register { add, drop } => {
            let state = shared.cx.state.clone();
            let _turn = shared.snapshots.lock().await;
            let updated = shared.cx.disk(move || Ok(registry::update(&state, &add, &drop)?)).await;
            return (updated.err().map(Outcome::problem).unwrap_or_default(), HashSet::new());
        }
        _ => {}
    }
    let asked = &asked;
    // Made one by one, since each is as large as the largest change needs.
    let change =
        |managed: Arc<Managed>| async move { (managed.name.clone(), prepare_one(shared, asked, &managed).await) };
    let results: Vec<_> = stream::iter(selected).map(change).buffered(64).collect().await;
    let (mut said, mut skipped) = (Said::default(), HashSet::new());
    for (name, result) in results {
        if result.is_err() || matches!(asked.request, Request::Prune { dry_run: true }) {
            skipped.insert(name.clone());
        }
        said.add(result.unwrap_or_else(|error| Said::problem(format!("{name}: {error}"))));
    }
    (said.into(), skipped)
}

async fn prepare_one(shared: &Shared, Asked { request, at, .. }: &Asked, managed: &Managed) -> Result<Said, String> {
    let (cx, name, config) = (&shared.cx, &managed.name, shared.roster().config.clone());
    let mut said = Said::default();
    if matches!(request, Request::Prune { .. } | Request::Remove { force: false, .. }) {
        refuse_if_linked(shared, name).await?;
    }
    match request {
        Request::Renew(renew) if renew.dry_run => return Ok(said),
        Request::Renew(renew) if renew.force && !managed.standing.is_retired() => {
            requests::force(cx, name, *at).await?
        }
        Request::Deploy { .. } => requests::deploy(cx, managed).await?,
        Request::Rollback { .. } => said = requests::roll_back(cx, managed, *at).await?,
        Request::Revoke { reason, .. } => said = requests::revoke(cx, managed, &config, *reason, *at).await?,
        Request::Prune { dry_run: true } => {
            let (state, record, name) = (cx.state.clone(), cx.store.record(name), name.clone());
            let paths = cx.look(move || paths_of(&state, &name, &record)).await?;
            return Ok(Said {
                lines: paths.iter().map(|path| format!("would delete {}", path.display())).collect(),
                ..said
            });
        }
        Request::Prune { .. } if cx.store.knows(name) => requests::begin_removal(cx, name, false).await?,
        Request::Remove { revoke, force, .. } => {
            if *revoke && cx.store.record(name).current.as_ref().is_some_and(|current| current.not_after > cx.now()) {
                match requests::revoke(cx, managed, &config, RevocationReason::CessationOfOperation, *at).await {
                    Ok(revoked) => said = revoked,
                    Err(error) => return Err(format!("{error}; nothing was deleted")),
                }
            }
            requests::begin_removal(cx, name, *force).await?;
        }
        _ => {}
    }
    cx.store.hurry(name, !request.only_delivers()).await?;
    Ok(said)
}

/// Servers may still reach it through another client's paths, which `import --link` pointed at it.
async fn refuse_if_linked(shared: &Shared, name: &CertificateName) -> Result<(), String> {
    let (state, owner) = (shared.cx.state.clone(), format!("certificate.{name}"));
    let find = move || {
        Ok(registry::read(&state)?
            .into_iter()
            .find(|(path, of)| *of == owner && path.is_symlink() && leads_into(path, &state)))
    };
    match shared.cx.look(find).await? {
        Some((link, _)) => Err(format!(
            "{} still links to it, so nothing was deleted; run the import again with --undo, or `certkeeper remove --force {name}`",
            link.display()
        )),
        None => Ok(()),
    }
}

fn leads_into(link: &std::path::Path, state: &crate::state::StateDir) -> bool {
    std::fs::read_link(link).is_ok_and(|target| target.starts_with(state.certs()))
}

fn refuse_removal(Managed { name, standing, certificate }: &Managed) -> Option<String> {
    match (standing, certificate) {
        (Standing::Retired, _) => None,
        (Standing::Declared(_), Some(certificate)) => Some(format!(
            "{name} is still declared in {}, so nothing was deleted; take it out of the config first",
            certificate.file.display()
        )),
        _ => Some(format!(
            "{name} may still be declared in a config file that is set aside, so nothing was deleted; mend that file first"
        )),
    }
}

async fn account(shared: &Shared, issuer: &str, action: AccountAction) -> Outcome {
    let config = shared.roster().config.clone();
    let Some(settings) = config.issuers.get(issuer).and_then(|issuer| issuer.acme()) else {
        return Outcome::problem("the issuer is gone");
    };
    let client = shared.registry.acme(settings);
    let done = |line: &str| Outcome::from(Said::line(format!("{issuer}: {line}")));
    let outcome = match action {
        AccountAction::Show => client.show().await.map(|(account, fault)| {
            let problems =
                fault.iter().map(|fault| format!("{issuer}: the CA could not confirm the account: {fault}")).collect();
            Outcome { account: Some(account), problems, ..Outcome::default() }
        }),
        AccountAction::RotateKey => client.rotate_key().await.map(|()| done("the account has a new key")),
        AccountAction::Deactivate => {
            client.deactivate().await.map(|()| done("the account is deactivated; the next order makes a new one"))
        }
    };
    if action != AccountAction::Show {
        shared.registry.forget_accounts();
    }
    outcome.unwrap_or_else(|fault| Outcome::problem(format!("{issuer}: {fault}")))
}

async fn adopt(shared: &Shared, certificates: Vec<Adoption>, accounts: Vec<AdoptedAccount>) -> Said {
    let mut said = Said::default();
    for AdoptedAccount { directory, url, key_pem } in accounts {
        let (files, place) = (shared.cx.state.account(&directory, None), directory.clone());
        let adopt = move || {
            Ok(files.adopt(&account_key(key_pem.as_bytes())?, &Registration { directory, url, contact: None })?)
        };
        match shared.cx.disk(adopt).await {
            Ok(adopted) => said.lines.extend(adopted.then(|| format!("adopted the account at {place}"))),
            Err(error) => said.problems.push(format!("the account at {place}: {error}")),
        }
    }
    for adoption in certificates {
        let name = adoption.name.clone();
        match requests::adopt(&shared.cx, adoption).await {
            Ok(adopted) => said.lines.extend(adopted.then(|| format!("{name}: adopted"))),
            Err(error) => said.problems.push(format!("{name}: {error}")),
        }
    }
    said
}
