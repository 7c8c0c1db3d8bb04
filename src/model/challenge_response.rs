//! A challenge's answer, described fully enough to publish it, and to withdraw it with no config at hand.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::dns::DnsSettings;
use super::{Command, Identifier};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChallengeResponse {
    /// Served from memory by the built-in HTTP-01 listener.
    Http {
        token: String,
        key_authorization: String,
    },
    /// Served from memory by the built-in TLS-ALPN-01 listener.
    TlsAlpn {
        identifier: Identifier,
        key_authorization: String,
    },
    Webroot {
        path: PathBuf,
        key_authorization: String,
        /// Folders above `path` that are certkeeper's, outermost first. They go when they are empty.
        folders: Vec<PathBuf>,
    },
    Txt {
        /// After following CNAMEs; no trailing dot.
        fqdn: String,
        zone: Option<String>,
        value: String,
        dns: Arc<DnsSettings>,
    },
    /// Put in place by the operator's `http_command`.
    HttpCommand {
        command: Command,
        name: Identifier,
        token: String,
        key_authorization: String,
    },
}

impl ChallengeResponse {
    /// Whether it is still there after the process has ended.
    pub fn is_outside(&self) -> bool {
        matches!(
            self,
            Self::Webroot { .. } | Self::Txt { .. } | Self::HttpCommand { .. }
        )
    }
}

impl fmt::Display for ChallengeResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { token, .. } => write!(f, "the HTTP-01 answer {token}"),
            Self::TlsAlpn { identifier, .. } => {
                write!(f, "the TLS-ALPN-01 answer for {identifier}")
            }
            Self::Webroot { path, .. } => write!(f, "the file {}", path.display()),
            Self::Txt { fqdn, value, .. } => write!(f, "the TXT record \"{value}\" at {fqdn}"),
            Self::HttpCommand { name, token, .. } => {
                write!(f, "http://{name}/.well-known/acme-challenge/{token}")
            }
        }
    }
}
