//! `[dns.*]`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::address;
use crate::config::dns_catalog::{HOSTED, HostedProvider, TSIG_ALGORITHMS};
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest;
use crate::config::suggest::quote;
use crate::config::tree::Value;
use crate::model::Identifier;
use crate::model::dns::{DnsProvider, DnsSettings, Tsig};

const COMMON_KEYS: [&str; 9] = [
    "provider",
    "resolvers",
    "propagation_timeout",
    "propagation_delay",
    "zone",
    "follow_cname",
    "sequential",
    "ttl",
    "timeout",
];

/// The wait ends as soon as the record is seen, so only slow secondaries use all of it.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(300);
/// Some providers' APIs need several requests for one change.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum Provider {
    Rfc2136,
    Command,
    Hosted(&'static HostedProvider),
}

pub fn read(header: Field) -> Option<DnsSettings> {
    let unchecked = Section::unchecked(header)?;
    let provider = provider(&unchecked);
    // Which keys are unknown depends on the provider.
    let section = match provider {
        Some(provider) => open(header, provider)?,
        None => unchecked,
    };
    let catalogued = provider.and_then(|provider| {
        if let Provider::Hosted(it) = provider {
            Some(it)
        } else {
            None
        }
    });
    let provider = provider.and_then(|provider| match provider {
        Provider::Rfc2136 => rfc2136(&section),
        Provider::Command => {
            let fix = "add command = [\"/path/to/hook\"]";
            section
                .require("command", fix)?
                .command()
                .map(DnsProvider::Command)
        }
        Provider::Hosted(provider) => Some(hosted(&section, provider)),
    });
    Some(DnsSettings {
        name: header.key.into(),
        resolvers: section.list("resolvers", address::resolver),
        propagation_timeout: section
            .read("propagation_timeout", Field::duration_or_zero)
            .unwrap_or(catalogued.map_or(PROPAGATION_TIMEOUT, |it| it.default_wait)),
        propagation_delay: section
            .read("propagation_delay", Field::duration_or_zero)
            .unwrap_or_default(),
        zone: section.read("zone", zone),
        follow_cname: section.read("follow_cname", Field::bool).unwrap_or(true),
        sequential: section
            .read("sequential", Field::bool)
            .unwrap_or(catalogued.is_some_and(|it| it.holds_one_value)),
        ttl: section.read("ttl", ttl),
        timeout: section.read("timeout", Field::duration).unwrap_or(TIMEOUT),
        provider: provider?,
    })
}

/// The section as a certificate uses it: through its issuer's proxy, and with a home for acme.sh's scripts.
pub fn in_use(
    dns: std::sync::Arc<DnsSettings>,
    proxy: Option<&str>,
    state_dir: &std::path::Path,
) -> std::sync::Arc<DnsSettings> {
    if !matches!(&dns.provider, DnsProvider::Hosted { kind, .. } if kind == "acme.sh" || proxy.is_some())
    {
        return dns;
    }
    let mut dns = DnsSettings::clone(&dns);
    if let DnsProvider::Hosted { options, .. } = &mut dns.provider {
        options.extend(proxy.map(|proxy| ("proxy".into(), proxy.into())));
        options.insert(
            "home".into(),
            state_dir
                .join("acme.sh")
                .join(&dns.name)
                .to_string_lossy()
                .into(),
        );
    }
    dns.into()
}

fn provider(section: &Section) -> Option<Provider> {
    let mut choices = vec![
        ("rfc2136", Provider::Rfc2136),
        ("command", Provider::Command),
    ];
    choices.extend(
        HOSTED
            .iter()
            .map(|hosted| (hosted.name, Provider::Hosted(hosted))),
    );
    if let Some(field) = section.get("provider") {
        return field.choice(&choices);
    }
    if let Some(slip) = section
        .fields()
        .find(|field| suggest::closest(field.key, ["provider"]).is_some())
    {
        return slip.fail(
            format!("unknown key {}", quote(slip.key)),
            "did you mean `provider`?",
        );
    }
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    section
        .require("provider", &format!("add one of: {}", names.join(", ")))
        .and(None)
}

