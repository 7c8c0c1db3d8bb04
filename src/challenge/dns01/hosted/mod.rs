//! DNS providers that have an HTTP API. `config::dns_catalog` lists their keys.
//!
//! Most come from the dns-update library. Those with a file of their own here are ones that it gets
//! wrong, or offers without a way to log in that people use.

mod acme_dns;
mod acme_sh;
mod api;
mod azure;
mod call;
mod cloudflare;
mod digitalocean;
mod dynamic_dns;
mod gandi;
mod godaddy;
mod google;
mod keys;
mod library;
mod netcup;
mod ovh;
mod route53;

use std::collections::BTreeMap;

use self::call::Call;
pub use self::call::Memory;
use self::keys::Keys;
use super::TxtRecord;
use super::error::ChangeError;
use crate::challenge::Change;
use crate::config::dns_catalog::HostedProvider;
use crate::model::{Secret, text};

/// Adds or removes one value, through the provider that is named `kind`.
pub async fn apply(
    kind: &str,
    options: &BTreeMap<String, String>,
    secrets: &BTreeMap<String, Secret>,
    change: Change,
    record: TxtRecord<'_>,
    memory: &Memory,
) -> Result<(), ChangeError> {
    let Some(provider) = HostedProvider::named(kind) else {
        let what = format!("there is no provider \"{}\"", text::one_line(kind, 40));
        return Err(ChangeError::failed(what));
    };

    // acme-dns cannot remove a value: it keeps the last two.
    if kind == "acme-dns" && change == Change::Remove {
        return Ok(());
    }
    provider
        .check_keys(options, secrets)
        .map_err(|error| ChangeError::Refused(error.into()))?;

    let mut call = Call {
        keys: Keys::read(options, secrets).await?,
        change,
        record,
        ttl: record.settings.ttl.unwrap_or(provider.default_ttl),
        memory,
    };
    let result = dispatch(provider.name, &mut call).await;
    result.map_err(|error| error.map(|cause| call.keys.redact(cause)).context(kind))
}

async fn dispatch(kind: &'static str, call: &mut Call<'_>) -> Result<(), ChangeError> {
    match kind {
        "acme-dns" => acme_dns::add(call).await,
        "acme.sh" => acme_sh::apply(call).await,
        "azure" => azure::apply(call).await,
        "cloudflare" => cloudflare::apply(call).await,
        "ddnss" => dynamic_dns::ddnss(call).await,
        "digitalocean" => digitalocean::apply(call).await,
        "duckdns" => dynamic_dns::duckdns(call).await,
        "gandi" => gandi::apply(call).await,
        "godaddy" => godaddy::apply(call).await,
        "google-cloud" => google::apply(call).await,
        "hurricane" => dynamic_dns::hurricane(call).await,
        "netcup" => netcup::apply(call).await,
        "ovh" => ovh::apply(call).await,
        "route53" => route53::apply(call).await,
        _ => library::apply(kind, call).await,
    }
}

/// Whether the provider must be told the record's zone. The others find it in their own list, or
/// have only one.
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
