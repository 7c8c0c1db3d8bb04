//! `[certificate.*]` and `[template.*]`: first each key by itself, then the rules between keys.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::challenge::ChallengeDraft;
use super::host::Host;
use super::output::OutputDraft;
use super::{challenge, output, service, verify};
use crate::config::declarations::{Declarations, Declared, Resolver, ServiceSection};
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::{
    AcmeIssuer, Certificate, Challenge, Format, Issuer, VerifyTarget, WebServer, well_known,
};
use crate::model::{CertificateName, Command, Identifier, KeyType, Request, Usage};
use crate::pki::{Subject, covers};

pub const KEYS: [&str; 42] = [
    "names",
    "issuer",
    "template",
    "web_server",
    "challenge_only",
    "services",
    "verify",
    "verify_timeout",
    "output",
    "deploy_hook",
    "deploy_hooks",
    "hook_timeout",
    "challenge",
    "dns",
    "webroot",
    "webroots",
    "before",
    "after",
    "before_order",
    "before_orders",
    "after_order",
    "after_orders",
    "http_command",
    "key_type",
    "reuse_key",
    "next_key",
    "tlsa",
    "key_file",
    "csr_file",
    "cert_file",
    "optional",
    "profile",
    "preferred_profile",
    "preferred_chain",
    "renew_before",
    "critical_before",
    "group",
    "placeholder",
    "usages",
    "subject",
    "shared",
    "receive",
];

/// A graceful reload takes a few seconds at most.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(10);

/// The keys that could be read.
pub struct Draft<'a> {
    pub issuers: Vec<&'a Declared<Arc<Issuer>>>,
    request: Request,
    has_bad_name: bool,
    wildcard: Option<Field<'a>>,
    address: Option<Field<'a>>,
    challenge: ChallengeDraft<'a>,
    keys: super::keys::KeyDraft<'a>,
    reuse_key: bool,
    challenge_only: bool,
    preferred_chain: Option<String>,
    preferred_profile: Option<String>,
    renew_before: Option<Duration>,
    critical_before: Option<Duration>,
    group: Option<String>,
    placeholder: bool,
    outputs: Vec<OutputDraft<'a>>,
    web_server: Option<WebServer>,
    services: Vec<Arc<ServiceSection>>,
    deploy_hooks: Vec<Command>,
    hook_timeout: Duration,
    verify: Vec<VerifyTarget>,
    verify_timeout: Duration,
}

pub fn check_template(header: Field, resolver: &Resolver) {
    if let Some(section) = Section::open(header, &KEYS, &[]) {
        section.refuse(
            &["template"],
            "cannot be used in a template",
            "copy the other template's keys into this one",
        );
        Draft::read(&section, resolver);
    }
}

impl<'a> Draft<'a> {
    pub fn read(section: &Section<'a>, resolver: &Resolver<'a>) -> Self {
        let (mut has_bad_name, mut wildcard, mut address) = (false, None, None);
        let names = section.list("names", |field| {
            let name = super::address::identifier(field);
            match &name {
                None => has_bad_name = true,
                Some(Identifier::Ip(_)) => address = address.or(Some(field)),
                Some(name) if name.is_wildcard() => wildcard = wildcard.or(Some(field)),
                Some(_) => {}
            }
            name
        });
        let request = Request {
            names,
            key_type: section.read("key_type", key_type).unwrap_or_default(),
            profile: section.read("profile", Field::string),
            subject: section.read("subject", |field| subject(field, &field.text()?)),
            usages: section.read("usages", usages).unwrap_or_default(),
            external_key: None,
        };
        let web_server = section
            .get("web_server")
            .filter(|field| !field.is_off())
            .and_then(web_server);
        Self {
            issuers: section
                .read("issuer", |field| issuers(field, resolver))
                .unwrap_or_default(),
            request,
            has_bad_name,
            wildcard,
            address,
            challenge: ChallengeDraft::read(section, resolver),
            keys: super::keys::KeyDraft::read(section),
            reuse_key: section.flag("reuse_key"),
            challenge_only: section.flag("challenge_only"),
            preferred_chain: section.read("preferred_chain", Field::string),
            preferred_profile: section.read("preferred_profile", Field::string),
            renew_before: section.read("renew_before", Field::duration),
            critical_before: section.read("critical_before", Field::duration_or_zero),
            group: section.read("group", Field::account),
            // A web server does not start while its config names a file that is missing.
            placeholder: section
                .read("placeholder", Field::bool)
                .unwrap_or(web_server.is_some()),
            outputs: section
                .get("output")
                .into_iter()
                .flat_map(Field::items)
                .filter_map(output::read)
                .collect(),
            web_server,
            services: services(section, web_server, resolver),
            deploy_hooks: section.commands("deploy_hook", "deploy_hooks"),
            hook_timeout: section
                .read("hook_timeout", Field::duration)
                .unwrap_or(service::TIMEOUT),
            verify: section.list("verify", verify::target),
            verify_timeout: section
                .read("verify_timeout", Field::duration)
                .unwrap_or(VERIFY_TIMEOUT),
        }
    }

