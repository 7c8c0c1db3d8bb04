//! certbot: a file in `renewal/` for each lineage, whose links in `live/` lead into `archive/`.

mod authenticator;
mod ini;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use self::ini::Ini;
use super::{Client, disk};
use crate::import::link::archive_versions;
use crate::import::tree::{Ca, Entry, Found, Hook, Layout, Note, Part, Server, Settings, Tree};
use crate::model::text::one_line;
use crate::pki::{Chain, Key};

const PARAMS: &str = "renewalparams";
const DEFAULT_CA: &str = "https://acme-v02.api.letsencrypt.org/directory";
const PARTS: [Part; 4] = [Part::Cert, Part::Chain, Part::Fullchain, Part::Key];

/// Flags with no counterpart, the value that matters, and what to say.
const NOT_CARRIED: [(&str, &str, &str); 3] = [
    ("must_staple", "true", "`must_staple` is not carried over"),
    ("allow_subset_of_names", "true", "`allow_subset_of_names` is not carried over: a renewal needs every name"),
    ("autorenew", "false", "certbot had `autorenew = False`, but certkeeper renews all that is declared"),
];

struct Folder<'a> {
    path: &'a Path,
    /// `cli.ini`.
    shared: Ini,
}

/// A lineage's settings. As in certbot, `cli.ini` wins over the lineage's own file.
struct Params<'a> {
    own: &'a Ini,
    shared: &'a Ini,
}

pub fn read(path: &Path) -> Result<Tree, String> {
    let mut notes = Vec::new();
    let shared = path.join("cli.ini");
    let shared = if shared.exists() { Ini::read(&shared) } else { Ok(Ini::default()) };
    let folder =
        Folder { path, shared: shared.inspect_err(|error| notes.push(Note::action(error))).unwrap_or_default() };

    let files = disk::list(&path.join("renewal"))?;
    let mut labels: Vec<_> =
        files.iter().filter_map(|file| Some(disk::name_of(file).strip_suffix(".conf")?.to_owned())).collect();
    labels.retain(|label| !label.is_empty() && !label.starts_with('.'));
    let entries: Vec<_> = labels.into_iter().map(|label| folder.entry(label)).collect();
    let is_known =
        |live: &PathBuf| entries.iter().flat_map(|entry| &entry.files).any(|(file, _)| file.starts_with(live));
    for live in
        disk::list(&path.join("live"))?.iter().filter(|live| live.is_dir() && !live.is_symlink() && !is_known(live))
    {
        notes.push(Note::new(format!(
            "{} is not imported: it has no file in renewal/, so certbot did not renew it either",
            live.display()
        )));
    }
    Ok(Tree { client: Client::Certbot, folder: path.into(), entries, notes })
}

