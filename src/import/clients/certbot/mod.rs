//! certbot: a file in `renewal/` for each lineage, whose links in `live/` lead into `archive/`.

mod account;
mod authenticator;
mod cli_ini;
mod dns_plugin;
mod params;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use self::account::Registration;
use self::cli_ini::CliIni;
use self::params::{Params, SECTION};
use super::ini::Ini;
use super::{Client, disk};
use crate::import::link::{KEPT, archive_versions, kept};
use crate::import::tree::{
    Ca, Entry, Found, Hook, Hooks, Layout, Note, Part, Server, Settings, Tree,
};
use crate::model::Problem;
use crate::model::text::{one_line, some_of};
use crate::pki::{Chain, Key};

const PARTS: [Part; 4] = [Part::Cert, Part::Chain, Part::Fullchain, Part::Key];

/// certbot lets a hook run for ever, and hooks that wait for DNS or restart containers take minutes.
const HOOK_SECONDS: u64 = 30 * 60;

struct Folder<'a> {
    path: &'a Path,
    cli_ini: CliIni,
    /// The programs in `renewal-hooks/`: pre, post and deploy.
    programs: [Vec<PathBuf>; 3],
    /// By directory and ID, since many lineages share one.
    accounts: BTreeMap<(String, Option<String>), Registration>,
}

pub fn read(path: &Path) -> Result<Tree, Problem> {
    let mut notes = Vec::new();
    let [pre, post, deploy] =
        ["pre", "post", "deploy"].map(|kind| programs(&path.join("renewal-hooks").join(kind)));
    let mut folder = Folder {
        path,
        cli_ini: cli_ini(path, &mut notes)?,
        programs: [pre?, post?, deploy?],
        accounts: BTreeMap::new(),
    };

    let label = |file: &PathBuf| {
        let name = disk::name_of(file);
        let label = name
            .strip_suffix(&format!(".{KEPT}"))
            .unwrap_or(&name)
            .strip_suffix(".conf")?;
        (!label.is_empty() && !label.starts_with('.')).then(|| label.to_owned())
    };
    let labels: BTreeSet<_> = disk::list(&path.join("renewal"))?
        .iter()
        .filter_map(label)
        .collect();
    let mut entries: Vec<_> = labels
        .iter()
        .map(|label| folder.entry(label.clone()))
        .collect();
    note_numbered_twins(&labels, &mut entries);

    let known: BTreeSet<_> = entries.iter().map(Entry::folder).collect();
    let is_stray =
        |live: &&PathBuf| live.is_dir() && !live.is_symlink() && !known.contains(live.as_path());
    for live in disk::list(&path.join("live"))?.iter().filter(is_stray) {
        notes.push(Note::new(format!(
            "{} is not imported: it has no file in renewal/, so certbot did not renew it either",
            live.display()
        )));
    }
    Ok(Tree {
        client: Client::Certbot,
        folder: path.into(),
        entries,
        notes,
    })
}