    /// Each output's path, and its offset in the certificate's file.
    pub fn output_paths(&self) -> impl Iterator<Item = (PathBuf, usize)> {
        self.outputs
            .iter()
            .map(|draft| (draft.output.path.clone(), draft.path.blamed_at()))
    }

    /// `None` when no issuer could be read, which is reported where that issuer is named or declared.
    pub fn finish(
        mut self,
        name: &CertificateName,
        section: &Section,
        host: &Host,
        declared: &Declarations,
    ) -> Option<Certificate> {
        let is_received = section.flag("receive");
        let issuers: Vec<_> = match is_received {
            true => vec![super::fleet::issuer()],
            false => self
                .issuers
                .iter()
                .filter_map(|issuer| issuer.value.clone())
                .collect(),
        };
        let is_acme = issuers.first().map(|issuer| issuer.acme().is_some());
        let is_external = issuers
            .iter()
            .any(|issuer| issuer.kind == crate::config::IssuerKind::Files);
        self.keys.apply(section, &mut self.request);
        match is_received {
            true => self.check_received(section),
            false => self.check_files(section, is_external, &issuers),
        }
        let optional = self.keys.optional_among(&self.request.names);
        let verify = verify::combine(
            std::mem::take(&mut self.verify),
            &self.services,
            &self.request.names,
        );
        refuse_idle_timeouts(section, !verify.is_empty());
        if !is_external && !section.has("csr_file") {
            self.check_names(section, is_acme);
        }
        self.check_verified_names(section, &verify);
        if let Some(wildcard) = self
            .wildcard
            .or(section
                .get("csr_file")
                .filter(|_| self.request.names.iter().any(Identifier::is_wildcard)))
            .filter(|_| !section.has("dns") && !self.challenge.is_persistent())
            && is_acme.unwrap_or_else(|| !declared.may_have_local_issuer())
        {
            let fix = "add dns = \"NAME\" and a [dns.NAME] section, or list the names one by one";
            wildcard.report(
                "a wildcard can only be validated by dns-01, and this certificate has no `dns`",
                fix,
            );
        }

        let challenge = if is_acme? {
            section.refuse(
                &["usages", "subject"],
                "applies only to a local issuer",
                "remove it; an ACME CA sets it",
            );
            if self.request.profile.is_some() {
                section.refuse(
                    &["preferred_profile"],
                    "cannot go with `profile`",
                    "remove one of the two",
                );
                self.preferred_profile = None;
            }
            self.request.usages.clear();
            self.request.subject = None;
            for issuer in self
                .issuers
                .iter()
                .filter(|issuer| issuer.is_sound)
                .filter_map(|issuer| issuer.value.as_ref())
            {
                issuer
                    .acme()
                    .inspect(|acme| self.check_against(section, &issuer.name, acme));
            }
            let names = Some(&self.request.names[..])
                .filter(|names| !self.has_bad_name && !names.is_empty());
            let proxy = issuers
                .first()
                .and_then(|issuer| issuer.acme()?.endpoint.proxy.as_deref());
            self.challenge.finish(section, names, host, proxy)
        } else if is_external {
            Challenge::unused()
        } else {
            self.make_local(name, section);
            Challenge::unused()
        };
        Some(Certificate {
            name: name.clone(),
            file: section.header.scope.source.path.clone(),
            request: self.request,
            issuers,
            challenge,
            reuse_key: self.reuse_key,
            optional,
            next_key: self.keys.next_key,
            tlsa: self.keys.tlsa,
            key_file: self.keys.key_file,
            cert_file: self.keys.cert_file.filter(|_| is_external),
            csr: self.keys.csr,
            preferred_chain: self.preferred_chain,
            preferred_profile: self.preferred_profile,
            linked_folder: None,
            renew_before: self.renew_before,
            critical_before: self.critical_before,
            group: self.group,
            placeholder: self.placeholder,
            outputs: self.outputs.into_iter().map(|draft| draft.output).collect(),
            services: self
                .services
                .iter()
                .map(|section| section.service.clone())
                .collect(),
            deploy_hooks: self.deploy_hooks,
            hook_timeout: self.hook_timeout,
            verify,
            verify_timeout: self.verify_timeout,
            web_server: self.web_server,
            challenge_only: self.challenge_only,
            to_do: crate::config::ToDo::read(&section.header.scope.source.text),
            fleet: super::fleet::role(section, host.has_fleet, is_acme?),
        })
    }

