//! The sections that concern the whole host.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::fleet::AloneBefore;
use crate::model::{Command, Secret};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Http01 {
    pub listen: Vec<SocketAddr>,
    /// Keep the port, and redirect all but challenges to HTTPS.
    pub redirect: bool,
    /// Keep the port, and answer any token for the account.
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fleet {
    /// The members' URLs. Never empty.
    pub etcd: Vec<String>,
    /// Safe in etcd's keys, as is `host`.
    pub name: String,
    pub host: String,
    pub secret: Secret,
    pub old_secret: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub client_files: Option<(PathBuf, PathBuf)>,
    /// A user and its password.
    pub login: Option<(String, Secret)>,
    pub takeover_after: Duration,
    pub alone_before: AloneBefore,
}
