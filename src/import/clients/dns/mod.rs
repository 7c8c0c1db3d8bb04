//! The other clients' DNS providers and variables, as `[dns.*]` sections.

mod gaps;

use std::net::Ipv6Addr;
use std::path::Path;

use self::gaps::{DROPPED, MISSING};
use super::disk;
use super::ini::Ini;
use crate::config::dns_catalog::{HOSTED, HostedProvider, TSIG_ALGORITHMS};
use crate::import::tree::{Dns, Script, Settings};
use crate::model::Problem;
use crate::model::text::{one_line, some_of};

pub struct TsigKey {
    pub name: String,
    pub algorithm: String,
    pub secret: String,
}

/// Looks one of the old client's settings up.
type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// `theirs` is the client's name for the provider. What cannot be carried over is added to `settings`.
pub fn hosted(theirs: &str, given: Lookup, settings: &mut Settings) -> Result<Dns, Problem> {
    let shown = one_line(theirs, 80);
    let variable = |name: &str| given(name).or_else(|| derived(name, given));
    let provider = HOSTED
        .iter()
        .find(|it| it.name == theirs || it.other_names.contains(&theirs));
    let provider =
        provider.ok_or_else(|| format!("the DNS provider `{shown}` is not carried over"))?;
    let mut dns = translate(provider, &shown, &variable)?;
    if dns.secrets.is_empty() && provider.options.iter().any(|key| key.name == "credentials") {
        dns.set("credentials", "instance");
        settings.warn("no DNS key was found, so this machine's own identity is used; test it with `certkeeper doctor`");
    }
    let has = |key: &str| {
        dns.keys.iter().any(|(it, _)| it == key) || dns.secrets.iter().any(|(it, _)| it == key)
    };
    if let Some(lack) = provider.lacking_login(has) {
        return Err(Problem::from(format!(
            "no login was found for the DNS provider `{shown}`, and {lack}"
        )));
    }
    if provider.holds_one_value {
        dns.set("sequential", true);
    }
    let is_set = |name: &&&str| variable(name).is_some_and(|value| value != "false");
    let missing = MISSING.iter().filter(|(provider, names, _)| {
        *provider == dns.provider && names.iter().any(|name| is_set(&name))
    });
    settings
        .missing_for_dns
        .extend(missing.map(|(.., text)| (*text).into()));
    let dropped = DROPPED
        .iter()
        .filter(|(provider, _)| *provider == dns.provider)
        .flat_map(|(_, names)| *names);
    let dropped = some_of(dropped.filter(is_set), 10);
    if !dropped.is_empty() {
        settings.note(format!(
            "these DNS settings are not carried over: {dropped}; test it with `certkeeper renew --dry-run`"
        ));
    }
    Ok(dns)
}

fn translate(
    provider: &'static HostedProvider,
    theirs: &str,
    variable: Lookup,
) -> Result<Dns, Problem> {
    let mut dns = Dns {
        provider: provider.name,
        ..Dns::default()
    };
    let keys = provider
        .options
        .iter()
        .map(|key| (key, false))
        .chain(provider.secrets.iter().map(|key| (key, true)));
    // certbot's `credentials` is the path of a file.
    for (key, is_secret) in keys.filter(|(key, _)| key.name != "credentials") {
        let (name, ours) = (key.name, provider.name);
        match key
            .other_names
            .iter()
            .chain([&name])
            .find_map(|name| variable(name))
        {
            None if key.required => {
                return Err(Problem::from(format!(
                    "no `{name}` was found for the DNS provider `{theirs}`, and certkeeper's `{ours}` needs one"
                )));
            }
            None => {}
            Some(value) if is_secret => dns.secrets.push((name.into(), value)),
            Some(value) if key.choices.is_empty() || key.choices.contains(&&*value) => {
                dns.set(name, value)
            }
            Some(_) => {
                return Err(Problem::from(format!(
                    "certkeeper does not know the `{name}` that is set for `{theirs}`"
                )));
            }
        }
    }
    Ok(dns)
}

/// A value that some clients keep in parts, or in another file.
fn derived(name: &str, given: Lookup) -> Option<String> {
    let either = |certbot: &str, acme_sh: &str| given(certbot).or_else(|| given(acme_sh));
    match name {
        "IONOS_API_KEY" => Some(format!(
            "{}.{}",
            either("prefix", "IONOS_PREFIX")?,
            either("secret", "IONOS_SECRET")?
        )),
        "ACME_DNS_STORAGE" => disk::text(Path::new(&given("registration_file")?)).ok(),
        _ => None,
    }
}

