//! acme.sh: a folder for each certificate, `account.conf` for what they share, and the accounts under `ca/`.

mod conf;
mod hooks;
mod script;
mod validation;

use std::path::{Path, PathBuf};

use http::Uri;

use self::conf::Conf;
use super::{Client, disk};
use crate::config::Format;
use crate::config::shell_variables::Variables;
use crate::import::link::kept;
use crate::import::tree::{Bundle, Ca, Entry, Found, Layout, Note, Part, Server, Settings, Tree};
use crate::model::Problem;
use crate::model::text::one_line;

/// Settings with no counterpart, and what to say.
#[rustfmt::skip]
const NOT_CARRIED: [(&str, &str); 9] = [
    ("Le_RenewalDays", "`--days` is not carried over; to renew sooner than the CA suggests, set `renew_before`"),
    ("Le_OCSP_Staple", "`--ocsp-must-staple` is not carried over"),
    ("Le_Valid_From", "`--valid-from` is not carried over; the CA sets the start"),
    ("Le_Valid_To", "`--valid-to` is not carried over; the CA, or a `profile`, sets the lifetime"),
    ("Le_ExtKeyUse", "`--extended-key-usage` is not carried over; the CA, or a `profile`, sets it"),
    ("Le_LocalAddress", "`--local-address` is not carried over; `listen` under [http01] does the same"),
    ("Le_Listen_V4", "`--listen-v4` is not carried over; `listen` under [http01] does the same"),
    ("Le_Listen_V6", "`--listen-v6` is not carried over; `listen` under [http01] does the same"),
    ("NO_ARI", "NO_ARI is not carried over: certkeeper follows the CA's renewal window"),
];

/// Settings of the connection to the CA, and the issuer's key that replaces each.
const CONNECTION: [(&str, &str); 4] = [
    ("HTTPS_INSECURE", "ca_file"),
    ("CA_PATH", "ca_file"),
    ("HTTPS_PROXY", "proxy"),
    ("https_proxy", "proxy"),
];

struct Home<'a> {
    folder: &'a Path,
    shared: Variables,
}

pub fn read(folder: &Path) -> Result<Tree, Problem> {
    let mut notes = Vec::new();
    let shared = folder.join("account.conf");
    let shared = if shared.exists() {
        disk::variables(&shared)
    } else {
        Ok(Variables::default())
    };
    let home = Home {
        folder,
        shared: shared
            .inspect_err(|error| notes.push(Note::action(error)))
            .unwrap_or_default(),
    };
    if home.shared.get("NOTIFY_HOOK").is_some() {
        notes.push(Note::action(
            "acme.sh's notifications are not carried over; set up [alert] in the main config",
        ));
    }
    for (name, key) in CONNECTION
        .into_iter()
        .filter(|(name, _)| home.shared.get(name).is_some_and(|it| it != "0"))
    {
        notes.push(Note::action(format!(
            "{name} in account.conf is not carried over; set the issuer's `{key}`"
        )));
    }

    let mut entries = home.entries_in(folder)?;
    let elsewhere = home
        .shared
        .get("CERT_HOME")
        .and_then(|path| folder.join(path).canonicalize().ok());
    if let Some(elsewhere) = elsewhere.filter(|path| path != folder) {
        notes.extend(entries.iter().map(|entry| {
            let path = entry.source.display();
            Note::new(format!("{path} is not imported: it is outside CERT_HOME, so acme.sh did not renew it either"))
        }));
        entries = home.entries_in(&elsewhere)?;
    }
    Ok(Tree {
        client: Client::AcmeSh,
        folder: folder.into(),
        entries,
        notes,
    })
}

