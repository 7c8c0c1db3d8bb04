//! `import --undo`. The paths go back even when the config is broken or gone.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::accounts::{account_of, adopted_account};
use super::next_steps;
use super::report::ImportReport;
use super::take_over::our_folder;
use crate::command::{CommandError, Request, Transfer};
use crate::config::Config;
use crate::daemon::owner::invocation::{Invocation, saving};
use crate::import::link::{self, Undone};
use crate::import::{Origins, Tree, TreeEntry};
use crate::model::{Problem, text};
use crate::os::file;
use crate::store::files::StateDir;
use crate::web_server;

struct Undo<'a> {
    invocation: &'a Invocation,
    tree: &'a Tree,
    origins: Origins,
    /// `None` if it is broken, or if its state does not exist.
    config: Option<Arc<Config>>,
    dry_run: bool,
    report: &'a mut ImportReport,
    problems: Vec<Problem>,
}

/// Returns what could not be done.
pub(super) async fn run(
    invocation: &Invocation,
    tree: &Tree,
    dry_run: bool,
    report: &mut ImportReport,
) -> Result<Vec<Problem>, CommandError> {
    let config = invocation.load().ok();
    let mut undo = Undo {
        invocation,
        tree,
        origins: Origins::read(&invocation.config),
        config: config.filter(|config| StateDir::new(&config.state_dir).exists()),
        dry_run,
        report,
        problems: Vec::new(),
    };

    // First, or a daemon would write the paths again.
    if !dry_run {
        undo.release_paths().await?;
    }
    let given_back = undo.give_paths_back();
    if let Some(config) = undo.config.clone() {
        undo.detach(&config).await;
        if !dry_run {
            undo.hand_accounts_back(&config).await?;
        }
    }

    let problems = undo.problems;
    if report.lines().is_empty() && problems.is_empty() {
        let folder = tree.folder.display();
        report.line(format!("Nothing in {folder} is linked to certkeeper."));
    } else if !dry_run && !given_back.is_empty() {
        next_steps::after_undo(report, tree.client, &given_back);
    }
    Ok(problems)
}

impl Undo<'_> {
    /// Deletes the config files that declare the old paths as outputs, and unregisters both.
    async fn release_paths(&mut self) -> Result<(), Problem> {
        let entries = &self.tree.entries;
        let link_files: Vec<PathBuf> = entries
            .iter()
            .filter_map(|entry| self.origins.link_file(self.tree, entry))
            .map(Into::into)
            .collect();
        for path in &link_files {
            file::remove(path)?;
            file::sync_parent(path)?;
        }
        if self.config.is_none() {
            return Ok(());
        }

        let paths = entries
            .iter()
            .flat_map(link::created_paths)
            .chain(link_files);
        if let Err(error) = saving::unregister(self.invocation, paths.collect()).await {
            let context = "`certkeeper files` may still list the old paths";
            self.problems.push(Problem::new(error).context(context));
        }
        Ok(())
    }

    /// Returns the names of the certificates that were linked.
    fn give_paths_back(&mut self) -> Vec<String> {
        let tree = self.tree;
        let mut names = Vec::new();
        for entry in tree.entries.iter().filter(|entry| link::is_linked(entry)) {
            let label = &entry.label;
            match self.unlink(entry) {
                Ok(result) => self.report.line(format!("{label}: {}", describe(result))),
                Err(cause) => self
                    .problems
                    .push(cause.context(format!("{label}: still linked"))),
            }

            let name = self.origins.name(tree, entry);
            names.push(name.map_or_else(|| label.clone(), |name| name.to_string()));
        }
        names
    }

    /// `None` if nothing was changed.
    fn unlink(&self, entry: &TreeEntry) -> Result<Option<Undone>, Problem> {
        if self.dry_run {
            return Ok(None);
        }

        let folder = match (&self.config, self.origins.name(self.tree, entry)) {
            (Some(config), Some(name)) => Some(our_folder(config, &name)),
            _ => None,
        };
        link::undo_from(entry, folder.as_deref())
    }

    /// Takes out the challenge routes. Sites that `attach` has pointed at our files since are not
    /// the import's doing.
    async fn detach(&mut self, config: &Config) {
        let names: Vec<_> = self
            .tree
            .entries
            .iter()
            .filter_map(|entry| {
                config
                    .certificates
                    .get(&self.origins.name(self.tree, entry)?)
            })
            .filter(|certificate| certificate.challenge_only)
            .map(|certificate| certificate.name.clone())
            .collect();
        if names.is_empty() {
            return;
        }

        let edits = web_server::detach(config, &names, self.dry_run).await;
        if self.dry_run {
            for line in edits.diff.lines() {
                self.report.line(line);
            }
        } else {
            for path in &edits.edited {
                self.report.line(format!("Restored {}", text::path(path)));
            }
        }
        self.problems.extend(edits.problems);
    }

    /// Every issuer is asked about every account. One that does not hold it changes nothing.
    async fn hand_accounts_back(&mut self, config: &Config) -> Result<(), CommandError> {
        let accounts = self.tree.entries.iter().filter_map(account_of);
        let by_url: BTreeMap<_, _> = accounts.map(|account| (&account.url, account)).collect();

        for account in by_url.into_values() {
            for issuer in config
                .issuers
                .values()
                .filter(|issuer| issuer.acme().is_some())
            {
                let request = Request::TransferAccount {
                    issuer: issuer.name.clone(),
                    account: adopted_account(&issuer.directory(), account),
                    direction: Transfer::HandBack,
                };
                let outcome = self.invocation.ask(request).await?;
                for line in &outcome.lines {
                    self.report.line(line);
                }
                self.problems.extend(outcome.problems);
            }
        }
        Ok(())
    }
}

fn describe(result: Option<Undone>) -> &'static str {
    match result {
        Some(Undone::Restored) => "its own files are back in place",
        Some(Undone::HandedBack) => {
            "the old client manages this certificate again, with the pair that certkeeper renewed"
        }
        None => "its paths would be given back",
    }
}
