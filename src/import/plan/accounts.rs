//! Which accounts are adopted, and which can be taken. certkeeper has one for each directory, and never replaces it.

use std::collections::BTreeMap;

use super::Imported;
use crate::config::Config;
use crate::import::tree::{Account, Note, Tree};
use crate::model::{KeyType, Problem};
use crate::store::files::StateDir;

/// What becomes of the account that ordered a certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AccountFate {
    /// It is certkeeper's too, or will be.
    #[default]
    Shared,
    /// Its key is of a kind that certkeeper cannot use, so only a key change at the CA moves it.
    Takeable,
    /// With the reason.
    Left(String),
}

/// The accounts to adopt as they are, by directory.
pub fn choose(
    tree: &Tree,
    config: &Config,
    outcomes: &mut [Result<Imported, Problem>],
) -> BTreeMap<String, Account> {
    let state = StateDir::new(&config.state_dir);
    let (mut adopted, mut chosen) = (BTreeMap::new(), BTreeMap::new());
    for (entry, outcome) in tree.entries.iter().zip(outcomes) {
        let (Ok(found), Ok(imported)) = (&entry.found, outcome) else {
            continue;
        };
        let issuer = config
            .issuers
            .get(&imported.issuer)
            .and_then(|issuer| issuer.acme());
        let Some(issuer) = issuer.filter(|issuer| issuer.endpoint.directory == imported.directory)
        else {
            continue;
        };
        let files = state.account_for(&issuer.endpoint);
        let ours: &mut Option<String> =
            chosen.entry(imported.directory.clone()).or_insert_with(|| {
                let key = files.key().ok().flatten()?;
                Some(files.registration(&key).ok().flatten()?.url)
            });
        imported.account = match &found.ca.account {
            Err(reason) => AccountFate::Left(reason.clone().to_string()),
            Ok(_) if files.is_external() => {
                AccountFate::Left("the issuer has an `account_key_file`".into())
            }
            Ok(account) if *ours.get_or_insert_with(|| account.url.clone()) != account.url => {
                AccountFate::Left("certkeeper has another at this CA".into())
            }
            Ok(account) if account.key.key_type() == Some(KeyType::EcdsaP256) => {
                adopted
                    .entry(imported.directory.clone())
                    .or_insert_with(|| account.clone());
                AccountFate::Shared
            }
            Ok(_)
                if files
                    .key()
                    .ok()
                    .flatten()
                    .is_some_and(|key| matches!(files.registration(&key), Ok(Some(_)))) =>
            {
                AccountFate::Shared
            }
            Ok(_) => AccountFate::Takeable,
        };
        if let (AccountFate::Left(reason), true) = (&imported.account, imported.is_new) {
            imported.notes.push(Note::new(format!("the account is not adopted ({reason}); a CAA record with `accounturi` must change to the URL from `certkeeper account show {}`", imported.issuer)));
        }
    }
    adopted
}
