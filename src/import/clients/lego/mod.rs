//! lego 4 and 5: `certificates/NAME.{crt,key,json}`, and a folder for each account under `accounts/HOST_PORT/`.

mod config_file;
mod dns_challenge;
mod yaml;

use std::path::{Path, PathBuf};

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use serde_json::Value;

use self::config_file::{ConfigFile, Declared};
use super::{Client, disk};
use crate::config::Format;
use crate::import::issuers::authority;
use crate::import::link::original;
use crate::import::tree::{Bundle, Ca, Entry, Found, Layout, Note, Part, Server, Settings, Tree};
use crate::model::Problem;

/// What lego files an account under when it has no address.
const NO_EMAIL: &str = "noemail@example.com";
const DEFAULT_PFX_PASSWORD: &str = "changeit";

struct Storage {
    certificates: PathBuf,
    accounts: Vec<Registered>,
    config: Result<Option<ConfigFile>, Problem>,
}

/// An `account.json`.
struct Registered {
    folder: PathBuf,
    json: Value,
}

pub fn read(folder: &Path) -> Result<Tree, Problem> {
    let folder = Some(folder.join(".lego"))
        .filter(|inner| inner.is_dir() && !folder.join("certificates").is_dir())
        .unwrap_or(folder.into());
    let mut notes = Vec::new();
    let config = ConfigFile::find(&folder);
    notes.extend(config.as_ref().err().map(Note::action));
    let mut accounts = Vec::new();
    for host in disk::list(&folder.join("accounts")).unwrap_or_default() {
        let read = |folder: PathBuf| {
            Some(Registered {
                json: disk::json(&folder.join("account.json")).ok()?,
                folder,
            })
        };
        accounts.extend(
            disk::list(&host)
                .unwrap_or_default()
                .into_iter()
                .filter_map(read),
        );
    }
    let storage = Storage {
        certificates: folder.join("certificates"),
        accounts,
        config,
    };

    let stem = |path: &PathBuf| {
        let name = disk::name_of(path);
        let stem = name.strip_suffix(".json").or(name.strip_suffix(".crt"))?;
        (!stem.ends_with(".issuer") || path.with_extension("key").exists()).then(|| stem.to_owned())
    };
    let stems: std::collections::BTreeSet<_> = disk::list(&storage.certificates)?
        .iter()
        .filter_map(stem)
        .collect();
    let entries = stems.into_iter().map(|stem| storage.entry(stem)).collect();
    Ok(Tree {
        client: Client::Lego,
        folder,
        entries,
        notes,
    })
}

