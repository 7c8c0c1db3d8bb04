//! What an issuer says about an order, and the ways a request to it can fail.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ChallengeKind, Identifier, Problem, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderState {
    pub status: OrderStatus,
    /// The CA's reason, for an invalid order.
    pub error: Option<IssuerError>,
    pub retry_after: Option<Duration>,
}

/// In the order in which an order goes through them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// The ACME error types that change what happens to an order (RFC 8555, section 6.7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProblemType {
    /// `badCSR` or `badPublicKey`.
    BadKey,
    /// `dns` or `caa`.
    Dns,
    Other,
}

impl ProblemType {
    pub fn of_urn(urn: &str) -> Self {
        match urn.rsplit_once(':') {
            Some((_, "badCSR" | "badPublicKey")) => Self::BadKey,
            Some((_, "dns" | "caa")) => Self::Dns,
            _ => Self::Other,
        }
    }
}

/// The URLs in an order. They are stored with it, since not every CA repeats them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
impl FromStr for RevocationReason {
    type Err = UnknownRevocationReason;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = |text: &str| text.to_lowercase().replace(['-', '_'], "");
        let is_meant = |reason: &Self| {
            bare(reason.name()) == bare(text) || (*reason as u8).to_string() == text
        };
        Self::ALL
            .into_iter()
            .find(is_meant)
            .ok_or(UnknownRevocationReason)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("use one of {}", RevocationReason::ALL.map(RevocationReason::name).join(", "))]
pub struct UnknownRevocationReason;

/// Why a request to an issuer failed. The kind decides what happens next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct IssuerError {
    pub kind: IssuerErrorKind,
    pub message: String,
    pub blame: Blame,
}

/// What in the request an error is due to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Blame {
    /// Neither a name nor a compromised key.
    #[default]
    Nobody,
    /// Exactly these names, as in the subproblems of RFC 8555, section 6.7.1.
    Listed(Vec<Identifier>),
    /// It is about some name. These are the names in the CA's words, which may be none.
    Mentioned(Vec<Identifier>),
    /// The CA knows the key of the CSR to be compromised.
    CompromisedKey,
}

impl IssuerError {
    pub fn new(kind: IssuerErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            blame: Blame::Nobody,
        }
    }

    pub fn blaming(self, blame: Blame) -> Self {
        Self { blame, ..self }
    }

    /// Something on this host: a file, a secret, a listener.
    pub fn local(error: impl ToString) -> Self {
        Self::new(IssuerErrorKind::Local, error.to_string())
    }
}

impl From<IssuerError> for Problem {
    fn from(error: IssuerError) -> Self {
        Self::new(error)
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
        scope: RateLimitScope,
        retry_after: Option<Duration>,
    },
    NotFound,
    /// The CA no longer has the account that placed the order.
    AccountGone,
    /// The account's key was replaced during the request, which had no effect. The order goes on
    /// with the new key.
    KeyChanged,
    /// The order is not, or no longer, in the state in which it takes a CSR.
    OrderNotReady,
    /// The CA understood, and said no.
    Refused,
    /// The cause is on this host.
    Local,
}

/// How far a rate limit reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RateLimitScope {
    /// Every request to the CA.
    Everything,
    NewOrders,
    /// This set of names, or this order.
    Request,
    /// Boulder's limit on an account's orders, from which renewals are exempt.
    AccountOrders,
    /// One of Boulder's limits on names, from which a renewal inside its window is exempt.
    Names,
}
