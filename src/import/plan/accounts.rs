//! Which accounts are adopted, and which can be taken. certkeeper has one account for each
//! directory, and never replaces it.

use std::collections::BTreeMap;

use super::planner::{AccountFate, Imported};
use crate::config::Config;
use crate::import::tree::{Account, Note, Tree};
use crate::model::{KeyType, Problem};
use crate::store::files::StateDir;

/// Sets the fate of each entry's account. Returns those to adopt as they are, by directory.
pub fn choose(
    tree: &Tree,
    config: &Config,
    outcomes: &mut [Result<Imported, Problem>],
) -> BTreeMap<String, Account> {
    let state = StateDir::new(&config.state_dir);
    let mut adopted = BTreeMap::new();
    // By directory, the URL of certkeeper's account: the one that it has, else the first found.
    let mut our_urls: BTreeMap<String, Option<String>> = BTreeMap::new();

    for (entry, outcome) in tree.entries.iter().zip(outcomes) {
        let (Ok(found), Ok(imported)) = (&entry.found, outcome) else {
            continue;
        };
        let issuer = config.issuers.get(&imported.issuer);
        let Some(issuer) = issuer.and_then(|issuer| issuer.acme()) else {
            continue;
        };
        if issuer.endpoint.directory != imported.directory {
            continue;
        }

        let files = state.account_for(&issuer.endpoint);
        let registered_url = || {
            let key = files.key().ok()??;
            Some(files.registration(&key).ok()??.url)
        };
        let our_url = our_urls
            .entry(imported.directory.clone())
            .or_insert_with(registered_url);

        imported.account = match &found.ca.account {
            Err(problem) => AccountFate::Left(problem.clone()),
            Ok(_) if files.is_external() => {
                AccountFate::Left(Problem::new("the issuer has an `account_key_file`"))
            }
            Ok(account) => {
                let our_url = our_url.get_or_insert_with(|| account.url.clone());
                if *our_url != account.url {
                    AccountFate::Left(Problem::new("certkeeper has another at this CA"))
                } else if account.key.key_type() == Some(KeyType::EcdsaP256) {
                    adopted
                        .entry(imported.directory.clone())
                        .or_insert_with(|| account.clone());
                    AccountFate::Shared
                } else if registered_url().is_some() {
                    // An earlier import has taken it.
                    AccountFate::Shared
                } else {
                    AccountFate::Takeable
                }
            }
        };
        note_left_account(imported);
    }
    adopted
}

fn note_left_account(imported: &mut Imported) {
    if imported.is_new
        && let AccountFate::Left(reason) = &imported.account
    {
        imported.notes.push(Note::new(format!(
            "the account is not adopted ({reason}); a CAA record with `accounturi` must change to \
             the URL from `certkeeper account show {}`",
            imported.issuer
        )));
    }
}
