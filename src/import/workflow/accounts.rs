//! The old client's accounts whose key certkeeper cannot use. Such an account can only be moved to
//! a key of ours, after which the old client cannot use it.

use std::collections::BTreeMap;

use super::take_over::{Obstacles, TakeOver};
use crate::command::{AdoptedAccount, CommandError, Request, Transfer};
use crate::config::{AcmeIssuer, Config, well_known};
use crate::import::{Account, AccountFate, Imported, TreeEntry};
use crate::model::Problem;
use crate::model::text::some_of;
use crate::store::files::StateDir;

/// An account that `--take-account` would move.
struct Takeable {
    issuer: String,
    account: AdoptedAccount,
}

/// Moves them with `--take-account`, and says how to without.
pub(super) async fn take(take_over: &mut TakeOver<'_>) -> Result<(), CommandError> {
    for (directory, takeable) in takeable_by_directory(take_over) {
        if !try_to_take(take_over, takeable).await? {
            continue;
        }
        for imported in take_over.plan.outcomes.iter_mut().flatten() {
            if imported.directory == directory && imported.account == AccountFate::Takeable {
                imported.account = AccountFate::Shared;
            }
        }
    }
    Ok(())
}

/// Finds the certificates whose CA would refuse a new account, or whose account was asked for and
/// did not come along.
pub(super) fn check(take_over: &mut TakeOver<'_>) {
    let mut obstacles = Obstacles::new();
    for (_, imported) in take_over.imported() {
        if let Some(obstacle) = obstacle(take_over, imported) {
            obstacles.push((imported.name.clone(), obstacle));
        }
    }
    take_over.add_obstacles(obstacles);
}

pub(super) fn account_of(entry: &TreeEntry) -> Option<&Account> {
    entry.found.as_ref().ok()?.ca.account.as_ref().ok()
}

pub(super) fn adopted_account(directory: &str, account: &Account) -> AdoptedAccount {
    AdoptedAccount {
        directory: directory.into(),
        url: account.url.clone(),
        key_pem: account.key.to_pem(),
    }
}

/// certkeeper has one account at each CA, so only the first can be taken.
fn takeable_by_directory(take_over: &TakeOver<'_>) -> BTreeMap<String, Takeable> {
    let mut takeable = BTreeMap::new();
    for (entry, imported) in take_over.imported() {
        if imported.account == AccountFate::Takeable
            && let Some(account) = account_of(entry)
        {
            takeable
                .entry(imported.directory.clone())
                .or_insert_with(|| Takeable {
                    issuer: imported.issuer.clone(),
                    account: adopted_account(&imported.directory, account),
                });
        }
    }
    takeable
}

/// Says whether it was taken or, in a dry run, would be.
async fn try_to_take(
    take_over: &mut TakeOver<'_>,
    takeable: Takeable,
) -> Result<bool, CommandError> {
    let client = take_over.tree.client;
    let url = &takeable.account.url;
    if !take_over.options.take_account {
        let command = take_over.command_line("--take-account");
        take_over.lines.push(format!(
            "The account {url} stays with {client}, since certkeeper cannot use its key. If a CAA \
             record with `accounturi`, a raised rate limit or an EAB depends on it, run this \
             before the first renewal: {command}"
        ));
        return Ok(false);
    }

    let staying = staying_with_old_client(take_over, url);
    if !staying.is_empty() {
        let staying = some_of(staying, 10);
        take_over.problems.push(Problem::new(format!(
            "the account {url} was not taken: {client} needs it for {staying}"
        )));
        return Ok(false);
    }

    if take_over.options.dry_run {
        take_over
            .lines
            .push(format!("Would take the account {url}"));
        return Ok(true);
    }

    let request = Request::TransferAccount {
        issuer: takeable.issuer,
        account: takeable.account,
        direction: Transfer::TakeOver,
    };
    let outcome = take_over.invocation.ask(request).await?;
    let is_taken = outcome.problems.is_empty();
    take_over.lines.extend(outcome.lines);
    take_over.problems.extend(outcome.problems);
    Ok(is_taken)
}

/// The labels of this account's certificates that certkeeper cannot renew.
fn staying_with_old_client(take_over: &TakeOver<'_>, url: &str) -> Vec<String> {
    let mut labels = Vec::new();
    for (entry, outcome) in take_over.entries() {
        let uses_account = account_of(entry).is_some_and(|account| account.url == url);
        let is_renewable = outcome
            .as_ref()
            .is_ok_and(|imported| imported.obstacles.is_empty());
        if uses_account && !is_renewable {
            labels.push(entry.label.clone());
        }
    }
    labels
}

fn obstacle(take_over: &TakeOver<'_>, imported: &Imported) -> Option<Problem> {
    if imported.account == AccountFate::Shared {
        return None;
    }
    let config = &take_over.plan.config;
    let issuer = config.issuers.get(&imported.issuer)?.acme()?;
    let is_takeable = imported.account == AccountFate::Takeable;

    if is_takeable && take_over.options.take_account {
        return Some(Problem::new("its account was not taken").with_fix("see the error below"));
    }
    if !lacks_eab(issuer, &imported.directory) || has_account(config, issuer) {
        return None;
    }

    let mut what = format!(
        "a new account at this CA needs an `eab` in [issuer.{}]",
        imported.issuer
    );
    if is_takeable {
        what += ", or import with --take-account";
    }
    Some(Problem::new(what))
}

fn lacks_eab(issuer: &AcmeIssuer, directory: &str) -> bool {
    issuer.eab.is_none() && well_known::by_directory(directory).is_some_and(|ca| ca.needs_eab)
}

fn has_account(config: &Config, issuer: &AcmeIssuer) -> bool {
    let files = StateDir::new(&config.state_dir).account_for(&issuer.endpoint);
    files.key().is_ok_and(|key| key.is_some())
}
