//! certbot: a file in `renewal/` for each lineage, whose links in `live/` lead into `archive/`.

mod account;
mod authenticator;
mod cli_ini;
mod dns_plugin;
mod hooks;
mod params;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::account::Registration;
use self::cli_ini::CliIni;
use self::hooks::HookPrograms;
use self::params::{Params, SECTION};
use super::disk::{self, PairFiles};
use super::ini::Ini;
use crate::import::link::{KEPT, archive_versions, kept};
use crate::import::tree::{
    Ca, Client, Eab, FoundCertificate, Layout, Note, Part, Server, Settings, Tree, TreeEntry,
};
use crate::model::Problem;
use crate::pki::{Chain, Key};

const PARTS: [Part; 4] = [Part::Cert, Part::Chain, Part::Fullchain, Part::Key];

/// certbot's folder, with what its lineages share.
struct ConfigDir<'a> {
    path: &'a Path,
    cli_ini: CliIni,
    hook_programs: HookPrograms,
    accounts: Accounts,
}

/// The accounts that have been read, by directory and ID, since many lineages share one.
type Accounts = BTreeMap<(String, Option<String>), Registration>;

/// Where the files of one lineage are.
struct Lineage {
    label: String,
    renewal_file: PathBuf,
    live: PathBuf,
    archive: PathBuf,
}

pub fn read(path: &Path) -> Result<Tree, Problem> {
    let mut notes = Vec::new();
    let mut config_dir = ConfigDir {
        path,
        cli_ini: CliIni::read(path, &mut notes)?,
        hook_programs: HookPrograms::read(path)?,
        accounts: Accounts::new(),
    };

    let renewal_files = disk::list(&path.join("renewal"))?;
    let labels: BTreeSet<_> = renewal_files
        .iter()
        .filter_map(|file| label_of(file))
        .collect();
    let mut entries: Vec<_> = labels.iter().map(|label| config_dir.entry(label)).collect();
    note_numbered_twins(&labels, &mut entries);

    let known: BTreeSet<_> = entries.iter().map(TreeEntry::folder).collect();
    for live in disk::list(&path.join("live"))? {
        if live.is_dir() && !live.is_symlink() && !known.contains(live.as_path()) {
            notes.push(Note::new(format!(
                "{} is not imported: it has no file in renewal/, so certbot did not renew it \
                 either",
                live.display()
            )));
        }
    }
    Ok(Tree {
        client: Client::Certbot,
        folder: path.into(),
        entries,
        notes,
    })
}

/// The lineage that a file in `renewal/` describes, even if `--link` has renamed the file.
fn label_of(file: &Path) -> Option<String> {
    let name = disk::name_of(file);
    let name = name.strip_suffix(&format!(".{KEPT}")).unwrap_or(&name);
    let label = name.strip_suffix(".conf")?;
    if label.is_empty() || label.starts_with('.') {
        return None;
    }
    Some(label.to_owned())
}

