//! The hosted DNS providers, and the config keys of each. Keys are named after the provider's own
//! words.

mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::table::HOSTED;
use crate::model::text::one_line;
use crate::model::{Problem, Secret};

pub const TSIG_ALGORITHMS: &[&str] = &["hmac-sha256", "hmac-sha384", "hmac-sha512"];

/// The default `propagation_timeout`, unless a provider is known to be slower. The wait ends as
/// soon as the record is seen, so only slow secondaries use all of it.
pub(super) const USUAL_WAIT: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub struct HostedProvider {
    /// The value of `provider`.
    pub name: &'static str,
    /// Seconds, for a section without `ttl`: as short as the provider allows, so that no cache
    /// outlives an order.
    pub default_ttl: u32,
    /// Plain strings, such as `access_key_id`.
    pub options: &'static [ProviderKey],
    /// Each is given as `NAME_file`, `NAME_env` or `NAME_credential`.
    pub secrets: &'static [ProviderKey],
    /// If it has several ways to log in, the keys of each. The first that is complete is used.
    logins: &'static [&'static [&'static str]],
    /// For a section without `propagation_timeout`.
    pub default_wait: Duration,
    /// Whether a name holds one value at a time, so that `sequential` is the default.
    pub holds_one_value: bool,
    /// What lego, certbot (`dns-`) and acme.sh (`dns_`) call it.
    pub other_names: &'static [&'static str],
}

#[derive(Debug)]
pub struct ProviderKey {
    pub name: &'static str,
    pub required: bool,
    /// Empty allows any value.
    pub choices: &'static [&'static str],
    /// What the other clients call it. certbot's are in lower case, without the plugin's prefix.
    pub other_names: &'static [&'static str],
}

/// What is wrong with a section that has all its required keys.
#[derive(Debug, thiserror::Error)]
pub enum ProviderKeysError {
    #[error("`{}` cannot be \"{}\"", key.name, one_line(value, 80))]
    UnknownChoice {
        key: &'static ProviderKey,
        value: String,
    },
    #[error("`endpoint` is not a URL")]
    EndpointIsNoUrl,
    #[error("`credentials` uses this machine's identity, so `{secret}` is unused")]
    UnusedSecret { secret: String },
    #[error("{} needs an account", provider.name)]
    NoLogin { provider: &'static HostedProvider },
}

impl HostedProvider {
    pub fn named(name: &str) -> Option<&'static Self> {
        HOSTED.iter().find(|provider| provider.name == name)
    }

    /// Checks the values of a section that has all its required keys.
    pub fn check_keys(
        &'static self,
        options: &BTreeMap<String, String>,
        secrets: &BTreeMap<String, Secret>,
    ) -> Result<(), ProviderKeysError> {
        for key in self.options {
            if let Some(value) = options.get(key.name) {
                key.check(value)?;
            }
        }

        if options.contains_key("credentials")
            && let Some(secret) = secrets.keys().next()
        {
            let secret = secret.clone();
            return Err(ProviderKeysError::UnusedSecret { secret });
        }

        self.check_login(|key| options.contains_key(key) || secrets.contains_key(key))
    }

    /// Checks that one way to log in is complete. `has` says whether a key is given.
    pub fn check_login(&'static self, has: impl Fn(&str) -> bool) -> Result<(), ProviderKeysError> {
        let is_complete = |login: &&[&str]| login.iter().all(|key| has(key));
        if self.logins.is_empty() || self.logins.iter().any(is_complete) {
            return Ok(());
        }
        Err(ProviderKeysError::NoLogin { provider: self })
    }

    /// Such as "`email` and `api_key_file`, or `api_token_file`".
    fn describe_logins(&self) -> String {
        let mut logins = Vec::new();
        for login in self.logins.iter().rev() {
            let keys: Vec<_> = login.iter().map(|key| self.describe_key(key)).collect();
            logins.push(keys.join(" and "));
        }
        logins.join(", or ")
    }

    fn describe_key(&self, key: &str) -> String {
        if key == "credentials" {
            "`credentials = \"instance\"`".into()
        } else if self.secrets.iter().any(|secret| secret.name == key) {
            format!("`{key}_file`")
        } else {
            format!("`{key}`")
        }
    }
}

impl ProviderKey {
    fn check(&'static self, value: &str) -> Result<(), ProviderKeysError> {
        if self.choices.contains(&value) {
            return Ok(());
        }
        if !self.choices.is_empty() {
            let value = value.into();
            return Err(ProviderKeysError::UnknownChoice { key: self, value });
        }

        let is_url = value.starts_with("https://") || value.starts_with("http://");
        if self.name == "endpoint" && !is_url {
            return Err(ProviderKeysError::EndpointIsNoUrl);
        }
        Ok(())
    }
}

impl ProviderKeysError {
    /// The key that is at fault, if one is.
    pub(super) fn key(&self) -> Option<&'static str> {
        match self {
            Self::UnknownChoice { key, .. } => Some(key.name),
            Self::EndpointIsNoUrl => Some("endpoint"),
            Self::UnusedSecret { .. } => Some("credentials"),
            Self::NoLogin { .. } => None,
        }
    }

    pub(super) fn fix(&self) -> String {
        match self {
            Self::UnknownChoice { key, .. } => format!("use one of {}", key.choices.join(", ")),
            Self::EndpointIsNoUrl => "write it as \"https://dns.example.org\"".into(),
            Self::UnusedSecret { .. } => "remove one of the two".into(),
            Self::NoLogin { provider } => format!("give {}", provider.describe_logins()),
        }
    }
}

impl From<ProviderKeysError> for Problem {
    fn from(error: ProviderKeysError) -> Self {
        Self::new(&error).with_fix(error.fix())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_this_table() {
        let manual = include_str!("../../../docs/dns-providers.md");
        let table: String = HOSTED.iter().map(row).collect();
        assert!(manual.contains(&table), "the table is to be:\n{table}");
    }

    fn row(provider: &HostedProvider) -> String {
        let name = provider.name;
        let options = cell(provider.options);
        let secrets = cell(provider.secrets);
        let minutes = provider.default_wait.as_secs() / 60;
        let note = if provider.holds_one_value {
            "`sequential` by default".into()
        } else if provider.logins.is_empty() {
            String::new()
        } else {
            format!("Needs {}", provider.describe_logins())
        };
        format!("| `{name}` | {options} | {secrets} | {minutes}m | {note} |\n")
    }

    fn cell(keys: &[ProviderKey]) -> String {
        if keys.is_empty() {
            return "none".into();
        }

        let spell = |key: &ProviderKey| {
            if key.required {
                format!("`{}`", key.name)
            } else {
                format!("(`{}`)", key.name)
            }
        };
        keys.iter().map(spell).collect::<Vec<_>>().join(", ")
    }
}
