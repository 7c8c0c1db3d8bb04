//! What an issuer says about an order, and the ways a request to it can fail.

use std::time::Duration;

use super::{ChallengeKind, Identifier, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderState {
    pub status: OrderStatus,
    /// The CA's reason, for an invalid order.
    pub error: Option<String>,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderStatus {
    Pending,
    Ready,
    Processing,
    Valid,
    Invalid,
    /// Past its `expires` by the CA's own clock, whatever status it claims.
    Expired,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorization {
    pub name: Identifier,
    pub status: AuthorizationStatus,
    pub challenges: Vec<Challenge>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AuthorizationStatus {
    /// `error` is from a validation that failed, at a CA that lets it be tried again.
    Pending {
        error: Option<String>,
    },
    Valid,
    /// A validation failed, for this reason.
    Failed(String),
    /// Expired, deactivated or revoked.
    Unusable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Challenge {
    pub kind: ChallengeKind,
    pub token: String,
    pub key_authorization: String,
    /// The CA was already told to validate it.
    pub started: bool,
}

/// The URLs in an order. They are stored with it, since not every CA repeats them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Links {
    pub finalize: String,
    pub authorizations: Vec<String>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A CA's renewal information (RFC 9773, section 4.2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AriResponse {
    pub start: Timestamp,
    pub end: Timestamp,
    pub explanation_url: Option<String>,
    pub retry_after: Option<Duration>,
}

/// RFC 5280, section 5.3.1: the reasons that a subscriber may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RevocationReason {
    Unspecified = 0,
    KeyCompromise = 1,
    AffiliationChanged = 3,
    Superseded = 4,
    CessationOfOperation = 5,
}

impl RevocationReason {
    const ALL: [Self; 5] = [
        Self::Unspecified,
        Self::KeyCompromise,
        Self::AffiliationChanged,
        Self::Superseded,
        Self::CessationOfOperation,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unspecified",
            Self::KeyCompromise => "key-compromise",
            Self::AffiliationChanged => "affiliation-changed",
            Self::Superseded => "superseded",
            Self::CessationOfOperation => "cessation-of-operation",
        }
    }
}

/// Takes the spellings of certbot and the RFC, and the numbers that lego and acme.sh use.
impl std::str::FromStr for RevocationReason {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        let found = Self::ALL
            .into_iter()
            .find(|it| bare(it.name()) == bare(text) || (*it as u8).to_string() == text);
        found.ok_or_else(|| format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Why a request to an issuer failed. The kind decides what happens next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct IssuerError {
    pub kind: IssuerErrorKind,
    pub message: String,
}

impl IssuerError {
    pub fn new(kind: IssuerErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
        }
    }

    /// Something on this host: a file, a secret, a listener.
    pub fn local(error: impl ToString) -> Self {
        Self::new(IssuerErrorKind::Local, error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IssuerErrorKind {
    /// The request was never sent.
    Unreachable,
    /// The request may have taken effect.
    TimedOut,
    /// The connection broke. The request may have taken effect.
    Lost,
    /// A 5xx, or an answer that is not ACME. The request may have taken effect.
    Garbled,
    RateLimited {
        scope: Scope,
        retry_after: Option<Duration>,
    },
    NotFound,
    /// The CA no longer has the account that placed the order.
    AccountGone,
    /// The account's key was replaced under the request, which had no effect. The order goes on with the new key.
    KeyChanged,
    /// The order is not, or no longer, in the state in which it takes a CSR.
    OrderNotReady,
    /// The CA understood, and said no.
    Refused,
    Local,
}

/// How far a rate limit reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    NewOrders,
    /// This set of names, or this order.
    Request,
    /// Boulder's limit on an account's orders, from which renewals are exempt.
    AccountOrders,
    /// One of Boulder's limits on names, from which a renewal inside its window is exempt.
    Names,
}