    fn check_received(&self, section: &Section) {
        let of_orders = [
            "issuer",
            "profile",
            "preferred_profile",
            "preferred_chain",
            "usages",
            "subject",
            "optional",
        ];
        let of_keys = [
            "key_type",
            "reuse_key",
            "next_key",
            "tlsa",
            "key_file",
            "csr_file",
            "cert_file",
        ];
        for keys in [
            &challenge::KEYS[..],
            &of_orders,
            &of_keys,
            &["renew_before", "shared"],
        ] {
            section.refuse(
                keys,
                "does not apply to a certificate that is only received",
                "remove it",
            );
        }
        for draft in self
            .outputs
            .iter()
            .filter(|draft| draft.output.needs_roots())
        {
            draft.format.report(
                "the roots of a certificate that is received are not known",
                "use format = \"chain\"",
            );
        }
    }

    /// The keys that name files which somebody else provides.
    fn check_files(&self, section: &Section, is_external: bool, issuers: &[Arc<Issuer>]) {
        for draft in &self.outputs {
            if section.has("csr_file") && draft.output.format.holds_key() {
                draft.format.report(
                    "this format holds the key, which is elsewhere with `csr_file`",
                    "use format = \"fullchain\"",
                );
            } else if is_external && draft.output.format == Format::Ca {
                draft.format.report(
                    "the roots of a certificate from files are not known",
                    "use format = \"chain\"",
                );
            } else if [&self.keys.key_file, &self.keys.cert_file]
                .contains(&&Some(draft.output.path.clone()))
            {
                draft.path.report(
                    "this output would overwrite the certificate's own `key_file` or `cert_file`",
                    "choose another path",
                );
            }
        }
        if !is_external && !issuers.is_empty() {
            section.refuse(
                &["cert_file"],
                "applies only to an issuer with kind = \"files\"",
                "declare one, and name it in `issuer`",
            );
        } else if is_external {
            for key in ["cert_file", "key_file"] {
                section.require(key, "give `cert_file`, with the chain, and `key_file`");
            }
            for keys in [
                &challenge::KEYS[..],
                &[
                    "profile",
                    "preferred_profile",
                    "preferred_chain",
                    "usages",
                    "subject",
                    "optional",
                    "csr_file",
                ],
            ] {
                section.refuse(
                    keys,
                    "does not apply to a certificate from files",
                    "remove it",
                );
            }
            if let Some(field) = section.get("issuer").filter(|_| issuers.len() > 1) {
                field.report(
                    "an issuer of the kind `files` has no fallback, and is none",
                    "name it alone",
                );
            }
        }
    }

