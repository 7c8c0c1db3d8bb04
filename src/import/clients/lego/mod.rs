//! lego 4 and 5: `certificates/NAME.{crt,key,json}`, and a folder for each account under
//! `accounts/HOST_PORT/`.

mod accounts;
mod challenge;
mod config_file;
mod dns_challenge;
mod json;
mod yaml;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use p12_keystore::{KeyStore, Pkcs12ImportPolicy};

use self::accounts::Accounts;
use self::config_file::{ConfigFile, Declared};
use self::json::text;
use super::disk::{self, PairFiles};
use crate::config::Format;
use crate::import::link::original;
use crate::import::tree::{
    Bundle, Ca, Client, FoundCertificate, Layout, Note, Part, Settings, Tree, TreeEntry,
};
use crate::model::Problem;
use crate::pki::{Chain, Key};

/// What lego uses unless it is given another.
const DEFAULT_PFX_PASSWORD: &str = "changeit";

/// lego's folder, with what its certificates share.
struct Storage {
    certificates: PathBuf,
    accounts: Accounts,
    config: Result<Option<ConfigFile>, Problem>,
}

pub fn read(given: &Path) -> Result<Tree, Problem> {
    // The operator may give the folder in which lego is run.
    let folder = if given.join(".lego").is_dir() && !given.join("certificates").is_dir() {
        given.join(".lego")
    } else {
        given.to_owned()
    };
    let storage = Storage {
        certificates: folder.join("certificates"),
        accounts: Accounts::read(&folder),
        config: ConfigFile::find(&folder),
    };

    let mut notes = Vec::new();
    if let Err(problem) = &storage.config {
        notes.push(Note::action(problem.to_string()));
    }

    let files = disk::list(&storage.certificates)?;
    let stems: BTreeSet<_> = files.iter().filter_map(|path| stem_of(path)).collect();
    let entries = stems.into_iter().map(|stem| storage.entry(stem)).collect();
    Ok(Tree {
        client: Client::Lego,
        folder,
        entries,
        notes,
    })
}

/// The `NAME` of a certificate's `NAME.json` or `NAME.crt`.
fn stem_of(path: &Path) -> Option<String> {
    let name = disk::name_of(path);
    let stem = name.strip_suffix(".json").or(name.strip_suffix(".crt"))?;
    // `NAME.issuer.crt` is the chain of `NAME`, unless it has a key of its own.
    if stem.ends_with(".issuer") && !path.with_extension("key").exists() {
        return None;
    }
    Some(stem.to_owned())
}

impl Storage {
    fn entry(&self, stem: String) -> TreeEntry {
        let crt = self.file(&stem, "crt");
        let issuer = self.file(&stem, "issuer.crt");
        let key = self.file(&stem, "key");

        let crt_part = part_in(&crt);
        let pair = if crt_part == Part::Fullchain {
            PairFiles {
                key: &key,
                chain: &[&crt],
                fallback_chain: None,
            }
            .read()
        } else {
            PairFiles {
                key: &key,
                chain: &[&crt, &issuer],
                fallback_chain: Some(&[&crt]),
            }
            .read()
        };
        let found = pair.and_then(|(key, chain)| self.certificate(&stem, key, chain));

        TreeEntry {
            source: crt.clone(),
            files: vec![(crt, crt_part), (issuer, Part::Chain), (key, Part::Key)],
            layout: Layout::InPlace { settings: None },
            wanted_name: stem.clone(),
            label: stem,
            found,
        }
    }

    fn certificate(&self, stem: &str, key: Key, chain: Chain) -> Result<FoundCertificate, Problem> {
        let resource = disk::json(&self.file(stem, "json"))?;
        let id = text(&resource["id"])
            .or(text(&resource["domain"]))
            .unwrap_or(stem);
        let names = disk::names(&chain, text(&resource["domains"][0]).unwrap_or(id))?;

        let mut settings = Settings {
            profile: text(&resource["profile"]).map(String::from),
            preferred_chain: text(&resource["preferredChain"]).map(String::from),
            unsupported: self.config.as_ref().err().cloned(),
            ..Settings::default()
        };
        disk::carry_key_readers(&self.file(stem, "key"), &mut settings);

        let declared = match &self.config {
            Ok(Some(config)) => config.certificate(id),
            _ => None,
        };
        let declared = declared.as_ref();
        match declared {
            Some(declared) => declared.read_into(&names, &mut settings),
            None => settings.note(
                "lego keeps no record of its command line; set `services` or `deploy_hook` for a \
                 hook there",
            ),
        }

        self.read_bundles(
            stem,
            declared.and_then(Declared::pfx_password),
            &mut settings,
        );
        let mut ca = self
            .accounts
            .ca_of(&resource, declared.and_then(Declared::account_id))?;
        ca.eab = declared.and_then(Declared::eab);
        add_hook_variables(stem, &ca, &mut settings);
        Ok(FoundCertificate {
            key: Some(key),
            chain,
            names,
            ca,
            settings,
        })
    }

    /// The files of `--pem` and `--pfx`.
    fn read_bundles(&self, stem: &str, pfx_password: Option<&str>, settings: &mut Settings) {
        let path = self.file(stem, "pem");
        if path.exists() {
            add_bundle(
                Bundle {
                    path,
                    format: Format::Combined,
                    password: None,
                },
                settings,
            );
        }

        let path = self.file(stem, "pfx");
        let Ok(bytes) = disk::bytes(&path) else {
            return;
        };
        let password = pfx_password
            .map(String::from)
            .or_else(|| disk::environment("LEGO_PFX_PASSWORD"))
            .unwrap_or_else(|| DEFAULT_PFX_PASSWORD.into());
        if KeyStore::from_pkcs12(&bytes, &password, Pkcs12ImportPolicy::Raw).is_err() {
            settings.missing.push(format!(
                "the password of {} is unknown; add an output for it with format = \"pkcs12\", \
                 `password_file` and `adopt = true`",
                path.display()
            ));
            return;
        }

        // lego's default ciphers are the old ones, so its readers may know no others.
        add_bundle(
            Bundle {
                path,
                format: Format::Pkcs12Legacy,
                password: Some(password),
            },
            settings,
        );
    }

    fn file(&self, stem: &str, extension: &str) -> PathBuf {
        self.certificates.join(format!("{stem}.{extension}"))
    }
}

/// What a `NAME.crt` holds: the whole chain, or with `--no-bundle` the leaf alone.
fn part_in(crt: &Path) -> Part {
    match disk::text(&original(crt)) {
        Ok(pem) if pem.matches("-----BEGIN ").count() == 1 => Part::Cert,
        _ => Part::Fullchain,
    }
}

fn add_bundle(bundle: Bundle, settings: &mut Settings) {
    settings.note(format!(
        "{} is renewed only with --link",
        bundle.path.display()
    ));
    settings.bundles.push(bundle);
}

/// Adds the variables that do not come from lego's config file.
fn add_hook_variables(stem: &str, ca: &Ca, settings: &mut Settings) {
    let exported = &mut settings.hooks.environment.exported;
    exported.push(("LEGO_HOOK_CERT_NAME_SANITIZED".into(), stem.into()));
    if let Some(email) = &ca.contact {
        exported.push(("LEGO_HOOK_ACCOUNT_EMAIL".into(), email.clone()));
    }

    for bundle in &settings.bundles {
        let name = match bundle.format {
            Format::Combined => "LEGO_HOOK_CERT_PEM_PATH",
            _ => "LEGO_HOOK_CERT_PFX_PATH",
        };
        exported.push((name.into(), bundle.path.to_string_lossy().into_owned()));
    }
}
