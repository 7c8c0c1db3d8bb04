//! Which certificate of ours an entry is, or becomes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::origin::{first_line, origin, symlinked_name};
use crate::config::Certificate;
use crate::config::draft::{BaseConfig, numbered, section_name};
use crate::config::toml_text::comment_line;
use crate::import::tree::{FoundCertificate, Note, Tree, TreeEntry};
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki::Chain;
use crate::store::files::StateDir;

/// How many numbered names are tried, so that the search ends even if none of them is valid.
const NUMBERED_NAMES: usize = 1000;

pub enum Named<'a> {
    New(CertificateName),
    Declared(&'a Arc<Certificate>),
}

/// Gives each entry a name of its own.
#[derive(Clone)]
pub struct Names<'a> {
    tree: &'a Tree,
    base: &'a BaseConfig,
    /// The certificates of each config file, by the file's first line.
    by_origin: BTreeMap<String, Vec<&'a CertificateName>>,
    chosen: BTreeSet<CertificateName>,
}

impl<'a> Names<'a> {
    pub fn new(tree: &'a Tree, base: &'a BaseConfig) -> Self {
        let mut files: BTreeMap<&Path, Vec<_>> = BTreeMap::new();
        for certificate in base.config.certificates.values() {
            files
                .entry(&certificate.file)
                .or_default()
                .push(&certificate.name);
        }
        for file in &base.config.set_aside {
            files
                .entry(&file.file)
                .or_default()
                .extend(&file.certificates);
        }

        let by_origin = files
            .into_iter()
            .filter_map(|(path, names)| Some((first_line(path)?, names)))
            .collect();
        Self {
            tree,
            base,
            by_origin,
            chosen: BTreeSet::new(),
        }
    }

    pub fn choose(
        &mut self,
        entry: &TreeEntry,
        found: &FoundCertificate,
        notes: &mut Vec<Note>,
    ) -> Result<Named<'a>, Problem> {
        let wanted = section_name(&entry.wanted_name);
        let earlier = self.earlier_name(entry);
        let stem = format!("{wanted}-{}", self.tree.client);
        let candidates = earlier
            .iter()
            .chain([&wanted])
            .cloned()
            .chain(numbered(&stem).take(NUMBERED_NAMES))
            .filter_map(|name| name.parse::<CertificateName>().ok());

        for name in candidates {
            self.check_not_set_aside(&name)?;
            let is_earlier = earlier.as_deref() == Some(name.as_str());
            let held = self.held(&name);
            let Some(named) = self.claim(&name, found, held.as_ref(), is_earlier) else {
                continue;
            };

            if !is_earlier && name.as_str() != wanted {
                notes.push(Note::new(format!(
                    "the name {wanted} belongs to another certificate, or to another file in conf.d"
                )));
            }
            if held.is_some_and(|held| held.leaf().not_before < found.chain.leaf().not_before) {
                notes.push(Note::new(format!(
                    "{} has a newer certificate than certkeeper, which keeps its own",
                    self.tree.client
                )));
            }
            self.chosen.insert(name);
            return Ok(named);
        }
        Err(Problem::new(format!(
            "the name {wanted} is taken, and so are those like it"
        )))
    }

    /// The name that an earlier import gave to the entry.
    fn earlier_name(&self, entry: &TreeEntry) -> Option<String> {
        let first_line = comment_line(&origin(self.tree, entry));
        match self.by_origin.get(&first_line).map(Vec::as_slice) {
            Some([only]) => Some(only.to_string()),
            _ => symlinked_name(entry),
        }
    }

    /// A file with errors may declare this very certificate, so another name would duplicate it.
    fn check_not_set_aside(&self, name: &CertificateName) -> Result<(), Problem> {
        for file in &self.base.config.set_aside {
            if file.certificates.contains(name) {
                let path = file.file.display();
                let what = format!("{name} is declared in {path}, which has errors");
                return Err(Problem::new(what).with_fix("fix those and import again"));
            }
        }
        Ok(())
    }

    /// What the entry is under this name, or `None` if the name belongs to something else.
    fn claim(
        &self,
        name: &CertificateName,
        found: &FoundCertificate,
        held: Option<&Chain>,
        is_earlier: bool,
    ) -> Option<Named<'a>> {
        if self.chosen.contains(name) {
            return None;
        }
        if let Some(declared) = self.base.config.certificates.get(name) {
            if is_earlier || is_declared_as(declared, found) {
                return Some(Named::Declared(declared));
            }
            return None;
        }

        let has_file = self.base.file_for(name.as_str()).symlink_metadata().is_ok();
        let holds_another = !is_earlier && held.is_some_and(|held| !is_like(held, found));
        if has_file || holds_another {
            return None;
        }
        Some(Named::New(name.clone()))
    }

    /// What the state directory has under this name, declared or not.
    fn held(&self, name: &CertificateName) -> Option<Chain> {
        StateDir::new(&self.base.config.state_dir)
            .folder(name)
            .installed_chain()
    }
}

fn is_declared_as(declared: &Certificate, found: &FoundCertificate) -> bool {
    let is_acme = declared
        .issuers
        .iter()
        .any(|issuer| issuer.acme().is_some());
    is_acme
        && has_names(found, &declared.request.names)
        && declared.request.key_type == found.chain.leaf().key_type.unwrap_or_default()
}

fn is_like(held: &Chain, found: &FoundCertificate) -> bool {
    has_names(found, &held.leaf().names) && held.leaf().key_type == found.chain.leaf().key_type
}

fn has_names(found: &FoundCertificate, names: &[Identifier]) -> bool {
    BTreeSet::from_iter(names) == BTreeSet::from_iter(&found.names)
}
