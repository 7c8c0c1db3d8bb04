//! nginx and Apache, as they are found on this host.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Command;

/// A server whose config certkeeper can read, and `attach` can edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

impl fmt::Display for WebServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nginx => "nginx",
            Self::Apache => "Apache",
        })
    }
}

/// One nginx or Apache that was seen running. It is known by its config, and stays the same through
/// a restart. All of it comes from what `ps` shows to any user.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServerInstance {
    pub server: WebServer,
    /// Its main file.
    pub config: PathBuf,
    /// Apache's `-d`.
    pub server_root: Option<PathBuf>,
    /// Apache's `-D`.
    pub defines: Vec<String>,
    /// The file that names its master process.
    pub pid_file: Option<PathBuf>,
    /// The systemd unit that it runs in.
    pub unit: Option<String>,
    /// Whether it is the one that the predefined service reloads.
    pub is_packaged: bool,
    /// Whether it runs as root or as the state's owner. Any user can start a process that looks
    /// like a server.
    pub is_trusted: bool,
    /// Whether the state's owner may send it a signal.
    pub may_signal: bool,
    /// Tests this very config. Only for a server of the state's owner, since a config can run code.
    pub test: Option<Command>,
}
