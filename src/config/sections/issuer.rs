//! `[issuer.*]`.

use std::time::Duration;

use super::address;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::{
    AcmeIssuer, Concurrency, Eab, Issuer, IssuerKind, LocalIssuer, LocalRoot, suggest, well_known,
};
use crate::model::Endpoint;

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
/// Enough to keep a private CA busy, and few enough not to swamp it.
const CONCURRENCY: usize = 16;
/// Let's Encrypt's limit, the strictest in common use.
const FAILED_VALIDATIONS_PER_HOUR: u32 = 5;
/// Short enough that renewal is exercised, and long enough to ride out a host that is down for a week.
const VALIDITY: Duration = Duration::from_secs(30 * 86_400);
/// Ten years: clients that were given the root by hand rarely need another.
const ROOT_VALIDITY: Duration = Duration::from_secs(10 * 31_557_600);

impl AcmeIssuer {
    /// An issuer with the defaults for that directory.
    pub fn at(endpoint: Endpoint) -> Self {
        let known = well_known::by_directory(&endpoint.directory);
        Self {
            endpoint,
            staging_directory: known.and_then(|known| known.staging).map(Into::into),
            contact: Vec::new(),
            eab: None,
            staging_eab: None,
            root_file: None,
            profile: None,
            preferred_chain: None,
            concurrency: known.map_or(CONCURRENCY, |known| known.concurrency),
            concurrency_v2: known.map_or(Concurrency::Adaptive, |known| {
                Concurrency::Fixed(known.concurrency)
            }),
            requests_per_second: known.map(|known| known.requests_per_second),
            failed_validations_per_hour: FAILED_VALIDATIONS_PER_HOUR,
        }
    }
}

pub fn read(header: Field) -> Option<Issuer> {
    let section = Section::open(
        header,
        &[&["kind", "default"][..], &ACME_KEYS, &LOCAL_KEYS].concat(),
        &[],
    )?;
    section.read("default", Field::bool);
    let kind = match section.has("kind") {
        true => section
            .get("kind")?
            .choice(&["acme", "local", "files"].map(|kind| (kind, kind)))?,
        false => "acme",
    };
    let kind = if kind == "files" {
        section.refuse(
            &[&ACME_KEYS[..], &LOCAL_KEYS].concat(),
            "does not apply to an issuer of the kind `files`",
            "remove it",
        );
        IssuerKind::Files
    } else if kind == "local" {
        section.refuse(&ACME_KEYS, "does not apply to a local issuer", "remove it");
        IssuerKind::Local(local(&section))
    } else {
        section.refuse(
            &LOCAL_KEYS,
            "applies only to a local issuer",
            "remove it, or add kind = \"local\"",
        );
        let is_meant_local =
            !section.has("directory") && LOCAL_KEYS.iter().any(|key| section.get(key).is_some());
        if is_meant_local && !section.has("accept_terms") {
            return None;
        }
        IssuerKind::Acme(Box::new(acme(&section)))
    };
    Some(Issuer {
        name: header.key.into(),
        kind,
    })
}

/// Whether it serves only the certificates that name it. `read` reports a bad value.
pub fn is_named_only(header: Field) -> bool {
    Section::unchecked(header).and_then(|section| section.read("default", Field::bool))
        == Some(false)
}

pub fn is_capped(header: Field) -> bool {
    Section::unchecked(header).is_some_and(|section| section.has("concurrency"))
}

