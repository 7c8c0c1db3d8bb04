//! Decides what becomes of each entry of a tree. It reads, and changes nothing.

mod accounts;
mod certificate;
mod challenge;
mod dns;
mod hooks;
mod links;
mod manual;
mod naming;
mod obstacles;
mod origin;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use self::accounts::AccountFate;
pub use self::links::draft_link;
use self::naming::{Named, Names};
pub use self::origin::Origins;
use super::issuers;
use super::issuers::NewIssuer;
use super::tree::{Account, Ca, Entry, Found, Method, Note, Server, Tree};
use crate::config::draft::{Base, Draft, NewFile, Trial};
use crate::config::toml_text::TomlText;
use crate::config::{Config, Diagnostic, well_known};
use crate::model::{CertificateName, Problem};

/// How to validate the names whose old way is unknown, or cannot be carried over.
#[derive(Default)]
pub struct Choices {
    pub webroot: Option<PathBuf>,
    /// A declared section.
    pub dns: Option<String>,
}

pub struct Plan {
    pub draft: Draft,
    /// One for each entry of the tree, in its order. The error says why the entry is left out.
    pub outcomes: Vec<Result<Imported, Problem>>,
    /// The accounts to adopt, by directory.
    pub accounts: BTreeMap<String, Account>,
    /// The config, once the draft is written.
    pub config: Config,
}

pub struct Imported {
    pub name: CertificateName,
    /// The file that declares it, or will.
    pub file: PathBuf,
    /// False if it is declared already, and its config is left as it is.
    pub is_new: bool,
    pub issuer: String,
    pub directory: String,
    pub notes: Vec<Note>,
    /// Why certkeeper cannot renew it yet, each with what to do.
    pub obstacles: Vec<String>,
    pub account: AccountFate,
}

/// A certificate's section while it is written.
struct Section<'a> {
    name: &'a str,
    text: TomlText,
    notes: Vec<Note>,
    /// What a renewal depends on.
    to_do: Vec<String>,
}

/// One try at drafting all the entries that are not yet known to fail.
struct Planner<'a> {
    tree: &'a Tree,
    base: &'a Base,
    choices: &'a Choices,
    draft: Draft,
    names: Names<'a>,
    /// The issuers that the draft declares, by directory.
    issuers: BTreeMap<String, String>,
    outputs: BTreeSet<PathBuf>,
    /// For each installed path, the source of the entry that is in it.
    installed: &'a BTreeMap<PathBuf, PathBuf>,
    /// Whether all that had a webroot had the same, so that `--webroot` can only mean that one.
    is_one_webroot: bool,
    /// What each hook's script became.
    hook_lines: BTreeMap<String, String>,
    /// Apart from `draft`, which is searched for each file that certificates may share.
    certificates: Vec<NewFile>,
}

/// An entry that does not fit into the config is left out, and the rest are drafted again without it.
pub fn plan(tree: &Tree, base: &Base, choices: &Choices) -> Plan {
    let names = Names::new(tree, base);
    let mut failed = BTreeMap::new();
    let found = || {
        tree.entries
            .iter()
            .filter_map(|entry| Some((entry, entry.found.as_ref().ok()?)))
    };
    let installed = found().flat_map(|(entry, it)| {
        certificate::installed(it).map(|path| (path.clone(), entry.source.clone()))
    });
    let installed = &installed.collect();
    let webroots = found()
        .flat_map(|(_, it)| it.settings.methods.values())
        .filter_map(|method| match method {
            Method::Webroot(folder) => Some(folder),
            _ => None,
        });
    let is_one_webroot = webroots.collect::<BTreeSet<_>>().len() == 1;
    loop {
        let outputs = base
            .config
            .certificates
            .values()
            .flat_map(|it| &it.outputs)
            .map(|it| it.path.clone())
            .collect();
        let (draft, issuers, hook_lines, certificates) = Default::default();
        let names = names.clone();
        let mut planner = Planner {
            tree,
            base,
            choices,
            draft,
            names,
            issuers,
            outputs,
            installed,
            is_one_webroot,
            hook_lines,
            certificates,
        };
        let known_failures = failed.len();
        let mut drafted = planner.draft_all(&mut failed);
        if failed.len() > known_failures {
            continue;
        }
        planner.draft.files.append(&mut planner.certificates);
        let Trial { config, problems } = base.try_with(&planner.draft.files);
        if blame(&problems, &drafted, &mut failed) {
            continue;
        }
        let outcome = |index| {
            drafted
                .remove(&index)
                .ok_or_else(|| Problem::new(failed.remove(&index).unwrap_or_default()))
        };
        let mut outcomes: Vec<_> = (0..tree.entries.len()).map(outcome).collect();
        let accounts = accounts::choose(tree, &config, &mut outcomes);
        note_twins(&config, &mut outcomes);
        for (entry, outcome) in tree.entries.iter().zip(&mut outcomes) {
            if let (Ok(found), Ok(imported)) = (&entry.found, outcome)
                && let Some(certificate) = config.certificates.get(&imported.name)
            {
                imported.obstacles = obstacles::find(&config, certificate, found);
            }
        }
        return Plan {
            draft: planner.draft,
            outcomes,
            accounts,
            config,
        };
    }
}

