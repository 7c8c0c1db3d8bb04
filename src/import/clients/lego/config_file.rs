//! lego 5's `.lego.yml`: the only place where lego records challenges and hooks.

use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::yaml;
use crate::import::clients::disk;
use crate::import::clients::dns::{self, TsigKey};
use crate::import::clients::variables::Variables;
use crate::import::tree::{Dns, Hook, Proof, Settings};
use crate::model::Identifier;

const HOOK_VARIABLES: &str = "export LEGO_HOOK_CERT_PATH=\"$RENEWED_LINEAGE/fullchain.pem\"\n\
    export LEGO_HOOK_CERT_KEY_PATH=\"$RENEWED_LINEAGE/privkey.pem\"\n\
    export LEGO_HOOK_ISSUER_CERT_PATH=\"$RENEWED_LINEAGE/chain.pem\"\n\
    export LEGO_HOOK_CERT_DOMAINS=\"$(printf %s \"$RENEWED_DOMAINS\" | tr ' ' ,)\"\n";

pub struct ConfigFile {
    root: Yaml,
    /// Where lego is run, and its relative paths start.
    folder: PathBuf,
}

/// One of its `certificates`.
pub struct Declared<'a> {
    file: &'a ConfigFile,
    id: &'a str,
    own: &'a Yaml,
}

impl ConfigFile {
    /// The file itself if it is near, else the copy that lego leaves in its storage after each run.
    pub fn find(storage: &Path) -> Result<Option<Self>, String> {
        let above = storage.parent().unwrap_or(storage);
        let near = [storage, above]
            .into_iter()
            .flat_map(|folder| [".lego.yml", ".lego.yaml"].map(|name| (folder.join(name), folder)));
        let found = near.chain([(storage.join(".lego.bck.yaml"), above)]).find(|(path, _)| path.exists());
        found.map(|(path, folder)| Ok(Self { root: yaml::read(&path)?, folder: folder.into() })).transpose()
    }

    pub fn certificate<'a>(&'a self, id: &'a str) -> Option<Declared<'a>> {
        Some(Declared { file: self, id, own: &self.root["certificates"][id] })
            .filter(|declared| !declared.own.is_badvalue())
    }
}

