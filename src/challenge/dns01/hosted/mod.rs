//! Providers with an HTTP API. `model::dns_catalog` lists their keys. Most come from dns-update; those in the other
//! files here are ones that it gets wrong, or offers without a way to log in that people use.

mod acme_dns;
mod acme_sh;
mod api;
mod azure;
mod dynamic;
mod google;
mod library;
mod netcup;
mod ovh;
mod route53;
mod with_token;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use self::api::Api;
use super::additions::ChangeError;
use super::{Change, Txt, read_secret};
use crate::config::dns_catalog::HostedProvider;
use crate::model::{Secret, text};
use crate::os::sync::locked;

/// The others find the zone in their own list, or have only one.
pub fn needs_zone(kind: &str) -> bool {
    !matches!(
        kind,
        "acme-dns"
            | "acme.sh"
            | "cloudflare"
            | "ddnss"
            | "duckdns"
            | "google-cloud"
            | "hurricane"
            | "route53"
    )
}

/// What this process has learnt about its own records, for credentials that may write records but not list them.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<String, Vec<String>>>);

/// One change to one value.
struct Call<'a> {
    keys: Keys,
    txt: Txt<'a>,
    change: Change,
    ttl: u32,
    memory: &'a Memory,
}

pub async fn change(
    kind: &str,
    (options, sources): (&BTreeMap<String, String>, &BTreeMap<String, Secret>),
    (txt, change): (Txt<'_>, Change),
    memory: &Memory,
) -> Result<(), ChangeError> {
    let provider = HostedProvider::named(kind)
        .ok_or_else(|| format!("there is no provider \"{}\"", text::one_line(kind, 40)))?;
    // acme-dns cannot remove a value: it keeps the last two.
    if kind == "acme-dns" && change == Change::Remove {
        return Ok(());
    }
    if let Some(mistake) = provider.mistake(options, sources) {
        return Err(ChangeError::Refused(mistake));
    }
    let mut keys = Keys {
        options: options.clone(),
        secrets: BTreeMap::new(),
        timeout: txt.dns.timeout,
    };
    for (name, source) in sources {
        keys.secrets
            .insert(name.clone(), read_secret(source).await?);
    }
    let mut call = Call {
        keys,
        txt,
        change,
        ttl: txt.dns.ttl.unwrap_or(provider.default_ttl),
        memory,
    };
    let changed = match kind {
        "acme-dns" => acme_dns::add(&mut call).await,
        "acme.sh" => acme_sh::change(&mut call).await,
        "azure" => azure::change(&call).await,
        "cloudflare" => with_token::cloudflare(&call).await,
        "ddnss" => dynamic::ddnss(&call).await,
        "digitalocean" => with_token::digitalocean(&call).await,
        "duckdns" => dynamic::duckdns(&call).await,
        "gandi" => with_token::gandi(&call).await,
        "godaddy" => with_token::godaddy(&call).await,
        "google-cloud" => google::change(&call).await,
        "hurricane" => dynamic::hurricane(&mut call).await,
        "netcup" => netcup::change(&call).await,
        "ovh" => ovh::change(&call).await,
        "route53" => route53::change(&call).await,
        _ => library::change(provider.name, &call).await,
    };
    changed.map_err(|error| {
        error.map(|reason| format!("{kind}: {}", call.keys.without_secrets(reason)))
    })
}

impl Call<'_> {
    async fn api(&self) -> Result<Api, ChangeError> {
        Api::new(self.keys.optional("proxy"), self.keys.timeout).await
    }

    fn zone(&self) -> &str {
        self.txt.zone.unwrap_or(self.txt.fqdn)
    }

    /// The name without its zone, or `@`.
    fn relative_name(&self) -> &str {
        self.txt
            .fqdn
            .strip_suffix(self.zone())
            .and_then(|name| name.strip_suffix('.'))
            .unwrap_or("@")
    }

    fn is_our_value(&self, listed: &str) -> bool {
        listed.trim_matches('"') == self.txt.value
    }

    /// A record set's values after the change, or `None` if they stay. Other people's are kept as they are listed.
    fn apply<T: Clone>(
        &self,
        present: &[T],
        is_ours: impl Fn(&T) -> bool,
        ours: T,
    ) -> Option<Vec<T>> {
        match (self.change, present.iter().any(&is_ours)) {
            (Change::Add, false) => Some(present.iter().cloned().chain([ours]).collect()),
            (Change::Remove, true) => Some(
                present
                    .iter()
                    .filter(|value| !is_ours(value))
                    .cloned()
                    .collect(),
            ),
            _ => None,
        }
    }

    fn recall(&self, topic: &str) -> Vec<String> {
        locked(&self.memory.0)
            .get(&format!("{} {} {topic}", self.txt.dns.name, self.txt.fqdn))
            .cloned()
            .unwrap_or_default()
    }

    fn remember(&self, topic: &str, facts: Vec<String>) {
        let (key, mut memory) = (
            format!("{} {} {topic}", self.txt.dns.name, self.txt.fqdn),
            locked(&self.memory.0),
        );
        if facts.is_empty() {
            memory.remove(&key)
        } else {
            memory.insert(key, facts)
        };
    }

    fn no_zone(&self) -> ChangeError {
        ChangeError::Refused(format!(
            "these credentials see no public zone that holds {}",
            self.txt.fqdn
        ))
    }
}

/// A section's values, with its secrets read. It is not `Debug`, so that it cannot reach a log.
#[derive(Clone)]
struct Keys {
    options: BTreeMap<String, String>,
    secrets: BTreeMap<String, String>,
    timeout: Duration,
}

impl Keys {
    fn optional(&self, name: &str) -> Option<String> {
        self.options.get(name).or(self.secrets.get(name)).cloned()
    }

    fn required(&self, name: &str) -> Result<String, ChangeError> {
        self.optional(name)
            .ok_or_else(|| ChangeError::Refused(format!("`{name}` is missing")))
    }

    fn uses_instance(&self) -> bool {
        self.options.contains_key("credentials")
    }

    /// Errors quote URLs and answers, and either may hold a secret.
    fn without_secrets(&self, mut reason: String) -> String {
        let url_passwords = self
            .options
            .values()
            .filter_map(|url| Some(url.split_once("://")?.1.rsplit_once('@')?.0));
        for secret in self
            .secrets
            .values()
            .map(String::as_str)
            .chain(url_passwords)
            .filter(|secret| !secret.is_empty())
        {
            reason = reason
                .replace(secret, "[secret]")
                .replace(&escaped(secret), "[secret]");
        }
        text::one_line(&reason, 600)
    }
}

/// For a part of a URL.
fn escaped(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}
