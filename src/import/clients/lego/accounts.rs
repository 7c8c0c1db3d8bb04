//! lego's accounts, and which of them renews a certificate.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::json::text;
use crate::import::clients::disk;
use crate::import::issuers::{authority, common_prefix_length, no_ca_on_record};
use crate::import::tree::{Ca, Server};
use crate::model::Problem;

/// What lego files an account under when it has no address.
const NO_EMAIL: &str = "noemail@example.com";

/// The accounts that can be read, in the order of their folders' names.
pub struct Accounts(Vec<AccountFile>);

/// An `account.json`. Where a method looks in two places, the first is lego 5's and the second
/// lego 4's.
struct AccountFile {
    folder: PathBuf,
    json: Value,
}

impl Accounts {
    pub fn read(storage: &Path) -> Self {
        let mut accounts = Vec::new();
        for host in disk::list(&storage.join("accounts")).unwrap_or_default() {
            for folder in disk::list(&host).unwrap_or_default() {
                if let Ok(json) = disk::json(&folder.join("account.json")) {
                    accounts.push(AccountFile { folder, json });
                }
            }
        }
        Self(accounts)
    }

    /// `resource` is a certificate's record, and `account_id` the account that the config file
    /// gives it.
    pub fn ca_of(&self, resource: &Value, account_id: Option<&str>) -> Result<Ca, Problem> {
        let url = text(&resource["certUrl"]).or(text(&resource["certStableUrl"]));
        let file = self.choose(url, account_id);

        let server = if let Some(directory) = file.and_then(AccountFile::directory) {
            Server::Directory(directory.into())
        } else if let Some(url) = url.or(file.and_then(AccountFile::url)) {
            Server::Near(url.into())
        } else {
            return Err(no_ca_on_record());
        };
        let account = match file {
            Some(file) if file.is_valid() => disk::account(file.url(), &file.key_file()),
            _ => Err(Problem::new("lego's folder has no valid one at this CA")),
        };

        Ok(Ca {
            server,
            account,
            contact: file.and_then(AccountFile::email).map(String::from),
            ca_file: disk::trust_from("LEGO_CA_CERTIFICATES"),
            eab: None,
        })
    }

    /// A certificate's record names no account, so it is the one at the CA of its `url`.
    fn choose(&self, url: Option<&str>, account_id: Option<&str>) -> Option<&AccountFile> {
        let Some(url) = url else {
            return match self.0.as_slice() {
                [only] => Some(only),
                _ => None,
            };
        };

        let ca = authority(url);
        let at_ca = self
            .0
            .iter()
            .filter(|file| file.url().and_then(authority) == ca);
        // In reverse, since the last among equals wins.
        at_ca.rev().max_by_key(|file| {
            let is_named = account_id == Some(&disk::name_of(&file.folder));
            let likeness = common_prefix_length(file.url().unwrap_or_default(), url);
            (is_named, likeness, file.is_valid())
        })
    }
}

impl AccountFile {
    fn url(&self) -> Option<&str> {
        let registration = &self.json["registration"];
        text(&registration["accountURL"]).or(text(&registration["uri"]))
    }

    /// Only lego 5 records this.
    fn directory(&self) -> Option<&str> {
        text(&self.json["server"])
    }

    fn email(&self) -> Option<&str> {
        text(&self.json["email"]).filter(|email| *email != NO_EMAIL)
    }

    fn is_valid(&self) -> bool {
        let registration = &self.json["registration"];
        let status = text(&registration["status"]).or(text(&registration["body"]["status"]));
        status.is_none_or(|status| status == "valid")
    }

    fn key_file(&self) -> PathBuf {
        let name = format!("{}.key", disk::name_of(&self.folder));
        let beside = self.folder.join(&name);
        if beside.exists() {
            beside
        } else {
            self.folder.join("keys").join(name)
        }
    }
}