impl Storage {
    fn entry(&self, stem: String) -> Entry {
        let [crt, issuer, key] =
            ["crt", "issuer.crt", "key"].map(|ending| self.file(&stem, ending));
        // With `--no-bundle` it holds the leaf alone.
        let is_bundle =
            disk::text(&original(&crt)).map_or(true, |pem| pem.matches("-----BEGIN ").count() != 1);
        let choices: &[&[&Path]] = if is_bundle {
            &[&[&crt]]
        } else {
            &[&[&crt, &issuer], &[&crt]]
        };
        let found = disk::pair(&key, choices).and_then(|(pair_key, chain)| {
            let resource = disk::json(&self.file(&stem, "json"))?;
            let id = text(&resource["id"]).or(text(&resource["domain"])).unwrap_or(&stem);
            let names = disk::names(&chain, text(&resource["domains"][0]).unwrap_or(id))?;
            let mut settings = self.settings(&stem, &resource);
            let declared = self.config.iter().flatten().find_map(|config| config.certificate(id));
            settings.unsupported = self.config.as_ref().err().cloned().map(String::from);
            match &declared {
                Some(declared) => declared.read_into(&names, &mut settings),
                None => settings
                    .note("lego keeps no record of its command line; set `services` or `deploy_hook` for a hook there"),
            }
            self.read_bundles(&stem, declared.as_ref().and_then(Declared::pfx_password), &mut settings);
            for Bundle { path, .. } in &settings.bundles {
                settings
                    .notes
                    .push(crate::import::Note::new(format!("{} is renewed only with --link", path.display())));
            }
            let mut ca = self.ca(&resource, declared.as_ref().and_then(Declared::account_id))?;
            add_hook_variables(&stem, &ca, &mut settings);
            ca.eab = declared.and_then(|declared| declared.eab());
            Ok(Found { key: Some(pair_key), chain, names, ca, settings })
        });
        Entry {
            source: crt.clone(),
            files: vec![
                (
                    crt,
                    if is_bundle {
                        Part::Fullchain
                    } else {
                        Part::Cert
                    },
                ),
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
        settings
    }

    /// The files of `--pem` and `--pfx`.
    fn read_bundles(&self, stem: &str, password: Option<&str>, settings: &mut Settings) {
        let [pem, pfx] = ["pem", "pfx"].map(|ending| self.file(stem, ending));
        if pem.exists() {
            settings.bundles.push(Bundle {
                path: pem,
                format: Format::Combined,
                password: None,
            });
        }
        let Ok(bytes) = disk::bytes(&pfx) else { return };
        let password = password
            .map(Into::into)
            .or(disk::environment("LEGO_PFX_PASSWORD"));
        let password = password.unwrap_or_else(|| DEFAULT_PFX_PASSWORD.into());
        if KeyStore::from_pkcs12(&bytes, &password, Pkcs12ImportPolicy::Raw).is_ok() {
            // lego's default ciphers are the old ones, so its readers may know no others.
            settings.bundles.push(Bundle {
                path: pfx,
                format: Format::Pkcs12Legacy,
                password: Some(password),
            });
        } else {
            settings.missing.push(format!("the password of {} is unknown; add an output for it with format = \"pkcs12\", `password_file` and `adopt = true`", pfx.display()));
        }
    }

    /// A certificate's record names no account, so it is the one at the same CA.
    fn ca(&self, resource: &Value, account_id: Option<&str>) -> Result<Ca, Problem> {
        let url = text(&resource["certUrl"]).or(text(&resource["certStableUrl"]));
        let shared = |account: &Registered| {
            account.url().zip(url).map_or(0, |(a, b)| {
                a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
            })
        };
        let is_there = |account: &&Registered| match url {
            Some(url) => account.url().and_then(authority) == authority(url),
            None => self.accounts.len() == 1,
        };
        let account = self
            .accounts
            .iter()
            .filter(is_there)
            .rev()
            .max_by_key(|account| {
                (
                    account_id == Some(&disk::name_of(&account.folder)),
                    shared(account),
                    account.is_valid(),
                )
            });
        let server = match account.and_then(|account| text(&account.json["server"])) {
            Some(directory) => Server::Directory(directory.into()),
            None => Server::Near(
                url.or(account.and_then(Registered::url))
                    .ok_or("lego's record of it names no CA")?
                    .into(),
            ),
        };
        Ok(Ca {
            server,
            account: match account {
                Some(account) if account.is_valid() => {
                    disk::account(account.url(), &account.key_file())
                }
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

/// Those that lego's config file does not give.
fn add_hook_variables(stem: &str, ca: &Ca, settings: &mut Settings) {
    let exported = &mut settings.hooks.environment.exported;
    exported.push(("LEGO_HOOK_CERT_NAME_SANITIZED".into(), stem.into()));
    exported.extend(
        ca.contact
            .clone()
            .map(|email| ("LEGO_HOOK_ACCOUNT_EMAIL".into(), email)),
    );
    for Bundle { path, format, .. } in &settings.bundles {
        let name = if *format == Format::Combined {
            "LEGO_HOOK_CERT_PEM_PATH"
        } else {
            "LEGO_HOOK_CERT_PFX_PATH"
        };
        exported.push((name.into(), path.to_string_lossy().into_owned()));
    }
}

/// Of each pair of places, the first is lego 5's and the second lego 4's.
impl Registered {
    fn url(&self) -> Option<&str> {
        text(&self.json["registration"]["accountURL"]).or(text(&self.json["registration"]["uri"]))
    }

    fn is_valid(&self) -> bool {
        let registration = &self.json["registration"];
        text(&registration["status"])
            .or(text(&registration["body"]["status"]))
            .is_none_or(|status| status == "valid")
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
