//! What is asked of an issuer, and how the issuer is reached.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Fingerprint, Identifier};

/// `ub-common-name` of RFC 5280.
const COMMON_NAME_LIMIT: usize = 64;

/// Everything about a certificate that only a new issuance can change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Request {
    /// Without duplicates, as declared. Their order picks the common name and nothing else.
    pub names: Vec<Identifier>,
    pub key_type: KeyType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// In the normal spelling of `pki::Subject`. Local issuer only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Empty for an ACME issuer, which decides them itself.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub usages: BTreeSet<Usage>,
    /// The key of a `csr_file`. Such a revision has no private key here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_key: Option<Fingerprint>,
}

impl Request {
    /// What a certificate made for this request lacks to be `wanted`, if anything.
    pub fn difference(&self, wanted: &Self) -> Option<&'static str> {
        if self.names != wanted.names && self.name_set() != wanted.name_set() {
            Some("the names changed")
        } else if self.external_key != wanted.external_key {
            Some("the key of its request changed")
        } else if self.key_type != wanted.key_type {
            Some("the key type changed")
        } else if self.profile != wanted.profile {
            Some("the profile changed")
        } else if self.subject != wanted.subject {
            Some("the subject changed")
        } else if self.usages != wanted.usages {
            Some("the usages changed")
        } else {
            None
        }
    }

    pub fn name_set(&self) -> BTreeSet<&Identifier> {
        self.names.iter().collect()
    }

    /// The first DNS name that fits in a common name. Some CAs demand one; others refuse an
    /// address or a longer name there.
    pub fn common_name(&self) -> Option<&str> {
        self.names.iter().find_map(|name| match name {
            Identifier::Dns(name) if name.len() <= COMMON_NAME_LIMIT => Some(name.as_str()),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum KeyType {
    #[default]
    #[serde(rename = "ecdsa-p256")]
    EcdsaP256,
    #[serde(rename = "ecdsa-p384")]
    EcdsaP384,
    #[serde(rename = "rsa-2048")]
    Rsa2048,
    #[serde(rename = "rsa-3072")]
    Rsa3072,
    #[serde(rename = "rsa-4096")]
    Rsa4096,
}

impl KeyType {
    pub const ALL: [Self; 5] = [
        Self::EcdsaP256,
        Self::EcdsaP384,
        Self::Rsa2048,
        Self::Rsa3072,
        Self::Rsa4096,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ecdsa-p256",
            Self::EcdsaP384 => "ecdsa-p384",
            Self::Rsa2048 => "rsa-2048",
            Self::Rsa3072 => "rsa-3072",
            Self::Rsa4096 => "rsa-4096",
        }
    }

    pub fn is_rsa(self) -> bool {
        !matches!(self, Self::EcdsaP256 | Self::EcdsaP384)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChallengeKind {
    Http01,
    Dns01,
    TlsAlpn01,
    DnsPersist01,
}

impl fmt::Display for ChallengeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Http01 => "http-01",
            Self::Dns01 => "dns-01",
            Self::DnsPersist01 => "dns-persist-01",
            Self::TlsAlpn01 => "tls-alpn-01",
        })
    }
}

/// How to reach an ACME CA. An attempt keeps a copy, so that it can be wound up after its issuer
/// has left the config.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    pub directory: String,
    pub ca_file: Option<PathBuf>,
    pub account_key_file: Option<PathBuf>,
    /// `None` follows the environment. May hold a password, so it is never shown.
    pub proxy: Option<String>,
    pub timeout: Duration,
}
