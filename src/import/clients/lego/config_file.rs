//! lego 5's `.lego.yml`: the only place where lego records challenges and hooks.

use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::yaml::{field, text};
use super::{dns_challenge, yaml};
use crate::import::tree::{Environment, Hook, Hooks, Method, Part, Settings};
use crate::model::{Identifier, Problem};

/// How long lego lets a hook run, unless it has a `timeout`.
const HOOK_SECONDS: u64 = 120;

/// Settings of a certificate that have no counterpart.
const NOT_CARRIED: [&str; 5] = [
    "csr",
    "mustStaple",
    "notBefore",
    "notAfter",
    "alwaysDeactivateAuthorizations",
];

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
    pub fn find(storage: &Path) -> Result<Option<Self>, Problem> {
        let above = storage.parent().unwrap_or(storage);
        let near = [storage, above]
            .into_iter()
            .flat_map(|folder| [".lego.yml", ".lego.yaml"].map(|name| (folder.join(name), folder)));
        let found = near
            .chain([(storage.join(".lego.bck.yaml"), above)])
            .find(|(path, _)| path.exists());
        found
            .map(|(path, folder)| {
                Ok(Self {
                    root: yaml::read(&path)?,
                    folder: folder.into(),
                })
            })
            .transpose()
    }

    pub fn certificate<'a>(&'a self, id: &'a str) -> Option<Declared<'a>> {
        Some(Declared {
            file: self,
            id,
            own: &self.root["certificates"][id],
        })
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
        let days = field(renew, "days")
            .as_i64()
            .and_then(|days| u32::try_from(days).ok())
            .filter(|days| *days > 0);
        settings.renew_before_seconds = days.map(|days| u64::from(days) * 86_400);
        for key in NOT_CARRIED {
            if !matches!(
                field(self.own, key),
                Yaml::BadValue | Yaml::Null | Yaml::Boolean(false)
            ) {
                settings.note(format!("`{key}` is not carried over"));
            }
        }
        if field(field(renew, "ari"), "disable").as_bool() == Some(true) {
            settings.note(
                "`ari.disable` is not carried over: certkeeper follows the CA's renewal window",
            );
        }
        let server = self
            .account_id()
            .and_then(|id| text(&self.file.root["accounts"][id], "server"));
        if server.is_some_and(|id| {
            field(&self.file.root["servers"][id], "tlsSkipVerify").as_bool() == Some(true)
        }) {
            settings
                .warn("lego did not check the CA's TLS certificate, and certkeeper does; set the issuer's `ca_file`");
        }
        // The config says what the next renewal asks for, and the certificate's record what the last one did.
        settings.profile = text(self.own, "profile")
            .map(Into::into)
            .or(settings.profile.take());
        settings.preferred_chain = text(self.own, "preferredChain")
            .map(Into::into)
            .or(settings.preferred_chain.take());
        settings.hooks = self.hooks(names);
    }

    pub fn pfx_password(&self) -> Option<&'a str> {
        text(field(self.own, "pfx"), "password")
    }

    fn hooks(&self, names: &[Identifier]) -> Hooks {
        let hooks = ["pre", "post", "deploy"].map(|kind| &self.file.root["hooks"][kind]);
        let timeouts = hooks
            .iter()
            .filter_map(|hook| humantime::parse_duration(text(hook, "timeout")?).ok());
        let domains = names
            .iter()
            .map(Identifier::to_string)
            .collect::<Vec<_>>()
            .join(",");
        let mut exported = vec![
            ("LEGO_HOOK_CERT_NAME".into(), self.id.into()),
            ("LEGO_HOOK_CERT_DOMAINS".into(), domains),
        ];
        exported.extend(
            self.account_id()
                .map(|id| ("LEGO_HOOK_ACCOUNT_ID".into(), id.into())),
        );
        let paths = vec![
            ("LEGO_HOOK_CERT_PATH", Part::Fullchain),
            ("LEGO_HOOK_CERT_KEY_PATH", Part::Key),
            ("LEGO_HOOK_ISSUER_CERT_PATH", Part::Chain),
        ];
        let [pre, post, deploy] = hooks.map(|hook| Vec::from_iter(self.hook(hook)));
        Hooks {
            pre,
            post,
            deploy,
            timeout_seconds: timeouts
                .map(|timeout| timeout.as_secs())
                .chain([HOOK_SECONDS])
                .max(),
            pre_may_fail: false,
            environment: Environment {
                folder: Some(self.file.folder.clone()),
                paths,
                exported,
                private: Vec::new(),
            },
        }
    }

    /// lego splits a hook at white space and runs it without a shell, so each word is quoted for ours.
    fn hook(&self, hook: &Yaml) -> Option<Hook> {
        let mut words: Vec<String> = text(hook, "command")?
            .split_whitespace()
            .map(Into::into)
            .collect();
        if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
            *program = self
                .file
                .folder
                .join(program.trim_start_matches("./"))
                .to_string_lossy()
                .into_owned();
        }
        shlex::try_join(words.iter().map(String::as_str))
            .ok()
            .map(Hook::Shell)
    }

    fn read_challenge(&self, names: &[Identifier], settings: &mut Settings) {
        let id = self
            .reference("challenge", "challenges")
            .unwrap_or_default();
        let challenge = &self.file.root["challenges"][id];
        let [http, tls, dns] = ["http", "tls", "dns"]
            .map(|kind| Some(field(challenge, kind)).filter(|way| way.as_hash().is_some()));
        let port = |way: Option<&Yaml>| text(way?, "address")?.rsplit(':').next()?.parse().ok();
        let is_remote = http.is_some_and(|http| {
            ["memcachedHosts", "s3Bucket"]
                .iter()
                .any(|key| !field(http, key).is_badvalue())
        });
        if let Some(dns) = dns {
            let dns = dns_challenge::read(dns, &self.file.folder, settings);
            settings.use_dns(dns);
        }
        if http
            .into_iter()
            .chain(tls)
            .any(|way| !field(way, "delay").is_badvalue())
        {
            settings.note(
                "the challenge's `delay` is not carried over; a `before_order` command can wait",
            );
        }
        let method = match http.and_then(|http| text(http, "webroot")) {
            Some(webroot) => Method::Webroot(self.file.folder.join(webroot)),
            None if tls.is_some() || id == "tls-alpn-01" => Method::TlsAlpn {
                port: port(tls).unwrap_or(443),
            },
            None if !is_remote && (http.is_some() || id == "http-01") => Method::Listener {
                port: port(http).unwrap_or(80),
            },
            None if dns.is_some() => Method::Dns,
            None => {
                settings.unsupported = Some(
                    "its challenge in lego's config is of a kind that is not carried over".into(),
                );
                return;
            }
        };
        settings.validate_all(names, &method);
    }

    /// The name under `key`, or that of the only one in `table`.
    fn reference(&self, key: &'a str, table: &'a str) -> Option<&'a str> {
        let only = self.file.root[table]
            .as_hash()
            .filter(|all| all.len() == 1)
            .and_then(|all| all.keys().next()?.as_str());
        text(self.own, key).or(only)
    }
}
