//! acme.sh: a folder for each certificate, `account.conf` for what they share, and the accounts under `ca/`.

use std::path::{Path, PathBuf};

use http::Uri;

use super::dns::{self, TsigKey};
use super::variables::Variables;
use super::{Client, disk};
use crate::config::Format;
use crate::import::link::kept;
use crate::import::tree::{Ca, Dns, Entry, Found, Hook, Layout, Note, Part, Proof, Server, Settings, Tree};
use crate::model::Identifier;
use crate::model::text::one_line;

/// Certificates from before `Le_API` was recorded are all from there.
const FIRST_CA: &str = "https://acme-v02.api.letsencrypt.org/directory";

const HOOK_VARIABLES: &str = "export CERT_PATH=\"$RENEWED_LINEAGE/cert.pem\" CERT_KEY_PATH=\"$RENEWED_LINEAGE/privkey.pem\"\n\
    export CA_CERT_PATH=\"$RENEWED_LINEAGE/chain.pem\" CERT_FULLCHAIN_PATH=\"$RENEWED_LINEAGE/fullchain.pem\"\n";

/// Settings with no counterpart: the variable, what it is, and whether something relies on it after each renewal.
const NOT_CARRIED: [(&str, &str, bool); 6] = [
    ("Le_RenewalDays", "`--days` is not carried over; to renew sooner than the CA suggests, set `renew_before`", false),
    ("Le_OCSP_Staple", "`--ocsp-must-staple` is not carried over", false),
    ("Le_Valid_To", "`--valid-to` is not carried over; the CA, or a `profile`, sets the lifetime", false),
    ("Le_ExtKeyUse", "`--extended-key-usage` is not carried over; the CA, or a `profile`, sets it", false),
    ("Le_LocalAddress", "`--local-address` is not carried over; `listen` under [http01] does the same", false),
    ("Le_PFXPassword", "the .pfx file is not carried over; add an output with format = \"pkcs12\"", true),
];

struct Home<'a> {
    folder: &'a Path,
    shared: Variables,
}

pub fn read(folder: &Path) -> Result<Tree, String> {
    let mut notes = Vec::new();
    let shared = folder.join("account.conf");
    let shared = if shared.exists() { Variables::read(&shared) } else { Ok(Variables::default()) };
    let home = Home { folder, shared: shared.inspect_err(|error| notes.push(Note::action(error))).unwrap_or_default() };
    if home.shared.get("NOTIFY_HOOK").is_some() {
        notes.push(Note::action("acme.sh's notifications are not carried over; set up [alert] in the main config"));
    }
    let mut entries = home.entries_in(folder)?;
    if let Some(elsewhere) = home.shared.get("CERT_HOME").filter(|_| entries.is_empty()) {
        entries = home.entries_in(&folder.join(elsewhere))?;
    }
    Ok(Tree { client: Client::AcmeSh, folder: folder.into(), entries, notes })
}

