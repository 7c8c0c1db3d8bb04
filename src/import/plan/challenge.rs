//! The keys that say how an imported certificate's names are proved.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::Planner;
use crate::import::draft::{NewFile, numbered};
use crate::import::toml_text::{self, TomlText};
use crate::import::tree::{Dns, Found, Note, Proof};
use crate::model::Identifier;
use crate::model::text::some_of;

pub struct Proved {
    /// Whether a name is proved on a port that certkeeper binds.
    pub by_listener: bool,
    /// A table, so it has to follow the certificate's plain keys.
    pub webroots: Vec<(Identifier, PathBuf)>,
}

impl Planner<'_> {
    pub(super) fn write_challenge(
        &mut self,
        found: &Found,
        name: &str,
        text: &mut TomlText,
        notes: &mut Vec<Note>,
    ) -> Result<Proved, String> {
        let settings = &found.settings;
        let why = settings.unproved.as_deref().unwrap_or("the old client has no record of the challenge");
        let plain: Vec<_> = found.names.iter().filter(|name| !name.is_wildcard()).collect();
        let has_wildcard = plain.len() < found.names.len();
        let by_dns = |name: &&Identifier| match settings.proofs.get(name) {
            Some(Proof::Dns) => settings.dns.is_some() || has_wildcard || self.choices.dns.is_some(),
            None => self.choices.webroot.is_none() && (has_wildcard || self.choices.dns.is_some()),
            Some(_) => false,
        };
        let is_all_dns = plain.is_empty() || plain.iter().any(by_dns);
        if is_all_dns && !plain.iter().all(by_dns) {
            notes.push(Note::new("only some of its names were validated by DNS, and now all are"));
        }
        if !is_all_dns && !has_wildcard {
            return self.write_direct(found, &plain, why, text, notes);
        }

        let proved = if is_all_dns {
            text.set("challenge", "dns-01");
            Proved { by_listener: false, webroots: Vec::new() }
        } else {
            self.write_direct(found, &plain, why, text, notes)?
        };
        let declared = &self.base.config.dns;
        let section = match (&settings.dns, &self.choices.dns, declared.keys().find(|name| *name != UNSET)) {
            (Some(dns), ..) => self.dns_section(dns, dns.provider, &format!("Imported from {}.", self.tree.client))?,
            (None, Some(chosen), _) => chosen.clone(),
            (None, None, Some(only)) if declared.keys().filter(|name| *name != UNSET).count() == 1 => {
                notes.push(Note::action(format!(
                    "{why}; its wildcard needs DNS, so it uses [dns.{only}], the only one declared: check that it fits"
                )));
                only.clone()
            }
            (None, None, _) => {
                notes.push(Note::action(format!("{why}; its wildcard cannot be renewed until you declare a [dns.NAME] section, and set `dns` of {name} to it")));
                self.dns_section(
                    &unset(),
                    UNSET,
                    "Stands in for a DNS provider that could not be imported, and fails with a message.",
                )?
            }
        };
        text.set("dns", section);
        Ok(proved)
    }

    /// For the names that the CA checks by connecting to this host.
    fn write_direct(
        &self,
        found: &Found,
        names: &[&Identifier],
        why: &str,
        text: &mut TomlText,
        notes: &mut Vec<Note>,
    ) -> Result<Proved, String> {
        let config = &self.base.config;
        let known = |name: &Identifier| found.settings.proofs.get(name).filter(|proof| **proof != Proof::Dns).cloned();
        let proof = |name: &Identifier| known(name).or_else(|| self.choices.webroot.clone().map(Proof::Webroot));
        let (mut webroots, mut unknown, mut http_port, mut tls_port) = (Vec::new(), Vec::new(), None, None);
        for name in names {
            match proof(name) {
                Some(Proof::Webroot(folder)) => webroots.push(((*name).clone(), folder)),
                Some(Proof::Listener { port }) => http_port = Some(port),
                Some(Proof::TlsAlpn { port }) => tls_port = Some(port),
                Some(Proof::Dns) | None => unknown.push(name),
            }
        }
        if let Some(port) = tls_port {
            text.set("challenge", "tls-alpn-01");
            check_port(port, "tlsalpn01", &config.tlsalpn01.listen, notes);
            return Ok(Proved { by_listener: true, webroots: Vec::new() });
        }

        text.set("challenge", "http-01");
        let inherited = config.default_webroot.as_ref().filter(|_| http_port.is_none());
        if let Some(port) = http_port {
            check_port(port, "http01", &config.http01.listen, notes);
            text.set_some("webroot", config.default_webroot.as_ref().map(|_| false));
        }
        if !unknown.is_empty() {
            let way = match inherited {
                Some(folder) => format!("the webroot {}", folder.display()),
                None => "certkeeper's own listener, which needs its port free".into(),
            };
            let names = some_of(&unknown, 3);
            notes.push(Note::action(format!(
                "{why}; {names} will be validated through {way}: if that does not fit, set `webroot` or `dns`"
            )));
        }
        let by_listener = inherited.is_none() && webroots.len() < names.len();
        let folders: BTreeSet<_> = webroots.iter().map(|(_, folder)| folder.clone()).collect();
        if let Some(only) = folders.first().filter(|_| folders.len() == 1 && webroots.len() == names.len()) {
            text.set("webroot", toml_text::path(only)?);
            webroots.clear();
        }
        Ok(Proved { by_listener, webroots })
    }

    /// In a file of its own, shared by the certificates with the same settings. Returns the section's name.
    fn dns_section(&mut self, dns: &Dns, wanted: &str, comment: &str) -> Result<String, String> {
        for name in numbered(wanted) {
            let (path, owner) = (self.base.file_for(&format!("dns.{name}")), format!("dns.{name}"));
            let mut text = TomlText::default();
            text.comment(comment);
            text.section("dns", &name);
            text.set("provider", dns.provider);
            let mut files = Vec::new();
            for (key, value) in &dns.keys {
                match value
                    .as_array()
                    .and_then(|words| words.get(2)?.as_str())
                    .filter(|script| crate::config::looks_secret(script))
                {
                    // A script for `sh -c` that holds a token.
                    Some(script) if key == "command" => {
                        let path = self.base.beside(format!("secrets/{name}.sh"));
                        text.set(key, vec!["sh", toml_text::path(&path)?]);
                        files.push(NewFile { path, bytes: script.into(), mode: 0o600, owner: owner.clone() });
                    }
                    _ => text.set(key, value.clone()),
                }
            }
            for (key, secret) in &dns.secrets {
                let path = self.base.beside(format!("secrets/{name}.{key}"));
                text.set(&format!("{key}_file"), toml_text::path(&path)?);
                files.push(NewFile { path, bytes: format!("{secret}\n").into(), mode: 0o600, owner: owner.clone() });
            }
            files.push(NewFile::config(path.clone(), text.finish(), owner));

            files.retain(|file| !self.draft.has(&file.path, &file.bytes));
            let is_taken = self.base.config.dns.contains_key(&name) && files.iter().any(|file| file.path == path);
            if !is_taken && files.iter().all(|file| self.draft.is_free(&file.path)) {
                self.draft.files.extend(files);
                return Ok(name);
            }
        }
        Err("there is no free name for its DNS section".into())
    }
}

/// A wildcard's config is not valid without a DNS section, and its certificate is worth keeping all the same.
const UNSET: &str = "not-set";

fn unset() -> Dns {
    let script = "[ \"$1\" = cleanup ] && exit; echo 'no DNS provider is set: declare a [dns.NAME] section and name it in the certificate' >&2; exit 1";
    let mut dns = Dns { provider: "command", ..Dns::default() };
    dns.set("command", vec!["sh", "-c", script, "sh"]);
    dns.set("follow_cname", false);
    dns
}

fn check_port(port: u16, section: &str, listen: &[SocketAddr], notes: &mut Vec<Note>) {
    if !listen.iter().any(|address| address.port() == port) {
        let ours = some_of(listen, 3);
        notes.push(Note::action(format!("its challenges were answered on port {port}, but certkeeper listens on {ours}; check `listen` under [{section}]")));
    }
}