    fn check_names(&self, section: &Section, is_acme: Option<bool>) {
        let may_be_client = section.has("usages") && !self.request.usages.contains(&Usage::Server);
        if may_be_client && is_acme != Some(true) {
            return;
        }
        let fix = "add names = [\"example.org\"]; only a local certificate with usages = \"client\" needs none";
        if let Some(field) = section
            .require("names", fix)
            .filter(|field| field.is_empty_list())
        {
            field.report(
                "`names` is empty",
                "list what the certificate is for, as in names = [\"example.org\"]",
            );
        }
    }

    fn check_verified_names(&self, section: &Section, targets: &[VerifyTarget]) {
        let Some(field) = section
            .get("verify")
            .filter(|_| !self.has_bad_name && !self.request.names.is_empty())
        else {
            return;
        };
        let names = targets.iter().filter_map(|target| target.name.as_ref());
        for name in names.filter(|name| !covers(&self.request.names, name)) {
            field.report(
                format!("`verify` asks for {name}, which this certificate is not for"),
                "use one of its names",
            );
        }
    }

    fn check_against(&self, section: &Section, issuer: &str, acme: &AcmeIssuer) {
        for draft in self
            .outputs
            .iter()
            .filter(|draft| draft.output.needs_roots() && acme.root_file.is_none())
        {
            let what = if draft.output.include_root {
                "`include_root`"
            } else {
                "a `ca` output"
            };
            let message = format!(
                "{what} needs the roots of issuer `{issuer}`, which ACME does not hand out"
            );
            draft.format.report(
                message,
                "add `root_file` to that issuer, or use format = \"chain\"",
            );
        }
        let Some(known) = well_known::by_directory(&acme.endpoint.directory) else {
            return;
        };
        let wildcards: Vec<_> = self
            .request
            .names
            .iter()
            .filter(|name| name.is_wildcard())
            .cloned()
            .collect();
        let redundant = self
            .request
            .names
            .iter()
            .find(|name| !name.is_wildcard() && covers(&wildcards, name));
        if let (Some(name), Some(field), true) = (
            redundant,
            section.get("names"),
            known.name.starts_with("letsencrypt"),
        ) {
            field.report(
                format!("issuer `{issuer}` refuses {name} beside the wildcard that covers it"),
                format!("remove {name}"),
            );
        }
        let Some(profile) =
            known.profile(self.request.profile.as_deref().or(acme.profile.as_deref()))
        else {
            return;
        };
        if self.request.profile.is_none() && section.has("profile") {
            return;
        }
        if let Some(field) = self.address.filter(|_| !profile.takes_addresses)
            && let Some(other) = known.profiles.iter().find(|other| other.takes_addresses)
        {
            let message = format!(
                "issuer `{issuer}` takes an IP address only with its `{}` profile",
                other.name
            );
            field.report(message, format!("set profile = \"{}\"", other.name));
        }
        let (count, most) = (self.request.names.len(), profile.max_names);
        if let Some(field) = section.get("names").filter(|_| count > most) {
            let message = format!(
                "there are {count} names, and the `{}` profile of `{issuer}` takes {most}",
                profile.name
            );
            field.report(
                message,
                format!("split them into certificates of at most {most} names"),
            );
        }
    }

    fn make_local(&mut self, name: &CertificateName, section: &Section) {
        for keys in [
            &challenge::KEYS[..],
            &[
                "profile",
                "preferred_profile",
                "preferred_chain",
                "optional",
            ],
        ] {
            section.refuse(
                keys,
                "does not apply to a local issuer",
                "remove it, or use an ACME issuer",
            );
        }
        self.request.profile = None;
        self.preferred_chain = None;
        self.preferred_profile = None;
        if self.request.usages.is_empty() {
            self.request.usages.insert(Usage::Server);
        }
        if self.request.names.is_empty()
            && !section.has("subject")
            && !self.request.usages.contains(&Usage::Server)
        {
            let subject = format!("CN={name}")
                .parse::<Subject>()
                .ok()
                .map(|subject| subject.to_string());
            let fix = "add a `subject`, or shorten the name to 64 characters";
            self.request.subject = subject.or_else(|| {
                section
                    .header
                    .fail("this name is too long for a common name", fix)
            });
        }
    }
}