impl Planner<'_> {
    fn draft_all(&mut self, failed: &mut BTreeMap<usize, String>) -> BTreeMap<usize, Imported> {
        let mut entries: Vec<_> = self
            .tree
            .entries
            .iter()
            .enumerate()
            .filter(|(index, _)| !failed.contains_key(index))
            .collect();
        // Of two that install to one path, it goes to the one that is in it, else to the newer.
        let rank = |found: &Found| {
            (
                certificate::installed(found).next().is_some(),
                found.chain.leaf().not_before,
            )
        };
        entries.sort_by_cached_key(|(_, entry)| Reverse(entry.found.as_ref().ok().map(rank)));
        let mut drafted = BTreeMap::new();
        for (index, entry) in entries {
            match entry
                .found
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|found| self.draft_one(entry, found))
            {
                Ok(imported) => drop(drafted.insert(index, imported)),
                Err(reason) => drop(failed.insert(index, reason.to_string())),
            }
        }
        drafted
    }

    fn draft_one(&mut self, entry: &Entry, found: &Found) -> Result<Imported, Problem> {
        let mut notes = Vec::new();
        let directory = self.directory(&found.ca, &mut notes)?;
        let declared = issuers::declared_at(&self.base.config, &directory);
        let directory = declared.map_or(directory, |issuer| issuer.directory());
        let name = match self.names.choose(entry, found, &mut notes)? {
            Named::New(name) => name,
            Named::Declared(certificate) => {
                let same = certificate
                    .issuers
                    .iter()
                    .find(|issuer| issuer.directory() == directory);
                if same.is_none() {
                    notes.push(Note::new(format!(
                        "it is from {directory}, which is not its declared issuer, so it will be replaced"
                    )));
                }
                let issuer = same
                    .or(declared)
                    .or(certificate.issuers.first())
                    .map(|it| it.name.clone())
                    .unwrap_or_default();
                let (name, file) = (certificate.name.clone(), certificate.file.to_path_buf());
                if self.choices.webroot.is_some() || self.choices.dns.is_some() {
                    notes.push(Note::new(
                        "--webroot and --dns do not change a declared certificate; edit its file",
                    ));
                }
                let (obstacles, account) = Default::default();
                return Ok(Imported {
                    name,
                    file,
                    is_new: false,
                    issuer,
                    directory,
                    notes,
                    obstacles,
                    account,
                });
            }
        };
        let issuer = match declared {
            Some(issuer) => issuer.name.clone(),
            None => self.new_issuer(&directory, &found.ca, &mut notes)?,
        };
        let file = self.base.file_for(name.as_str());
        let (obstacles, account) = Default::default();
        let mut imported = Imported {
            name,
            file,
            is_new: true,
            issuer,
            directory,
            notes,
            obstacles,
            account,
        };
        let text = self.certificate_text(entry, found, &mut imported)?;
        self.certificates.push(NewFile::config(
            imported.file.clone(),
            text,
            format!("certificate.{}", imported.name),
        ));
        Ok(imported)
    }

    fn directory(&self, ca: &Ca, notes: &mut Vec<Note>) -> Result<String, Problem> {
        let (directory, is_inferred) = match &ca.server {
            Server::Directory(url) => (issuers::normal_directory(url)?, false),
            Server::Near(url) => issuers::directory_near(&self.base.config, url)?,
        };
        if is_inferred {
            notes.push(Note::action(format!(
                "lego 4 does not record its CA's directory; check that {directory} is what you gave to `--server`"
            )));
        }
        Ok(directory)
    }

    fn new_issuer(
        &mut self,
        directory: &str,
        ca: &Ca,
        notes: &mut Vec<Note>,
    ) -> Result<String, Problem> {
        if let Some(name) = self.issuers.get(directory) {
            return Ok(name.clone());
        }
        let is_address = |text: &String| {
            text.split('@').filter(|part| !part.is_empty()).count() == 2
                && !text.contains(|c: char| c <= ' ' || ",;<>?".contains(c))
        };
        let first_contact = ca
            .contact
            .as_ref()
            .and_then(|list| list.split(',').next())
            .map(|it| it.trim().replace("mailto:", ""));
        let issuer = NewIssuer {
            directory: directory.into(),
            comment: format!(
                "Imported from {}, where this CA's terms of service were accepted.",
                self.tree.client
            ),
            contact: first_contact.filter(is_address),
            ca_file: ca.ca_file.clone(),
            eab: ca.eab.clone(),
        };
        let name = issuer.declare(self.base, &mut self.draft)?;
        if well_known::by_directory(directory).is_none() && issuer.ca_file.is_none() {
            notes.push(Note::new(format!(
                "if this host does not trust the TLS of {directory}, add `ca_file` to [issuer.{name}]"
            )));
        }
        self.issuers.insert(directory.into(), name.clone());
        Ok(name)
    }
}