impl Home<'_> {
    fn entries_in(&self, certificates: &Path) -> Result<Vec<Entry>, Problem> {
        Ok(disk::list(certificates)?
            .into_iter()
            .filter_map(|folder| self.entry(folder))
            .collect())
    }

    fn entry(&self, folder: PathBuf) -> Option<Entry> {
        let label = disk::name_of(&folder);
        let domain = label.strip_suffix("_ecc").unwrap_or(&label);
        let settings = folder.join(format!("{domain}.conf"));
        // `acme.sh --remove` renames this file, and so does `--link`.
        let readable = [settings.clone(), kept(&settings)]
            .into_iter()
            .find(|path| path.exists())?;
        let paths = [
            format!("{domain}.cer"),
            "ca.cer".into(),
            "fullchain.cer".into(),
            format!("{domain}.key"),
        ]
        .map(|name| folder.join(name));
        let found = self.certificate(domain, &readable, &paths);
        let has_twin = folder
            .with_file_name(domain)
            .join(format!("{domain}.key"))
            .symlink_metadata()
            .is_ok();
        Some(Entry {
            wanted_name: if has_twin {
                label.clone()
            } else {
                domain.into()
            },
            files: paths
                .into_iter()
                .zip([Part::Cert, Part::Chain, Part::Fullchain, Part::Key])
                .collect(),
            layout: Layout::InPlace {
                settings: Some(settings),
            },
            source: folder,
            label,
            found,
        })
    }

    fn certificate(
        &self,
        domain: &str,
        settings_file: &Path,
        paths: &[PathBuf; 4],
    ) -> Result<Found, Problem> {
        let ([cert, issuers, fullchain, key_file], own) = (paths, disk::variables(settings_file)?);
        if !cert.is_symlink() && !cert.exists() && !fullchain.exists() {
            return Err("acme.sh never got this certificate".into());
        }
        if own.get("Le_Webroot").is_none() {
            return Err(Problem::from(format!(
                "{} is empty or cut off, so its CA and challenge are unknown; restore it, or declare the certificate with `certkeeper add`",
                settings_file.display()
            )));
        }
        // `--sign-csr` leaves the request, and no key.
        let csr =
            Some(key_file.with_extension("csr")).filter(|csr| !key_file.exists() && csr.exists());
        let (key, chain) = match csr {
            Some(_) => (None, crate::pki::Chain::from_pem(&disk::bytes(fullchain)?)?),
            None => disk::pair(key_file, &[&[fullchain], &[cert, issuers]])
                .map(|(key, chain)| (Some(key), chain))?,
        };
        let directory = own.get("Le_API").map_or_else(
            || disk::unrecorded_directory(&chain, settings_file),
            |url| Ok(url.into()),
        )?;
        let ca_folder = self.ca_folder(&directory);
        let conf = Conf {
            own,
            ca: disk::variables(&ca_folder.join("ca.conf")).unwrap_or_default(),
            shared: &self.shared,
            home: self.folder,
            folder: settings_file.parent().unwrap_or(self.folder),
            domain,
        };
        let mut settings = Settings {
            csr,
            ..settings(&conf)
        };
        disk::key_readers(key_file, &mut settings);
        Ok(Found {
            names: disk::names(&chain, domain)?,
            key,
            chain,
            ca: ca(&conf, directory, &ca_folder),
            settings,
        })
    }

    fn ca_folder(&self, directory: &str) -> PathBuf {
        let uri = directory.parse::<Uri>().unwrap_or_default();
        let host = self
            .folder
            .join(self.shared.get("CA_HOME").unwrap_or("ca"))
            .join(uri.host().unwrap_or_default());
        // Before version 3, the path was no part of the folder's name.
        Some(host.join(uri.path().trim_start_matches('/')))
            .filter(|it| it.join("ca.conf").exists())
            .unwrap_or(host)
    }
}