fn acme(section: &Section) -> AcmeIssuer {
    check_terms(section);
    let defaults = AcmeIssuer::at(Endpoint {
        directory: directory(section).unwrap_or_default(),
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
    AcmeIssuer {
        staging_directory: section
            .read("staging_directory", address::directory)
            .or(defaults.staging_directory),
        contact: section.list("contact", contact),
        eab: section.read("eab", eab),
        staging_eab: section.read("staging_eab", eab),
        root_file: section.read("root_file", Field::path),
        profile: section.read("profile", Field::string),
        preferred_chain: section.read("preferred_chain", Field::string),
        concurrency: count("concurrency", 1000)
            .map_or(defaults.concurrency, |count| count as usize),
        concurrency_v2: count("concurrency", 1000).map_or(defaults.concurrency_v2, |count| {
            Concurrency::Fixed(count as usize)
        }),
        requests_per_second: count("requests_per_second", 100_000).or(defaults.requests_per_second),
        failed_validations_per_hour: count("failed_validations_per_hour", 100_000)
            .unwrap_or(defaults.failed_validations_per_hour),
        endpoint: defaults.endpoint,
    }
}

fn check_terms(section: &Section) {
    let refusal = match section.get("accept_terms") {
        Some(field) => (field.bool() == Some(false)).then_some(field),
        None => (!section.has("accept_terms")).then_some(section.header),
    };
    if let Some(field) = refusal {
        let message = format!(
            "the terms of service of issuer `{}` are not accepted",
            section.header.key
        );
        field.report(
            message,
            "read them on the CA's site, then set accept_terms = true",
        );
    }
}

fn directory(section: &Section) -> Option<String> {
    let name = section.header.key;
    if section.has("directory") {
        return section.read("directory", address::directory);
    }
    well_known::by_name(name)
        .map(|known| known.directory.into())
        .or_else(|| {
            let fix =
                match suggest::closest(name, well_known::ISSUERS.iter().map(|known| known.name)) {
                    Some(meant) => {
                        format!("did you mean `{meant}`? Otherwise add directory = \"https://…\"")
                    }
                    None => {
                        "add directory = \"https://…\", or kind = \"local\" for the built-in CA"
                            .into()
                    }
                };
            section.header.fail(
                format!("issuer `{name}` is not a well-known one, and has no `directory`"),
                fix,
            )
        })
}

/// RFC 8555, section 7.3: one address to a `mailto:` URL, with no header fields.
fn contact(field: Field) -> Option<String> {
    let text = field.text()?;
    let address = text.strip_prefix("mailto:").unwrap_or(&text);
    let is_plain =
        !address.contains(|c: char| c.is_whitespace() || c.is_control() || ",;<>?".contains(c));
    if is_plain && (text.starts_with("tel:") || text.starts_with("https://")) {
        return Some(text.into_owned());
    }
    match address.split_once('@') {
        Some((user, host))
            if is_plain && !user.is_empty() && !host.is_empty() && !host.contains('@') =>
        {
            Some(format!("mailto:{address}"))
        }
        _ => field.fail(
            format!("{} is not a mail address", quote(&text)),
            "write one as \"ops@example.org\", and several as a list",
        ),
    }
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

fn local(section: &Section) -> LocalIssuer {
    let lifetime = |key, default| match section.get(key) {
        None => Some(default),
        Some(field) => match field.duration()? {
            // X.509 counts whole seconds.
            short if short < Duration::from_secs(1) => {
                field.fail(format!("`{key}` is too short"), "give \"1s\" or more")
            }
            lifetime => Some(lifetime),
        },
    };
    let validity = lifetime("validity", VALIDITY);
    let root = if section.has("root_cert_file") || section.has("root_key_file") {
        section.refuse(
            &["root_validity"],
            "does not apply to a root that is given in files",
            "remove it",
        );
        let file = |key| {
            section
                .require(key, "give both `root_cert_file` and `root_key_file`")?
                .path()
        };
        LocalRoot::Given {
            cert_file: file("root_cert_file").unwrap_or_default(),
            key_file: file("root_key_file").unwrap_or_default(),
        }
    } else {
        let root_validity = lifetime("root_validity", ROOT_VALIDITY);
        // A rollover needs time for the new root to be delivered, and then for the old root's leaves to end.
        if let (Some(leaf), Some(root)) = (validity, root_validity)
            && root < leaf * 2
        {
            let field = section
                .get("root_validity")
                .or(section.get("validity"))
                .unwrap_or(section.header);
            let fix =
                "shorten `validity` (default 30d), or lengthen `root_validity` (default 10 years)";
            field.report("`root_validity` must be at least twice `validity`", fix);
        }
        LocalRoot::Own {
            validity: root_validity.unwrap_or(ROOT_VALIDITY),
        }
    };
    LocalIssuer {
        validity: validity.unwrap_or(VALIDITY),
        root,
    }
}
