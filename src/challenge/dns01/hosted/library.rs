//! The providers that come from dns-update. One more is a line in `updater` and one in the catalog.

use dns_update::providers::joker::JokerAuth;
use dns_update::providers::{
    bluecatv2, edgedns, infoblox, lightsail, oraclecloud, volcengine, yandexcloud,
};
use dns_update::{DnsRecord, DnsRecordType, DnsUpdater, Error};

use super::super::additions::ChangeError;
use super::api::{items, text};
use super::{Call, Change, Keys};
use crate::model::Problem;
use crate::os::sync::blocking;

pub async fn change(kind: &'static str, call: &Call<'_>) -> Result<(), ChangeError> {
    let mut keys = call.keys.clone();
    if kind == "dnsimple" && keys.optional("account_id").is_none() {
        keys.options
            .insert("account_id".into(), dnsimple_account(call).await?);
    }
    // Making an HTTP client reads the system's roots from disk, and the library panics if there are none.
    let build = move || match rustls_native_certs::load_native_certs().certs.is_empty() {
        true => Err("this host trusts no CA; install the ca-certificates package".into()),
        false => updater(kind, &keys).map_err(Problem::new),
    };
    let updater = blocking(build)
        .await
        .map_err(String::from)
        .map_err(ChangeError::Refused)?;
    change_with(&updater, kind, call)
        .await
        .map_err(|error| match error {
            Error::Unauthorized => {
                ChangeError::Refused("the credentials were refused (HTTP 401)".into())
            }
            Error::NotFound => {
                ChangeError::Refused("the zone or the endpoint was not found (HTTP 404)".into())
            }
            Error::BadRequest => ChangeError::Refused(error.to_string()),
            Error::Api(reason) | Error::Client(reason) => ChangeError::Failed(reason),
            other => ChangeError::Failed(other.to_string()),
        })
}

/// Each call of `DnsUpdater` is compiled for all its providers, and again for each type of argument: keep to `&str`.
async fn change_with(updater: &DnsUpdater, kind: &str, call: &Call<'_>) -> Result<(), Error> {
    let (txt, zone) = (call.txt, call.zone());
    let mut records = vec![DnsRecord::TXT(txt.value.into())];
    // The library sends these two a change without looking, so it would not be idempotent.
    if matches!(kind, "hetzner" | "scaleway") {
        let present = updater
            .list_rrset(txt.fqdn, DnsRecordType::TXT, zone)
            .await?;
        if records.iter().all(|record| present.contains(record)) == (call.change == Change::Add) {
            return Ok(());
        }
    }
    if call.change == Change::Add {
        return updater
            .add_to_rrset(txt.fqdn, DnsRecordType::TXT, call.ttl, records, zone)
            .await;
    }
    // The library compares its values as they are listed, and would miss one that comes back in quotes.
    if kind == "dnsimple" {
        records.push(DnsRecord::TXT(format!("\"{}\"", txt.value)));
    }
    updater
        .remove_from_rrset(txt.fqdn, DnsRecordType::TXT, records, zone)
        .await
}

/// The other clients ask for it too, so their settings lack it.
async fn dnsimple_account(call: &Call<'_>) -> Result<String, ChangeError> {
    let api = call
        .api()
        .await?
        .with_bearer(&call.keys.required("api_token")?);
    match &items(&api.get("https://api.dnsimple.com/v2/accounts").await?["data"])
        .collect::<Vec<_>>()[..]
    {
        [only] => Ok(text(&only["id"])),
        _ => Err(ChangeError::Refused(
            "the token is not for exactly one account; set `account_id`".into(),
        )),
    }
}

