//! The keys of a certificate that say how its names are validated.

use std::path::PathBuf;
use std::sync::Arc;

use super::host;
use super::host::Host;
use crate::config::declarations::Resolver;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::{Challenge, Method, limits, own_webroot};
use crate::model::dns::DnsSettings;
use crate::model::{ChallengeKind, Command, Identifier};

pub const KEYS: [&str; 11] = [
    "challenge",
    "dns",
    "webroot",
    "webroots",
    "http_command",
    "before",
    "after",
    "before_order",
    "after_order",
    "before_orders",
    "after_orders",
];

const KINDS: [(&str, ChallengeKind); 4] = [
    ("dns-persist-01", ChallengeKind::DnsPersist01),
    ("http-01", ChallengeKind::Http01),
    ("dns-01", ChallengeKind::Dns01),
    ("tls-alpn-01", ChallengeKind::TlsAlpn01),
];

pub struct ChallengeDraft<'a> {
    kind: Option<ChallengeKind>,
    dns: Option<Arc<DnsSettings>>,
    dns_by_name: Vec<(Identifier, Arc<DnsSettings>, Field<'a>)>,
    webroot: Option<PathBuf>,
    webroots: Vec<(Identifier, PathBuf, Field<'a>)>,
    before: Option<Command>,
    after: Option<Command>,
    http_command: Option<Command>,
    before_order: Vec<Command>,
    after_order: Vec<Command>,
}

/// The keys that say where HTTP-01 answers go. The first that is given wins, but a certificate's own beats a template's.
const HTTP_WAYS: [&str; 3] = ["webroot", "http_command", "web_server"];

impl<'a> ChallengeDraft<'a> {
    pub fn read(section: &Section<'a>, resolver: &Resolver) -> Self {
        Self {
            kind: section.read("challenge", |field| field.choice(&KINDS)),
            dns: section
                .get("dns")
                .filter(|field| field.value.entries().is_empty())
                .and_then(|field| resolver.dns(field)),
            dns_by_name: section
                .get("dns")
                .map(|field| dns_by_name(field, resolver))
                .unwrap_or_default(),
            webroot: section
                .get("webroot")
                .filter(|field| !field.is_off())
                .and_then(Field::path),
            webroots: section.read("webroots", webroots).unwrap_or_default(),
            before: section.read("before", Field::command),
            after: section.read("after", Field::command),
            http_command: section
                .get("http_command")
                .filter(|field| !field.is_off())
                .and_then(Field::command),
            before_order: section.commands("before_order", "before_orders"),
            after_order: section.commands("after_order", "after_orders"),
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.kind == Some(ChallengeKind::DnsPersist01)
    }

    /// `names` is `None` when some of them could not be read. `proxy` is that of the certificate's issuer.
    pub fn finish(
        self,
        section: &Section,
        names: Option<&[Identifier]>,
        host: &Host,
        proxy: Option<&str>,
    ) -> Challenge {
        let complete = |dns| super::dns::in_use(dns, proxy, &host.state_dir());
        let is_known = names.is_some()
            && self.kind.is_some() == section.has("challenge")
            && self.dns.is_some() == section.has("dns");
        let default_kind = if self.dns.is_some() {
            ChallengeKind::Dns01
        } else {
            ChallengeKind::Http01
        };
        let way = http_way(section);
        let mut challenge = Challenge {
            preferred: self.kind.unwrap_or(default_kind),
            webroot: match way {
                Some("webroot") => self.webroot,
                Some("web_server") => Some(own_webroot(&host.state_dir())),
                None if !section.has("webroot") => host.webroot.clone(),
                _ => None,
            },
            webroots: Default::default(),
            dns: self.dns.map(complete),
            dns_by_name: Default::default(),
            before: self.before.or_else(|| host.before.clone()),
            after: self.after.or_else(|| host.after.clone()),
            is_routed: way == Some("web_server"),
            http_command: self.http_command.filter(|_| way == Some("http_command")),
            before_order: self.before_order,
            after_order: self.after_order,
        };
        for (name, folder, field) in self.webroots {
            if names.is_none_or(|names| names.contains(&name)) {
                challenge.webroots.insert(name, folder);
            } else {
                field.refuse(
                    "in `webroots` is not one of the certificate's names",
                    "add it to `names`, or remove it",
                );
            }
        }
        let is_table = !self.dns_by_name.is_empty();
        for (name, dns, field) in self.dns_by_name {
            if names.is_some_and(|names| !names.contains(&name)) {
                field.refuse(
                    "in `dns` is not one of the certificate's names",
                    "add it to `names`, or remove it",
                );
            }
            challenge.dns_by_name.insert(name, complete(dns));
        }
        let needs_dns = |name: &&Identifier| {
            name.is_wildcard()
                || (self.kind == Some(ChallengeKind::Dns01) && !matches!(name, Identifier::Ip(_)))
        };
        let mut uncovered = names
            .into_iter()
            .flatten()
            .filter(needs_dns)
            .filter(|name| challenge.method(name).kind() == ChallengeKind::Http01);
        if let (Some(field), Some(name), true) = (section.get("dns"), uncovered.next(), is_table) {
            field.report(
                format!("{name} must be validated by DNS, and `dns` has no section for it"),
                format!("add \"{name}\" = \"NAME\""),
            );
        }
        if let Some(field) = section
            .get("challenge")
            .filter(|_| self.kind == Some(ChallengeKind::Dns01))
            && !section.has("dns")
        {
            field.report(
                "dns-01 needs a DNS provider",
                "add dns = \"NAME\", and a [dns.NAME] section",
            );
        }
        if let Some(names) = names.filter(|_| is_known) {
            refuse_unused(section, &challenge, names);
        }
        challenge
    }
}

impl Challenge {
    /// For a local issuer, which validates nothing.
    pub(super) fn unused() -> Self {
        Self {
            preferred: ChallengeKind::Http01,
            webroot: None,
            webroots: Default::default(),
            dns: None,
            dns_by_name: Default::default(),
            before: None,
            after: None,
            is_routed: false,
            http_command: None,
            before_order: Vec::new(),
            after_order: Vec::new(),
        }
    }
}

/// The one of `HTTP_WAYS` that applies.
fn http_way(section: &Section) -> Option<&'static str> {
    let given = |key| section.get(key).filter(|field| !field.is_off());
    if let (Some(webroot), Some(command)) = (given("webroot"), given("http_command"))
        && !webroot.is_inherited()
    {
        command.refuse(
            "cannot go with `webroot`: both say where the answers go",
            "remove one of the two",
        );
    }
    let ways = HTTP_WAYS
        .into_iter()
        .filter_map(|key| Some((given(key)?.is_inherited(), key)));
    ways.min_by_key(|(is_inherited, _)| *is_inherited)
        .map(|(_, key)| key)
}

fn refuse_unused(section: &Section, challenge: &Challenge, names: &[Identifier]) {
    let methods = || names.iter().map(|name| challenge.method(name));
    if !methods().any(|method| method.kind() == ChallengeKind::Http01) {
        let fields = ["webroot", "webroots", "http_command"]
            .into_iter()
            .filter_map(|key| section.get(key));
        for field in fields.filter(|field| !field.is_off()) {
            field.refuse(
                "is unused, since no name is validated by http-01",
                "remove it, or set challenge = \"http-01\"",
            );
        }
    }
    if methods().any(|method| matches!(method, Method::HttpListener | Method::TlsAlpnListener)) {
        let has = |key, command: &Option<Command>| command.is_some() || section.has(key);
        host::check_pair(
            section,
            has("before", &challenge.before),
            has("after", &challenge.after),
        );
    } else {
        let reason = "is unused, since no name is validated by certkeeper's own listener";
        section.refuse(
            &["before", "after"],
            reason,
            "use `before_order` and `after_order`, which always run, or `deploy_hook`",
        );
    }
}

fn dns_by_name<'a>(
    field: Field<'a>,
    resolver: &Resolver,
) -> Vec<(Identifier, Arc<DnsSettings>, Field<'a>)> {
    let table = Some(field)
        .filter(|field| !field.value.entries().is_empty())
        .and_then(Section::unchecked);
    let entry = |entry: Field<'a>| {
        if !entry.value.entries().is_empty() {
            return entry.fail(
                "a name with dots needs quotes as a key",
                "write { \"example.org\" = \"NAME\" }",
            );
        }
        match entry.expand(entry.key)?.parse::<Identifier>() {
            Ok(Identifier::Ip(_)) => {
                entry.fail("DNS cannot validate an IP address", "remove this entry")
            }
            Ok(name) => Some((name, resolver.dns(entry)?, entry)),
            Err(error) => entry.fail(format!("{}: {}", quote(entry.key), error.reason), error.fix),
        }
    };
    table
        .iter()
        .flat_map(Section::fields)
        .filter_map(entry)
        .collect()
}

fn webroots(field: Field<'_>) -> Option<Vec<(Identifier, PathBuf, Field<'_>)>> {
    if field.value.entries().len() > limits::LIST_ENTRIES {
        return field.fail(
            format!("`webroots` has more than {} entries", limits::LIST_ENTRIES),
            "shorten it",
        );
    }
    let entries = Section::unchecked(field)?.fields().filter_map(|entry| {
        if !entry.value.entries().is_empty() {
            return entry.fail(
                "a name with dots needs quotes as a key",
                "write { \"example.org\" = \"/var/www\" }",
            );
        }
        let (name, folder) = (entry.expand(entry.key), entry.path());
        match name?.parse::<Identifier>() {
            Ok(name) if name.is_wildcard() => {
                entry.fail("a webroot cannot validate a wildcard", "remove this entry")
            }
            Ok(name) => Some((name, folder?, entry)),
            Err(error) => entry.fail(format!("{}: {}", quote(entry.key), error.reason), error.fix),
        }
    });
    Some(entries.collect())
}
