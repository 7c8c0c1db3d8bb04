//! lego 4 and 5: `certificates/NAME.{crt,key,json}`, and a folder for each account under `accounts/HOST_PORT/`.

mod config_file;
mod yaml;

use std::path::{Path, PathBuf};

use serde_json::Value;

use self::config_file::ConfigFile;
use super::{Client, disk};
use crate::import::issuers::authority;
use crate::import::link::original;
use crate::import::toml_text;
use crate::import::tree::{Ca, Entry, Found, Layout, Note, Part, Server, Settings, Tree};

/// What lego files an account under when it has no address.
const NO_EMAIL: &str = "noemail@example.com";

struct Storage {
    certificates: PathBuf,
    accounts: Vec<Registered>,
    config: Option<ConfigFile>,
}

/// An `account.json`.
struct Registered {
    folder: PathBuf,
    json: Value,
}

pub fn read(folder: &Path) -> Result<Tree, String> {
    let folder = Some(folder.join(".lego"))
        .filter(|inner| inner.is_dir() && !folder.join("certificates").is_dir())
        .unwrap_or(folder.into());
    let mut notes = Vec::new();
    let config = ConfigFile::find(&folder).inspect_err(|error| notes.push(Note::action(error))).unwrap_or_default();
    let mut accounts = Vec::new();
    for host in disk::list(&folder.join("accounts")).unwrap_or_default() {
        let read = |folder: PathBuf| Some(Registered { json: disk::json(&folder.join("account.json")).ok()?, folder });
        accounts.extend(disk::list(&host).unwrap_or_default().into_iter().filter_map(read));
    }
    let storage = Storage { certificates: folder.join("certificates"), accounts, config };

    let stem = |path: &PathBuf| {
        let name = disk::name_of(path);
        let stem = name.strip_suffix(".json").or(name.strip_suffix(".crt"))?;
        (!stem.ends_with(".issuer") || path.with_extension("key").exists()).then(|| stem.to_owned())
    };
    let stems: std::collections::BTreeSet<_> = disk::list(&storage.certificates)?.iter().filter_map(stem).collect();
    let entries = stems.into_iter().map(|stem| storage.entry(stem)).collect();
    Ok(Tree { client: Client::Lego, folder, entries, notes })
}

impl Storage {
    fn entry(&self, stem: String) -> Entry {
        let [crt, issuer, key] = ["crt", "issuer.crt", "key"].map(|ending| self.file(&stem, ending));
        // With `--no-bundle` it holds the leaf alone.
        let is_bundle = disk::text(&original(&crt)).map_or(true, |pem| pem.matches("-----BEGIN ").count() != 1);
        let choices: &[&[&Path]] = if is_bundle { &[&[&crt]] } else { &[&[&crt, &issuer], &[&crt]] };
        let found = disk::pair(&key, choices).and_then(|(pair_key, chain)| {
            let resource = disk::json(&self.file(&stem, "json"))?;
            let id = text(&resource["id"]).or(text(&resource["domain"])).unwrap_or(&stem);
            let names = disk::names(&chain, text(&resource["domains"][0]).unwrap_or(id))?;
            let mut settings = self.settings(&stem, &resource);
            let declared = self.config.as_ref().and_then(|config| config.certificate(id));
            match &declared {
                Some(declared) => declared.read_into(&names, &mut settings),
                None => {
                    settings.unproved =
                        Some("lego keeps no record of the challenge or hooks on its command line".into())
                }
            }
            let mut ca = self.ca(&resource, declared.as_ref().and_then(|declared| declared.account_id()))?;
            ca.eab = declared.and_then(|declared| declared.eab());
            Ok(Found { key: pair_key, chain, names, ca, settings })
        });
        Entry {
            source: crt.clone(),
            files: vec![
                (crt, if is_bundle { Part::Fullchain } else { Part::Cert }),
                (issuer, Part::Chain),
                (key, Part::Key),
            ],
            layout: Layout::InPlace { settings: None },
            wanted_name: stem.clone(),
            label: stem,
            found,
        }
    }

    fn settings(&self, stem: &str, resource: &Value) -> Settings {
        let mut settings = Settings {
            profile: text(&resource["profile"]).map(Into::into),
            preferred_chain: text(&resource["preferredChain"]).map(Into::into),
            ..Settings::default()
        };
        disk::key_readers(&self.file(stem, "key"), &mut settings);
        let mut outputs = Vec::new();
        for (ending, format) in [("pem", "combined"), ("pfx", "pkcs12")] {
            let path = self.file(stem, ending);
            if let Some(shown) = toml_text::path(&path).ok().filter(|_| path.exists()) {
                settings.warn(format!("{shown} is not kept up to date, even with --link; if a server reads it, uncomment the `output` line"));
                let path = toml::Value::from(shown);
                outputs.push(format!("{{ path = {path}, format = \"{format}\", adopt = true }}"));
            }
        }
        if !outputs.is_empty() {
            settings.suggestions.push(format!("output = [{}]", outputs.join(", ")));
        }
        settings
    }

    /// A certificate's record names no account, so it is the one at the same CA.
    fn ca(&self, resource: &Value, account_id: Option<&str>) -> Result<Ca, String> {
        let url = text(&resource["certUrl"]).or(text(&resource["certStableUrl"]));
        let shared = |account: &Registered| {
            account.url().zip(url).map_or(0, |(a, b)| a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count())
        };
        let is_there = |account: &&Registered| match url {
            Some(url) => account.url().and_then(authority) == authority(url),
            None => self.accounts.len() == 1,
        };
        let account = self.accounts.iter().filter(is_there).rev().max_by_key(|account| {
            (account_id == Some(&disk::name_of(&account.folder)), shared(account), account.is_valid())
        });
        let server = match account.and_then(|account| text(&account.json["server"])) {
            Some(directory) => Server::Directory(directory.into()),
            None => {
                Server::Near(url.or(account.and_then(Registered::url)).ok_or("lego's record of it names no CA")?.into())
            }
        };
        Ok(Ca {
            server,
            account: match account {
                Some(account) if account.is_valid() => disk::account(account.url(), &account.key_file()),
                _ => Err("lego's folder has no valid one at this CA".into()),
            },
            contact: account
                .and_then(|account| text(&account.json["email"]))
                .filter(|email| *email != NO_EMAIL)
                .map(Into::into),
            ca_file: disk::trust_from("LEGO_CA_CERTIFICATES"),
            eab: None,
        })
    }

    fn file(&self, stem: &str, ending: &str) -> PathBuf {
        self.certificates.join(format!("{stem}.{ending}"))
    }
}

/// Of each pair of places, the first is lego 5's and the second lego 4's.
impl Registered {
    fn url(&self) -> Option<&str> {
        text(&self.json["registration"]["accountURL"]).or(text(&self.json["registration"]["uri"]))
    }

    fn is_valid(&self) -> bool {
        let registration = &self.json["registration"];
        text(&registration["status"]).or(text(&registration["body"]["status"])).is_none_or(|status| status == "valid")
    }

    fn key_file(&self) -> PathBuf {
        let name = format!("{}.key", disk::name_of(&self.folder));
        Some(self.folder.join(&name))
            .filter(|path| path.exists())
            .unwrap_or_else(|| self.folder.join("keys").join(name))
    }
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}
