//! The `[certificate.NAME]` section that `add` writes.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Table, Value};

use super::{AddOptions, IfDeclared, NameOrDomain, issuer};
use crate::command::Console;
use crate::config::Config;
use crate::config::draft::{BaseConfig, NewFiles};
use crate::config::toml_text::{self, TomlText};
use crate::import::workflow::resolve_webroot;
use crate::model::{CertificateName, Identifier, KeyType, Problem};
use crate::setup::own_file;
use crate::web_server;

/// The keys that `add` writes.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    names: Vec<String>,
    issuer: Option<String>,
    template: Option<String>,
    web_server: Option<String>,
    redirect: Option<bool>,
    key_type: Option<KeyType>,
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
        let mut section = Self::given(console, options, base, draft)?;
        if section.issuer.is_none() && !is_inherited("issuer", options, &base.config) {
            section.issuer = Some(issuer::choose(console, options, base, draft)?);
        }
        Ok(section)
    }

    /// Only the keys that the command's own words give.
    pub fn given(
        console: &dyn Console,
        options: &AddOptions,
        base: &BaseConfig,
        draft: &mut NewFiles,
    ) -> Result<Self, Problem> {
        let mut section = Self {
            names: names(options, &base.config)?,
            redirect: options.redirect.then_some(true),
            key_type: options.key_type,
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

        if options.issuer.is_some() {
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

    pub fn for_names(&self, names: &[Identifier]) -> Self {
        Self {
            names: names.iter().map(ToString::to_string).collect(),
            ..self.clone()
        }
    }

    /// Adds what a site has had: from the earlier declaration, or else from the server's config.
    pub fn complete(
        &mut self,
        name: &CertificateName,
        old_text: Option<&str>,
        options: &AddOptions,
        config: &Config,
    ) {
        let Some(server) = options.web_server else {
            return;
        };
        if let Some(old) = old_text.and_then(|text| Self::of_whole_file(text, name)) {
            self.redirect = self.redirect.or(old.redirect);
            self.key_type = self.key_type.or(old.key_type);
            return;
        }

        if self.key_type.is_none() && !is_inherited("key_type", options, config) {
            let names: Vec<_> = self
                .names
                .iter()
                .filter_map(|name| name.parse().ok())
                .collect();
            self.key_type = web_server::key_type_for(config, server, &names);
        }
    }

    /// The keys after `names`, in the order in which they are written.
    fn settings(&self) -> Vec<(&'static str, Value)> {
        let text = |value: &Option<String>| value.as_deref().map(Value::from);
        let list = |items: &Vec<String>| (!items.is_empty()).then(|| Value::from(items.clone()));
        let settings = [
            ("issuer", text(&self.issuer)),
            ("template", text(&self.template)),
            ("web_server", text(&self.web_server)),
            ("redirect", self.redirect.map(Value::from)),
            (
                "key_type",
                self.key_type.map(|key_type| key_type.name().into()),
            ),
            ("challenge", text(&self.challenge)),
            ("webroot", text(&self.webroot)),
            ("dns", text(&self.dns)),
            ("services", list(&self.services)),
            ("verify", list(&self.verify)),
        ];
        settings
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .collect()
    }

    pub fn to_toml(&self, name: &CertificateName) -> String {
        let mut text = TomlText::default();
        text.section("certificate", name.as_str());
        text.set_list("names", &self.names);
        for (key, value) in self.settings() {
            text.set(key, value);
        }
        text.finish()
    }

    /// `old_text` with these names added, and these keys set. `None` if it has another form.
    pub fn expand(
        &self,
        old_text: &str,
        name: &CertificateName,
        config: &Config,
    ) -> Option<String> {
        let old = config.certificates.get(name)?.request.names.iter();
        let old: Vec<_> = old.map(ToString::to_string).collect();
        let mut new = self.names.clone();
        new.retain(|name| !old.contains(name));

        let mut text = own_file::add_names(old_text, name, &new, &[old, new.clone()].concat())?;
        for (key, value) in self.settings() {
            text = own_file::set(&text, name, key, &value)?;
        }
        Some(text)
    }

    /// `None` unless `add` could have written this file, so that replacing it loses no key or
    /// comment of the operator's.
    pub fn of_whole_file(text: &str, name: &CertificateName) -> Option<Self> {
        let mut file = toml::from_str::<BTreeMap<String, BTreeMap<String, Self>>>(text).ok()?;
        let section = file.remove("certificate")?.remove(name.as_str())?;

        // `--expand` and `--redirect` leave the keys in another order and form.
        let is_same = text.parse::<Table>() == section.to_toml(name).parse::<Table>();
        (is_same && !text.contains('#')).then_some(section)
    }
}

fn names(options: &AddOptions, config: &Config) -> Result<Vec<String>, Problem> {
    let is_new = options.if_declared != IfDeclared::Expand;
    let is_alone = options.domains.is_empty() && !is_inherited("names", options, config);
    let first = match &options.first_word {
        Some(NameOrDomain::Domain(_, domain)) if is_new => Some(domain),
        Some(NameOrDomain::Either(_, domain))
            if is_new && (is_alone || is_site(domain, options, config)) =>
        {
            Some(domain)
        }
        Some(NameOrDomain::Name(name)) if is_alone => {
            let fix = format!("give the domains after it: certkeeper add {name} DOMAIN…");
            return Err(Problem::new(format!("{name} is not a domain")).with_fix(fix));
        }
        _ => None,
    };

    let mut names = Vec::new();
    for domain in first
        .into_iter()
        .chain(&options.domains)
        .map(ToString::to_string)
    {
        if !names.contains(&domain) {
            names.push(domain);
        }
    }
    Ok(names)
}

fn is_site(domain: &Identifier, options: &AddOptions, config: &Config) -> bool {
    let names_of_sites = |server| web_server::names_of_sites(config, server);
    options
        .web_server
        .map(names_of_sites)
        .is_some_and(|names| names.contains(domain))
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
