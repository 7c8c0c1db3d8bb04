//! What the parts of the planning share: its input, its working state and each entry's result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::naming::Names;
use crate::config::Format;
use crate::config::draft::{BaseConfig, NewFile, NewFiles};
use crate::config::toml_text::TomlText;
use crate::import::copy;
use crate::import::tree::{FoundCertificate, Note, OldMethod, Tree};
use crate::model::{CertificateName, Problem};

/// How to validate the names whose old way is unknown, or cannot be carried over.
#[derive(Default)]
pub struct Choices {
    pub webroot: Option<PathBuf>,
    /// A declared section.
    pub dns: Option<String>,
}

/// The certificate of ours that an entry is, or becomes.
pub struct Imported {
    pub name: CertificateName,
    /// The file that declares it, or will.
    pub file: PathBuf,
    /// False if it is declared already, and its config is left as it is.
    pub is_new: bool,
    pub issuer: String,
    pub directory: String,
    pub notes: Vec<Note>,
    /// Why certkeeper cannot renew it yet.
    pub obstacles: Vec<Problem>,
    pub account: AccountFate,
}

/// What becomes of the account that ordered a certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum AccountFate {
    /// It is certkeeper's too, or will be.
    #[default]
    Shared,
    /// Its key is of a kind that certkeeper cannot use, so only a key change at the CA moves it.
    Takeable,
    /// It stays with the old client, for this reason.
    Left(Problem),
}

/// One try at drafting all the entries that are not yet known to fail.
pub struct Planner<'a> {
    pub tree: &'a Tree,
    pub base: &'a BaseConfig,
    pub choices: &'a Choices,
    /// For each installed path, the source of the entry that is in it.
    pub installed: Rc<BTreeMap<&'a Path, &'a Path>>,
    /// Whether all that had a webroot had the same, so that `--webroot` can only mean that one.
    pub has_one_webroot: bool,

    pub names: Names<'a>,
    /// The paths that have an output, declared or drafted.
    pub outputs: BTreeSet<PathBuf>,
    /// The files that certificates may share.
    pub draft: NewFiles,
    /// These are apart from `draft`, which is searched for each file that is added to it.
    pub certificate_files: Vec<NewFile>,
    /// The names of the issuers that the draft declares, by directory.
    pub issuers: BTreeMap<String, String>,
    /// The command that each hook's script became.
    pub hook_lines: BTreeMap<String, String>,
}

/// A certificate's section while it is written.
pub struct Section<'a> {
    pub name: &'a str,
    pub text: TomlText,
    pub notes: Vec<Note>,
    /// What the operator must do before a renewal can work.
    pub to_do: Vec<String>,
    /// See `ToDo::stale_hooks`.
    pub stale_hooks: Vec<String>,
}

impl<'a> Planner<'a> {
    pub fn new(tree: &'a Tree, base: &'a BaseConfig, choices: &'a Choices) -> Self {
        let mut installed = BTreeMap::new();
        let mut webroots = BTreeSet::new();
        for entry in &tree.entries {
            let Ok(found) = &entry.found else {
                continue;
            };
            for path in installed_paths(found) {
                installed.insert(path, entry.source.as_path());
            }
            for method in found.settings.methods.values() {
                if let OldMethod::Webroot(folder) = method {
                    webroots.insert(folder);
                }
            }
        }

        let declared = base.config.certificates.values();
        let outputs = declared.flat_map(|certificate| &certificate.outputs);
        Self {
            tree,
            base,
            choices,
            installed: Rc::new(installed),
            has_one_webroot: webroots.len() == 1,
            names: Names::new(tree, base),
            outputs: outputs.map(|output| output.path.clone()).collect(),
            draft: NewFiles::default(),
            certificate_files: Vec::new(),
            issuers: BTreeMap::new(),
            hook_lines: BTreeMap::new(),
        }
    }

    /// A copy of a planner that has drafted nothing, made without reading the files again.
    pub fn restart(&self) -> Self {
        Self {
            installed: Rc::clone(&self.installed),
            names: self.names.clone(),
            outputs: self.outputs.clone(),
            draft: NewFiles::default(),
            certificate_files: Vec::new(),
            issuers: BTreeMap::new(),
            hook_lines: BTreeMap::new(),
            ..*self
        }
    }

    pub fn into_draft(mut self) -> NewFiles {
        self.draft.files.append(&mut self.certificate_files);
        self.draft
    }
}

impl Section<'_> {
    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(Note::new(text));
    }

    /// Adds a note that needs action.
    pub fn warn(&mut self, text: impl Into<String>) {
        self.notes.push(Note::action(text));
    }
}

/// The installed paths that hold this certificate, or its key. Twins share a chain, so a file with
/// only that tells nothing.
pub fn installed_paths(found: &FoundCertificate) -> impl Iterator<Item = &Path> {
    found
        .settings
        .outputs
        .iter()
        .filter(|output| output.format != Format::Chain)
        .filter(|output| copy::holds(&output.path, output.format, &found.chain))
        .map(|output| output.path.as_path())
}
