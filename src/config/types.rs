//! A config after templates, defaults and references are resolved. Every path is absolute.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::model::dns::DnsSettings;
use crate::model::{CertificateName, ChallengeKind, Command, Endpoint, Identifier, Request, Secret};
pub use crate::model::{Reload, Service};

#[derive(Clone, Debug)]
pub struct Config {
    /// The main file, absolute but with its links unresolved, since a deployment may swap them.
    pub path: PathBuf,
    pub state_dir: PathBuf,
    /// Whether the daemon notices saved edits by itself.
    pub watch: bool,
    /// Whether certificates are checked between renewals, to warn of one that would fail.
    pub preflight: bool,
    pub http01: Http01,
    pub tlsalpn01: TlsAlpn01,
    pub metrics: Metrics,
    pub alert: Option<Alert>,
    pub fleet: Option<Arc<Fleet>>,
    pub issuers: BTreeMap<String, Arc<Issuer>>,
    /// The ACME issuers whose `concurrency` is only a start: neither the operator nor a known limit has fixed it.
    pub levelled_issuers: BTreeSet<String>,
    /// The issuer of a certificate that names none.
    pub default_issuer: Option<String>,
    /// The `webroot` of `[http01]`. Each certificate's `challenge` has it filled in.
    pub default_webroot: Option<PathBuf>,
    pub dns: BTreeMap<String, Arc<DnsSettings>>,
    /// The declared services and the predefined ones.
    pub services: BTreeMap<String, Arc<Service>>,
    /// The keys that each template sets.
    pub templates: BTreeMap<String, Vec<String>>,
    pub certificates: BTreeMap<CertificateName, Arc<Certificate>>,
    /// The bad files in `conf.d/`. Nothing that they declare is in the maps above.
    pub set_aside: Vec<SetAside>,
    /// Settings that are valid, but probably not what was meant.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug)]
pub struct SetAside {
    pub file: PathBuf,
    /// The certificates that it seems to declare, as far as it can be read.
    pub certificates: Vec<CertificateName>,
    /// Never empty.
    pub problems: Vec<Problem>,
}

/// One mistake in a config file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: PathBuf,
    /// The line's number and its text.
    pub line: Option<(usize, String)>,
    pub message: String,
    pub fix: String,
    /// The name of the section that it refers to, if the mistake is that no such section is declared.
    pub unknown_section: Option<Box<str>>,
}

