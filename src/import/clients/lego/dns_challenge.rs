//! A `dns` challenge in lego's config file. Its variables are in `envFile`, or else in the environment.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::yaml::{field, text};
use crate::config::shell_variables::Variables;
use crate::import::clients::dns::TsigKey;
use crate::import::clients::{disk, dns};
use crate::import::shell;
use crate::import::tree::{Dns, Settings};
use crate::model::Problem;
use crate::model::text::some_of;

struct Source<'a> {
    file: Variables,
    /// Where lego is run, and its relative paths start.
    folder: &'a Path,
}

pub fn read(challenge: &Yaml, folder: &Path, settings: &mut Settings) -> Result<Dns, Problem> {
    let file = text(challenge, "envFile")
        .map(|path| disk::variables(&folder.join(path)))
        .transpose()?;
    let source = Source {
        file: file.unwrap_or_default(),
        folder,
    };
    let mut dns = match text(challenge, "provider").unwrap_or_default() {
        "exec" => source.exec()?,
        "dnsupdate" | "rfc2136" => source.rfc2136()?,
        provider => dns::hosted(
            provider,
            &|name| dns::with_aws_profile(name, &|name| source.get(name)),
            settings,
        )?,
    };
    // Each provider has these two under a prefix of its own.
    let number = |end| {
        source
            .file
            .iter()
            .find(|(name, _)| name.ends_with(end))?
            .1
            .parse::<u32>()
            .ok()
    };
    if let Some(seconds) = number("_PROPAGATION_TIMEOUT") {
        dns.set("propagation_timeout", format!("{seconds}s"));
    }
    if let Some(seconds) = number("_TTL") {
        dns.set("ttl", seconds);
    }
    if source
        .plain("LEGO_DISABLE_CNAME_SUPPORT")
        .is_some_and(|value| value == "true" || value == "1")
    {
        dns.set("follow_cname", false);
    }

    let resolvers = field(challenge, "resolvers")
        .as_vec()
        .into_iter()
        .flatten()
        .filter_map(Yaml::as_str);
    let (addresses, names): (Vec<_>, Vec<_>) = resolvers
        .partition(|text| text.parse::<SocketAddr>().is_ok() || text.parse::<IpAddr>().is_ok());
    if !addresses.is_empty() {
        dns.set("resolvers", addresses);
    }
    if !names.is_empty() {
        settings.note(format!(
            "the resolvers {} are not carried over; add their addresses to `resolvers`",
            some_of(names, 5)
        ));
    }
    let propagation = field(challenge, "propagation");
    if field(propagation, "disableAuthoritativeNameservers").as_bool() == Some(true) {
        dns.set("propagation_timeout", "0s");
    }
    if let Some(wait) =
        text(propagation, "wait").filter(|wait| humantime::parse_duration(wait).is_ok())
    {
        dns.wait_instead_of_checking(wait.into());
    }
    Ok(dns)
}

impl Source<'_> {
    fn plain(&self, name: &str) -> Option<String> {
        self.file
            .get(name)
            .map(String::from)
            .or_else(|| disk::environment(name))
    }

    /// As in lego, `X_FILE` may stand for `X`.
    fn get(&self, name: &str) -> Option<String> {
        let path = || {
            self.plain(&format!(
                "{name}{}",
                if name == "ACME_DNS_STORAGE" {
                    "_PATH"
                } else {
                    "_FILE"
                }
            ))
        };
        self.plain(name)
            .or_else(|| Some(disk::text(&self.path(&path()?)).ok()?.trim().into()))
    }

    fn path(&self, path: &str) -> PathBuf {
        self.folder.join(path.trim_start_matches("./"))
    }

    fn exec(&self) -> Result<Dns, Problem> {
        if self.plain("EXEC_MODE").as_deref() == Some("RAW") {
            return Err("lego's `exec` in RAW mode is not carried over".into());
        }
        let program = self
            .plain("EXEC_PATH")
            .ok_or("no EXEC_PATH was found for lego's `exec` provider")?;
        let program = if program.contains('/') {
            self.path(&program).to_string_lossy().into_owned()
        } else {
            program
        };
        let for_program = self
            .file
            .iter()
            .filter(|(name, _)| !name.starts_with("EXEC_") && !name.starts_with("LEGO_"));
        let exports: String = for_program
            .map(|(name, value)| shell::export(name, value))
            .collect();
        let mut dns = match exports.is_empty() {
            true => dns::command(vec![program]),
            false => dns::script(
                format!("{exports}exec {} \"$@\"\n", shell::quote(&program)),
                true,
            ),
        };
        // lego validates one name at a time with this provider, so a script may hold only one value.
        dns.set("sequential", true);
        Ok(dns)
    }

    fn rfc2136(&self) -> Result<Dns, Problem> {
        let either = |key: &str| {
            self.get(&format!("DNSUPDATE_{key}"))
                .or_else(|| self.get(&format!("RFC2136_{key}")))
        };
        let algorithm = either("TSIG_ALGORITHM").unwrap_or_else(|| "hmac-sha1".into());
        let inline = either("TSIG_KEY")
            .zip(either("TSIG_SECRET"))
            .map(|(name, secret)| TsigKey {
                name,
                algorithm,
                secret,
            });
        let in_file = either("TSIG_FILE")
            .map(|path| TsigKey::read(&self.path(&path)))
            .transpose()?;
        dns::rfc2136(either("NAMESERVER"), None, in_file.or(inline))
    }
}