fn updater(kind: &str, keys: &Keys) -> Result<DnsUpdater, Error> {
    let (key, timeout) = (
        |name| {
            keys.required(name)
                .map_err(|it| Error::Client(it.reason().into()))
        },
        Some(keys.timeout),
    );
    let optional = |name| keys.optional(name);
    match kind {
        "alidns" => DnsUpdater::new_alidns(
            key("access_key")?,
            key("secret_key")?,
            optional("region"),
            optional("security_token"),
            optional("line"),
            timeout,
        ),
        "arvancloud" => DnsUpdater::new_arvancloud(key("api_key")?, timeout),
        "autodns" => DnsUpdater::new_autodns(
            key("username")?,
            key("password")?,
            optional("context").and_then(|it| it.parse().ok()),
            timeout,
        ),
        "baiducloud" => {
            DnsUpdater::new_baiducloud(key("access_key_id")?, key("secret_access_key")?, timeout)
        }
        "bluecatv2" => DnsUpdater::new_bluecatv2(bluecatv2::BluecatV2Config {
            server_url: key("endpoint")?,
            username: key("username")?,
            password: key("password")?,
            config_name: key("config_name")?,
            view_name: key("view_name")?,
            skip_deploy: false,
            request_timeout: timeout,
        }),
        "bunny" => DnsUpdater::new_bunny(key("api_key")?, timeout),
        "cloudns" => DnsUpdater::new_cloudns(
            optional("auth_id"),
            optional("sub_auth_id"),
            key("auth_password")?,
            timeout,
        ),
        "constellix" => DnsUpdater::new_constellix(key("api_key")?, key("secret_key")?, timeout),
        "cpanel" => {
            DnsUpdater::new_cpanel(key("endpoint")?, key("username")?, key("token")?, timeout)
        }
        "desec" => DnsUpdater::new_desec(key("token")?, timeout),
        "dnsimple" => DnsUpdater::new_dnsimple(key("api_token")?, key("account_id")?, timeout),
        "dnsmadeeasy" => DnsUpdater::new_dnsmadeeasy(key("api_key")?, key("api_secret")?, timeout),
        "domeneshop" => DnsUpdater::new_domeneshop(key("api_token")?, key("api_secret")?, timeout),
        "dreamhost" => DnsUpdater::new_dreamhost(key("api_key")?, timeout),
        "dynu" => DnsUpdater::new_dynu(key("api_key")?, timeout),
        "easydns" => DnsUpdater::new_easydns(key("token")?, key("key")?, timeout),
        "edgedns" => DnsUpdater::new_edgedns(edgedns::EdgeDnsConfig {
            host: key("host")?,
            client_token: key("client_token")?,
            client_secret: key("client_secret")?,
            access_token: key("access_token")?,
            account_switch_key: optional("account_switch_key"),
            request_timeout: timeout,
        }),
        "exoscale" => DnsUpdater::new_exoscale(key("api_key")?, key("api_secret")?, timeout),
        "freemyip" => DnsUpdater::new_freemyip(key("token")?, timeout),
        "gcore" => DnsUpdater::new_gcore(key("api_token")?, timeout),
        "glesys" => DnsUpdater::new_glesys(key("api_user")?, key("api_key")?, timeout),

        "hetzner" => DnsUpdater::new_hetzner(key("api_token")?, timeout),
        "hostingde" => DnsUpdater::new_hostingde(key("api_key")?, timeout),
        "hostinger" => DnsUpdater::new_hostinger(key("api_token")?, timeout),
        "huaweicloud" => DnsUpdater::new_huaweicloud(
            key("access_key_id")?,
            key("secret_access_key")?,
            key("region")?,
            timeout,
        ),
        "ibmcloud" => DnsUpdater::new_ibmcloud(key("username")?, key("api_key")?, timeout),
        "infoblox" => DnsUpdater::new_infoblox(infoblox::InfobloxConfig {
            host: key("host")?,
            port: optional("port"),
            username: key("username")?,
            password: key("password")?,
            wapi_version: optional("wapi_version"),
            dns_view: optional("dns_view"),
            request_timeout: timeout,
        }),
        "infomaniak" => DnsUpdater::new_infomaniak(key("access_token")?, timeout),
        "inwx" => DnsUpdater::new_inwx(key("username")?, key("password")?, false, timeout),
        "ionos" => DnsUpdater::new_ionos(key("api_key")?, timeout),
        "ipv64" => DnsUpdater::new_ipv64(key("api_key")?, timeout),
        "joker" => {
            let by_password = || {
                Ok::<_, Error>(JokerAuth::UsernamePassword {
                    username: key("username")?,
                    password: key("password")?,
                })
            };
            DnsUpdater::new_joker(
                optional("api_key").map_or_else(by_password, |key| Ok(JokerAuth::ApiKey(key)))?,
                timeout,
            )
        }
        "lightsail" => DnsUpdater::new_lightsail(lightsail::LightsailConfig {
            access_key_id: key("access_key_id")?,
            secret_access_key: key("secret_access_key")?,
            session_token: optional("session_token"),
            region: optional("region"),
            domain: None,
            request_timeout: timeout,
        }),
        "linode" => DnsUpdater::new_linode(key("api_token")?, timeout),
        "luadns" => DnsUpdater::new_luadns(key("username")?, key("api_token")?, timeout),
        "mythicbeasts" => DnsUpdater::new_mythicbeasts(key("username")?, key("password")?, timeout),
        "namecheap" => DnsUpdater::new_namecheap(
            key("api_user")?,
            key("api_key")?,
            key("client_ip")?,
            optional("username"),
            timeout,
        ),
        "namedotcom" => DnsUpdater::new_namedotcom(key("username")?, key("api_token")?, timeout),
        "namesilo" => DnsUpdater::new_namesilo(key("api_key")?, timeout),
        "netlify" => DnsUpdater::new_netlify(key("access_token")?, timeout),
        "nifcloud" => {
            DnsUpdater::new_nifcloud(key("access_key_id")?, key("secret_access_key")?, timeout)
        }
        "ns1" => DnsUpdater::new_ns1(key("api_key")?, timeout),
        "oraclecloud" => DnsUpdater::new_oraclecloud(oraclecloud::OracleCloudConfig {
            tenancy_ocid: key("tenancy_ocid")?,
            user_ocid: key("user_ocid")?,
            fingerprint: key("fingerprint")?,
            private_key_pem: key("private_key")?,
            private_key_password: None,
            region: key("region")?,
            compartment_ocid: key("compartment_ocid")?,
            request_timeout: timeout,
        }),
        "plesk" => DnsUpdater::new_plesk(key("endpoint")?, key("api_key")?, timeout),
        "porkbun" => DnsUpdater::new_porkbun(key("api_key")?, key("secret_api_key")?, timeout),
        "powerdns" => DnsUpdater::new_pdns(
            key("api_key")?,
            Some(key("endpoint")?),
            keys.optional("server_id"),
            timeout,
        ),
        "safedns" => DnsUpdater::new_safedns(key("auth_token")?, timeout),
        "scaleway" => DnsUpdater::new_scaleway(key("secret_key")?, timeout),
        "selectelv2" => DnsUpdater::new_selectel(
            key("username")?,
            key("password")?,
            key("account_id")?,
            key("project_id")?,
            timeout,
        ),
        "simply" => DnsUpdater::new_simplycom(key("account_name")?, key("api_key")?, timeout),
        "spaceship" => DnsUpdater::new_spaceship(key("api_key")?, key("api_secret")?, timeout),
        "tencentcloud" => DnsUpdater::new_tencentcloud(
            key("secret_id")?,
            key("secret_key")?,
            optional("region"),
            optional("session_token"),
            timeout,
        ),
        "transip" => {
            DnsUpdater::new_transip(key("account_name")?, key("private_key")?, true, timeout)
        }
        "ultradns" => DnsUpdater::new_ultradns(
            key("username")?,
            key("password")?,
            optional("endpoint"),
            timeout,
        ),
        "vercel" => DnsUpdater::new_vercel(key("api_token")?, optional("team_id"), timeout),
        "volcengine" => DnsUpdater::new_volcengine(volcengine::VolcengineConfig {
            access_key: key("access_key")?,
            secret_key: key("secret_key")?,
            region: optional("region"),
            host: None,
            scheme: None,
            request_timeout: timeout,
        }),
        "vultr" => DnsUpdater::new_vultr(key("api_key")?, timeout),
        "websupport" => DnsUpdater::new_websupport(key("api_key")?, key("secret")?, timeout),
        "yandexcloud" => DnsUpdater::new_yandexcloud(yandexcloud::YandexCloudConfig {
            iam_token_b64: key("iam_token")?,
            folder_id: key("folder_id")?,
            request_timeout: timeout,
        }),
        "zoneee" => DnsUpdater::new_zoneeu(key("username")?, key("api_key")?, timeout),
        _ => Err(Error::Unsupported(kind.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::dns_catalog::HOSTED;

    #[test]
    fn each_provider_asks_only_for_keys_of_its_own() {
        let mut known = 0;
        for provider in HOSTED {
            let options = provider
                .options
                .iter()
                .chain(provider.secrets)
                .map(|key| (key.name.into(), "https://a.test".into()));
            let keys = Keys {
                options: options.collect(),
                secrets: Default::default(),
                timeout: Default::default(),
            };
            let error = updater(provider.name, &keys).err();
            assert!(
                !error
                    .as_ref()
                    .is_some_and(|it| it.to_string().contains("` is missing")),
                "{}: {error:?}",
                provider.name
            );
            known += usize::from(!matches!(error, Some(Error::Unsupported(_))));
        }
        assert_eq!(
            HOSTED.len() - known,
            14,
            "only those in the other files here are unknown to it"
        );
    }
}
