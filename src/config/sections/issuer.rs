//! `[issuer.*]`.

use std::time::Duration;

use super::address;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::{self, quote};
use crate::config::tree::{TableEntry, Value};
use crate::config::{
    AcmeIssuer, Concurrency, Eab, Issuer, IssuerKind, LocalIssuer, LocalRoot, well_known,
};
use crate::model::Endpoint;

const COMMON_KEYS: [&str; 2] = ["kind", "default"];
const ACME_KEYS: [&str; 16] = [
    "directory",
    "staging_directory",
    "accept_terms",
    "contact",
    "ca_file",
    "eab",
    "staging_eab",
    "root_file",
    "account_key_file",
    "timeout",
    "proxy",
    "profile",
    "preferred_chain",
    "concurrency",
    "requests_per_second",
    "failed_validations_per_hour",
];
const LOCAL_KEYS: [&str; 4] = [
    "validity",
    "root_validity",
    "root_cert_file",
    "root_key_file",
];

/// For one request. An answer that comes later is recovered by asking what became of the order.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Short enough that renewal is exercised, and long enough for a host that is down for a week.
const VALIDITY: Duration = Duration::from_secs(30 * 86_400);
/// Ten years: clients that were given the root by hand rarely need another.
const ROOT_VALIDITY: Duration = Duration::from_secs(10 * 31_557_600);

#[derive(Clone, Copy)]
enum Kind {
    Acme,
    Local,
    Files,
}

const KINDS: [(&str, Kind); 3] = [
    ("acme", Kind::Acme),
    ("local", Kind::Local),
    ("files", Kind::Files),
];

pub fn read(header: Field) -> Option<Issuer> {
    let keys = [&COMMON_KEYS[..], &ACME_KEYS, &LOCAL_KEYS].concat();
    let section = Section::open(header, &keys, &[])?;
    // Only checked here; see `may_be_default`.
    section.read("default", Field::bool);

    let kind = if section.has("kind") {
        section.get("kind")?.choice(&KINDS)?
    } else {
        Kind::Acme
    };
    let kind = match kind {
        Kind::Acme => IssuerKind::Acme(Box::new(read_acme(&section)?)),
        Kind::Local => IssuerKind::Local(read_local(&section)),
        Kind::Files => {
            let reason = "does not apply to an issuer of the kind `files`";
            section.refuse(&ACME_KEYS, reason, "remove it");
            section.refuse(&LOCAL_KEYS, reason, "remove it");
            IssuerKind::Files
        }
    };

    let name = header.key.into();
    Some(Issuer { name, kind })
}

/// Whether it lacks `default = false`. That key counts even in a section that cannot be read.
pub fn may_be_default(section: &TableEntry) -> bool {
    let mut entries = section.value.entries().iter();
    !entries.any(|entry| &*entry.key == "default" && matches!(entry.value, Value::Bool(false)))
}

fn read_acme(section: &Section) -> Option<AcmeIssuer> {
    section.refuse(
        &LOCAL_KEYS,
        "applies only to a local issuer",
        "remove it, or add kind = \"local\"",
    );
    let has_local_key = LOCAL_KEYS.iter().any(|key| section.get(key).is_some());
    if has_local_key && !section.has("directory") && !section.has("accept_terms") {
        // It was meant to be local, so what an ACME issuer would lack is no further mistake.
        return None;
    }

    check_terms(section);
    let defaults = AcmeIssuer::at(Endpoint {
        directory: read_directory(section).unwrap_or_default(),
        ca_file: section.read("ca_file", Field::path),
        account_key_file: section.read("account_key_file", Field::path),
        proxy: section.read("proxy", address::proxy),
        timeout: section.read("timeout", Field::duration).unwrap_or(TIMEOUT),
    });
    if defaults.staging_directory.is_none() && !section.has("staging_directory") {
        section.refuse(
            &["staging_eab"],
            "needs a staging directory",
            "add `staging_directory`, or remove it",
        );
    }

    let count = |key, most| section.read(key, |field| field.integer(1..=most));
    Some(AcmeIssuer {
        endpoint: defaults.endpoint,
        staging_directory: section
            .read("staging_directory", address::directory)
            .or(defaults.staging_directory),
        contact: section.list("contact", contact),
        eab: section.read("eab", eab),
        staging_eab: section.read("staging_eab", eab),
        root_file: section.read("root_file", Field::path),
        profile: section.read("profile", Field::string),
        preferred_chain: section.read("preferred_chain", Field::string),
        concurrency: match count("concurrency", 1000) {
            Some(orders) => Concurrency::Fixed(orders as usize),
            None => defaults.concurrency,
        },
        requests_per_second: count("requests_per_second", 100_000).or(defaults.requests_per_second),
        failed_validations_per_hour: count("failed_validations_per_hour", 100_000)
            .unwrap_or(defaults.failed_validations_per_hour),
    })
}

