//! Which accounts are adopted. certkeeper has one for each directory, and never replaces it.

use std::collections::BTreeMap;

use super::Imported;
use crate::config::{Config, well_known};
use crate::import::tree::{Account, Note, Tree};
use crate::pki::Key;
use crate::state::StateDir;

/// Tells each new certificate whose account changes.
pub fn choose(tree: &Tree, config: &Config, outcomes: &mut [Result<Imported, String>]) -> BTreeMap<String, Account> {
    let state = StateDir::new(&config.state_dir);
    let mut adopted: BTreeMap<String, Account> = BTreeMap::new();
    for (entry, outcome) in tree.entries.iter().zip(outcomes) {
        let (Ok(found), Ok(imported)) = (&entry.found, outcome) else { continue };
        let issuer = config.issuers.get(&imported.issuer).and_then(|issuer| issuer.acme());
        let Some(issuer) = issuer.filter(|issuer| issuer.endpoint.directory == imported.directory) else { continue };
        let files = state.account_for(&issuer.endpoint);
        let ours: Option<Key> =
            files.key().ok().flatten().or_else(|| Some(adopted.get(&imported.directory)?.key.clone()));
        let reason = match (&found.ca.account, &ours) {
            (Err(reason), _) => reason.as_str(),
            (Ok(account), Some(ours)) if ours.pkcs8_der() != account.key.pkcs8_der() => {
                "certkeeper has another at this CA"
            }
            (Ok(_), None) if files.is_given() => "the issuer has an `account_key_file`",
            (Ok(account), _) => {
                adopted.entry(imported.directory.clone()).or_insert_with(|| account.clone());
                continue;
            }
        };
        if !imported.is_new {
            continue;
        }
        let name = &imported.issuer;
        imported.notes.push(Note::new(format!(
            "the account is not adopted ({reason}); a CAA record with `accounturi` must change to the URL from `certkeeper account show {name}`"
        )));
        if ours.is_none()
            && issuer.eab.is_none()
            && well_known::by_directory(&imported.directory).is_some_and(|ca| ca.needs_eab)
        {
            imported.notes.push(Note::action(format!("a new account at this CA needs an `eab` in [issuer.{name}]")));
        }
    }
    adopted
}
