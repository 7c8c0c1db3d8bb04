//! The hosted DNS providers, and the config keys of each. Keys are named after the provider's own words.

mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::table::HOSTED;
use crate::model::{Secret, text};

pub const TSIG_ALGORITHMS: &[&str] = &["hmac-sha256", "hmac-sha384", "hmac-sha512"];

/// For a provider with several ways to log in: the keys of each way. The first that is complete is used.
const LOGINS: [(&str, &[&[&str]]); 7] = [
    ("acme-dns", &[&["accounts"], &["username", "password"]]),
    (
        "azure",
        &[
            &["credentials"],
            &["tenant_id", "client_id", "client_secret"],
        ],
    ),
    ("cloudflare", &[&["api_token"], &["email", "api_key"]]),
    ("cloudns", &[&["auth_id"], &["sub_auth_id"]]),
    ("google-cloud", &[&["credentials"], &["service_account"]]),
    ("joker", &[&["api_key"], &["username", "password"]]),
    (
        "route53",
        &[&["credentials"], &["access_key_id", "secret_access_key"]],
    ),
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
    /// For a section without `propagation_timeout`.
    pub default_wait: Duration,
    /// Whether a name holds one value at a time, so that `sequential` is the default.
    pub holds_one_value: bool,
    /// What lego, certbot (`dns-`) and acme.sh (`dns_`) call it.
    pub other_names: &'static [&'static str],
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub required: bool,
    /// Empty allows any value.
    pub choices: &'static [&'static str],
    /// What the other clients call it. certbot's names are in lower case, without the plugin's prefix.
    pub other_names: &'static [&'static str],
}

impl HostedProvider {
    pub fn named(name: &str) -> Option<&'static Self> {
        HOSTED.iter().find(|provider| provider.name == name)
    }

    /// What is wrong with a section that has all its required keys, and how to mend it.
    pub fn mistake(
        &self,
        options: &BTreeMap<String, String>,
        secrets: &BTreeMap<String, Secret>,
    ) -> Option<String> {
        for key in self.options {
            let Some(value) = options.get(key.name) else {
                continue;
            };
            if !key.choices.is_empty() && !key.choices.contains(&value.as_str()) {
                let value = text::one_line(value, 80);
                return Some(format!(
                    "`{}` cannot be \"{value}\"; use one of {}",
                    key.name,
                    key.choices.join(", ")
                ));
            }
            let is_url = value.starts_with("https://") || value.starts_with("http://");
            if key.name == "endpoint" && key.choices.is_empty() && !is_url {
                return Some(
                    "`endpoint` is not a URL; write it as \"https://dns.example.org\"".into(),
                );
            }
        }
        if let Some(secret) = secrets
            .keys()
            .next()
            .filter(|_| options.contains_key("credentials"))
        {
            return Some(format!(
                "`credentials` uses this machine's identity, so `{secret}` is unused; remove one of the two"
            ));
        }
        self.lacking_login(|key| options.contains_key(key) || secrets.contains_key(key))
    }

    pub fn lacking_login(&self, has: impl Fn(&str) -> bool) -> Option<String> {
        let ways = self.logins();
        let is_lacking =
            !ways.is_empty() && !ways.iter().any(|keys| keys.iter().all(|key| has(key)));
        is_lacking.then(|| {
            format!(
                "{} needs an account; give {}",
                self.name,
                self.spell_logins()
            )
        })
    }

    fn logins(&self) -> &'static [&'static [&'static str]] {
        LOGINS
            .iter()
            .find(|(name, _)| *name == self.name)
            .map_or(&[], |(_, ways)| ways)
    }

    fn spell_logins(&self) -> String {
        let spell = |key: &&str| match *key {
            "credentials" => "`credentials = \"instance\"`".into(),
            key if self.secrets.iter().any(|secret| secret.name == key) => format!("`{key}_file`"),
            key => format!("`{key}`"),
        };
        let ways = self
            .logins()
            .iter()
            .rev()
            .map(|keys| keys.iter().map(spell).collect::<Vec<_>>().join(" and "));
        ways.collect::<Vec<_>>().join(", or ")
    }

    const fn one_value(self) -> Self {
        Self {
            holds_one_value: true,
            ..self
        }
    }
}

const fn provider(
    name: &'static str,
    default_ttl: u32,
    wait_minutes: u64,
    other_names: &'static [&'static str],
    options: &'static [Key],
    secrets: &'static [Key],
) -> HostedProvider {
    let default_wait = Duration::from_secs(60 * wait_minutes);
    HostedProvider {
        name,
        default_ttl,
        options,
        secrets,
        default_wait,
        holds_one_value: false,
        other_names,
    }
}

const fn required(name: &'static str, other_names: &'static [&'static str]) -> Key {
    Key {
        name,
        required: true,
        choices: &[],
        other_names,
    }
}

const fn optional(name: &'static str, other_names: &'static [&'static str]) -> Key {
    Key {
        name,
        required: false,
        choices: &[],
        other_names,
    }
}

impl Key {
    const fn one_of(self, choices: &'static [&'static str]) -> Self {
        Self { choices, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(provider: &HostedProvider) -> String {
        let list = |keys: &[Key]| {
            let spell = |key: &Key| {
                if key.required {
                    format!("`{}`", key.name)
                } else {
                    format!("(`{}`)", key.name)
                }
            };
            if keys.is_empty() {
                "none".into()
            } else {
                keys.iter().map(spell).collect::<Vec<_>>().join(", ")
            }
        };
        let (keys, secrets, wait) = (
            list(provider.options),
            list(provider.secrets),
            provider.default_wait.as_secs() / 60,
        );
        let note = match provider.holds_one_value {
            true => "`sequential` by default".into(),
            false if provider.logins().is_empty() => String::new(),
            false => format!("Needs {}", provider.spell_logins()),
        };
        format!(
            "| `{}` | {keys} | {secrets} | {wait}m | {note} |\n",
            provider.name
        )
    }

    #[test]
    fn the_manual_has_this_table() {
        let table: String = HOSTED.iter().map(row).collect();
        assert!(
            include_str!("../../../docs/dns-providers.md").contains(&table),
            "the table is to be:\n{table}"
        );
    }
}
