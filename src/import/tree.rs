//! What another client's folder holds, in words that fit all of them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Client;
use crate::config::Format;
use crate::model::Identifier;
use crate::pki::{Chain, Key};

pub struct Tree {
    pub client: Client,
    pub folder: PathBuf,
    pub entries: Vec<Entry>,
    /// About the folder as a whole.
    pub notes: Vec<Note>,
}

/// One certificate of the old client. Its paths are known even when its content is broken.
pub struct Entry {
    /// What the old client calls it.
    pub label: String,
    /// The name that suits it here, which may yet be invalid or taken.
    pub wanted_name: String,
    /// Identifies it from one import to the next.
    pub source: PathBuf,
    /// The paths that servers may point at.
    pub files: Vec<(PathBuf, Part)>,
    pub layout: Layout,
    pub found: Result<Found, String>,
}

/// How the old client stores a renewal, which is how a pair is handed back to it.
pub enum Layout {
    /// It adds numbered files to this folder, and links to them.
    Archive(PathBuf),
    /// It overwrites the files, even through a link. Without `settings`, it leaves the certificate alone.
    InPlace { settings: Option<PathBuf> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Cert,
    Chain,
    Fullchain,
    Key,
}

pub struct Found {
    pub key: Key,
    pub chain: Chain,
    /// The leaf's names, the main one first.
    pub names: Vec<Identifier>,
    pub ca: Ca,
    pub settings: Settings,
}

pub struct Ca {
    pub server: Server,
    /// The error says why it cannot be adopted.
    pub account: Result<Account, String>,
    pub contact: Option<String>,
    pub ca_file: Option<PathBuf>,
    /// The key's identifier, and its secret.
    pub eab: Option<(String, String)>,
}

pub enum Server {
    Directory(String),
    /// lego 4 keeps no directory URL, only other URLs of the same CA.
    Near(String),
}

#[derive(Clone)]
pub struct Account {
    pub url: String,
    pub key: Key,
}

#[derive(Default)]
pub struct Settings {
    pub profile: Option<String>,
    pub preferred_chain: Option<String>,
    pub reuse_key: bool,
    pub renew_before_seconds: Option<u64>,
    /// Who else may read the key.
    pub group: Option<String>,
    /// A name that is missing here was proved in a way that is unknown, or that certkeeper lacks.
    pub proofs: BTreeMap<Identifier, Proof>,
    /// Why `proofs` lacks names, or `dns` is missing.
    pub unproved: Option<String>,
    pub dns: Option<Dns>,
    pub pre_hooks: Vec<Hook>,
    pub post_hooks: Vec<Hook>,
    pub deploy_hooks: Vec<Hook>,
    pub services: Vec<&'static str>,
    pub outputs: Vec<(PathBuf, Format)>,
    /// Lines of TOML that the operator may want, written as comments.
    pub suggestions: Vec<String>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    Listener { port: u16 },
    TlsAlpn { port: u16 },
    Webroot(PathBuf),
    Dns,
}

/// A `[dns.*]` section. A key with a dot belongs to an inner table.
#[derive(Clone, Default)]
pub struct Dns {
    pub provider: &'static str,
    pub keys: Vec<(String, toml::Value)>,
    pub secrets: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hook {
    /// `prelude` sets the variables that the old client gave to `line`.
    Shell { prelude: String, line: String },
    /// A program in the old client's folder, which goes when that client is purged.
    Script(PathBuf),
}

/// Something that was not carried over as it was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub text: String,
    /// Whether a renewal may fail, or not reach its server, until someone acts.
    pub needs_action: bool,
}

impl Part {
    /// Under `certs/NAME/`, and in certbot's folders too.
    pub fn stem(self) -> &'static str {
        match self {
            Self::Cert => "cert",
            Self::Chain => "chain",
            Self::Fullchain => "fullchain",
            Self::Key => "privkey",
        }
    }

    pub fn file_name(self) -> String {
        format!("{}.pem", self.stem())
    }
}

impl Settings {
    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(Note::new(text));
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.notes.push(Note::action(text));
    }

    pub fn prove_all(&mut self, names: &[Identifier], proof: &Proof) {
        self.proofs.extend(names.iter().map(|name| (name.clone(), proof.clone())));
    }

    pub fn use_dns(&mut self, dns: Result<Dns, String>) {
        match dns {
            Ok(dns) => self.dns = Some(dns),
            Err(reason) => self.unproved = Some(reason),
        }
    }
}

impl Dns {
    pub fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.keys.push((key.into(), value.into()));
    }
}

impl Hook {
    pub fn plain(line: impl Into<String>) -> Self {
        Self::Shell { prelude: String::new(), line: line.into() }
    }

    /// Leaves out `prelude` where the command plainly has no use for it, so that the config stays readable.
    pub fn with_variables(prelude: &str, line: impl Into<String>) -> Self {
        const RELOADERS: [&str; 8] =
            ["systemctl", "service", "rc-service", "nginx", "apachectl", "apache2ctl", "postfix", "doveadm"];
        let line: String = line.into();
        let is_reload = |command: &str| {
            let program = command.split_whitespace().next().and_then(|word| word.rsplit('/').next());
            program.is_none_or(|program| RELOADERS.contains(&program))
        };
        let is_plain = !line.contains(['$', '`']) && line.split([';', '&', '|', '\n']).all(is_reload);
        Self::Shell { prelude: if is_plain { String::new() } else { prelude.into() }, line }
    }
}

impl Note {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), needs_action: false }
    }

    pub fn action(text: impl Into<String>) -> Self {
        Self { text: text.into(), needs_action: true }
    }
}
