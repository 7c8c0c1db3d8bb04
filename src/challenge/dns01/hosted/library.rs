//! The providers that come from dns-update. One more is a line in `updater` and one in the catalog.

use dns_update::providers::azuredns::{AzureDnsConfig, AzureEnvironment};
use dns_update::providers::google_cloud_dns::GoogleCloudDnsConfig;
use dns_update::providers::route53::Route53Config;
use dns_update::{DnsRecord, DnsRecordType, DnsUpdater, Error};

use super::{Change, Keys, Txt, build_client};
use crate::model::dns_catalog::HostedProvider;

/// Each call of `DnsUpdater` is compiled for all its providers, and again for each type of argument: keep to `&str`.
pub async fn change(provider: &'static HostedProvider, keys: &Keys, txt: Txt<'_>, change: Change) -> Result<(), Error> {
    let keys = keys.clone();
    let updater = build_client(move || updater(provider.name, &keys)).await?;
    // Those that are given no zone look for it from the name upwards.
    let zone = txt.zone.unwrap_or(txt.fqdn);
    let mut records = vec![DnsRecord::TXT(txt.value.into())];
    // The library sends these two a change without looking, so it would not be idempotent.
    if matches!(provider.name, "hetzner" | "scaleway") {
        let present = updater.list_rrset(txt.fqdn, DnsRecordType::TXT, zone).await?;
        if records.iter().all(|record| present.contains(record)) == (change == Change::Add) {
            return Ok(());
        }
    }
    if change == Change::Add {
        let ttl = txt.dns.ttl.unwrap_or(provider.default_ttl);
        return updater.add_to_rrset(txt.fqdn, DnsRecordType::TXT, ttl, records, zone).await;
    }
    // The library compares these two's values as they are listed, and would miss one that comes back in quotes.
    if matches!(provider.name, "dnsimple" | "ovh") {
        records.push(DnsRecord::TXT(format!("\"{}\"", txt.value)));
    }
    updater.remove_from_rrset(txt.fqdn, DnsRecordType::TXT, records, zone).await
}

fn updater(kind: &str, keys: &Keys) -> Result<DnsUpdater, Error> {
    let (key, timeout) = (|name| keys.required(name), Some(keys.timeout));
    match kind {
        "azure" => DnsUpdater::new_azuredns(AzureDnsConfig {
            tenant_id: key("tenant_id")?,
            client_id: key("client_id")?,
            client_secret: key("client_secret")?,
            subscription_id: key("subscription_id")?,
            resource_group: key("resource_group")?,
            environment: AzureEnvironment::from_str_lossy(&keys.optional("environment").unwrap_or_default()),
            request_timeout: timeout,
        }),
        "bunny" => DnsUpdater::new_bunny(key("api_key")?, timeout),
        "cloudflare" => DnsUpdater::new_cloudflare(key("api_token")?, timeout),
        "desec" => DnsUpdater::new_desec(key("token")?, timeout),
        "digitalocean" => DnsUpdater::new_digitalocean(key("api_token")?, timeout),
        "dnsimple" => DnsUpdater::new_dnsimple(key("api_token")?, key("account_id")?, timeout),
        "gandi" => DnsUpdater::new_gandiv5(key("personal_access_token")?, timeout),
        "godaddy" => DnsUpdater::new_godaddy(key("api_key")?, key("api_secret")?, timeout),
        "google-cloud" => DnsUpdater::new_google_cloud_dns(GoogleCloudDnsConfig {
            project_id: google_project(keys)?,
            service_account_json: key("service_account")?,
            managed_zone: keys.optional("managed_zone"),
            private_zone: false,
            impersonate_service_account: keys.optional("impersonate_service_account"),
            request_timeout: timeout,
        }),
        "hetzner" => DnsUpdater::new_hetzner(key("api_token")?, timeout),
        "infomaniak" => DnsUpdater::new_infomaniak(key("access_token")?, timeout),
        "inwx" => DnsUpdater::new_inwx(key("username")?, key("password")?, false, timeout),
        "ionos" => DnsUpdater::new_ionos(key("api_key")?, timeout),
        "linode" => DnsUpdater::new_linode(key("api_token")?, timeout),
        "netcup" => DnsUpdater::new_netcup(key("customer_number")?, key("api_key")?, key("api_password")?, timeout),
        "ns1" => DnsUpdater::new_ns1(key("api_key")?, timeout),
        "ovh" => {
            let endpoint = keys.optional("endpoint").as_deref().unwrap_or("ovh-eu").parse()?;
            DnsUpdater::new_ovh(
                key("application_key")?,
                key("application_secret")?,
                key("consumer_key")?,
                endpoint,
                timeout,
            )
        }
        "porkbun" => DnsUpdater::new_porkbun(key("api_key")?, key("secret_api_key")?, timeout),
        "powerdns" => {
            DnsUpdater::new_pdns(key("api_key")?, Some(key("endpoint")?), keys.optional("server_id"), timeout)
        }
        "route53" => DnsUpdater::new_route53(Route53Config {
            access_key_id: key("access_key_id")?,
            secret_access_key: key("secret_access_key")?,
            session_token: keys.optional("session_token"),
            region: keys.optional("region"),
            hosted_zone_id: keys.optional("hosted_zone_id"),
            private_zone_only: None,
            endpoint: keys.optional("endpoint").map(|url| url.trim_end_matches('/').into()),
        }),
        "scaleway" => DnsUpdater::new_scaleway(key("secret_key")?, timeout),
        "vultr" => DnsUpdater::new_vultr(key("api_key")?, timeout),
        _ => Err(Error::Unsupported(kind.into())),
    }
}

/// The key file is checked here, since the library's parse error would quote it.
fn google_project(keys: &Keys) -> Result<String, Error> {
    let account: serde_json::Map<_, _> = serde_json::from_str(&keys.required("service_account")?)
        .map_err(|_| Error::Client("`service_account` is not a service account's JSON key file".into()))?;
    let its_own = account.get("project_id").and_then(|project| project.as_str());
    keys.required("project_id").or_else(|missing| its_own.map(String::from).ok_or(missing))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::dns_catalog::{HOSTED, Key};

    #[test]
    fn every_provider_is_made_from_its_required_keys_and_needs_each() {
        let filled = |keys: &[Key]| {
            let required = keys.iter().filter(|key| key.required);
            required.map(|key| (key.name.to_owned(), r#"{"project_id":"p"}"#.to_owned())).collect()
        };
        for provider in HOSTED.iter().filter(|provider| !matches!(provider.name, "acme-dns" | "duckdns")) {
            let keys =
                Keys { options: filled(provider.options), secrets: filled(provider.secrets), timeout: Duration::MAX };
            assert!(updater(provider.name, &keys).is_ok(), "{}", provider.name);
            for name in keys.options.keys().chain(keys.secrets.keys()) {
                let mut fewer = keys.clone();
                fewer.options.remove(name).or(fewer.secrets.remove(name));
                assert!(updater(provider.name, &fewer).is_err(), "{} ignores {name}", provider.name);
            }
        }
    }
}
