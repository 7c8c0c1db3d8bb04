//! What an import tells the operator: each certificate, then what is left to do.

use std::fmt::Write;
use std::path::Path;

use crate::import::link::KEPT;
use crate::import::{Client, Entry, Imported, Note, Plan, Tree};
use crate::model::text::{count, one_line, relative, some_of};

/// Every line is escaped, since nearly all of it comes from another program's files.
#[derive(Default)]
pub struct Report(String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    DryRun,
    Done,
}

impl Report {
    pub fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        let _ = writeln!(self.0, "{:indent$}{}", "", one_line(text.as_ref(), 2000));
    }

    pub fn finish(self) -> String {
        self.0
    }

    pub fn certificates(&mut self, tree: &Tree, plan: &Plan, mode: Mode) {
        for (entry, outcome) in tree.entries.iter().zip(&plan.outcomes) {
            match outcome {
                Ok(imported) => self.certificate(entry, imported, mode),
                Err(reason) => self.line(0, format!("{}: not imported: {reason}", entry.label)),
            }
        }
        self.notes(0, &tree.notes);
        for (directory, account) in &plan.accounts {
            self.line(0, format!("The account at {directory} stays the same: {}", account.url));
        }
        let (good, all) = (plan.outcomes.iter().flatten().count(), count(tree.entries.len(), "certificate"));
        self.line(0, "");
        match mode {
            Mode::DryRun => self.line(0, format!("Would import {good} of {all}. Nothing was changed.")),
            Mode::Done => self.line(0, format!("Imported {good} of {all}, and placed no order.")),
        }
    }

    /// Secrets and scripts are only named.
    pub fn drafts(&mut self, plan: &Plan) {
        let folder = crate::config::conf_d(&plan.config.path);
        for file in &plan.draft.files {
            self.line(0, format!("Would write {} (mode {:04o})", file.path.display(), file.mode));
            if file.path.starts_with(&folder) {
                for line in String::from_utf8_lossy(&file.bytes).lines() {
                    self.line(if line.is_empty() { 0 } else { 4 + line.len() - line.trim_start().len() }, line);
                }
            }
            self.line(0, "");
        }
    }

    /// `is_linked` says whether an entry's old paths lead to ours.
    pub fn next_steps(&mut self, tree: &Tree, plan: &Plan, is_linked: impl Fn(&Entry) -> bool) {
        let imported: Vec<_> = super::imported(tree, plan).collect();
        if imported.is_empty() {
            return;
        }
        let (client, folder) = (tree.client, tree.folder.display());
        self.line(0, "");
        self.line(0, "Next:");
        let waiting: Vec<_> = imported.iter().filter(|(_, it)| it.notes.iter().any(|note| note.needs_action)).collect();
        if !waiting.is_empty() {
            self.step(format!(
                "See to the lines marked \"to do\", for {}.",
                some_of(waiting.iter().map(|(_, it)| &it.name), 10)
            ));
        }
        let (linked, unlinked): (Vec<_>, Vec<_>) = imported.iter().partition(|(entry, _)| is_linked(entry));
        if !linked.is_empty() {
            self.line(
                2,
                format!("- Linked paths follow each renewal. Their originals end in .{KEPT}; --undo gives them back."),
            );
        }
        if !unlinked.is_empty() {
            self.step("certkeeper does not renew the files on the left. Change these paths in your servers' configs, or import again with --link:");
            for (entry, imported) in unlinked {
                self.paths(entry, &super::folder(&plan.config, imported));
            }
        }
        let is_silent = |name: &&crate::model::CertificateName| {
            plan.config.certificates.get(*name).is_some_and(|it| it.services.is_empty() && it.deploy_hooks.is_empty())
        };
        let silent = some_of(imported.iter().map(|(_, it)| &it.name).filter(is_silent), 10);
        if !silent.is_empty() {
            self.step(format!(
                "Nothing is reloaded after a renewal of {silent}. Add services = [\"nginx\"], or whatever serves it."
            ));
        }
        let owed = imported.iter().filter(|(_, it)| it.is_new && super::reaches_out(&plan.config, it));
        let owed = some_of(owed.map(|(_, it)| &it.name), 10);
        if !owed.is_empty() {
            self.step(format!(
                "The daemon, or `certkeeper renew`, takes over the installed files of {owed}, with no order."
            ));
        }
        let when = if imported.len() < tree.entries.len() { "Once it has nothing left to renew, stop" } else { "Stop" };
        self.step(match client {
            Client::Certbot => format!("{when} certbot's timer: `systemctl disable --now certbot.timer` (the snap's is snap.certbot.renew.timer), and any cron job."),
            Client::Lego => format!("{when} the cron job or timer that runs lego. It would write through linked paths, over certkeeper's files."),
            Client::AcmeSh => format!("{when} acme.sh's cron job or timer: `acme.sh --uninstall-cronjob`."),
        });
        if client == Client::Certbot {
            self.step(format!(
                "Keep {folder} while any server names a path in it: purging certbot's package deletes that folder."
            ));
        }
        self.step("Run `certkeeper doctor`, and see that certkeeper runs: `systemctl enable --now certkeeper`.");
    }

    pub fn after_undo(&mut self, client: Client, names: &[String]) {
        self.line(0, "");
        self.line(0, "Next:");
        self.step(format!("Start {client}'s timer or cron job again."));
        let names = some_of(names, 10);
        self.step(format!("certkeeper still renews {names} too. To stop that, delete their files from conf.d; `certkeeper prune` then deletes its copies."));
    }

    fn certificate(&mut self, entry: &Entry, imported: &Imported, mode: Mode) {
        let verb = match (imported.is_new, mode) {
            (false, _) => "already declared",
            (true, Mode::DryRun) => "would be imported",
            (true, Mode::Done) => "imported",
        };
        let renamed =
            if entry.label == imported.name.as_str() { String::new() } else { format!(" as {}", imported.name) };
        self.line(0, format!("{}: {verb}{renamed}, in {}", entry.label, imported.file.display()));
        if let Some(found) = entry.found.as_ref().ok().filter(|_| imported.is_new) {
            let end = relative(found.chain.leaf().not_after, crate::host::now());
            self.line(2, format!("{}; issuer {}; end of validity {end}", some_of(&found.names, 5), imported.issuer));
        }
        self.notes(2, &imported.notes);
    }

    fn notes(&mut self, indent: usize, notes: &[Note]) {
        for note in notes {
            self.line(indent, format!("{}: {}", if note.needs_action { "to do" } else { "note" }, note.text));
        }
    }

    fn paths(&mut self, entry: &Entry, ours: &Path) {
        for (path, part) in entry.files.iter().filter(|(path, _)| path.exists()) {
            self.line(6, format!("{} -> {}", path.display(), ours.join(part.file_name()).display()));
        }
    }

    fn step(&mut self, text: impl AsRef<str>) {
        self.line(2, format!("- {}", text.as_ref()));
    }
}
