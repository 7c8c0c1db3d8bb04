//! The `[dns.*]` sections of an import.

use super::planner::Planner;
use crate::config::draft::{BaseConfig, NewFile, numbered};
use crate::config::looks_secret;
use crate::config::toml_text::{self, TomlText};
use crate::import::tree::{Dns, ScriptKind};
use crate::model::Problem;

/// The name of the [`placeholder`] section.
pub const PLACEHOLDER: &str = "not-set";

impl Planner<'_> {
    /// Drafts a file of its own, which the certificates with the same settings share. Returns the
    /// section's name.
    pub fn draft_dns_section(
        &mut self,
        dns: &Dns,
        wanted: &str,
        comment: &str,
    ) -> Result<String, Problem> {
        for name in numbered(wanted) {
            let mut files = section_files(self.base, dns, &name, comment)?;
            files.retain(|file| !self.draft.has(&file.path, &file.bytes));

            let config_file = self.base.file_for(&format!("dns.{name}"));
            let is_taken = self.base.config.dns.contains_key(&name)
                && files.iter().any(|file| file.path == config_file);
            if !is_taken && files.iter().all(|file| self.draft.is_free(&file.path)) {
                self.draft.files.extend(files);
                return Ok(name);
            }
        }
        Err(Problem::new("there is no free name for its DNS section"))
    }
}

/// The section's private files, and then its config file.
fn section_files(
    base: &BaseConfig,
    dns: &Dns,
    name: &str,
    comment: &str,
) -> Result<Vec<NewFile>, Problem> {
    let owner = format!("dns.{name}");
    let private_file = |extension: &str, content: String| NewFile {
        path: base.beside(format!("secrets/{name}.{extension}")),
        bytes: content.into_bytes(),
        mode: 0o600,
        owner: owner.clone(),
    };

    let mut files = Vec::new();
    let mut text = TomlText::default();
    text.comment(comment);
    text.section("dns", name);
    text.set("provider", dns.provider);

    if let Some(script) = &dns.script {
        if script.kind == ScriptKind::Private || looks_secret(&script.text) {
            let file = private_file("sh", script.text.clone());
            text.set("command", vec!["sh", toml_text::path(&file.path)?]);
            files.push(file);
        } else {
            text.set("command", vec!["sh", "-c", &script.text, "sh"]);
        }
    }
    for (key, value) in &dns.keys {
        text.set(key, value.clone());
    }
    for (key, secret) in &dns.secrets {
        let file = private_file(key, format!("{secret}\n"));
        text.set(&format!("{key}_file"), toml_text::path(&file.path)?);
        files.push(file);
    }

    files.push(NewFile::config(base.file_for(&owner), text.finish(), owner));
    Ok(files)
}

/// A provider that fails with a message. A wildcard's config is not valid without a DNS section,
/// and its certificate is worth keeping all the same.
pub fn placeholder() -> Dns {
    let script = "[ \"$1\" = cleanup ] && exit; echo 'no DNS provider is set: declare a \
                  [dns.NAME] section and name it in the certificate' >&2; exit 1";
    let mut dns = Dns::with_script(script.into(), ScriptKind::Plain);
    dns.set("follow_cname", false);
    dns
}
