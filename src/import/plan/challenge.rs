//! The keys that say how an imported certificate's names are validated.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::dns::{UNSET, unset};
use super::{Planner, Section, manual};
use crate::config::{looks_secret, toml_text};
use crate::import::tree::{Found, Method, Note};
use crate::model::text::some_of;
use crate::model::{Identifier, Problem};

#[derive(Default)]
pub struct Validation {
    /// A table, so it has to follow the certificate's plain keys.
    pub webroots: Vec<(Identifier, PathBuf)>,
    pub runs_script: bool,
}

impl Planner<'_> {
    pub(super) fn write_challenge(
        &mut self,
        found: &Found,
        section: &mut Section,
    ) -> Result<Validation, Problem> {
        let settings = &found.settings;
        let plain: Vec<_> = found
            .names
            .iter()
            .filter(|name| !name.is_wildcard())
            .collect();
        let has_wildcard = plain.len() < found.names.len();
        let by_dns = |name: &&Identifier| match settings.methods.get(name) {
            Some(Method::Dns) => {
                settings.dns.is_some() || has_wildcard || self.choices.dns.is_some()
            }
            None => self.choices.webroot.is_none() && (has_wildcard || self.choices.dns.is_some()),
            Some(_) => false,
        };
        let is_all_dns = plain.is_empty() || plain.iter().any(by_dns);
        if is_all_dns && !plain.iter().all(by_dns) {
            section.notes.push(Note::new(
                "only some of its names were validated by DNS, and now all are",
            ));
        }
        let validation = match is_all_dns {
            true => {
                section.text.set("challenge", "dns-01");
                Validation::default()
            }
            false => self.write_direct(found, &plain, section)?,
        };
        if is_all_dns || has_wildcard {
            let dns = self.choose_dns(found, section)?;
            section.text.set("dns", dns);
        }
        Ok(validation)
    }

    fn choose_dns(&mut self, found: &Found, section: &mut Section) -> Result<String, Problem> {
        let declared: Vec<_> = self
            .base
            .config
            .dns
            .keys()
            .filter(|name| *name != UNSET)
            .take(2)
            .collect();
        let why = why_unknown(found);
        match (&found.settings.dns, &self.choices.dns, &declared[..]) {
            (Some(dns), ..) => {
                let dns = manual::with_certbot_variables(dns, found, &self.base.config.state_dir)?;
                let wanted = if dns.script.is_some() {
                    format!("{}-hook", section.name)
                } else {
                    dns.provider.into()
                };
                self.dns_section(
                    &dns,
                    &wanted,
                    &format!("Imported from {}.", self.tree.client),
                )
            }
            (None, Some(chosen), _) => Ok(chosen.clone()),
            (None, None, [only]) => {
                section.to_do.push(format!(
                    "{why}; its wildcard needs DNS, so it uses [dns.{only}], the only one declared: check that it fits"
                ));
                Ok((*only).clone())
            }
            (None, None, _) => {
                section.to_do.push(format!("{why}; its wildcard cannot be renewed until you declare a [dns.NAME] section, and set `dns` of {} to it", section.name));
                let comment = "Stands in for a DNS provider that could not be imported, and fails with a message.";
                self.dns_section(&unset(), UNSET, comment)
            }
        }
    }

    /// For the names that the CA checks by connecting to this host.
    fn write_direct(
        &mut self,
        found: &Found,
        names: &[&Identifier],
        section: &mut Section,
    ) -> Result<Validation, Problem> {
        let (mut webroots, mut unknown) = (Vec::new(), Vec::new());
        let (mut listens, mut script, mut server) = (false, None, None);
        for name in names {
            match (found.settings.methods.get(name), &self.choices.webroot) {
                // The old client may have run in a container, where the folder had another path.
                (Some(Method::Webroot(old)), Some(chosen))
                    if !old.is_dir() || self.is_one_webroot =>
                {
                    if old != chosen {
                        section.notes.push(Note::new(format!(
                            "--webroot replaces {} for {name}",
                            old.display()
                        )));
                    }
                    webroots.push(((*name).clone(), chosen.clone()));
                }
                (Some(Method::Webroot(folder)), _)
                | (Some(Method::Dns | Method::WebServer(_)) | None, Some(folder)) => {
                    webroots.push(((*name).clone(), folder.clone()))
                }
                (Some(Method::Listener { .. }), _) => listens = true,
                (Some(Method::HttpScript(text)), _) => script = Some(text),
                (Some(Method::WebServer(which)), None) => server = Some(which),
                (Some(Method::TlsAlpn { .. }), _) => {
                    section.text.set("challenge", "tls-alpn-01");
                    return Ok(Validation::default());
                }
                (Some(Method::Dns) | None, None) => unknown.push(name),
            }
        }
        section.text.set("challenge", "http-01");
        let default_webroot = self.base.config.default_webroot.clone();
        if let Some(server) = server {
            section.text.set("web_server", server.name());
            section.text.comment("Without this, `certkeeper attach` also points its sites at certkeeper's own files.");
            section.text.set("challenge_only", true);
        } else if let Some(script) = script {
            let whole = manual::http_script(script, found, &self.base.config.state_dir)?;
            let line = self.script_line(&whole, looks_secret(script), section)?;
            section.text.set("http_command", line);
        } else if listens {
            section
                .text
                .set_some("webroot", default_webroot.as_ref().map(|_| false));
        }
        if !unknown.is_empty() && server.is_none() {
            let way = match default_webroot.filter(|_| !listens) {
                Some(folder) => format!("the webroot {}", folder.display()),
                None => "certkeeper's own listener, which needs its port free".into(),
            };
            let (why, names) = (why_unknown(found), some_of(&unknown, 3));
            let text = format!(
                "{why}; {names} will be validated through {way}: if that does not fit, set `webroot` or `dns`"
            );
            match found.settings.unsupported {
                Some(_) => section.to_do.push(text),
                None => section.notes.push(Note::action(text)),
            }
        }
        let folders: BTreeSet<_> = webroots.iter().map(|(_, folder)| folder.clone()).collect();
        if let Some(only) = folders
            .first()
            .filter(|_| folders.len() == 1 && webroots.len() == names.len())
        {
            section.text.set("webroot", toml_text::path(only)?);
            webroots.clear();
        }
        Ok(Validation {
            webroots,
            runs_script: script.is_some() && server.is_none(),
        })
    }
}

fn why_unknown(found: &Found) -> &str {
    found
        .settings
        .unsupported
        .as_deref()
        .unwrap_or("the old client has no record of the challenge")
}