fn ca(conf: &Conf, directory: String, folder: &Path) -> Ca {
    let key_file = conf
        .get("ACCOUNT_KEY_PATH")
        .map_or(folder.join("account.key"), |path| conf.home.join(path));
    Ca {
        server: Server::Directory(directory),
        account: disk::account(conf.get("ACCOUNT_URL"), &key_file),
        contact: conf
            .get("CA_EMAIL")
            .or(conf.get("ACCOUNT_EMAIL"))
            .map(Into::into),
        ca_file: conf
            .get("CA_BUNDLE")
            .map(|path| conf.home.join(path))
            .filter(|path| path.is_file()),
        eab: conf
            .get("CA_EAB_KEY_ID")
            .map(Into::into)
            .zip(conf.get("CA_EAB_HMAC_KEY").map(Into::into)),
    }
}

fn settings(conf: &Conf) -> Settings {
    let mut settings = Settings {
        profile: conf.own("Le_Certificate_Profile").map(Into::into),
        preferred_chain: conf
            .own("Le_Preferred_Chain")
            .or(conf.ca.get("DEFAULT_PREFERRED_CHAIN"))
            .map(Into::into),
        // What acme.sh does unless told otherwise, and what a TLSA record may rely on.
        reuse_key: conf.get("Le_ForceNewDomainKey") != Some("1"),
        outputs: installed(conf),
        ..Settings::default()
    };
    hooks::read(conf, &mut settings);
    validation::read(conf, &mut settings);
    if let Some(hooks) = conf.get("Le_DeployHook") {
        let hooks = one_line(hooks.trim_end_matches(','), 100);
        settings.missing.push(format!("the deploy hook `{hooks}` is a part of acme.sh, and is not carried over; replace it with an output or a `deploy_hook`"));
    }
    if let Some(password) = conf.own("Le_PFXPassword") {
        let path = conf.folder.join(format!("{}.pfx", conf.domain));
        settings.bundles.push(Bundle {
            path,
            format: Format::Pkcs12,
            password: Some(password.into()),
        });
    }
    if conf.own("Le_PKCS8Password").is_some() {
        settings.missing.push(
            "the encrypted .pkcs8 key is not carried over; make it in a `deploy_hook`".into(),
        );
    }
    let dropped = NOT_CARRIED
        .into_iter()
        .filter(|(name, _)| conf.get(name).is_some());
    settings
        .notes
        .extend(dropped.map(|(_, text)| Note::new(text)));
    settings
}

/// The paths of `--install-cert`. acme.sh writes through a link, so its target is the file to keep up to date.
fn installed(conf: &Conf) -> Vec<(PathBuf, Format)> {
    let mut outputs: Vec<(PathBuf, Format)> = Vec::new();
    for (name, format) in [
        ("Le_RealCertPath", Format::Cert),
        ("Le_RealCACertPath", Format::Chain),
        ("Le_RealKeyPath", Format::Key),
        ("Le_RealFullChainPath", Format::Fullchain),
    ] {
        let Some(path) = conf.get(name).map(|path| conf.folder.join(path)) else {
            continue;
        };
        if is_own_file(conf, &path)
            || std::fs::read_link(&path).is_ok_and(|to| is_own_file(conf, &path.with_file_name(to)))
        {
            continue;
        }
        let path = path
            .canonicalize()
            .ok()
            .filter(|_| path.is_symlink())
            .unwrap_or(path);
        match outputs.iter_mut().find(|(other, _)| *other == path) {
            // One path for the certificate and its chain gets both.
            Some((_, earlier)) => {
                *earlier = if format == Format::Chain {
                    Format::Fullchain
                } else {
                    format
                }
            }
            None => outputs.push((path, format)),
        }
    }
    outputs
}

/// Whether it is one of the four files that `--link` takes over.
fn is_own_file(conf: &Conf, path: &Path) -> bool {
    let name = disk::name_of(path);
    let is_usual = name.ends_with(".cer") || name.strip_suffix(".key") == Some(conf.domain);
    is_usual
        && path
            .parent()
            .and_then(|up| up.canonicalize().ok())
            .as_deref()
            == Some(conf.folder)
}