/// Fails the entries that cause the problems, and says whether there were any.
fn blame(
    problems: &[Diagnostic],
    drafted: &BTreeMap<usize, Imported>,
    failed: &mut BTreeMap<usize, String>,
) -> bool {
    let Some(first) = problems.first() else {
        return false;
    };
    let new = || drafted.iter().filter(|(_, imported)| imported.is_new);
    let reason = |problem: &Diagnostic| {
        format!(
            "its config would not load: {}; {}",
            problem.message, problem.fix
        )
    };
    let known_failures = failed.len();
    for (index, imported) in new() {
        let file = imported.file.to_string_lossy();
        if let Some(own) = problems
            .iter()
            .find(|problem| problem.file == imported.file || problem.message.contains(&*file))
        {
            // A shared section that is bad says more than a file that merely needs it.
            let shared = problems
                .iter()
                .find(|problem| own.message.contains(&*problem.file.to_string_lossy()));
            failed.insert(*index, reason(shared.unwrap_or(own)));
        }
    }
    if failed.len() == known_failures {
        failed.extend(new().map(|(index, _)| {
            (
                *index,
                format!("it would break another file: {}", first.summary()),
            )
        }));
    }
    failed.len() > known_failures
}

/// certbot's `-0001` lineages are often such twins, and each renewal counts against the CA's limit for those names.
fn note_twins(config: &Config, outcomes: &mut [Result<Imported, Problem>]) {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for certificate in config.certificates.values() {
        let request = &certificate.request;
        groups
            .entry((request.name_set(), request.key_type.name()))
            .or_default()
            .push(&certificate.name);
    }
    for imported in outcomes
        .iter_mut()
        .flatten()
        .filter(|imported| imported.is_new)
    {
        let Some(request) = config
            .certificates
            .get(&imported.name)
            .map(|certificate| &certificate.request)
        else {
            continue;
        };
        let mut group = groups
            .get(&(request.name_set(), request.key_type.name()))
            .into_iter()
            .flatten();
        if let Some(twin) = group.find(|name| ***name != imported.name) {
            imported.notes.push(Note::new(format!(
                "{twin} has the same names and key type; if no server uses one of them, delete its config"
            )));
        }
    }
}
