//! The `[certificate.NAME]` section that `add` writes.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{AddOptions, NameOrDomain, issuer};
use crate::command::Console;
use crate::config::Config;
use crate::config::draft::{BaseConfig, NewFiles};
use crate::config::toml_text::{self, TomlText};
use crate::import::workflow::resolve_webroot;
use crate::model::{CertificateName, Problem};

/// The keys that `add` writes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    names: Vec<String>,
    issuer: Option<String>,
    template: Option<String>,
    web_server: Option<String>,
    challenge: Option<String>,
    webroot: Option<String>,
    dns: Option<String>,
    services: Vec<String>,
    verify: Vec<String>,
}

impl Section {
    /// An issuer that is not declared yet is added to `draft`. Each error is one of usage.
    pub fn new(
        console: &dyn Console,
        options: &AddOptions,
        base: &BaseConfig,
        draft: &mut NewFiles,
    ) -> Result<Self, Problem> {
        let mut section = Self {
            names: names(options, &base.config)?,
            template: options.template.clone(),
            web_server: options.web_server.map(|server| server.name().into()),
            dns: options.dns.clone(),
            services: options.services.clone(),
            verify: options.verify.clone(),
            ..Self::default()
        };
        let webroot = options
            .webroot
            .as_deref()
            .map(resolve_webroot)
            .transpose()?;

        if options.issuer.is_some() || !is_inherited("issuer", options, &base.config) {
            section.issuer = Some(issuer::choose(console, options, base, draft)?);
        }
        if let Some(folder) = webroot {
            section.webroot = Some(toml_text::path(&folder)?.into());
            if options.dns.is_some() {
                // This leaves only the wildcards to DNS.
                section.challenge = Some("http-01".into());
            }
        }
        Ok(section)
    }

    pub fn to_toml(&self, name: &CertificateName) -> String {
        let mut text = TomlText::default();
        text.section("certificate", name.as_str());
        text.set_list("names", &self.names);
        text.set_some("issuer", self.issuer.as_deref());
        text.set_some("template", self.template.as_deref());
        text.set_some("web_server", self.web_server.as_deref());
        text.set_some("challenge", self.challenge.as_deref());
        text.set_some("webroot", self.webroot.as_deref());
        text.set_some("dns", self.dns.as_deref());
        text.set_list("services", &self.services);
        text.set_list("verify", &self.verify);
        text.finish()
    }

    /// Whether `add` could have written this file, so that replacing it loses no key or comment of
    /// the operator's.
    pub fn is_whole_file(text: &str, name: &CertificateName) -> bool {
        let Ok(file) = toml::from_str::<BTreeMap<String, BTreeMap<String, Self>>>(text) else {
            return false;
        };
        file.get("certificate")
            .and_then(|sections| sections.get(name.as_str()))
            .is_some_and(|section| section.to_toml(name) == text)
    }
}

fn names(options: &AddOptions, config: &Config) -> Result<Vec<String>, Problem> {
    let is_alone = options.domains.is_empty() && !is_inherited("names", options, config);
    let first = match &options.first_word {
        NameOrDomain::Domain(_, domain) => Some(domain),
        NameOrDomain::Either(_, domain) if is_alone => Some(domain),
        NameOrDomain::Name(name) if is_alone => {
            let fix = format!("give the domains after it: certkeeper add {name} DOMAIN…");
            return Err(Problem::new(format!("{name} is not a domain")).with_fix(fix));
        }
        NameOrDomain::Either(..) | NameOrDomain::Name(_) => None,
    };

    let domains = first.into_iter().chain(&options.domains);
    Ok(domains.map(ToString::to_string).collect())
}

/// Whether the template sets this key.
fn is_inherited(key: &str, options: &AddOptions, config: &Config) -> bool {
    let Some(template) = &options.template else {
        return false;
    };
    match config.templates.get(template) {
        Some(keys) => keys.iter().any(|known| known == key),
        // An unknown template is the error to report, which happens when the file is tried.
        None => true,
    }
}
