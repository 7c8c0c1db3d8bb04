//! The `[dns.*]` sections of an import.

use super::Planner;
use crate::config::draft::{NewFile, numbered};
use crate::config::toml_text::TomlText;
use crate::config::{looks_secret, toml_text};
use crate::import::tree::{Dns, Script};
use crate::model::Problem;

/// A wildcard's config is not valid without a DNS section, and its certificate is worth keeping all the same.
pub const UNSET: &str = "not-set";

impl Planner<'_> {
    /// In a file of its own, shared by the certificates with the same settings. Returns the section's name.
    pub(super) fn dns_section(
        &mut self,
        dns: &Dns,
        wanted: &str,
        comment: &str,
    ) -> Result<String, Problem> {
        for name in numbered(wanted) {
            let (path, owner) = (
                self.base.file_for(&format!("dns.{name}")),
                format!("dns.{name}"),
            );
            let (mut text, mut files) = (TomlText::default(), Vec::new());
            let mut private = |ending: &str, bytes: String| {
                let path = self.base.beside(format!("secrets/{name}.{ending}"));
                files.push(NewFile {
                    path: path.clone(),
                    bytes: bytes.into(),
                    mode: 0o600,
                    owner: owner.clone(),
                });
                toml_text::path(&path).map(String::from)
            };
            text.comment(comment);
            text.section("dns", &name);
            text.set("provider", dns.provider);
            match &dns.script {
                Some(script) if script.is_private || looks_secret(&script.text) => text.set(
                    "command",
                    vec!["sh".to_owned(), private("sh", script.text.clone())?],
                ),
                Some(script) => text.set("command", vec!["sh", "-c", &script.text, "sh"]),
                None => {}
            }
            dns.keys
                .iter()
                .for_each(|(key, value)| text.set(key, value.clone()));
            for (key, secret) in &dns.secrets {
                text.set(&format!("{key}_file"), private(key, format!("{secret}\n"))?);
            }
            files.push(NewFile::config(path.clone(), text.finish(), owner));
            files.retain(|file| !self.draft.has(&file.path, &file.bytes));
            let is_taken = self.base.config.dns.contains_key(&name)
                && files.iter().any(|file| file.path == path);
            if !is_taken && files.iter().all(|file| self.draft.is_free(&file.path)) {
                self.draft.files.extend(files);
                return Ok(name);
            }
        }
        Err("there is no free name for its DNS section".into())
    }
}

pub fn unset() -> Dns {
    let text = "[ \"$1\" = cleanup ] && exit; echo 'no DNS provider is set: declare a [dns.NAME] section and name it in the certificate' >&2; exit 1";
    let script = Some(Script {
        text: text.into(),
        is_private: false,
        is_certbots: false,
    });
    let mut dns = Dns {
        provider: "command",
        script,
        ..Dns::default()
    };
    dns.set("follow_cname", false);
    dns
}
