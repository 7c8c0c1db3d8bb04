//! Who consumes a certificate, and what each was last given.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, RetryState, Timestamp};

/// In the order of delivery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum TargetId {
    /// The certificate's own folder in the state directory.
    Files,
    Output(PathBuf),
    /// A deploy hook, known by its command's fingerprint.
    Hook(Fingerprint),
    Service(String),
    /// An address where it must be seen in use.
    Verify(String),
}

/// A delivery is owed while `done` differs from what is current.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub done: Option<Fingerprint>,
    /// The end of the certificate that the consumer has, as far as we know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_use_until: Option<Timestamp>,
    /// The service was not running, so it was neither reloaded nor seen serving.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// The service is owed a reload because an output was deleted, even if the certificate is retired.
    #[serde(rename = "farewell", skip_serializing_if = "std::ops::Not::not")]
    pub reload_after_delete: bool,
    /// The service's next reload does not wait for its window.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_urgent: bool,
    /// When the address was last seen serving it, to within an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_at: Option<Timestamp>,
    #[serde(rename = "trouble", skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<RetryState>>,
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files => f.write_str("the installation of its files"),
            Self::Output(path) => write!(f, "the output {}", path.display()),
            Self::Hook(_) => f.write_str("the deploy hook"),
            Self::Service(name) => write!(f, "the reload of {name}"),
            Self::Verify(address) => write!(f, "the verification at {address}"),
        }
    }
}

impl From<TargetId> for String {
    fn from(consumer: TargetId) -> Self {
        match consumer {
            TargetId::Files => "files".into(),
            TargetId::Output(path) => format!("output:{}", path.display()),
            TargetId::Hook(command) => format!("hook:{command}"),
            TargetId::Service(name) => format!("service:{name}"),
            TargetId::Verify(address) => format!("verify:{address}"),
        }
    }
}

impl TryFrom<String> for TargetId {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match key.split_once(':').unwrap_or((&key, "")) {
            ("files", _) => Ok(Self::Files),
            ("output", path) => Ok(Self::Output(path.into())),
            ("hook", command) => Fingerprint::try_from(command.to_owned())
                .map(Self::Hook)
                .map_err(|e| e.to_string()),
            ("service", name) => Ok(Self::Service(name.into())),
            ("verify", address) => Ok(Self::Verify(address.into())),
            (kind, _) => Err(format!("unknown consumer {kind:?}")),
        }
    }
}