impl Home<'_> {
    fn entries_in(&self, certificates: &Path) -> Result<Vec<Entry>, String> {
        Ok(disk::list(certificates)?.into_iter().filter_map(|folder| self.entry(folder)).collect())
    }

    fn entry(&self, folder: PathBuf) -> Option<Entry> {
        let label = disk::name_of(&folder);
        let domain = label.strip_suffix("_ecc").unwrap_or(&label);
        let settings = folder.join(format!("{domain}.conf"));
        // `acme.sh --remove` renames this file, and so does `--link`.
        let readable = [settings.clone(), kept(&settings)].into_iter().find(|path| path.exists())?;
        let [cert, chain, fullchain, key] =
            [format!("{domain}.cer"), "ca.cer".into(), "fullchain.cer".into(), format!("{domain}.key")]
                .map(|name| folder.join(name));
        let found = Variables::read(&readable).and_then(|own| {
            if !cert.is_symlink() && !cert.exists() && !fullchain.exists() {
                return Err("acme.sh never got this certificate".into());
            }
            let (pair_key, pair_chain) = disk::pair(&key, &[&[&fullchain], &[&cert, &chain]])?;
            let names = disk::names(&pair_chain, domain)?;
            let mut settings = self.settings(&own, domain, &folder);
            disk::key_readers(&key, &mut settings);
            Ok(Found { key: pair_key, chain: pair_chain, names, ca: self.ca(&own), settings })
        });
        let has_twin = folder.with_file_name(domain).join(format!("{domain}.key")).symlink_metadata().is_ok();
        Some(Entry {
            wanted_name: if has_twin { label.clone() } else { domain.into() },
            files: vec![(cert, Part::Cert), (chain, Part::Chain), (fullchain, Part::Fullchain), (key, Part::Key)],
            layout: Layout::InPlace { settings: Some(settings) },
            source: folder,
            label,
            found,
        })
    }

    fn ca(&self, own: &Variables) -> Ca {
        let directory = own.get("Le_API").unwrap_or(FIRST_CA);
        let uri = directory.parse::<Uri>().unwrap_or_default();
        let host = self.folder.join("ca").join(uri.host().unwrap_or_default());
        // Before version 3, the path was no part of the folder's name.
        let folder = Some(host.join(uri.path().trim_start_matches('/')))
            .filter(|it| it.join("ca.conf").exists())
            .unwrap_or(host);
        let conf = Variables::read(&folder.join("ca.conf")).unwrap_or_default();
        let key_file =
            self.shared.get("ACCOUNT_KEY_PATH").map_or(folder.join("account.key"), |path| self.folder.join(path));
        Ca {
            server: Server::Directory(directory.into()),
            account: disk::account(conf.get("ACCOUNT_URL"), &key_file),
            contact: conf.get("CA_EMAIL").or(self.shared.get("ACCOUNT_EMAIL")).map(Into::into),
            ca_file: self.shared.get("CA_BUNDLE").map(|path| self.folder.join(path)).filter(|path| path.is_file()),
            eab: conf.get("CA_EAB_KEY_ID").map(Into::into).zip(conf.get("CA_EAB_HMAC_KEY").map(Into::into)),
        }
    }

    fn settings(&self, own: &Variables, domain: &str, folder: &Path) -> Settings {
        let given = |name| own.get(name).filter(|value| *value != "no");
        let named = format!("export Le_Domain={}\n", shlex::try_quote(domain).unwrap_or_default());
        let hook = |name| given(name).map(|line| Hook::with_variables(&format!("{HOOK_VARIABLES}{named}"), line));
        let around = |name| Vec::from_iter(given(name).map(|line| Hook::with_variables(&named, line)));
        let mut settings = Settings {
            profile: given("Le_Certificate_Profile").map(Into::into),
            preferred_chain: given("Le_Preferred_Chain").map(Into::into),
            // What acme.sh does unless told otherwise, and what a TLSA record may rely on.
            reuse_key: own.get("Le_ForceNewDomainKey") != Some("1"),
            pre_hooks: around("Le_PreHook"),
            post_hooks: if given("Le_PreHook").is_some() {
                around("Le_PostHook")
            } else {
                Vec::from_iter(hook("Le_PostHook"))
            },
            deploy_hooks: ["Le_ReloadCmd", "Le_RenewHook"].into_iter().filter_map(hook).collect(),
            outputs: installed(own, folder),
            ..Settings::default()
        };
        self.read_proofs(own, domain, &mut settings);
        if let Some(hooks) = given("Le_DeployHook") {
            let hooks = one_line(hooks.trim_end_matches(','), 100);
            settings.warn(format!("the deploy hook `{hooks}` is a part of acme.sh, and is not carried over; use an output or a `deploy_hook`"));
        }
        for (_, text, needs_action) in NOT_CARRIED.into_iter().filter(|(name, ..)| given(name).is_some()) {
            settings.notes.push(Note { text: text.into(), needs_action });
        }
        settings
    }

    /// `Le_Webroot` has a mode for each name in turn; the last one holds for the rest.
    fn read_proofs(&self, own: &Variables, domain: &str, settings: &mut Settings) {
        let port = |name, default| own.get(name).and_then(|port| port.parse().ok()).unwrap_or(default);
        let others = own.get("Le_Alt").filter(|names| *names != "no").unwrap_or_default().split(',');
        let mut modes = own.get("Le_Webroot").unwrap_or_default().split(',');
        let (mut mode, mut provider) = ("", None);
        for name in std::iter::once(domain).chain(others) {
            mode = modes.next().filter(|mode| !mode.is_empty()).unwrap_or(mode);
            let Ok(name) = name.parse::<Identifier>() else { continue };
            let proof = match mode {
                "no" => Proof::Listener { port: port("Le_HTTPPort", 80) },
                "alpn" => Proof::TlsAlpn { port: port("Le_TLSPort", 443) },
                _ if mode.starts_with('/') => Proof::Webroot(mode.into()),
                _ if mode.starts_with("dns") => {
                    match provider.replace(mode) {
                        None => settings.use_dns(self.dns(own, mode)),
                        Some(other) if other == mode => {}
                        Some(_) => settings.warn(
                            "its names were validated through several DNS providers, and only the first is carried over",
                        ),
                    }
                    Proof::Dns
                }
                _ => {
                    settings.unproved = Some(format!("acme.sh's mode `{}` is not carried over", one_line(mode, 100)));
                    continue;
                }
            };
            settings.proofs.insert(name, proof);
        }
    }

    fn dns(&self, own: &Variables, plugin: &str) -> Result<Dns, String> {
        let saved = |name: &str| {
            own.get(name).or(self.shared.get(&format!("SAVED_{name}"))).or(self.shared.get(name)).map(String::from)
        };
        let mut dns = match plugin {
            "dns" => return Err("its DNS records were set by hand".into()),
            "dns_nsupdate" => {
                let key = saved("NSUPDATE_KEY").map(|path| TsigKey::read(&self.folder.join(path))).transpose()?;
                let server = saved("NSUPDATE_SERVER").or(Some("localhost".into()));
                let mut dns = dns::rfc2136(server, saved("NSUPDATE_SERVER_PORT"), key)?;
                dns.keys.extend(saved("NSUPDATE_ZONE").map(|zone| ("zone".into(), zone.into())));
                dns
            }
            _ => dns::hosted(plugin, &|name| match name {
                "IONOS_API_KEY" => Some(format!("{}.{}", saved("IONOS_PREFIX")?, saved("IONOS_SECRET")?)),
                _ => saved(name),
            })?,
        };
        // With `--dnssleep`, acme.sh waits instead of looking, as it must where this host cannot see the record.
        if let Some(seconds) = own.get("Le_DNSSleep").and_then(|seconds| seconds.parse::<u32>().ok()) {
            dns.set("propagation_timeout", "0s");
            dns.set("propagation_delay", format!("{seconds}s"));
        }
        Ok(dns)
    }
}