impl Problem {
    /// On one line, and without the offending text, which may be a misplaced secret.
    pub fn summary(&self) -> String {
        let line = self.line.as_ref().map(|(number, _)| format!(":{number}")).unwrap_or_default();
        let summary = format!("{}{line}: {}; {}", self.file.display(), self.message, self.fix);
        crate::model::text::one_line(&summary, 1000)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Http01 {
    pub listen: Vec<SocketAddr>,
    pub redirect: bool,
    pub stateless: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TlsAlpn01 {
    pub listen: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub listen: Vec<SocketAddr>,
    pub textfile: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alert {
    pub command: Option<Command>,
    pub webhook: Option<Webhook>,
    pub format: AlertFormat,
    /// PagerDuty's integration key.
    pub routing_key: Option<Secret>,
    /// Fetched while all is healthy, for a dead man's switch.
    pub heartbeat: Option<Webhook>,
    /// Trust for the TLS of the webhook and the heartbeat.
    pub ca_file: Option<PathBuf>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fleet {
    /// The members' URLs. Never empty.
    pub(crate) etcd: Vec<String>,
    /// These two are safe in etcd's keys.
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) secret: Secret,
    pub(crate) old_secret: Option<Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub(crate) client_files: Option<(PathBuf, PathBuf)>,
    /// A user and its password.
    pub(crate) login: Option<(String, Secret)>,
    pub(crate) takeover_after: Duration,
    pub(crate) alone_before: crate::model::fleet::AloneBefore,
}

/// What a certificate has to do with the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FleetRole {
    None,
    Shares,
    /// It never orders, and its one issuer only stands in.
    Receives,
}

/// The body that a webhook gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AlertFormat {
    #[default]
    Json,
    Slack,
    Discord,
    Teams,
    GoogleChat,
    Ntfy,
    PagerDuty,
    Alertmanager,
}

/// A webhook's URL is often its password, so it may also be given as a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Webhook {
    Url(String),
    Secret(Secret),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Issuer {
    /// Safe as a path component.
    pub name: String,
    pub kind: IssuerKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum IssuerKind {
    Acme(Box<AcmeIssuer>),
    Local(LocalIssuer),
    /// Somebody else issues.
    Files,
}

impl Issuer {
    /// What identifies it in stored records: the directory URL, or `local:NAME`.
    pub fn directory(&self) -> String {
        match &self.kind {
            IssuerKind::Acme(acme) => acme.endpoint.directory.clone(),
            IssuerKind::Local(_) => format!("local:{}", self.name),
            IssuerKind::Files => format!("files:{}", self.name),
        }
    }

    /// Whether it is the test CA of a well-known one, whose certificates no client trusts.
    pub(crate) fn is_staging(&self) -> bool {
        super::well_known::is_staging(&self.name, &self.directory())
    }

    pub fn acme(&self) -> Option<&AcmeIssuer> {
        match &self.kind {
            IssuerKind::Acme(acme) => Some(acme),
            IssuerKind::Local(_) | IssuerKind::Files => None,
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.kind, IssuerKind::Local(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AcmeIssuer {
    pub endpoint: Endpoint,
    pub staging_directory: Option<String>,
    /// URLs, such as `mailto:ops@example.org`.
    pub contact: Vec<String>,
    pub eab: Option<Eab>,
    pub staging_eab: Option<Eab>,
    pub root_file: Option<PathBuf>,
    pub profile: Option<String>,
    pub preferred_chain: Option<String>,
    /// Orders in progress at once; for one of `Config::levelled_issuers`, at first.
    pub concurrency: usize,
    /// `None` is no limit.
    pub requests_per_second: Option<u32>,
    /// The CA's limit for one name.
    pub failed_validations_per_hour: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Eab {
    pub key_id: String,
    /// Base64url, as CAs hand it out.
    pub hmac_key: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LocalIssuer {
    pub validity: Duration,
    pub root: LocalRoot,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LocalRoot {
    /// Made by certkeeper, and rolled over before it ends.
    Own {
        validity: Duration,
    },
    Given {
        cert_file: PathBuf,
        key_file: PathBuf,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Certificate {
    pub name: CertificateName,
    /// The file that declares it.
    pub file: Arc<Path>,
    /// With the certificate's own `profile` only; see `request_to`.
    pub request: Request,
    /// The first choice, then the fallbacks. Never empty.
    pub issuers: Vec<Arc<Issuer>>,
    pub challenge: Challenge,
    pub reuse_key: bool,
    /// The names that may be left out.
    pub optional: std::collections::BTreeSet<Identifier>,
    /// Also true with `tlsa`.
    pub next_key: bool,
    pub tlsa: Vec<String>,
    pub key_file: Option<PathBuf>,
    /// Exactly with an issuer of the kind `files`.
    pub cert_file: Option<PathBuf>,
    pub csr: Option<Arc<crate::pki::Csr>>,
    pub preferred_chain: Option<String>,
    /// Asked for only while the CA offers it, so it is no part of `request`.
    pub preferred_profile: Option<String>,
    pub renew_before: Option<Duration>,
    pub critical_before: Option<Duration>,
    /// A name or a number.
    pub group: Option<String>,
    pub placeholder: bool,
    pub outputs: Vec<Output>,
    /// The old client's folder, from `[link.NAME]`. Deploy hooks get it as `RENEWED_LINEAGE`.
    pub linked_folder: Option<PathBuf>,
    pub services: Vec<Arc<Service>>,
    pub deploy_hooks: Vec<Command>,
    pub hook_timeout: Duration,
    /// Its own addresses, then those of its services.
    pub verify: Vec<VerifyTarget>,
    pub verify_timeout: Duration,
    /// It is also in `services`. Its TLS addresses are not in `verify`: they are read from its config when needed.
    pub web_server: Option<WebServer>,
    /// `web_server` only answers its challenges, and its sites' TLS lines are not ours.
    pub challenge_only: bool,
    /// What its import left for the operator to do before it can renew.
    pub to_do: super::ToDo,
    pub fleet: FleetRole,
}

/// A server whose config `attach` can edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WebServer {
    Nginx,
    Apache,
}

impl WebServer {
    pub const ALL: [Self; 2] = [Self::Nginx, Self::Apache];

    /// As a config spells it. This is also the name of the service that reloads it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Apache => "apache",
        }
    }
}

impl std::fmt::Display for WebServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Nginx => "nginx",
            Self::Apache => "Apache",
        })
    }
}

impl Certificate {
    /// The request with that issuer's default profile filled in.
    pub fn request_to(&self, issuer: &Issuer) -> Request {
        let profile = issuer.acme().and_then(|acme| self.request.profile.clone().or_else(|| acme.profile.clone()));
        Request { profile, ..self.request.clone() }
    }
}

/// How a certificate's names are validated, with the defaults of `[http01]` filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Challenge {
    pub preferred: ChallengeKind,
    pub webroot: Option<PathBuf>,
    /// Webroots of single names; they win over `webroot`.
    pub webroots: BTreeMap<Identifier, PathBuf>,
    pub dns: Option<Arc<DnsSettings>>,
    /// DNS sections of single names; they win over every other way.
    pub dns_by_name: BTreeMap<Identifier, Arc<DnsSettings>>,
    /// Frees the listener's port when it is taken.
    pub before: Option<Command>,
    /// Always follows `before`.
    pub after: Option<Command>,
    /// `webroot` is certkeeper's own (see `own_webroot`), and `attach` makes the web server answer from it.
    pub is_routed: bool,
    /// Publishes HTTP-01 answers for the names that have no entry in `webroots`.
    pub http_command: Option<Command>,
    /// They run before the challenges of every order.
    pub before_order: Vec<Command>,
    /// They run after every order, whatever its outcome.
    pub after_order: Vec<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method<'a> {
    HttpListener,
    Webroot(&'a Path),
    TlsAlpnListener,
    Dns(&'a Arc<DnsSettings>),
    HttpCommand(&'a Command),
    DnsPersist,
}

impl Challenge {
    /// A name that the preferred way cannot validate uses the other: wildcards DNS, addresses HTTP.
    pub fn method(&self, name: &Identifier) -> Method<'_> {
        let is_address = matches!(name, Identifier::Ip(_));
        if let Some(dns) = self.dns_by_name.get(name) {
            return Method::Dns(dns);
        }
        match (&self.dns, self.preferred) {
            (_, ChallengeKind::DnsPersist01) if !is_address => Method::DnsPersist,
            (Some(dns), _) if name.is_wildcard() => Method::Dns(dns),
            (Some(dns), ChallengeKind::Dns01) if !is_address => Method::Dns(dns),
            (_, ChallengeKind::TlsAlpn01) => Method::TlsAlpnListener,
            _ => match (self.webroots.get(name).or(self.webroot.as_ref()), &self.http_command) {
                (Some(webroot), _) => Method::Webroot(webroot),
                (None, Some(command)) => Method::HttpCommand(command),
                (None, None) => Method::HttpListener,
            },
        }
    }

    /// certkeeper's own webroot, if this name is validated through it.
    pub fn route(&self, name: &Identifier) -> Option<&Path> {
        match self.method(name) {
            Method::Webroot(webroot) if self.is_routed && !self.webroots.contains_key(name) => Some(webroot),
            _ => None,
        }
    }
}

impl Method<'_> {
    pub fn kind(self) -> ChallengeKind {
        match self {
            Self::HttpListener | Self::Webroot(_) | Self::HttpCommand(_) => ChallengeKind::Http01,
            Self::TlsAlpnListener => ChallengeKind::TlsAlpn01,
            Self::Dns(_) => ChallengeKind::Dns01,
            Self::DnsPersist => ChallengeKind::DnsPersist01,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub path: PathBuf,
    pub format: Format,
    /// A name or a number, as is `group`.
    pub owner: Option<String>,
    pub group: Option<String>,
    /// With the default filled in: 0644, or for a format that holds the key 0600 (0640 with `group`).
    pub mode: u32,
    pub password: Option<Secret>,
    pub adopt: bool,
    pub delete_on_retire: bool,
    pub in_place: bool,
    pub include_root: bool,
    /// The entry's name in a PKCS#12 file.
    pub alias: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Cert,
    Chain,
    Fullchain,
    Key,
    Combined,
    Ca,
    Der,
    Pkcs12,
    Pkcs12Legacy,
    /// The key in its traditional PEM form: PKCS#1 for RSA, SEC1 for ECDSA.
    KeyPkcs1,
}

impl Output {
    pub(crate) fn needs_roots(&self) -> bool {
        self.format == Format::Ca || self.include_root
    }
}

impl Format {
    pub fn holds_key(self) -> bool {
        self.is_key() || matches!(self, Self::Combined | Self::Pkcs12 | Self::Pkcs12Legacy)
    }

    /// Whether it is the key alone.
    pub fn is_key(self) -> bool {
        matches!(self, Self::Key | Self::KeyPkcs1)
    }

    /// Whether it is of use only beside another file of the same revision.
    pub fn is_half(self) -> bool {
        self.is_key() || matches!(self, Self::Cert | Self::Chain | Self::Fullchain | Self::Der)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VerifyTarget {
    pub protocol: Protocol,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// The one name to ask for. `None` asks for each name of the certificate.
    pub name: Option<Identifier>,
    /// Whether the listener expects a PROXY protocol header first.
    pub proxy_protocol: bool,
    /// The services that are reloaded again when it serves an old certificate.
    pub services: Vec<String>,
}

impl VerifyTarget {
    pub fn new(protocol: Protocol, host: String, port: u16) -> Self {
        Self { protocol, host, port, name: None, proxy_protocol: false, services: Vec::new() }
    }

    /// As a config spells it, without the `name`.
    pub(crate) fn address(&self) -> String {
        let scheme = match self.protocol {
            Protocol::Tls => "",
            Protocol::Smtp => "smtp://",
            Protocol::Imap => "imap://",
            Protocol::Postgres => "postgres://",
            Protocol::Mysql => "mysql://",
            Protocol::Pop3 => "pop3://",
            Protocol::Ldap => "ldap://",
            Protocol::Ftp => "ftp://",
            Protocol::Xmpp => "xmpp://",
        };
        match self.host.contains(':') {
            true => format!("{scheme}[{}]:{}", self.host, self.port),
            false => format!("{scheme}{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Tls,
    Smtp,
    Imap,
    Postgres,
    Mysql,
    Pop3,
    Ldap,
    Ftp,
    Xmpp,
}

/// Also its key in stored records.
impl std::fmt::Display for VerifyTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.address())?;
        self.name.iter().try_for_each(|name| write!(f, " (as {name})"))
    }
}