impl Folder<'_> {
    fn entry(&mut self, label: String) -> Entry {
        let source = self.path.join("renewal").join(format!("{label}.conf"));
        // `--link` renames this file.
        let own = Ini::read(
            &Some(kept(&source))
                .filter(|it| it.exists() && !source.exists())
                .unwrap_or(source.clone()),
        );
        // Only the last part of a recorded path counts: in a copied tree, the rest leads to the original.
        let recorded = |key| {
            own.as_ref()
                .ok()
                .and_then(|own| own.get("", key))
                .map(Path::new)
        };
        let inside = |kind: &str, recorded: Option<&Path>| {
            let named = recorded
                .and_then(Path::file_name)
                .map(|name| self.path.join(kind).join(name));
            named
                .filter(|path| path.exists())
                .unwrap_or_else(|| self.path.join(kind).join(&label))
        };
        let (live, archive) = (
            inside("live", recorded("cert").and_then(Path::parent)),
            inside("archive", recorded("archive_dir")),
        );
        let found = own.and_then(|own| match own.has(SECTION) {
            true => self.lineage(&label, &own, &source, (&live, &archive)),
            false => Err(Problem::from(format!(
                "{} has no [{SECTION}], so its CA and challenge are unknown",
                source.display()
            ))),
        });
        let files = PARTS.map(|part| (live.join(part.file_name()), part)).into();
        Entry {
            wanted_name: label.clone(),
            label,
            source,
            files,
            layout: Layout::Archive(archive),
            found,
        }
    }

    fn lineage(
        &mut self,
        label: &str,
        own: &Ini,
        source: &Path,
        (live, archive): (&Path, &Path),
    ) -> Result<Found, Problem> {
        let params = Params::new(own, &self.cli_ini);
        let (required, preferred) = (
            params.get("required_profile"),
            params.get("preferred_profile"),
        );
        let mut settings = Settings {
            profile: required.map(Into::into),
            preferred_profile: preferred.filter(|_| required.is_none()).map(Into::into),
            preferred_chain: params.get("preferred_chain").map(Into::into),
            reuse_key: params.is_on("reuse_key") & !params.is_on("no_reuse_key"),
            hooks: self.hooks(&params),
            ..Settings::default()
        };
        let (key, chain) = pair(live, "").or_else(|error| {
            let mut versions = archive_versions(archive).into_iter().rev();
            let newest = versions
                .find_map(|version| pair(archive, &version.to_string()).ok())
                .ok_or(&error)?;
            settings.note(format!(
                "the newest pair in {} was taken, because of this: {error}",
                archive.display()
            ));
            Ok::<_, String>(newest)
        })?;
        let names = disk::names(&chain, without_number(label).unwrap_or(label))?;

        disk::key_readers(&live.join(Part::Key.file_name()), &mut settings);
        authenticator::read(&params, &names, &mut settings);
        read_installer(&params, &mut settings);
        read_schedule(&params, &mut settings);
        check_key_type(&params, &key, &mut settings);

        let directory = match directory(&params, &mut settings) {
            Some(directory) => directory.to_owned(),
            None => disk::unrecorded_directory(&chain, source)?,
        };
        let id = own.get(SECTION, "account").filter(|_| {
            own.get(SECTION, "server")
                .is_none_or(|own| own == directory)
        });
        let registration = self.accounts.entry((directory.clone(), id.map(Into::into)));
        let Registration { account, contact } = registration
            .or_insert_with(|| account::read(self.path, &directory, id))
            .clone();
        let ca = Ca {
            server: Server::Directory(directory),
            account,
            contact: params.get("email").map(Into::into).or(contact),
            ca_file: disk::trust_from("REQUESTS_CA_BUNDLE"),
            eab: params
                .get("eab_kid")
                .map(Into::into)
                .zip(params.get("eab_hmac_key").map(Into::into)),
        };
        note_the_rest(&params, &mut settings);
        Ok(Found {
            key: Some(key),
            chain,
            names,
            ca,
            settings,
        })
    }

    /// In certbot's order: the programs in `renewal-hooks/KIND`, then the lineage's own, unless it is one of them.
    fn hooks(&self, params: &Params) -> Hooks {
        let uses_programs = !params.is_on("no_directory_hooks");
        let list = |programs: &[PathBuf], own: Option<&str>| {
            let programs = if uses_programs { programs } else { &[] };
            let own = own.filter(|line| !programs.iter().any(|program| program == Path::new(line)));
            programs
                .iter()
                .cloned()
                .map(Hook::Program)
                .chain(own.map(|line| Hook::Shell(line.into())))
                .collect()
        };
        let [pre, post, deploy] = &self.programs;
        Hooks {
            pre: list(pre, params.get("pre_hook")),
            post: list(post, params.get("post_hook")),
            deploy: list(deploy, params.deploy_hook()),
            timeout_seconds: Some(HOOK_SECONDS),
            pre_may_fail: true,
            ..Hooks::default()
        }
    }
}

/// certbot reads the one in its folder, and then the user's own.
fn cli_ini(folder: &Path, notes: &mut Vec<Note>) -> Result<CliIni, Problem> {
    let config_home = disk::environment("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| disk::in_home(".config"));
    let users = config_home
        .map(|home| home.join("letsencrypt/cli.ini"))
        .filter(|path| path.exists());
    notes.extend(users.iter().map(|path| {
        Note::new(format!(
            "{} was read too, as certbot reads it",
            path.display()
        ))
    }));
    let mut ini = CliIni::default();
    for path in Some(folder.join("cli.ini"))
        .filter(|path| path.exists())
        .into_iter()
        .chain(users)
    {
        ini.add(&String::from_utf8_lossy(&disk::bytes(&path)?).replace('\u{feff}', ""));
    }
    Ok(ini)
}

fn programs(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let is_executable = |path: &Path| {
        path.metadata()
            .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let mut paths = disk::list(folder)?;
    paths.retain(|path| is_executable(path) && !disk::name_of(path).ends_with('~'));
    Ok(paths)
}

/// A `server` in `cli.ini` wins, but certbot refuses to replace a real certificate with a test one.
fn directory<'a>(params: &Params<'a>, settings: &mut Settings) -> Option<&'a str> {
    let (own, chosen) = (params.own.get(SECTION, "server"), params.get("server"));
    let (own, chosen) = own.zip(chosen).or(chosen.zip(chosen))?;
    if (params.is_on("staging") || chosen.contains("staging")) && !own.contains("staging") {
        settings.note("cli.ini chooses a staging CA, which is not carried over");
        return Some(own);
    }
    if own != chosen {
        settings.note(format!(
            "it came from {own}, but cli.ini sends its renewals to {chosen}, and so will certkeeper"
        ));
    }
    Some(chosen)
}