impl<'a> Declared<'a> {
    pub fn account_id(&self) -> Option<&'a str> {
        self.reference("account", "accounts")
    }

    pub fn eab(&self) -> Option<(String, String)> {
        let eab = field(&self.file.root["accounts"][self.account_id()?], "eab");
        Some((text(eab, "kid")?.into(), text(eab, "hmacKey")?.into()))
    }

    pub fn read_into(&self, names: &[Identifier], settings: &mut Settings) {
        self.read_challenge(names, settings);
        let renew = field(self.own, "renew");
        settings.reuse_key = field(renew, "reuseKey").as_bool() == Some(true);
        let days = field(renew, "days").as_i64().and_then(|days| u32::try_from(days).ok()).filter(|days| *days > 0);
        settings.renew_before_seconds = days.map(|days| u64::from(days) * 86_400);
        for key in ["csr", "mustStaple", "notBefore", "notAfter"] {
            if !matches!(field(self.own, key), Yaml::BadValue | Yaml::Null | Yaml::Boolean(false)) {
                settings.note(format!("`{key}` is not carried over"));
            }
        }

        let named = format!("export LEGO_HOOK_CERT_NAME={}\n", shlex::try_quote(self.id).unwrap_or_default());
        settings.pre_hooks.extend(self.hook("pre", &named));
        settings.post_hooks.extend(self.hook("post", &named));
        settings.deploy_hooks.extend(self.hook("deploy", &format!("{HOOK_VARIABLES}{named}")));
    }

    /// lego splits a hook at white space and runs it without a shell, so each word is quoted for ours.
    fn hook(&self, kind: &str, prelude: &str) -> Option<Hook> {
        let mut words: Vec<String> =
            text(&self.file.root["hooks"][kind], "command")?.split_whitespace().map(Into::into).collect();
        if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
            *program = self.file.folder.join(program.trim_start_matches("./")).to_string_lossy().into_owned();
        }
        Some(Hook::with_variables(prelude, shlex::try_join(words.iter().map(String::as_str)).ok()?))
    }

    fn read_challenge(&self, names: &[Identifier], settings: &mut Settings) {
        let id = self.reference("challenge", "challenges").unwrap_or_default();
        let challenge = &self.file.root["challenges"][id];
        let [http, tls, dns] =
            ["http", "tls", "dns"].map(|kind| Some(field(challenge, kind)).filter(|way| way.as_hash().is_some()));
        let port = |way: Option<&Yaml>| text(way?, "address")?.rsplit(':').next()?.parse().ok();
        let is_remote =
            http.is_some_and(|http| ["memcachedHosts", "s3Bucket"].iter().any(|key| !field(http, key).is_badvalue()));
        if let Some(dns) = dns {
            settings.use_dns(self.dns(dns));
        }
        let proof = match http.and_then(|http| text(http, "webroot")) {
            Some(webroot) => Proof::Webroot(self.file.folder.join(webroot)),
            None if tls.is_some() || id == "tls-alpn-01" => Proof::TlsAlpn { port: port(tls).unwrap_or(443) },
            None if !is_remote && (http.is_some() || id == "http-01") => {
                Proof::Listener { port: port(http).unwrap_or(80) }
            }
            None if dns.is_some() => Proof::Dns,
            None => {
                return settings.unproved =
                    Some("its challenge in lego's config is of a kind that is not carried over".into());
            }
        };
        settings.prove_all(names, &proof);
    }

    /// Its variables are in `envFile`, or else in the environment. As in lego, `X_FILE` may stand for `X`.
    fn dns(&self, challenge: &Yaml) -> Result<Dns, String> {
        let in_folder = |path: &str| self.file.folder.join(path.trim_start_matches("./"));
        let file =
            text(challenge, "envFile").map(|path| Variables::read(&in_folder(path))).transpose()?.unwrap_or_default();
        let plain = |name: &str| {
            file.get(name).map(String::from).or_else(|| std::env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let variable = |name: &str| {
            let path = || plain(&format!("{name}{}", if name == "ACME_DNS_STORAGE" { "_PATH" } else { "_FILE" }));
            plain(name).or_else(|| Some(disk::text(&in_folder(&path()?)).ok()?.trim().into()))
        };
        let mut dns = match text(challenge, "provider").unwrap_or_default() {
            "exec" if plain("EXEC_MODE").as_deref() == Some("RAW") => {
                return Err("lego's `exec` in RAW mode is not carried over".into());
            }
            "exec" => {
                let program = plain("EXEC_PATH").ok_or("no EXEC_PATH was found for lego's `exec` provider")?;
                dns::command(vec![if program.contains('/') {
                    in_folder(&program).to_string_lossy().into_owned()
                } else {
                    program
                }])
            }
            "dnsupdate" | "rfc2136" => {
                let either =
                    |key: &str| variable(&format!("DNSUPDATE_{key}")).or_else(|| variable(&format!("RFC2136_{key}")));
                let algorithm = either("TSIG_ALGORITHM").unwrap_or_else(|| "hmac-sha1".into());
                let inline = either("TSIG_KEY").zip(either("TSIG_SECRET")).map(|(name, secret)| TsigKey {
                    name,
                    algorithm,
                    secret,
                });
                let in_file = either("TSIG_FILE").map(|path| TsigKey::read(&in_folder(&path))).transpose()?;
                dns::rfc2136(either("NAMESERVER"), None, in_file.or(inline))?
            }
            provider => dns::hosted(provider, &variable)?,
        };
        // certkeeper takes only addresses here, where lego also takes names.
        let is_address =
            |text: &&str| text.parse::<std::net::SocketAddr>().is_ok() || text.parse::<std::net::IpAddr>().is_ok();
        let resolvers: Vec<_> = field(challenge, "resolvers")
            .as_vec()
            .into_iter()
            .flatten()
            .filter_map(Yaml::as_str)
            .filter(is_address)
            .collect();
        if !resolvers.is_empty() {
            dns.set("resolvers", resolvers);
        }
        if let Some(wait) =
            text(field(challenge, "propagation"), "wait").filter(|wait| humantime::parse_duration(wait).is_ok())
        {
            dns.set("propagation_timeout", "0s");
            dns.set("propagation_delay", wait);
        }
        Ok(dns)
    }

    /// The name under `key`, or that of the only one in `table`.
    fn reference(&self, key: &'a str, table: &'a str) -> Option<&'a str> {
        let only =
            self.file.root[table].as_hash().filter(|all| all.len() == 1).and_then(|all| all.keys().next()?.as_str());
        text(self.own, key).or(only)
    }
}

/// Also looks in a mapping that is merged in with `<<`.
fn field<'a>(mapping: &'a Yaml, key: &'a str) -> &'a Yaml {
    Some(&mapping[key]).filter(|value| !value.is_badvalue()).unwrap_or(&mapping["<<"][key])
}

fn text<'a>(mapping: &'a Yaml, key: &'a str) -> Option<&'a str> {
    field(mapping, key).as_str().filter(|text| !text.is_empty())
}