/// The paths of `--install-cert`. acme.sh writes through a link, so its target is the file to keep up to date.
fn installed(own: &Variables, folder: &Path) -> Vec<(PathBuf, Format)> {
    let mut outputs: Vec<(PathBuf, Format)> = Vec::new();
    for (name, format) in [
        ("Le_RealCertPath", Format::Cert),
        ("Le_RealCACertPath", Format::Chain),
        ("Le_RealKeyPath", Format::Key),
        ("Le_RealFullChainPath", Format::Fullchain),
    ] {
        let Some(path) = own.get(name).map(Path::new).filter(|path| *path != "no") else { continue };
        let path = folder.join(path);
        let is_in_folder = |path: &Path| path.parent().and_then(|up| up.canonicalize().ok()).as_deref() == Some(folder);
        if is_in_folder(&path)
            || std::fs::read_link(&path).is_ok_and(|target| is_in_folder(&path.with_file_name(target)))
        {
            continue;
        }
        let path = path.canonicalize().ok().filter(|_| path.is_symlink()).unwrap_or(path);
        match outputs.iter_mut().find(|(other, _)| *other == path) {
            // One path for the certificate and its chain gets both.
            Some((_, earlier)) => *earlier = if format == Format::Chain { Format::Fullchain } else { format },
            None => outputs.push((path, format)),
        }
    }
    outputs
}
