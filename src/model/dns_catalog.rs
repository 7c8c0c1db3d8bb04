//! The hosted DNS providers, and the config keys of each. Keys are named after the provider's own words.

use std::collections::BTreeMap;

use super::{Secret, text};

pub const TSIG_ALGORITHMS: &[&str] = &["hmac-sha256", "hmac-sha384", "hmac-sha512"];

pub const HOSTED: &[HostedProvider] = &[
    provider(
        "acme-dns",
        0,
        &[required("endpoint"), optional("username"), optional("subdomain")],
        &[optional("password"), optional("accounts")],
    ),
    provider(
        "azure",
        60,
        &[
            required("tenant_id"),
            required("client_id"),
            required("subscription_id"),
            required("resource_group"),
            optional("environment").one_of(&["public", "china", "usgovernment"]),
        ],
        &[required("client_secret")],
    ),
    provider("bunny", 60, &[], &[required("api_key")]),
    provider("cloudflare", 60, &[], &[required("api_token")]),
    provider("desec", 3600, &[], &[required("token")]),
    provider("digitalocean", 30, &[], &[required("api_token")]),
    provider("dnsimple", 60, &[required("account_id")], &[required("api_token")]),
    provider("duckdns", 60, &[optional("endpoint")], &[required("token")]),
    provider("gandi", 300, &[], &[required("personal_access_token")]),
    provider("godaddy", 600, &[], &[required("api_key"), required("api_secret")]),
    provider(
        "google-cloud",
        60,
        &[optional("project_id"), optional("managed_zone"), optional("impersonate_service_account")],
        &[required("service_account")],
    ),
    provider("hetzner", 60, &[], &[required("api_token")]),
    provider("infomaniak", 300, &[], &[required("access_token")]),
    provider("inwx", 300, &[required("username")], &[required("password")]),
    provider("ionos", 300, &[], &[required("api_key")]),
    provider("linode", 300, &[], &[required("api_token")]),
    provider("netcup", 300, &[required("customer_number")], &[required("api_key"), required("api_password")]),
    provider("ns1", 60, &[], &[required("api_key")]),
    provider(
        "ovh",
        60,
        &[required("application_key"), optional("endpoint").one_of(OVH_ENDPOINTS)],
        &[required("application_secret"), required("consumer_key")],
    ),
    provider("porkbun", 600, &[], &[required("api_key"), required("secret_api_key")]),
    provider("powerdns", 60, &[required("endpoint"), optional("server_id")], &[required("api_key")]),
    provider(
        "route53",
        10,
        &[required("access_key_id"), optional("hosted_zone_id"), optional("region"), optional("endpoint")],
        &[required("secret_access_key"), optional("session_token")],
    ),
    provider("scaleway", 60, &[], &[required("secret_key")]),
    provider("vultr", 120, &[], &[required("api_key")]),
];

#[derive(Debug)]
pub struct HostedProvider {
    /// The value of `provider`.
    pub name: &'static str,
    /// Seconds, for a section without `ttl`: as short as the provider allows, so that no cache outlives an order.
    pub default_ttl: u32,
    /// Plain strings, such as `access_key_id`.
    pub options: &'static [Key],
    /// Each is given as `NAME_file`, `NAME_env` or `NAME_credential`.
    pub secrets: &'static [Key],
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub required: bool,
    /// Empty allows any value.
    pub choices: &'static [&'static str],
}

impl HostedProvider {
    pub fn named(name: &str) -> Option<&'static Self> {
        HOSTED.iter().find(|provider| provider.name == name)
    }

    /// What is wrong with a section that has all its required keys, and how to mend it.
    pub fn mistake(&self, options: &BTreeMap<String, String>, secrets: &BTreeMap<String, Secret>) -> Option<String> {
        for key in self.options {
            let Some(value) = options.get(key.name) else { continue };
            if !key.choices.is_empty() && !key.choices.contains(&value.as_str()) {
                let value = text::one_line(value, 80);
                return Some(format!("`{}` cannot be \"{value}\"; use one of {}", key.name, key.choices.join(", ")));
            }
            let is_url = value.starts_with("https://") || value.starts_with("http://");
            if key.name == "endpoint" && key.choices.is_empty() && !is_url {
                return Some("`endpoint` is not a URL; write it as \"https://dns.example.org\"".into());
            }
        }
        let has_login = options.contains_key("username") && secrets.contains_key("password");
        (self.name == "acme-dns" && !has_login && !secrets.contains_key("accounts"))
            .then(|| "acme-dns needs an account; give `username` and `password_file`, or `accounts_file`".into())
    }
}

const OVH_ENDPOINTS: &[&str] =
    &["ovh-eu", "ovh-ca", "ovh-us", "kimsufi-eu", "kimsufi-ca", "soyoustart-eu", "soyoustart-ca"];

const fn provider(
    name: &'static str,
    default_ttl: u32,
    options: &'static [Key],
    secrets: &'static [Key],
) -> HostedProvider {
    HostedProvider { name, default_ttl, options, secrets }
}

const fn required(name: &'static str) -> Key {
    Key { name, required: true, choices: &[] }
}

const fn optional(name: &'static str) -> Key {
    Key { name, required: false, choices: &[] }
}

impl Key {
    const fn one_of(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }
}