fn check_terms(section: &Section) {
    let at_fault = match section.get("accept_terms") {
        Some(field) if field.bool() == Some(false) => field,
        None if !section.has("accept_terms") => section.header,
        _ => return,
    };

    let name = section.header.key;
    at_fault.report(
        format!("the terms of service of issuer `{name}` are not accepted"),
        "read them on the CA's site, then set accept_terms = true",
    );
}

fn read_directory(section: &Section) -> Option<String> {
    if section.has("directory") {
        return section.read("directory", address::directory);
    }

    let name = section.header.key;
    if let Some(known) = well_known::by_name(name) {
        return Some(known.directory.into());
    }

    let known_names = well_known::ISSUERS.iter().map(|known| known.name);
    let fix = match suggest::closest(name, known_names) {
        Some(meant) => format!("did you mean `{meant}`? Otherwise add directory = \"https://…\""),
        None => "add directory = \"https://…\", or kind = \"local\" for the built-in CA".into(),
    };
    let message = format!("issuer `{name}` is not a well-known one, and has no `directory`");
    section.header.fail(message, fix)
}

/// RFC 8555, section 7.3: one address to a `mailto:` URL, with no header fields.
fn contact(field: Field) -> Option<String> {
    let text = field.text()?;
    let address = text.strip_prefix("mailto:").unwrap_or(&text);
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || ",;<>?".contains(c);

    if !address.contains(is_forbidden) {
        if text.starts_with("tel:") || text.starts_with("https://") {
            return Some(text.into_owned());
        }
        if is_mail_address(address) {
            return Some(format!("mailto:{address}"));
        }
    }

    field.fail(
        format!("{} is not a mail address", quote(&text)),
        "write one as \"ops@example.org\", and several as a list",
    )
}

fn is_mail_address(text: &str) -> bool {
    text.split_once('@')
        .is_some_and(|(user, host)| !user.is_empty() && !host.is_empty() && !host.contains('@'))
}

fn eab(field: Field) -> Option<Eab> {
    let section = Section::open(field, &["key_id"], &["hmac_key"])?;
    let key_id = section
        .require("key_id", "add the key identifier that the CA gave you")
        .and_then(Field::string);
    let hmac_key = section.require_secret("hmac_key");

    Some(Eab {
        key_id: key_id?,
        hmac_key: hmac_key?,
    })
}

fn read_local(section: &Section) -> LocalIssuer {
    section.refuse(&ACME_KEYS, "does not apply to a local issuer", "remove it");

    let validity = read_lifetime(section, "validity", VALIDITY);
    let root = if section.has("root_cert_file") || section.has("root_key_file") {
        read_external_root(section)
    } else {
        read_own_root(section, validity)
    };
    LocalIssuer {
        validity: validity.unwrap_or(VALIDITY),
        root,
    }
}

fn read_external_root(section: &Section) -> LocalRoot {
    section.refuse(
        &["root_validity"],
        "does not apply to a root that is given in files",
        "remove it",
    );

    let file = |key| {
        let field = section.require(key, "give both `root_cert_file` and `root_key_file`");
        field.and_then(Field::path).unwrap_or_default()
    };
    LocalRoot::External {
        cert_file: file("root_cert_file"),
        key_file: file("root_key_file"),
    }
}

/// `leaf_validity` is `None` if it could not be read.
fn read_own_root(section: &Section, leaf_validity: Option<Duration>) -> LocalRoot {
    let root_validity = read_lifetime(section, "root_validity", ROOT_VALIDITY);

    // A rollover needs time to deliver the new root, and then for the old root's leaves to end.
    if let Some(leaf) = leaf_validity
        && let Some(root) = root_validity
        && root < leaf * 2
    {
        let at_fault = section.get("root_validity").or(section.get("validity"));
        at_fault.unwrap_or(section.header).report(
            "`root_validity` must be at least twice `validity`",
            "shorten `validity` (default 30d), or lengthen `root_validity` (default 10 years)",
        );
    }

    LocalRoot::Own {
        validity: root_validity.unwrap_or(ROOT_VALIDITY),
    }
}

fn read_lifetime(section: &Section, key: &str, default: Duration) -> Option<Duration> {
    let Some(field) = section.get(key) else {
        return Some(default);
    };

    let lifetime = field.duration()?;
    // X.509 counts whole seconds.
    if lifetime < Duration::from_secs(1) {
        return field.fail(format!("`{key}` is too short"), "give \"1s\" or more");
    }
    Some(lifetime)
}
