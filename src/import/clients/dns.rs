//! The other clients' DNS providers and variables, as `[dns.*]` sections.

use std::net::Ipv6Addr;
use std::path::Path;

use super::disk;
use crate::import::tree::Dns;
use crate::model::dns_catalog::{HostedProvider, TSIG_ALGORITHMS};
use crate::model::text::one_line;

/// Our provider, and what the clients call it: certbot's plugins start with `dns-` and acme.sh's with `dns_`.
/// Each of our keys follows, with their names for it: certbot's are in lower case, without the plugin's prefix.
type Translation = (&'static str, &'static [&'static str], &'static [(&'static str, &'static [&'static str])]);

#[rustfmt::skip]
const TRANSLATIONS: &[Translation] = &[
    ("acme-dns", &["acme-dns", "acmedns", "dns_acmedns"], &[
        ("endpoint", &["ACME_DNS_API_BASE", "ACMEDNS_BASE_URL"]), ("accounts", &["ACME_DNS_STORAGE"]),
        ("username", &["ACMEDNS_USERNAME"]), ("password", &["ACMEDNS_PASSWORD"]), ("subdomain", &["ACMEDNS_SUBDOMAIN"]),
    ]),
    ("azure", &["azuredns"], &[
        ("tenant_id", &["AZURE_TENANT_ID"]), ("client_id", &["AZURE_CLIENT_ID"]), ("client_secret", &["AZURE_CLIENT_SECRET"]),
        ("subscription_id", &["AZURE_SUBSCRIPTION_ID"]), ("resource_group", &["AZURE_RESOURCE_GROUP"]),
        ("environment", &["AZURE_ENVIRONMENT"]),
    ]),
    ("bunny", &["bunny", "dns_bunny"], &[("api_key", &["BUNNY_API_KEY"])]),
    ("cloudflare", &["dns-cloudflare", "cloudflare", "dns_cf"], &[
        ("api_token", &["api_token", "CLOUDFLARE_DNS_API_TOKEN", "CF_DNS_API_TOKEN", "CF_Token"]),
    ]),
    ("desec", &["desec", "dns_desec"], &[("token", &["DESEC_TOKEN", "DEDYN_TOKEN"])]),
    ("digitalocean", &["dns-digitalocean", "digitalocean", "dns_dgon"], &[
        ("api_token", &["token", "DO_AUTH_TOKEN", "DO_API_KEY"]),
    ]),
    ("dnsimple", &["dns-dnsimple", "dnsimple", "dns_dnsimple"], &[
        ("account_id", &["DNSimple_ACCOUNT_ID"]), ("api_token", &["token", "DNSIMPLE_OAUTH_TOKEN", "DNSimple_OAUTH_TOKEN"]),
    ]),
    ("duckdns", &["duckdns", "dns_duckdns"], &[("token", &["DUCKDNS_TOKEN", "DuckDNS_Token"])]),
    ("gandi", &["gandiv5", "dns_gandi_livedns"], &[
        ("personal_access_token", &["GANDIV5_PERSONAL_ACCESS_TOKEN", "GANDI_LIVEDNS_TOKEN"]),
    ]),
    ("godaddy", &["godaddy", "dns_gd"], &[
        ("api_key", &["GODADDY_API_KEY", "GD_Key"]), ("api_secret", &["GODADDY_API_SECRET", "GD_Secret"]),
    ]),
    ("google-cloud", &["dns-google", "gcloud"], &[
        ("service_account", &["credentials", "GCE_SERVICE_ACCOUNT"]), ("project_id", &["project", "GCE_PROJECT"]),
        ("managed_zone", &["GCE_ZONE_ID"]), ("impersonate_service_account", &["GCE_IMPERSONATE_SERVICE_ACCOUNT"]),
    ]),
    ("hetzner", &["hetzner", "dns_hetznercloud"], &[("api_token", &["HETZNER_API_TOKEN", "HETZNER_TOKEN"])]),
    ("infomaniak", &["infomaniak", "dns_infomaniak"], &[("access_token", &["INFOMANIAK_ACCESS_TOKEN", "INFOMANIAK_API_TOKEN"])]),
    ("inwx", &["inwx", "dns_inwx"], &[
        ("username", &["INWX_USERNAME", "INWX_User"]), ("password", &["INWX_PASSWORD", "INWX_Password"]),
    ]),
    ("ionos", &["ionos", "dns_ionos"], &[("api_key", &["IONOS_API_KEY"])]),
    ("linode", &["dns-linode", "linode", "linodev4", "dns_linode_v4"], &[
        ("api_token", &["key", "LINODE_TOKEN", "LINODE_V4_API_KEY"]),
    ]),
    ("netcup", &["netcup", "dns_netcup"], &[
        ("customer_number", &["NETCUP_CUSTOMER_NUMBER", "NC_CID"]), ("api_key", &["NETCUP_API_KEY", "NC_Apikey"]),
        ("api_password", &["NETCUP_API_PASSWORD", "NC_Apipw"]),
    ]),
    ("ns1", &["dns-nsone", "ns1", "dns_nsone"], &[("api_key", &["api_key", "NS1_API_KEY", "NS1_Key"])]),
    ("ovh", &["dns-ovh", "ovh", "dns_ovh"], &[
        ("endpoint", &["endpoint", "OVH_ENDPOINT", "OVH_END_POINT"]),
        ("application_key", &["application_key", "OVH_APPLICATION_KEY", "OVH_AK"]),
        ("application_secret", &["application_secret", "OVH_APPLICATION_SECRET", "OVH_AS"]),
        ("consumer_key", &["consumer_key", "OVH_CONSUMER_KEY", "OVH_CK"]),
    ]),
    ("porkbun", &["porkbun", "dns_porkbun"], &[
        ("api_key", &["PORKBUN_API_KEY"]), ("secret_api_key", &["PORKBUN_SECRET_API_KEY"]),
    ]),
    ("powerdns", &["pdns", "dns_pdns"], &[
        ("endpoint", &["PDNS_API_URL", "PDNS_Url"]), ("server_id", &["PDNS_SERVER_NAME", "PDNS_ServerId"]),
        ("api_key", &["PDNS_API_KEY", "PDNS_Token"]),
    ]),
    ("route53", &["dns-route53", "certbot-route53:auth", "route53", "dns_aws"], &[
        ("access_key_id", &["AWS_ACCESS_KEY_ID"]), ("secret_access_key", &["AWS_SECRET_ACCESS_KEY"]),
        ("hosted_zone_id", &["AWS_HOSTED_ZONE_ID"]),
    ]),
    ("scaleway", &["scaleway", "dns_scaleway"], &[("secret_key", &["SCW_SECRET_KEY", "SCALEWAY_API_TOKEN"])]),
    ("vultr", &["vultr", "dns_vultr"], &[("api_key", &["VULTR_API_KEY"])]),
];

pub struct TsigKey {
    pub name: String,
    pub algorithm: String,
    pub secret: String,
}

/// `theirs` is the client's name for the provider, and `variable` looks its settings up.
pub fn hosted(theirs: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Dns, String> {
    let shown = one_line(theirs, 80);
    let translation = TRANSLATIONS.iter().find(|(_, names, _)| names.contains(&theirs));
    let translation = translation.and_then(|(ours, _, keys)| Some((HostedProvider::named(ours)?, *keys)));
    let (provider, keys) = translation.ok_or_else(|| format!("the DNS provider `{shown}` is not carried over"))?;
    let mut dns = Dns { provider: provider.name, ..Dns::default() };
    let missing = |key| {
        format!("no `{key}` was found for the DNS provider `{shown}`, and certkeeper's `{}` needs one", provider.name)
    };
    for (ours, names) in keys {
        let secret = provider.secrets.iter().find(|key| key.name == *ours);
        let key = secret.or_else(|| provider.options.iter().find(|key| key.name == *ours));
        match (names.iter().find_map(|name| variable(name)), key) {
            (None, Some(key)) if key.required => return Err(missing(ours)),
            (None, _) | (_, None) => {}
            (Some(value), _) if secret.is_some() => dns.secrets.push((ours.to_string(), value)),
            (Some(value), Some(key)) if key.choices.is_empty() || key.choices.contains(&&*value) => {
                dns.set(ours, value)
            }
            (Some(_), _) => return Err(format!("certkeeper does not know the `{ours}` that is set for `{shown}`")),
        }
    }
    if dns.secrets.is_empty() { Err(missing(&"password")) } else { Ok(dns) }
}

pub fn rfc2136(server: Option<String>, port: Option<String>, key: Option<TsigKey>) -> Result<Dns, String> {
    let server = server.ok_or("no server was found for the DNS updates")?;
    if server.contains([',', ' ']) {
        return Err("the DNS updates went to several servers, and certkeeper sends them to one".into());
    }
    let mut dns = Dns { provider: "rfc2136", ..Dns::default() };
    match port {
        Some(port) if server.parse::<Ipv6Addr>().is_ok() => dns.set("server", format!("[{server}]:{port}")),
        Some(port) => dns.set("server", format!("{server}:{port}")),
        None => dns.set("server", server),
    }
    if let Some(key) = key {
        let algorithm = key.algorithm.trim_end_matches('.').to_ascii_lowercase();
        if !TSIG_ALGORITHMS.contains(&algorithm.as_str()) {
            return Err(format!(
                "the TSIG key uses {}, and certkeeper needs hmac-sha256 or stronger",
                one_line(&algorithm, 40)
            ));
        }
        dns.set("tsig.name", key.name);
        dns.set("tsig.algorithm", algorithm);
        dns.secrets.push(("tsig.secret".into(), key.secret));
    }
    Ok(dns)
}

pub fn command(words: Vec<String>) -> Dns {
    let mut dns = Dns { provider: "command", ..Dns::default() };
    dns.set("command", words);
    dns
}

impl TsigKey {
    /// A file as `tsig-keygen` writes it.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = disk::text(path)?;
        let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', '/']));
        let words = lines.flat_map(|line| line.split([' ', '\t', '"', ';', '{', '}'])).filter(|word| !word.is_empty());
        match words.take(6).collect::<Vec<_>>()[..] {
            ["key", name, "algorithm", algorithm, "secret", secret]
            | ["key", name, "secret", secret, "algorithm", algorithm] => {
                Ok(Self { name: name.into(), algorithm: algorithm.into(), secret: secret.into() })
            }
            _ => Err(format!("{} is not a TSIG key as `tsig-keygen` writes one", path.display())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_translation_gives_a_section_that_loads() {
        for (ours, theirs, keys) in TRANSLATIONS {
            let value = |name: &str| match name {
                "endpoint" => "ovh-eu".to_owned(),
                "AZURE_ENVIRONMENT" => "public".into(),
                _ => "https://value.test".into(),
            };
            let dns = hosted(theirs[0], &|name| Some(value(name))).unwrap();
            assert_eq!(dns.keys.len() + dns.secrets.len(), keys.len(), "{ours}");
            let options = dns.keys.iter().map(|(key, value)| format!("{key} = {value}\n"));
            let secrets = dns.secrets.iter().map(|(key, _)| format!("{key}_file = 'x'\n"));
            let text = format!("[dns.x]\nprovider = '{ours}'\n{}", options.chain(secrets).collect::<String>());
            crate::config::parse(&text, Path::new("/etc/ck")).unwrap();
            assert!(hosted(theirs[0], &|_| None).is_err_and(|reason| reason.contains("needs one")));
        }
    }
}
