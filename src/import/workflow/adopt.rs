//! Storing the imported pairs, and writing their config.

use std::collections::HashSet;

use super::accounts::adopted_account;
use super::take_over::{TakeOver, our_folder};
use crate::command::{Adoption, CommandError, Request};
use crate::config::Config;
use crate::daemon::owner::invocation::saving;
use crate::import::{ImportPlan, Imported, TreeEntry, link};
use crate::model::Problem;
use crate::pki::Key;

/// The pairs come first: a daemon would order for a certificate that is declared without one.
pub(super) async fn adopt_and_declare(take_over: &mut TakeOver<'_>) -> Result<(), CommandError> {
    let invocation = take_over.invocation;
    let base = take_over.base;

    let outcome = saving::begin(invocation, base, adopt_request(take_over)).await?;
    take_over.problems.extend(outcome.problems);
    leave_out_unadopted(&mut take_over.plan);

    let draft = &take_over.plan.draft;
    saving::register(invocation, draft.owners()).await?;
    saving::write(invocation, base, draft).await?;
    saving::reload(invocation).await
}

/// So that keys get their `group`, and `status` calls the certificates ok. Files that the old
/// client installs elsewhere wait for `--link`, the daemon or `renew`.
pub(super) async fn deliver(take_over: &TakeOver<'_>) -> Result<(), CommandError> {
    let options = take_over.options;
    let mut names = Vec::new();
    for (entry, imported) in take_over.imported() {
        let has_no_outputs = take_over
            .declared(imported)
            .is_some_and(|certificate| certificate.outputs.is_empty());
        if (imported.is_new && has_no_outputs)
            || (options.link && link::is_linked(entry))
            || (options.attach && imported.obstacles.is_empty())
        {
            names.push(imported.name.clone());
        }
    }

    if !names.is_empty() {
        // What it finds, such as an expired certificate, is no failure of the import.
        take_over.invocation.ask(Request::Deliver { names }).await?;
    }
    Ok(())
}

fn adopt_request(take_over: &TakeOver<'_>) -> Request {
    let plan = &take_over.plan;
    let certificates = take_over
        .imported()
        .filter_map(|(entry, imported)| adoption(&plan.config, entry, imported))
        .collect();
    let accounts = plan
        .accounts
        .iter()
        .map(|(directory, account)| adopted_account(directory, account))
        .collect();

    Request::Adopt {
        certificates,
        accounts,
    }
}

fn adoption(config: &Config, entry: &TreeEntry, imported: &Imported) -> Option<Adoption> {
    let found = entry.found.as_ref().ok()?;
    let certificate = config.certificates.get(&imported.name)?;
    let issuer = config.issuers.get(&imported.issuer)?;

    Some(Adoption {
        name: imported.name.clone(),
        key_pem: found.key.as_ref().map(Key::to_pem),
        chain_pem: found.chain.fullchain_pem(),
        issuer: imported.issuer.clone(),
        directory: imported.directory.clone(),
        // As it is declared, since an issuer's default profile must not cause an order.
        profile: certificate.request_to(issuer).profile,
    })
}

/// A new certificate whose pair is not in the state is not declared either.
fn leave_out_unadopted(plan: &mut ImportPlan) {
    let mut unwanted = HashSet::new();
    for outcome in &mut plan.outcomes {
        if let Ok(imported) = outcome
            && imported.is_new
            && let Err(cause) = check_adopted(&plan.config, imported)
        {
            unwanted.insert(imported.file.clone());
            *outcome = Err(cause.context("its pair could not be stored"));
        }
    }
    plan.draft
        .files
        .retain(|file| !unwanted.contains(&file.path));
}

fn check_adopted(config: &Config, imported: &Imported) -> Result<(), Problem> {
    let folder = our_folder(config, &imported.name);
    let has_no_key = config
        .certificates
        .get(&imported.name)
        .is_some_and(|certificate| certificate.csr.is_some());
    if has_no_key && folder.join("cert.pem").exists() {
        return Ok(());
    }

    link::current_pair(&folder)?;
    Ok(())
}