impl ConfigDir<'_> {
    fn entry(&mut self, label: &str) -> TreeEntry {
        let renewal_file = self.path.join("renewal").join(format!("{label}.conf"));
        // `--link` renames this file.
        let own = if !renewal_file.exists() && kept(&renewal_file).exists() {
            Ini::read(&kept(&renewal_file))
        } else {
            Ini::read(&renewal_file)
        };

        let recorded = |key| own.as_ref().ok()?.get("", key).map(Path::new);
        let lineage = Lineage {
            label: label.to_owned(),
            renewal_file,
            live: self.folder_of(label, "live", recorded("cert").and_then(Path::parent)),
            archive: self.folder_of(label, "archive", recorded("archive_dir")),
        };

        let found = own.and_then(|own| self.read_lineage(&lineage, &own));
        TreeEntry {
            wanted_name: label.to_owned(),
            label: lineage.label,
            source: lineage.renewal_file,
            files: PARTS
                .map(|part| (lineage.live.join(part.file_name()), part))
                .into(),
            layout: Layout::Archive(lineage.archive),
            found,
        }
    }

    /// A lineage's folder in `live/` or `archive/`. Only the last part of the recorded path counts:
    /// in a copied tree, the rest leads to the original.
    fn folder_of(&self, label: &str, parent: &str, recorded: Option<&Path>) -> PathBuf {
        let parent = self.path.join(parent);
        match recorded.and_then(Path::file_name) {
            Some(name) if parent.join(name).exists() => parent.join(name),
            _ => parent.join(label),
        }
    }

    fn read_lineage(&mut self, lineage: &Lineage, own: &Ini) -> Result<FoundCertificate, Problem> {
        if !own.has(SECTION) {
            return Err(Problem::new(format!(
                "{} has no [{SECTION}], so its CA and challenge are unknown",
                lineage.renewal_file.display()
            )));
        }

        let params = Params::new(own, &self.cli_ini);
        let mut settings = Settings {
            hooks: self.hook_programs.hooks(&params),
            ..Settings::default()
        };
        let (key, chain) = lineage.read_pair(&mut settings)?;
        let main_name = without_number(&lineage.label).unwrap_or(&lineage.label);
        let names = disk::names(&chain, main_name)?;

        disk::carry_key_readers(&lineage.live.join(Part::Key.file_name()), &mut settings);
        authenticator::read(&params, &names, &mut settings);
        settings::read(&params, &key, &mut settings);

        let directory = match settings::directory(&params, &mut settings) {
            Some(directory) => directory.to_owned(),
            None => disk::unrecorded_directory(&chain, &lineage.renewal_file)?,
        };
        let ca = read_ca(self.path, &params, directory, &mut self.accounts);

        settings::note_the_rest(&params, &mut settings);
        Ok(FoundCertificate {
            key: Some(key),
            chain,
            names,
            ca,
            settings,
        })
    }
}

impl Lineage {
    /// The pair in `live/`, or the newest in the archive if that one is broken.
    fn read_pair(&self, settings: &mut Settings) -> Result<(Key, Chain), Problem> {
        let problem = match read_pair(&self.live, "") {
            Ok(pair) => return Ok(pair),
            Err(problem) => problem,
        };

        for version in archive_versions(&self.archive).into_iter().rev() {
            if let Ok(pair) = read_pair(&self.archive, &version.to_string()) {
                settings.note(format!(
                    "the newest pair in {} was taken, because of this: {problem}",
                    self.archive.display()
                ));
                return Ok(pair);
            }
        }
        Err(problem)
    }
}

/// `version` is the number in the names of the files, which those in `live/` do not have.
fn read_pair(folder: &Path, version: &str) -> Result<(Key, Chain), Problem> {
    let file = |part: Part| folder.join(format!("{}{version}.pem", part.stem()));
    PairFiles {
        key: &file(Part::Key),
        chain: &[&file(Part::Fullchain)],
        fallback_chain: Some(&[&file(Part::Cert), &file(Part::Chain)]),
    }
    .read()
}

fn read_ca(config_dir: &Path, params: &Params, directory: String, accounts: &mut Accounts) -> Ca {
    // The lineage's account is of no use if `cli.ini` has chosen another CA.
    let id = match params.own.get(SECTION, "server") {
        Some(recorded) if recorded != directory => None,
        _ => params.own.get(SECTION, "account"),
    };
    let Registration { account, contact } = accounts
        .entry((directory.clone(), id.map(String::from)))
        .or_insert_with(|| account::read(config_dir, &directory, id))
        .clone();

    Ca {
        server: Server::Directory(directory),
        account,
        contact: params.get("email").map(String::from).or(contact),
        ca_file: disk::trust_from("REQUESTS_CA_BUNDLE"),
        eab: Eab::from_parts(params.get("eab_kid"), params.get("eab_hmac_key")),
    }
}

/// certbot numbers a lineage whose name is taken, and the two often renew the same names side by
/// side.
fn note_numbered_twins(labels: &BTreeSet<String>, entries: &mut [TreeEntry]) {
    for entry in entries {
        if let Some(twin) = without_number(&entry.label)
            && labels.contains(twin)
            && let Ok(found) = &mut entry.found
        {
            found.settings.note(format!(
                "certbot made it as a twin of {twin}, and both are renewed; if no server uses one \
                 of them, delete its config"
            ));
        }
    }
}

/// `example.org` for `example.org-0001`.
fn without_number(label: &str) -> Option<&str> {
    let (name, number) = label.rsplit_once('-')?;
    if number.len() != 4 || number.parse::<u16>().is_err() {
        return None;
    }
    Some(name)
}
