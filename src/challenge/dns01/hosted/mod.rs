//! Providers with an HTTP API. `model::dns_catalog` lists their keys.

mod acme_dns;
mod duckdns;
mod library;

use std::collections::BTreeMap;
use std::time::Duration;

use dns_update::Error;
use dns_update::http::{HttpClient, HttpClientBuilder};

use super::{Change, ChangeError, Txt, read_secret};
use crate::model::dns_catalog::HostedProvider;
use crate::model::{Secret, text};

/// The others find the zone in their own list, or have only one.
pub fn needs_zone(kind: &str) -> bool {
    !matches!(kind, "acme-dns" | "cloudflare" | "duckdns" | "google-cloud" | "route53")
}

pub async fn change(
    kind: &str,
    options: &BTreeMap<String, String>,
    sources: &BTreeMap<String, Secret>,
    txt: Txt<'_>,
    change: Change,
) -> Result<(), ChangeError> {
    let provider =
        HostedProvider::named(kind).ok_or_else(|| format!("there is no provider \"{}\"", text::one_line(kind, 40)))?;
    // acme-dns cannot remove a value: it keeps the last two.
    if kind == "acme-dns" && change == Change::Remove {
        return Ok(());
    }
    if let Some(mistake) = provider.mistake(options, sources) {
        return Err(ChangeError::Refused(mistake));
    }
    let mut keys = Keys { options: options.clone(), secrets: BTreeMap::new(), timeout: txt.dns.timeout };
    for (name, source) in sources {
        keys.secrets.insert(name.clone(), read_secret(source).await?);
    }
    let changed = match kind {
        "acme-dns" => acme_dns::add(&mut keys, txt).await,
        "duckdns" => duckdns::change(&keys, txt, change).await,
        _ => library::change(provider, &keys, txt, change).await,
    };
    changed.map_err(|error| {
        let typed = match error {
            Error::Unauthorized | Error::NotFound | Error::BadRequest => ChangeError::Refused,
            _ => ChangeError::Failed,
        };
        typed(format!("{kind}: {}", keys.explain(error)))
    })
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

    fn required(&self, name: &str) -> Result<String, Error> {
        self.optional(name).ok_or_else(|| Error::Client(format!("`{name}` is missing")))
    }

    async fn http_client(&self) -> Result<HttpClient, Error> {
        let builder = HttpClientBuilder::new().with_timeout(Some(self.timeout));
        build_client(|| Ok(builder.build())).await
    }

    /// The library quotes URLs and answers, and either may hold a secret.
    fn explain(&self, error: Error) -> String {
        let mut reason = match error {
            Error::Unauthorized => "the credentials were refused (HTTP 401)".into(),
            Error::NotFound => "the zone or the endpoint was not found (HTTP 404)".into(),
            Error::Api(reason) | Error::Client(reason) => reason,
            other => other.to_string(),
        };
        let url_passwords = self.options.values().filter_map(|url| Some(url.split_once("://")?.1.rsplit_once('@')?.0));
        for secret in self.secrets.values().map(String::as_str).chain(url_passwords).filter(|secret| !secret.is_empty())
        {
            reason = reason.replace(secret, "[secret]").replace(&percent_encoded(secret), "[secret]");
        }
        text::one_line(&reason, 600)
    }
}

/// Making an HTTP client reads the system's roots from disk, and the library panics if there are none.
async fn build_client<T: Send + 'static>(
    build: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let built = crate::host::sync::blocking(|| {
        if rustls_native_certs::load_native_certs().certs.is_empty() {
            return Err("this host trusts no CA; install the ca-certificates package".into());
        }
        Ok(build())
    });
    built.await.map_err(Error::Client)?
}

fn percent_encoded(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
