//! What an import tells the operator: each certificate, then what is left to do.

use std::fmt::Write;
use std::path::Path;

use crate::config::{Certificate, Config, Method};
use crate::import::link::KEPT;
use crate::import::{Client, Entry, Imported, Note, Plan, Tree, link};
use crate::model::text::{count, one_line, relative, some_of};

/// Every line is escaped, since nearly all of it comes from another program's files.
#[derive(Default)]
pub struct Report(String);

impl Report {
    pub fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        let _ = writeln!(self.0, "{:indent$}{}", "", one_line(text.as_ref(), 2000));
    }

    pub fn finish(self) -> String {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn certificates(&mut self, tree: &Tree, plan: &Plan, args: &super::Args) {
        for (entry, outcome) in tree.entries.iter().zip(&plan.outcomes) {
            match outcome {
                Ok(imported) => self.certificate(entry, imported, &plan.config, args),
                Err(reason) => self.line(0, format!("{}: not imported: {reason}", entry.label)),
            }
            self.line(0, "");
        }
        self.notes(0, &tree.notes);
        for (directory, account) in &plan.accounts {
            self.line(
                0,
                format!("The account at {directory} stays the same: {}", account.url),
            );
        }
    }

    pub fn summary(&mut self, tree: &Tree, plan: &Plan, dry_run: bool) {
        let (good, all) = (
            plan.outcomes.iter().flatten().count(),
            count(tree.entries.len(), "certificate"),
        );
        match dry_run {
            true => self.line(
                0,
                format!("Would import {good} of {all}. Nothing was changed."),
            ),
            false => self.line(0, format!("Imported {good} of {all}, and placed no order.")),
        }
    }

    /// Secrets and scripts are only named.
    pub fn drafts(&mut self, plan: &Plan) {
        let folder = crate::config::conf_d(&plan.config.path);
        for file in &plan.draft.files {
            self.line(
                0,
                format!(
                    "Would write {} (mode {:04o})",
                    file.path.display(),
                    file.mode
                ),
            );
            if file.path.starts_with(&folder) {
                for line in String::from_utf8_lossy(&file.bytes).lines() {
                    self.line(
                        if line.is_empty() {
                            0
                        } else {
                            4 + line.len() - line.trim_start().len()
                        },
                        line,
                    );
                }
            }
            self.line(0, "");
        }
    }

    /// `schedulers` are the old client's timers and cron jobs that are on.
    pub fn next_steps(&mut self, tree: &Tree, plan: &Plan, schedulers: &[String]) {
        let imported: Vec<_> = super::imported(tree, plan).collect();
        if imported.is_empty() {
            return;
        }
        let (client, folder) = (tree.client, tree.folder.display());
        self.line(0, "");
        self.line(0, "Next:");
        let waiting: Vec<_> = imported
            .iter()
            .filter(|(_, it)| {
                !it.obstacles.is_empty() || it.notes.iter().any(|note| note.needs_action)
            })
            .collect();
        if !waiting.is_empty() {
            self.step(format!(
                "See to the lines marked \"to do\", for {}.",
                some_of(waiting.iter().map(|(_, it)| &it.name), 10)
            ));
        }
        let (linked, unlinked): (Vec<_>, Vec<_>) = imported
            .iter()
            .partition(|(entry, _)| link::is_linked(entry));
        if !linked.is_empty() {
            self.line(
                2,
                format!("- Linked paths follow each renewal. Their originals end in .{KEPT}; --undo gives them back."),
            );
        }
        if !unlinked.is_empty() {
            self.step("certkeeper does not renew the files on the left. Change these paths in your servers' configs, or import again with --link:");
            for (entry, imported) in &unlinked {
                self.paths(entry, &super::folder(&plan.config, imported));
            }
        }
        let is_silent = |name: &&crate::model::CertificateName| {
            plan.config.certificates.get(*name).is_some_and(|it| {
                it.services.is_empty()
                    && it.deploy_hooks.is_empty()
                    && it.challenge.after_order.is_empty()
            })
        };
        let silent = some_of(
            imported.iter().map(|(_, it)| &it.name).filter(is_silent),
            10,
        );
        if !silent.is_empty() {
            self.step(format!(
                "Nothing is reloaded after a renewal of {silent}. Add services = [\"nginx\"], or whatever serves it."
            ));
        }
        let has_outputs = |name: &crate::model::CertificateName| {
            plan.config
                .certificates
                .get(name)
                .is_some_and(|it| !it.outputs.is_empty())
        };
        let owed = unlinked
            .iter()
            .filter(|(_, it)| it.is_new && has_outputs(&it.name));
        let owed = some_of(owed.map(|(_, it)| &it.name), 10);
        if !owed.is_empty() {
            self.step(format!(
                "The daemon, or `certkeeper renew`, takes over the installed files of {owed}, with no order."
            ));
        }
        let is_still_needed = imported.len() < tree.entries.len()
            || imported.iter().any(|(_, it)| !it.obstacles.is_empty());
        if is_still_needed {
            self.step(format!("{client} still has certificates to renew, so keep it running until they have moved."));
        }
        schedulers
            .iter()
            .for_each(|scheduler| self.step(format!("{client} still runs: {scheduler}")));
        if schedulers.is_empty() {
            self.step(match client {
                Client::Certbot => {
                    "certbot.timer is not on, and no cron job runs certbot. Stop anything else that does."
                }
                Client::AcmeSh => {
                    "No cron job runs acme.sh here. Another user's goes with `acme.sh --uninstall-cronjob`."
                }
                Client::Lego => "No timer or cron job runs lego. Stop anything else that does.",
            });
        }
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

    fn certificate(
        &mut self,
        entry: &Entry,
        imported: &Imported,
        config: &Config,
        args: &super::Args,
    ) {
        let verb = match (imported.is_new, args.dry_run) {
            (false, _) => "already declared",
            (true, true) => "would be imported",
            (true, false) => "imported",
        };
        let renamed = if entry.label == imported.name.as_str() {
            String::new()
        } else {
            format!(" as {}", imported.name)
        };
        self.line(
            0,
            format!(
                "{}: {verb}{renamed}, in {}",
                entry.label,
                imported.file.display()
            ),
        );
        if let Some(found) = entry.found.as_ref().ok().filter(|_| imported.is_new) {
            let end = relative(found.chain.leaf().not_after, crate::os::now());
            self.line(
                2,
                format!(
                    "{}; issuer {}; end of validity {end}",
                    some_of(&found.names, 5),
                    imported.issuer
                ),
            );
        }
        config
            .certificates
            .get(&imported.name)
            .into_iter()
            .for_each(|it| self.line(2, taken(it)));
        let paths = entry.folder().display();
        if link::is_linked(entry) {
            self.line(2, format!("linked: certkeeper renews its files in {paths}"));
        } else if args.link && args.dry_run && imported.obstacles.is_empty() {
            self.line(2, format!("Would link its files in {paths}"));
        }
        imported
            .obstacles
            .iter()
            .for_each(|obstacle| self.line(2, format!("to do: {obstacle}")));
        self.notes(2, &imported.notes);
    }

    fn notes(&mut self, indent: usize, notes: &[Note]) {
        for note in notes {
            self.line(
                indent,
                format!(
                    "{}: {}",
                    if note.needs_action { "to do" } else { "note" },
                    note.text
                ),
            );
        }
    }

    fn paths(&mut self, entry: &Entry, ours: &Path) {
        for (path, part) in entry.files.iter().filter(|(path, _)| path.exists()) {
            self.line(
                6,
                format!(
                    "{} -> {}",
                    path.display(),
                    ours.join(part.file_name()).display()
                ),
            );
        }
    }

    fn step(&mut self, text: impl AsRef<str>) {
        self.line(2, format!("- {}", text.as_ref()));
    }
}

/// How it is validated, and what follows a renewal.
fn taken(certificate: &Certificate) -> String {
    let challenge = &certificate.challenge;
    let way = |name| match (
        challenge.method(name),
        certificate
            .web_server
            .filter(|_| challenge.route(name).is_some()),
    ) {
        (_, Some(server)) => server.to_string(),
        (Method::Webroot(folder), _) => format!("the webroot {}", folder.display()),
        (Method::Dns(dns), _) => format!("[dns.{}]", dns.name),
        (Method::DnsPersist, _) => "dns-persist-01".into(),
        (Method::HttpCommand(_), _) => "its manual hooks".into(),
        (Method::HttpListener | Method::TlsAlpnListener, _) => "certkeeper's own listener".into(),
    };
    let ways: std::collections::BTreeSet<_> = certificate.request.names.iter().map(way).collect();
    let hooks =
        certificate.deploy_hooks.len() + challenge.before_order.len() + challenge.after_order.len();
    let mut parts = vec![format!("validated through {}", some_of(ways, 3))];
    parts.extend((hooks > 0).then(|| count(hooks, "hook")));
    parts.extend(
        certificate
            .services
            .iter()
            .map(|service| format!("reloads {}", service.name)),
    );
    parts.join("; ")
}