fn read_installer(params: &Params, settings: &mut Settings) {
    match params.installer() {
        Some("nginx") => settings.services.push("nginx"),
        Some("apache") => settings.services.push("apache"),
        Some("null") | None => {}
        Some(other) => settings.missing.push(format!(
            "the installer `{}` is not carried over; replace it with an output or a `deploy_hook`",
            one_line(other, 80)
        )),
    }
}

fn read_schedule(params: &Params, settings: &mut Settings) {
    if let Some(span) = params.own.get("", "renew_before_expiry") {
        // certbot reads a bare number as days.
        let parsed = humantime::parse_duration(span)
            .or_else(|_| humantime::parse_duration(&format!("{span}d")));
        settings.renew_before_seconds = parsed
            .ok()
            .map(|span| span.as_secs())
            .filter(|seconds| *seconds > 0);
        if settings.renew_before_seconds.is_none() {
            settings.note("`renew_before_expiry` is not carried over; set `renew_before`");
        }
    }
    if params.is_on("no_autorenew")
        | params
            .get("autorenew")
            .is_some_and(|it| it.eq_ignore_ascii_case("false"))
    {
        settings.warn("certbot had `autorenew = False`, but certkeeper renews all that is declared; delete its config to stop that");
    }
    settings.allows_subset = params.is_on("allow_subset_of_names");
}

/// certbot would change the key at the next renewal. Declaring that here would cause an order at once.
fn check_key_type(params: &Params, key: &Key, settings: &mut Settings) {
    let Some(present) = key.key_type() else {
        return;
    };
    let wanted = match params.get("key_type") {
        Some("rsa") => format!("rsa-{}", params.get("rsa_key_size").unwrap_or("2048")),
        Some("ecdsa") => params
            .get("elliptic_curve")
            .unwrap_or("secp256r1")
            .replace("secp", "ecdsa-p")
            .replace("r1", ""),
        _ => return,
    };
    if wanted != present.name() {
        settings.note(format!(
            "certbot would renew it with another kind of key; for that, set key_type = \"{wanted}\""
        ));
    }
}

fn note_the_rest(params: &Params, settings: &mut Settings) {
    if params.is_on("no_verify_ssl") {
        settings
            .warn("certbot did not check the CA's TLS certificate, and certkeeper does; set the issuer's `ca_file`");
    }
    let (of_server, others): (Vec<_>, Vec<_>) = params
        .not_carried_over()
        .into_iter()
        .partition(|key| key.starts_with("nginx_") || key.starts_with("apache_"));
    if !of_server.is_empty() {
        settings.note(format!(
            "not carried over: {}. For a server in an unusual place, set `test` and `command` in its [service] section",
            some_of(of_server, 20)
        ));
    }
    if !others.is_empty() {
        settings.note(format!(
            "not carried over, since certkeeper has no such setting: {}",
            some_of(others, 20)
        ));
    }
}

/// certbot numbers a lineage whose name is taken, and the two often renew the same names side by side.
fn note_numbered_twins(labels: &BTreeSet<String>, entries: &mut [Entry]) {
    for entry in entries {
        let twin = without_number(&entry.label).filter(|twin| labels.contains(*twin));
        if let (Some(twin), Ok(found)) = (twin, &mut entry.found) {
            found.settings.note(format!("certbot made it as a twin of {twin}, and both are renewed; if no server uses one of them, delete its config"));
        }
    }
}

/// `example.org` for `example.org-0001`.
fn without_number(label: &str) -> Option<&str> {
    label
        .rsplit_once('-')
        .filter(|(_, end)| end.len() == 4 && end.parse::<u16>().is_ok())
        .map(|(start, _)| start)
}

/// `version` is empty in `live/`.
fn pair(folder: &Path, version: &str) -> Result<(Key, Chain), Problem> {
    let [cert, chain, fullchain, key] =
        PARTS.map(|part| folder.join(format!("{}{version}.pem", part.stem())));
    disk::pair(&key, &[&[&fullchain], &[&cert, &chain]])
}