fn open(header: Field<'_>, provider: Provider) -> Option<Section<'_>> {
    let mut keys = COMMON_KEYS.to_vec();
    let mut secrets = Vec::new();
    match provider {
        Provider::Rfc2136 => keys.extend(["server", "tsig"]),
        Provider::Command => keys.push("command"),
        Provider::Hosted(hosted) => {
            keys.extend(hosted.options.iter().map(|key| key.name));
            secrets.extend(hosted.secrets.iter().map(|key| key.name));
        }
    }
    Section::open(header, &keys, &secrets)
}

fn rfc2136(section: &Section) -> Option<DnsProvider> {
    let server = section.require(
        "server",
        "add the zone's primary, as in server = \"10.0.0.53\"",
    );
    let (server, tsig) = (
        server.and_then(address::name_server),
        section.read("tsig", tsig),
    );
    Some(DnsProvider::Rfc2136 {
        server: server?,
        tsig,
    })
}

fn tsig(field: Field) -> Option<Tsig> {
    let section = Section::open(field, &["name", "algorithm"], &["secret"])?;
    let name = section
        .require("name", "add the key's name, as the server knows it")
        .and_then(Field::string);
    let algorithms: Vec<_> = TSIG_ALGORITHMS.iter().map(|name| (*name, *name)).collect();
    // The strongest that every server must have (RFC 8945, section 6).
    let algorithm = section
        .read("algorithm", |field| field.choice(&algorithms))
        .unwrap_or("hmac-sha256");
    let secret = section.require_secret("secret");
    Some(Tsig {
        name: name?,
        algorithm: algorithm.into(),
        secret: secret?,
    })
}

fn hosted(section: &Section, provider: &'static HostedProvider) -> DnsProvider {
    let options = provider.options.iter().filter_map(|key| {
        let field = match key.required {
            true => section.require(key.name, &format!("add it; {} needs it", provider.name)),
            false => section.get(key.name),
        };
        // Account and customer numbers are naturally written without quotes.
        let value = match field?.value {
            Value::Integer {
                number: Some(number),
                radix: 10,
            } => number.to_string(),
            _ if key.name == "program"
                || (key.name == "script" && field?.text()?.contains('/')) =>
            {
                field?.path()?.to_string_lossy().into()
            }
            _ => field?.string()?,
        };
        Some((key.name.to_owned(), value))
    });
    let secrets = provider.secrets.iter().filter_map(|key| {
        let secret = if key.required {
            section.require_secret(key.name)
        } else {
            section.secret(key.name)
        };
        Some((key.name.to_owned(), secret?))
    });
    let (options, secrets): (BTreeMap<_, _>, BTreeMap<_, _>) =
        (options.collect(), secrets.collect());
    let is_complete = provider
        .options
        .iter()
        .all(|key| options.contains_key(key.name) || !section.has(key.name))
        && provider
            .secrets
            .iter()
            .all(|key| secrets.contains_key(key.name) || !section.has_secret(key.name));
    if let Some(mistake) = provider.mistake(&options, &secrets).filter(|_| is_complete) {
        let (message, fix) = mistake
            .rsplit_once("; ")
            .unwrap_or((&mistake, "see the config reference"));
        let named = message.split('`').nth(1).and_then(|key| section.get(key));
        named.unwrap_or(section.header).report(message, fix);
    }
    DnsProvider::Hosted {
        kind: provider.name.into(),
        options,
        secrets,
    }
}

fn zone(field: Field) -> Option<String> {
    let text = field.text()?;
    match text.parse() {
        Ok(Identifier::Dns(zone)) if !zone.starts_with('*') => Some(zone),
        _ => field.fail(
            format!("{} is not a zone's name", quote(&text)),
            "write it as \"example.org\"",
        ),
    }
}

/// Seconds, as zone files have it, or a duration.
fn ttl(field: Field) -> Option<u32> {
    const WEEK: u32 = 7 * 86_400;
    if !matches!(field.value, Value::Text(_)) {
        return field.integer(0..=WEEK);
    }
    let seconds = u32::try_from(field.duration_or_zero()?.as_secs())
        .ok()
        .filter(|seconds| *seconds <= WEEK);
    seconds.or_else(|| {
        field.fail(
            "`ttl` is longer than a week",
            "give a short one, such as \"60s\"",
        )
    })
}