fn refuse_idle_timeouts(section: &Section, has_addresses: bool) {
    if !has_addresses && !section.has("verify") && !section.has("web_server") {
        section.refuse(
            &["verify_timeout"],
            "applies only with `verify`",
            "add `verify`, or remove it",
        );
    }
    let hooks = [
        "deploy_hook",
        "deploy_hooks",
        "before_order",
        "before_orders",
        "after_order",
        "after_orders",
        "http_command",
    ];
    if !hooks.iter().any(|key| section.has(key)) {
        section.refuse(
            &["hook_timeout"],
            "applies only with `deploy_hook` or another hook",
            "add `deploy_hook`, or remove it",
        );
    }
}

fn web_server(field: Field) -> Option<WebServer> {
    field.choice(&WebServer::ALL.map(|server| (server.name(), server)))
}

/// Those that are listed, then the web server.
fn services(
    section: &Section,
    web_server: Option<WebServer>,
    resolver: &Resolver,
) -> Vec<Arc<ServiceSection>> {
    let listed = section
        .get("services")
        .into_iter()
        .flat_map(Field::items)
        .filter_map(|field| resolver.service(field));
    let implied = web_server.zip(section.get("web_server"));
    let implied =
        implied.and_then(|(server, field)| resolver.implied_service(server.name(), field));
    let mut services = Vec::new();
    for service in listed.chain(implied) {
        if !services.iter().any(|other| Arc::ptr_eq(other, &service)) {
            services.push(service);
        }
    }
    services
}

fn key_type(field: Field) -> Option<KeyType> {
    field.choice(&KeyType::ALL.map(|key_type| (key_type.name(), key_type)))
}

fn subject(field: Field, text: &str) -> Option<String> {
    match text.parse::<Subject>() {
        Ok(subject) => Some(subject.to_string()),
        Err(error) => {
            let error = error.to_string();
            let (reason, fix) = error
                .split_once("; ")
                .unwrap_or((&error, "write it as \"CN=admin,O=Example\""));
            field.fail(format!("bad `subject`: {reason}"), fix)
        }
    }
}

fn usages(field: Field) -> Option<BTreeSet<Usage>> {
    if field.is_empty_list() {
        return field.fail("`usages` is empty", "list \"server\", \"client\" or both");
    }
    Some(
        field
            .list(|item| item.choice(&[("server", Usage::Server), ("client", Usage::Client)]))
            .into_iter()
            .collect(),
    )
}

fn issuers<'a>(field: Field, resolver: &Resolver<'a>) -> Option<Vec<&'a Declared<Arc<Issuer>>>> {
    if field.is_empty_list() {
        return field.fail("`issuer` is empty", "name an issuer, or remove the key");
    }
    let mut issuers: Vec<&Declared<_>> = Vec::new();
    for issuer in field
        .items()
        .into_iter()
        .filter_map(|item| resolver.issuer(item))
    {
        if !issuers.iter().any(|other| std::ptr::eq(*other, issuer)) {
            issuers.push(issuer);
        }
    }
    let has = |is_acme| {
        issuers
            .iter()
            .flat_map(|issuer| &issuer.value)
            .any(|issuer| issuer.acme().is_some() == is_acme)
    };
    if has(true) && has(false) {
        let message = "a local issuer and an ACME issuer cannot stand in for each other: clients trust only one of them";
        field.report(message, "list only ACME issuers, or only local ones");
        issuers.retain(|issuer| issuer.value.is_none());
    }
    Some(issuers)
}
