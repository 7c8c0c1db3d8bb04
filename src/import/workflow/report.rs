//! What an import tells the operator about each certificate.

use std::collections::BTreeSet;

use super::take_over::TakeOver;
use crate::config::{self, Certificate, Method};
use crate::import::{ImportPlan, Imported, Note, TreeEntry, link};
use crate::model::Identifier;
use crate::model::text::{count, one_line, relative, some_of};
use crate::os;

/// Room for any path or advice, and a bound on what another program's files can make us print.
const LINE_LIMIT: usize = 2000;
/// The indent of the lines under a heading.
pub(super) const DETAIL: usize = 2;
/// The indent of a quoted file.
const QUOTED: usize = 4;

/// Every line is escaped, since nearly all of it comes from another program's files.
#[derive(Default)]
pub(super) struct ImportReport {
    lines: Vec<String>,
}

impl ImportReport {
    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.indented(0, text);
    }

    pub fn indented(&mut self, indent: usize, text: impl AsRef<str>) {
        let text = one_line(text.as_ref(), LINE_LIMIT);
        self.lines.push(format!("{:indent$}{text}", ""));
    }

    pub fn blank_line(&mut self) {
        self.lines.push(String::new());
    }

    /// The files that a dry run would write. Secrets and scripts are only named.
    pub fn drafts(&mut self, plan: &ImportPlan) {
        let conf_d = config::conf_d(&plan.config.path);
        for file in &plan.draft.files {
            let path = file.path.display();
            self.line(format!("Would write {path} (mode {:04o})", file.mode));
            if file.path.starts_with(&conf_d) {
                self.quote(&String::from_utf8_lossy(&file.bytes));
            }
            self.blank_line();
        }
    }

    pub fn certificates(&mut self, take_over: &TakeOver<'_>) {
        for (entry, outcome) in take_over.entries() {
            match outcome {
                Ok(imported) => {
                    self.line(heading(take_over, entry, imported));
                    self.details(take_over, entry, imported);
                }
                Err(reason) => self.line(format!("{}: not imported: {reason}", entry.label)),
            }
            self.blank_line();
        }

        self.notes(0, &take_over.tree.notes);
        for (directory, account) in &take_over.plan.accounts {
            let url = &account.url;
            self.line(format!("The account at {directory} stays the same: {url}"));
        }
    }

    pub fn summary(&mut self, take_over: &TakeOver<'_>) {
        let imported = take_over.imported().count();
        let all = count(take_over.tree.entries.len(), "certificate");
        if take_over.options.dry_run {
            self.line(format!(
                "Would import {imported} of {all}. Nothing was changed."
            ));
        } else {
            self.line(format!(
                "Imported {imported} of {all}, and placed no order."
            ));
        }
    }

    fn quote(&mut self, text: &str) {
        for line in text.lines() {
            if line.is_empty() {
                self.blank_line();
            } else {
                // Escaping trims a line, so its own indent is put back.
                let own_indent = line.len() - line.trim_start().len();
                self.indented(QUOTED + own_indent, line);
            }
        }
    }

    fn details(&mut self, take_over: &TakeOver<'_>, entry: &TreeEntry, imported: &Imported) {
        if imported.is_new
            && let Ok(found) = &entry.found
        {
            let names = some_of(&found.names, 5);
            let issuer = &imported.issuer;
            let end = relative(found.chain.leaf().not_after, os::now());
            self.indented(
                DETAIL,
                format!("{names}; issuer {issuer}; end of validity {end}"),
            );
        }
        if let Some(certificate) = take_over.declared(imported) {
            self.indented(DETAIL, describe_settings(certificate));
        }

        let options = take_over.options;
        let folder = entry.folder().display();
        if link::is_linked(entry) {
            self.indented(
                DETAIL,
                format!("linked: certkeeper renews its files in {folder}"),
            );
        } else if options.link && options.dry_run && imported.obstacles.is_empty() {
            self.indented(DETAIL, format!("Would link its files in {folder}"));
        }

        for obstacle in &imported.obstacles {
            self.indented(DETAIL, format!("to do: {obstacle}"));
        }
        self.notes(DETAIL, &imported.notes);
    }

    fn notes(&mut self, indent: usize, notes: &[Note]) {
        for note in notes {
            let label = if note.needs_action { "to do" } else { "note" };
            self.indented(indent, format!("{label}: {}", note.text));
        }
    }
}

fn heading(take_over: &TakeOver<'_>, entry: &TreeEntry, imported: &Imported) -> String {
    let verb = if !imported.is_new {
        "already declared"
    } else if take_over.options.dry_run {
        "would be imported"
    } else {
        "imported"
    };

    let label = &entry.label;
    let file = imported.file.display();
    if label == imported.name.as_str() {
        format!("{label}: {verb}, in {file}")
    } else {
        format!("{label}: {verb} as {}, in {file}", imported.name)
    }
}

/// How it is validated, and what follows a renewal.
fn describe_settings(certificate: &Certificate) -> String {
    let domains = certificate.request.names.iter();
    let methods: BTreeSet<_> = domains
        .map(|domain| describe_method(certificate, domain))
        .collect();
    let mut parts = vec![format!("validated through {}", some_of(methods, 3))];

    let challenge = &certificate.challenge;
    let hooks =
        certificate.deploy_hooks.len() + challenge.before_order.len() + challenge.after_order.len();
    if hooks > 0 {
        parts.push(count(hooks, "hook"));
    }
    for service in &certificate.services {
        parts.push(format!("reloads {}", service.name));
    }
    parts.join("; ")
}

fn describe_method(certificate: &Certificate, domain: &Identifier) -> String {
    if let Some(server) = certificate.web_server
        && certificate.challenge.route(domain).is_some()
    {
        return server.to_string();
    }

    match certificate.challenge.method(domain) {
        Method::Webroot(folder) => format!("the webroot {}", folder.display()),
        Method::Dns(dns) => format!("[dns.{}]", dns.name),
        Method::DnsPersist => "dns-persist-01".into(),
        Method::HttpCommand(_) => "its manual hooks".into(),
        Method::HttpListener | Method::TlsAlpnListener => "certkeeper's own listener".into(),
    }
}