impl Folder<'_> {
    fn entry(&self, label: String) -> Entry {
        let source = self.path.join("renewal").join(format!("{label}.conf"));
        let own = Ini::read(&source);
        // Only the last part of a recorded path counts: in a copied tree, the rest leads to the original.
        let recorded = |key| own.as_ref().ok().and_then(|own| own.get("", key)).map(Path::new);
        let inside = |kind: &str, recorded: Option<&Path>| {
            let named = recorded.and_then(Path::file_name).map(|name| self.path.join(kind).join(name));
            named.filter(|path| path.exists()).unwrap_or_else(|| self.path.join(kind).join(&label))
        };
        let (live, archive) =
            (inside("live", recorded("cert").and_then(Path::parent)), inside("archive", recorded("archive_dir")));
        let found = own.and_then(|own| match own.has(PARAMS) {
            true => self.lineage(&label, &Params { own: &own, shared: &self.shared }, &live, &archive),
            false => Err(format!("{} has no [{PARAMS}], so its CA and challenge are unknown", source.display())),
        });
        let files = PARTS.map(|part| (live.join(part.file_name()), part)).into();
        Entry { wanted_name: label.clone(), label, source, files, layout: Layout::Archive(archive), found }
    }

    fn lineage(&self, label: &str, params: &Params, live: &Path, archive: &Path) -> Result<Found, String> {
        let mut settings = Settings {
            profile: params.get("required_profile").or(params.get("preferred_profile")).map(Into::into),
            preferred_chain: params.get("preferred_chain").map(Into::into),
            reuse_key: params.is("reuse_key", "true"),
            pre_hooks: self.hooks("pre", params.get("pre_hook"), params)?,
            post_hooks: self.hooks("post", params.get("post_hook"), params)?,
            deploy_hooks: self.hooks("deploy", params.get("deploy_hook").or(params.get("renew_hook")), params)?,
            ..Settings::default()
        };
        let (key, chain) = pair(live, "").or_else(|error| {
            let mut versions = archive_versions(archive).into_iter().rev();
            let newest = versions.find_map(|version| pair(archive, &version.to_string()).ok()).ok_or(&error)?;
            settings.note(format!("the newest pair in {} was taken, because of this: {error}", archive.display()));
            Ok::<_, String>(newest)
        })?;
        let main = label.rsplit_once('-').filter(|(_, end)| end.len() == 4 && end.parse::<u16>().is_ok());
        let names = disk::names(&chain, main.map_or(label, |(main, _)| main))?;

        disk::key_readers(&live.join(Part::Key.file_name()), &mut settings);
        authenticator::read(params, &names, &mut settings);
        match params.own.get(PARAMS, "installer") {
            Some("nginx") => settings.services.push("nginx"),
            Some("apache") => settings.services.push("apache"),
            Some("null") | None => {}
            Some(other) => settings.warn(format!(
                "the installer `{}` is not carried over; use an output or a `deploy_hook`",
                one_line(other, 80)
            )),
        }
        if let Some(span) = params.own.get("", "renew_before_expiry") {
            // certbot reads a bare number as days.
            let parsed = humantime::parse_duration(span).or_else(|_| humantime::parse_duration(&format!("{span}d")));
            settings.renew_before_seconds = parsed.ok().map(|span| span.as_secs()).filter(|seconds| *seconds > 0);
            if settings.renew_before_seconds.is_none() {
                settings.note("`renew_before_expiry` is not carried over; set `renew_before`");
            }
        }
        for (.., text) in NOT_CARRIED.into_iter().filter(|(key, value, _)| params.is(key, value)) {
            settings.note(text);
        }
        Ok(Found { key, chain, names, ca: self.ca(params), settings })
    }

    fn ca(&self, params: &Params) -> Ca {
        let directory = params.own.get(PARAMS, "server").or(params.get("server")).unwrap_or(DEFAULT_CA);
        let accounts = self.path.join("accounts").join(directory.trim_start_matches("https://"));
        let registration =
            params.own.get(PARAMS, "account").and_then(|id| disk::json(&accounts.join(id).join("regr.json")).ok());
        let registered = registration.as_ref().and_then(|account| account.pointer("/body/contact/0")?.as_str());
        Ca {
            server: Server::Directory(directory.into()),
            account: Err("certbot's account keys are RSA".into()),
            contact: params.get("email").or(registered).map(Into::into),
            ca_file: disk::trust_from("REQUESTS_CA_BUNDLE"),
            eab: params.get("eab_kid").map(Into::into).zip(params.get("eab_hmac_key").map(Into::into)),
        }
    }

    /// In certbot's order: the programs in `renewal-hooks/KIND`, then the lineage's own, unless it is one of them.
    fn hooks(&self, kind: &str, own: Option<&str>, params: &Params) -> Result<Vec<Hook>, String> {
        let is_program = |path: &PathBuf| {
            let is_executable =
                path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0);
            is_executable && !disk::name_of(path).ends_with('~')
        };
        let mut programs = disk::list(&self.path.join("renewal-hooks").join(kind))?;
        programs.retain(|path| is_program(path) && !params.is("no_directory_hooks", "true"));
        let own = own.filter(|line| !programs.iter().any(|program| program == Path::new(line)));
        Ok(programs.into_iter().map(Hook::Script).chain(own.map(Hook::plain)).collect())
    }
}

impl Params<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.shared.get("", &key.replace('_', "-")).or(self.shared.get("", key)).or(self.own.get(PARAMS, key))
    }

    fn is(&self, key: &str, value: &str) -> bool {
        self.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value))
    }
}

/// `version` is empty in `live/`.
fn pair(folder: &Path, version: &str) -> Result<(Key, Chain), String> {
    let [cert, chain, fullchain, key] = PARTS.map(|part| folder.join(format!("{}{version}.pem", part.stem())));
    disk::pair(&key, &[&[&fullchain], &[&cert, &chain]])
}
