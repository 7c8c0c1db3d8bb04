//! Which certificate of ours an entry is, or becomes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::origin::{first_line, origin};
use crate::config::Certificate;
use crate::config::draft::{Base, numbered, section_name};
use crate::config::toml_text::comment_line;
use crate::import::link;
use crate::import::tree::{Entry, Found, Note, Tree};
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki::Chain;
use crate::store::files::StateDir;

pub enum Named<'a> {
    New(CertificateName),
    Declared(&'a Arc<Certificate>),
}

#[derive(Clone)]
pub struct Names<'a> {
    tree: &'a Tree,
    base: &'a Base,
    /// The certificates of each config file, by the file's first line.
    by_origin: BTreeMap<String, Vec<&'a CertificateName>>,
    chosen: BTreeSet<CertificateName>,
}

impl<'a> Names<'a> {
    pub fn new(tree: &'a Tree, base: &'a Base) -> Self {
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
        entry: &Entry,
        found: &Found,
        notes: &mut Vec<Note>,
    ) -> Result<Named<'a>, Problem> {
        let config = &self.base.config;
        let wanted = section_name(&entry.wanted_name);
        let earlier = match self
            .by_origin
            .get(&comment_line(&origin(self.tree, entry)))
            .map(Vec::as_slice)
        {
            Some([only]) => Some(only.to_string()),
            _ => {
                link::linked_to(entry).and_then(|ours| Some(ours.file_name()?.to_str()?.to_owned()))
            }
        };
        let stem = format!("{wanted}-{}", self.tree.client);
        let choices = earlier
            .clone()
            .into_iter()
            .chain([wanted.clone()])
            .chain(numbered(&stem).take(1000));
        for name in choices.filter_map(|name| name.parse::<CertificateName>().ok()) {
            if let Some(file) = config
                .set_aside
                .iter()
                .find(|file| file.certificates.contains(&name))
            {
                return Err(Problem::from(format!(
                    "{name} is declared in {}, which has errors; fix those and import again",
                    file.file.display()
                )));
            }
            let is_same = earlier.as_deref() == Some(name.as_str());
            let held = self.held(&name);
            let named = match config.certificates.get(&name) {
                _ if self.chosen.contains(&name) => continue,
                Some(declared) if is_same || is_declared_as(declared, found) => {
                    Named::Declared(declared)
                }
                Some(_) => continue,
                None if self.base.file_for(name.as_str()).symlink_metadata().is_ok() => continue,
                None if !is_same && held.as_ref().is_some_and(|held| !is_like(held, found)) => {
                    continue;
                }
                None => Named::New(name.clone()),
            };
            if !is_same && name.as_str() != wanted {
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
        Err(Problem::from(format!(
            "the name {wanted} is taken, and so are those like it"
        )))
    }

    /// What the state directory has under this name, declared or not.
    fn held(&self, name: &CertificateName) -> Option<Chain> {
        StateDir::new(&self.base.config.state_dir)
            .folder(name)
            .installed_chain()
    }
}

fn is_declared_as(declared: &Certificate, found: &Found) -> bool {
    let is_acme = declared
        .issuers
        .iter()
        .any(|issuer| issuer.acme().is_some());
    is_acme
        && has_names(found, &declared.request.names)
        && declared.request.key_type == found.chain.leaf().key_type.unwrap_or_default()
}

fn is_like(held: &Chain, found: &Found) -> bool {
    has_names(found, &held.leaf().names) && held.leaf().key_type == found.chain.leaf().key_type
}

fn has_names(found: &Found, names: &[Identifier]) -> bool {
    BTreeSet::from_iter(names) == BTreeSet::from_iter(&found.names)
}