/// A variable as the AWS SDK finds it: `given` if that has the keys, else from the profile in `~/.aws/`.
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
    let files = [
        ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        ("AWS_CONFIG_FILE", ".aws/config"),
    ];
    files.into_iter().find_map(|(variable, usual)| {
        let file = Ini::read(
            &given(variable)
                .map(Into::into)
                .or_else(|| disk::in_home(usual))?,
        )
        .ok()?;
        file.get(&profile, &key)
            .or(file.get(&format!("profile {profile}"), &key))
            .map(Into::into)
    })
}

pub fn rfc2136(
    server: Option<String>,
    port: Option<String>,
    key: Option<TsigKey>,
) -> Result<Dns, Problem> {
    let server = server.ok_or("no server was found for the DNS updates")?;
    if server.contains([',', ' ']) {
        return Err(
            "the DNS updates went to several servers, and certkeeper sends them to one".into(),
        );
    }
    let mut dns = Dns {
        provider: "rfc2136",
        ..Dns::default()
    };
    match port {
        Some(port) if server.parse::<Ipv6Addr>().is_ok() => {
            dns.set("server", format!("[{server}]:{port}"))
        }
        Some(port) => dns.set("server", format!("{server}:{port}")),
        None => dns.set("server", server),
    }
    if let Some(key) = key {
        let algorithm = key.algorithm.trim_end_matches('.').to_ascii_lowercase();
        if !TSIG_ALGORITHMS.contains(&algorithm.as_str()) {
            return Err(Problem::from(format!(
                "the TSIG key uses {}, and certkeeper needs hmac-sha256 or stronger",
                one_line(&algorithm, 40)
            )));
        }
        dns.set("tsig.name", key.name);
        dns.set("tsig.algorithm", algorithm);
        dns.secrets.push(("tsig.secret".into(), key.secret));
    }
    Ok(dns)
}

pub fn command(words: Vec<String>) -> Dns {
    let mut dns = Dns {
        provider: "command",
        ..Dns::default()
    };
    dns.set("command", words);
    dns
}

pub fn script(text: String, is_private: bool) -> Dns {
    Dns {
        provider: "command",
        script: Some(Script {
            text,
            is_private,
            is_certbots: false,
        }),
        ..Dns::default()
    }
}

impl TsigKey {
    /// A file as `tsig-keygen` writes it.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let text = disk::text(path)?;
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '/']));
        let words = lines
            .flat_map(|line| line.split([' ', '\t', '"', ';', '{', '}']))
            .filter(|word| !word.is_empty());
        match words.take(6).collect::<Vec<_>>()[..] {
            ["key", name, "algorithm", algorithm, "secret", secret]
            | ["key", name, "secret", secret, "algorithm", algorithm] => Ok(Self {
                name: name.into(),
                algorithm: algorithm.into(),
                secret: secret.into(),
            }),
            _ => Err(Problem::from(format!(
                "{} is not a TSIG key as `tsig-keygen` writes one",
                path.display()
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_translation_gives_a_section_that_loads() {
        for provider in HOSTED {
            let ours = provider.name;
            let value = |name: &str| match name {
                "OVH_ENDPOINT" => "ovh-eu".to_owned(),
                "AZURE_ENVIRONMENT" => "public".into(),
                _ => "https://value.test".into(),
            };
            let dns = translate(provider, "x", &|name| Some(value(name))).unwrap();
            let options = dns
                .keys
                .iter()
                .map(|(key, value)| format!("{key} = {value}\n"));
            let secrets = dns
                .secrets
                .iter()
                .map(|(key, _)| format!("{key}_file = 'x'\n"));
            let text = format!(
                "[dns.x]\nprovider = '{ours}'\n{}",
                options.chain(secrets).collect::<String>()
            );
            crate::config::parse(&text, Path::new("/etc/ck")).unwrap();
            let found = hosted(ours, &|_| None, &mut Settings::default());
            assert!(
                found.is_err() || matches!(ours, "route53" | "google-cloud"),
                "{ours}"
            );
        }
    }
}
