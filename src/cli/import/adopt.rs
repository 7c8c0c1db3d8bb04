//! Stores the imported pairs and writes their config.

use std::collections::HashSet;

use super::{folder, imported, saving, sendable};
use crate::cli::{CliError, Invocation};
use crate::command::{Adoption, Request};
use crate::config::draft::Base;
use crate::import::{Entry, Imported, Plan, Tree, link};
use crate::model::Problem;

/// Returns what could not be done.
pub async fn save(
    tree: &Tree,
    plan: &mut Plan,
    base: &Base,
    invocation: &Invocation,
) -> Result<Vec<String>, CliError> {
    // The pairs come first: a daemon would order for a certificate that it sees declared without one.
    let problems = saving::begin(adoption(tree, plan), base, invocation)
        .await?
        .problems;
    leave_out_unadopted(plan);
    saving::register(plan.draft.owners(), Vec::new(), invocation).await?;
    saving::write(&plan.draft, base, invocation).await?;
    saving::reload(invocation).await?;
    Ok(problems)
}

fn adoption(tree: &Tree, plan: &Plan) -> Request {
    let certificate = |(entry, imported): (&Entry, &Imported)| {
        let found = entry.found.as_ref().ok()?;
        // As it is declared, since an issuer's default profile must not cause an order.
        let declared = plan
            .config
            .certificates
            .get(&imported.name)?
            .request_to(plan.config.issuers.get(&imported.issuer)?);
        Some(Adoption {
            name: imported.name.clone(),
            key_pem: found
                .key
                .as_ref()
                .map(crate::pki::Key::to_pem)
                .unwrap_or_default(),
            chain_pem: found.chain.fullchain_pem(),
            issuer: imported.issuer.clone(),
            directory: imported.directory.clone(),
            profile: declared.profile,
        })
    };
    Request::Adopt {
        certificates: imported(tree, plan).filter_map(certificate).collect(),
        accounts: plan
            .accounts
            .iter()
            .map(|(directory, account)| sendable(directory, account))
            .collect(),
    }
}

fn leave_out_unadopted(plan: &mut Plan) {
    let mut unwanted = HashSet::new();
    for outcome in &mut plan.outcomes {
        let Some(imported) = outcome.as_ref().ok().filter(|imported| imported.is_new) else {
            continue;
        };
        let ours = folder(&plan.config, imported);
        let is_keyless = plan
            .config
            .certificates
            .get(&imported.name)
            .is_some_and(|it| it.csr.is_some())
            && ours.join("cert.pem").exists();
        if let Some(reason) = link::current_pair(&ours).err().filter(|_| !is_keyless) {
            unwanted.insert(imported.file.clone());
            *outcome = Err(Problem::from(format!(
                "its pair could not be stored: {reason}"
            )));
        }
    }
    plan.draft
        .files
        .retain(|file| !unwanted.contains(&file.path));
}
