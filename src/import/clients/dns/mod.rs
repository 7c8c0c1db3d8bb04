//! The other clients' DNS providers and variables, as `[dns.*]` sections.

mod gaps;
mod rfc2136;

use std::path::{Path, PathBuf};

pub use self::rfc2136::{TsigKey, rfc2136};
use super::disk;
use super::ini::Ini;
use crate::config::dns_catalog::{HOSTED, HostedProvider, ProviderKey};
use crate::import::tree::{Dns, Settings};
use crate::model::Problem;
use crate::model::text::{one_line, some_of};

/// Looks one of the old client's settings up.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The option that makes a provider use this machine's identity. certbot's setting of the same name
/// is the path of a file, and is never carried over.
const CREDENTIALS: &str = "credentials";

/// The AWS SDK's files: the variable that names each, and its usual place in the home folder.
const AWS_FILES: [(&str, &str); 2] = [
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
    ("AWS_CONFIG_FILE", ".aws/config"),
];

/// The section for a provider of the catalog. `their_name` is the old client's name for it. What
/// cannot be carried over is added to `settings`.
pub fn hosted(their_name: &str, given: Lookup, settings: &mut Settings) -> Result<Dns, Problem> {
    let shown = one_line(their_name, 80);
    let provider = HOSTED
        .iter()
        .find(|provider| provider.name == their_name || provider.other_names.contains(&their_name))
        .ok_or_else(|| Problem::new(format!("the DNS provider `{shown}` is not carried over")))?;

    let variable = |name: &str| given(name).or_else(|| derived(name, given));
    let mut dns = translate(provider, &shown, &variable)?;
    if dns.secrets.is_empty() && provider.options.iter().any(|key| key.name == CREDENTIALS) {
        dns.set(CREDENTIALS, "instance");
        settings.warn(
            "no DNS key was found, so this machine's own identity is used; test it with \
             `certkeeper doctor`",
        );
    }

    if let Err(error) = provider.check_login(|key| dns.has(key)) {
        let what = format!("no login was found for the DNS provider `{shown}`, and {error}");
        return Err(Problem {
            what,
            ..error.into()
        });
    }
    if provider.holds_one_value {
        dns.set("sequential", true);
    }

    note_gaps(provider.name, &variable, settings);
    Ok(dns)
}

fn translate(
    provider: &HostedProvider,
    their_name: &str,
    variable: Lookup,
) -> Result<Dns, Problem> {
    let mut dns = Dns::new(provider.name);
    let value_of = |key: &ProviderKey| {
        let mut names = key.other_names.iter().chain([&key.name]);
        match names.find_map(|name| variable(name)) {
            None if key.required => Err(Problem::new(format!(
                "no `{}` was found for the DNS provider `{their_name}`, and certkeeper's `{}` \
                 needs one",
                key.name, provider.name
            ))),
            value => Ok(value),
        }
    };

    for key in provider
        .options
        .iter()
        .filter(|key| key.name != CREDENTIALS)
    {
        let Some(value) = value_of(key)? else {
            continue;
        };
        if !key.choices.is_empty() && !key.choices.contains(&value.as_str()) {
            return Err(Problem::new(format!(
                "certkeeper does not know the `{}` that is set for `{their_name}`",
                key.name
            )));
        }
        dns.set(key.name, value);
    }
    for key in provider
        .secrets
        .iter()
        .filter(|key| key.name != CREDENTIALS)
    {
        if let Some(value) = value_of(key)? {
            dns.secrets.push((key.name.into(), value));
        }
    }
    Ok(dns)
}

/// A value that some clients keep in parts, or in another file.
fn derived(name: &str, given: Lookup) -> Option<String> {
    match name {
        "IONOS_API_KEY" => {
            // The first of each pair of names is certbot's, and the second acme.sh's.
            let prefix = given("prefix").or_else(|| given("IONOS_PREFIX"))?;
            let secret = given("secret").or_else(|| given("IONOS_SECRET"))?;
            Some(format!("{prefix}.{secret}"))
        }
        "ACME_DNS_STORAGE" => disk::text(Path::new(&given("registration_file")?)).ok(),
        _ => None,
    }
}

fn note_gaps(provider: &str, variable: Lookup, settings: &mut Settings) {
    let is_set = |name: &str| variable(name).is_some_and(|value| value != "false");
    for setting in gaps::MISSING {
        if setting.provider == provider && setting.names.iter().any(|name| is_set(name)) {
            settings.missing_for_dns.push(setting.advice.into());
        }
    }

    let dropped = gaps::dropped(provider).iter().filter(|name| is_set(name));
    let dropped = some_of(dropped, 10);
    if !dropped.is_empty() {
        settings.note(format!(
            "these DNS settings are not carried over: {dropped}; test it with \
             `certkeeper renew --dry-run`"
        ));
    }
}

/// A variable as the AWS SDK finds it: from `given` if that has the keys, else from the profile in
/// `~/.aws/`.
pub fn with_aws_profile(name: &str, given: Lookup) -> Option<String> {
    let key = match name {
        "AWS_ACCESS_KEY_ID" | "AWS_SECRET_ACCESS_KEY" | "AWS_SESSION_TOKEN" => name.to_lowercase(),
        "AWS_ASSUME_ROLE_ARN" if given(name).is_none() => "role_arn".into(),
        _ => return given(name),
    };
    if given("AWS_ACCESS_KEY_ID").is_some() {
        return given(name);
    }

    let profile = given("AWS_PROFILE")
        .or_else(|| given("AWS_DEFAULT_PROFILE"))
        .unwrap_or_else(|| "default".into());
    for (variable, usual_place) in AWS_FILES {
        if let Some(path) = given(variable)
            .map(PathBuf::from)
            .or_else(|| disk::in_home(usual_place))
            && let Ok(file) = Ini::read(&path)
            && let Some(value) = file
                .get(&profile, &key)
                .or(file.get(&format!("profile {profile}"), &key))
        {
            return Some(value.into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;

    fn valid_value(name: &str) -> String {
        match name {
            "OVH_ENDPOINT" => "ovh-eu".into(),
            "AZURE_ENVIRONMENT" => "public".into(),
            _ => "https://value.test".into(),
        }
    }

    #[test]
    fn every_translation_gives_a_section_that_loads() {
        for provider in HOSTED {
            let dns = translate(provider, "x", &|name| Some(valid_value(name))).unwrap();

            let mut text = format!("[dns.x]\nprovider = '{}'\n", provider.name);
            for (key, value) in &dns.keys {
                text += &format!("{key} = {value}\n");
            }
            for (key, _) in &dns.secrets {
                text += &format!("{key}_file = 'x'\n");
            }
            config::parse(&text, Path::new("/etc/ck")).unwrap();
        }
    }

    #[test]
    fn only_the_identity_of_a_machine_needs_no_settings() {
        for provider in HOSTED {
            let name = provider.name;
            let dns = hosted(name, &|_| None, &mut Settings::default());
            assert!(
                dns.is_err() || matches!(name, "route53" | "google-cloud"),
                "{name}"
            );
        }
    }
}
