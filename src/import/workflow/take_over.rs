//! An import while it is under way: what its steps share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::ImportOptions;
use crate::config::draft::BaseConfig;
use crate::config::{Certificate, Config};
use crate::daemon::owner::Invocation;
use crate::import::{ImportPlan, Imported, Tree, TreeEntry};
use crate::model::text::some_of;
use crate::model::{CertificateName, Problem};
use crate::store::files::StateDir;

/// How many certificates an error names.
const LISTED: usize = 20;

pub(super) struct TakeOver<'a> {
    pub invocation: &'a Invocation,
    pub options: &'a ImportOptions,
    pub tree: &'a Tree,
    pub base: &'a BaseConfig,
    pub plan: ImportPlan,
    /// For the report, after the list of certificates.
    pub lines: Vec<String>,
    /// What could not be done.
    pub problems: Vec<Problem>,
}

/// For each certificate, why certkeeper cannot renew it yet, with what to do.
pub(super) type Obstacles = Vec<(CertificateName, Problem)>;

impl TakeOver<'_> {
    /// Each of the old client's certificates, with what becomes of it.
    pub fn entries(&self) -> impl Iterator<Item = (&TreeEntry, &Result<Imported, Problem>)> {
        self.tree.entries.iter().zip(&self.plan.outcomes)
    }

    /// The entries that are not left out.
    pub fn imported(&self) -> impl Iterator<Item = (&TreeEntry, &Imported)> {
        self.entries()
            .filter_map(|(entry, outcome)| Some((entry, outcome.as_ref().ok()?)))
    }

    pub fn declared(&self, imported: &Imported) -> Option<&Arc<Certificate>> {
        self.plan.config.certificates.get(&imported.name)
    }

    /// The declarations of the imported certificates.
    pub fn certificates(&self) -> impl Iterator<Item = &Arc<Certificate>> {
        self.imported()
            .filter_map(|(_, imported)| self.declared(imported))
    }

    pub fn add_obstacles(&mut self, obstacles: Obstacles) {
        let mut obstacles: HashMap<_, _> = obstacles.into_iter().collect();
        for imported in self.plan.outcomes.iter_mut().flatten() {
            if let Some(obstacle) = obstacles.remove(&imported.name) {
                imported.obstacles.push(obstacle);
            }
        }
    }

    /// Adds an error such as "not linked: a, b", if there is anything to list.
    pub fn fail_for(&mut self, what: &str, certificates: Vec<impl ToString>) {
        if !certificates.is_empty() {
            let list = some_of(certificates, LISTED);
            self.problems.push(Problem::new(list).context(what));
        }
    }

    /// This command with other flags, for the operator to copy.
    pub fn command_line(&self, flags: &str) -> String {
        let folder = self.tree.folder.to_string_lossy();
        let folder = shlex::try_quote(&folder).unwrap_or_default();
        format!("certkeeper import {} {folder} {flags}", self.tree.client)
    }

    pub fn into_problems(mut self) -> Vec<Problem> {
        let left_out = self
            .entries()
            .filter(|(_, outcome)| outcome.is_err())
            .map(|(entry, _)| entry.label.clone())
            .collect();
        self.fail_for("not imported", left_out);
        self.problems
    }
}

/// The certificate's folder in certkeeper's state.
pub(super) fn our_folder(config: &Config, name: &CertificateName) -> PathBuf {
    StateDir::new(&config.state_dir).folder(name).path().into()
}
