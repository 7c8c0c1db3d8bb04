//! lego 5's `.lego.yml`: the only place where lego records challenges and hooks.

use std::path::{Path, PathBuf};

use yaml_rust2::Yaml;

use super::challenge::Challenge;
use super::yaml::{self, field, is_true, text};
use crate::import::tree::{Eab, Environment, Hook, Hooks, Part, Settings};
use crate::model::{Identifier, Problem, parse_duration};

/// How long lego lets a hook run, unless it has a `timeout`.
const HOOK_SECONDS: u64 = 120;

/// The variables that name the certificate's files.
const HOOK_PATHS: [(&str, Part); 3] = [
    ("LEGO_HOOK_CERT_PATH", Part::Fullchain),
    ("LEGO_HOOK_CERT_KEY_PATH", Part::Key),
    ("LEGO_HOOK_ISSUER_CERT_PATH", Part::Chain),
];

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

/// One of the file's `certificates`.
pub struct Declared<'a> {
    file: &'a ConfigFile,
    id: &'a str,
    own: &'a Yaml,
}

impl ConfigFile {
    /// The file itself if it is near, else the copy that lego leaves in its storage after each run.
    pub fn find(storage: &Path) -> Result<Option<Self>, Problem> {
        let above = storage.parent().unwrap_or(storage);
        for (path, folder) in [
            (storage.join(".lego.yml"), storage),
            (storage.join(".lego.yaml"), storage),
            (above.join(".lego.yml"), above),
            (above.join(".lego.yaml"), above),
            (storage.join(".lego.bck.yaml"), above),
        ] {
            if path.exists() {
                return Ok(Some(Self {
                    root: yaml::read(&path)?,
                    folder: folder.into(),
                }));
            }
        }
        Ok(None)
    }

    pub fn certificate<'a>(&'a self, id: &'a str) -> Option<Declared<'a>> {
        let own = &self.root["certificates"][id];
        if own.is_badvalue() {
            return None;
        }
        Some(Declared {
            file: self,
            id,
            own,
        })
    }
}

impl<'a> Declared<'a> {
    pub fn read_into(&self, names: &[Identifier], settings: &mut Settings) {
        let id = self
            .reference("challenge", "challenges")
            .unwrap_or_default();
        let challenge = Challenge::new(id, &self.file.root["challenges"][id], &self.file.folder);
        challenge.read_into(names, settings);

        let renew = field(self.own, "renew");
        settings.reuse_key = is_true(renew, "reuseKey");
        if let Some(days) = field(renew, "days").as_i64()
            && let Ok(days @ 1..) = u32::try_from(days)
        {
            settings.renew_before_seconds = Some(u64::from(days) * 86_400);
        }

        // The config says what the next renewal asks for, and the certificate's record what the
        // last one did.
        if let Some(profile) = text(self.own, "profile") {
            settings.profile = Some(profile.into());
        }
        if let Some(chain) = text(self.own, "preferredChain") {
            settings.preferred_chain = Some(chain.into());
        }

        settings.hooks = self.hooks(names);
        self.note_the_rest(settings);
    }

    pub fn account_id(&self) -> Option<&'a str> {
        self.reference("account", "accounts")
    }

    pub fn eab(&self) -> Option<Eab> {
        let eab = field(self.account()?, "eab");
        Eab::from_parts(text(eab, "kid"), text(eab, "hmacKey"))
    }

    pub fn pfx_password(&self) -> Option<&'a str> {
        text(field(self.own, "pfx"), "password")
    }

    fn note_the_rest(&self, settings: &mut Settings) {
        for key in NOT_CARRIED {
            let value = field(self.own, key);
            if !matches!(value, Yaml::BadValue | Yaml::Null | Yaml::Boolean(false)) {
                settings.note(format!("`{key}` is not carried over"));
            }
        }

        let ari = field(field(self.own, "renew"), "ari");
        if is_true(ari, "disable") {
            settings.note(
                "`ari.disable` is not carried over: certkeeper follows the CA's renewal window",
            );
        }

        if let Some(account) = self.account()
            && let Some(server) = text(account, "server")
            && is_true(&self.file.root["servers"][server], "tlsSkipVerify")
        {
            settings.warn(
                "lego did not check the CA's TLS certificate, and certkeeper does; set the \
                 issuer's `ca_file`",
            );
        }
    }

    fn hooks(&self, names: &[Identifier]) -> Hooks {
        let hooks = &self.file.root["hooks"];

        // certkeeper has one timeout for all hooks, so it is the longest.
        let mut timeout_seconds = HOOK_SECONDS;
        for kind in ["pre", "post", "deploy"] {
            if let Some(timeout) = text(&hooks[kind], "timeout")
                && let Ok(timeout) = parse_duration(timeout)
            {
                timeout_seconds = timeout_seconds.max(timeout.as_secs());
            }
        }

        Hooks {
            pre: Vec::from_iter(self.hook(&hooks["pre"])),
            post: Vec::from_iter(self.hook(&hooks["post"])),
            deploy: Vec::from_iter(self.hook(&hooks["deploy"])),
            timeout_seconds: Some(timeout_seconds),
            pre_may_fail: false,
            environment: self.hook_environment(names),
        }
    }

    /// lego splits a hook at white space and runs it without a shell, so each word is quoted for
    /// ours.
    fn hook(&self, hook: &Yaml) -> Option<Hook> {
        let command = text(hook, "command")?;
        let mut words: Vec<_> = command.split_whitespace().map(String::from).collect();
        if let Some(program) = words.first_mut()
            && program.contains('/')
        {
            let path = self.file.folder.join(program.trim_start_matches("./"));
            *program = path.to_string_lossy().into_owned();
        }

        let line = shlex::try_join(words.iter().map(String::as_str)).ok()?;
        Some(Hook::Shell(line))
    }

    fn hook_environment(&self, names: &[Identifier]) -> Environment {
        let names: Vec<_> = names.iter().map(Identifier::to_string).collect();
        let mut exported = vec![
            ("LEGO_HOOK_CERT_NAME".into(), self.id.into()),
            ("LEGO_HOOK_CERT_DOMAINS".into(), names.join(",")),
        ];
        if let Some(id) = self.account_id() {
            exported.push(("LEGO_HOOK_ACCOUNT_ID".into(), id.into()));
        }

        Environment {
            folder: Some(self.file.folder.clone()),
            paths: HOOK_PATHS.into(),
            exported,
            private: Vec::new(),
        }
    }

    fn account(&self) -> Option<&'a Yaml> {
        Some(&self.file.root["accounts"][self.account_id()?])
    }

    /// The name under `key`, or that of the only one in `table`.
    fn reference(&self, key: &'a str, table: &'a str) -> Option<&'a str> {
        if let Some(name) = text(self.own, key) {
            return Some(name);
        }

        let all = self.file.root[table].as_hash()?;
        if all.len() != 1 {
            return None;
        }
        all.keys().next()?.as_str()
    }
}
