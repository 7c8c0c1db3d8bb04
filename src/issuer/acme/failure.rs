//! How a request to a CA failed, with all that instant-acme's own errors leave out.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::order::{IssuerError, IssuerErrorKind, Scope};
use crate::model::text::one_line;
use crate::net::http::HttpError;

/// Room for the signed link that unpauses an account at Let's Encrypt.
const DETAIL_LIMIT: usize = 1600;
const ERROR_PREFIX: &str = "urn:ietf:params:acme:error:";

#[derive(Clone, Debug, thiserror::Error)]
pub enum AcmeError {
    #[error("{host}: {error}")]
    Http { host: String, error: HttpError },
    /// An error status. `kind` is the problem's type without its prefix, and empty if the body is no problem document.
    #[error("{message}")]
    Status {
        status: u16,
        kind: String,
        detail: Option<Detail>,
        message: String,
        retry_after: Option<Duration>,
    },
    #[error("the CA's answer is not ACME: {0}")]
    Malformed(String),
    #[error("{0}")]
    Local(String),
}

/// A case that has no problem type of its own, so that a CA can state it only in the problem's `detail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The account's status, of RFC 8555, section 7.1.6.
    Deactivated,
    /// Let's Encrypt's limit on an account's orders.
    NewOrderLimit,
    /// Another of its limits.
    NameLimit,
    /// Not the CA's word: a refusal so soon after a key change that the CA may still have the old key in a cache.
    KeyNotSeenYet,
    /// Nor is this: a refusal of one among many requests at once.
    Crowded,
}

impl Detail {
    /// The only place where a CA's words are read. No decision depends on a message of ours.
    fn parse(detail: &str) -> Option<Self> {
        const MARKS: [(&str, Detail); 4] = [
            ("deactivated", Detail::Deactivated),
            ("too many new orders", Detail::NewOrderLimit),
            ("#new-orders-per-account", Detail::NewOrderLimit),
            ("letsencrypt.org/docs/rate-limits", Detail::NameLimit),
        ];
        let detail = detail.to_lowercase();
        MARKS
            .into_iter()
            .find_map(|(mark, case)| detail.contains(mark).then_some(case))
    }
}

impl AcmeError {
    pub fn from_status(
        status: http::StatusCode,
        body: &[u8],
        retry_after: Option<Duration>,
    ) -> Self {
        let problem = serde_json::from_slice::<Value>(body)
            .ok()
            .filter(|problem| problem["type"].is_string());
        let (kind, message) = match &problem {
            Some(problem) => (
                kind(problem["type"].as_str()),
                format!(
                    "the CA refused with {}: {}",
                    status.as_u16(),
                    describe(problem)
                ),
            ),
            None if body.is_empty() => (String::new(), format!("the CA answered {status}")),
            None => (
                String::new(),
                format!("the CA answered {status}: {}", excerpt(body)),
            ),
        };
        let detail = problem
            .as_ref()
            .and_then(|problem| Detail::parse(problem["detail"].as_str()?));
        Self::Status {
            status: status.as_u16(),
            kind,
            detail,
            message,
            retry_after,
        }
    }

    /// Whether it is a problem of this type (RFC 8555, section 6.7).
    pub fn is(&self, problem: &str) -> bool {
        matches!(self, Self::Status { kind, .. } if kind == problem)
    }

    /// Whether the same request, signed anew, may well succeed.
    pub fn asks_to_sign_again(&self) -> bool {
        self.is("badNonce")
            || matches!(self.detail(), Some(Detail::KeyNotSeenYet | Detail::Crowded))
    }

    /// With its prefix.
    pub fn problem_type(&self) -> Option<String> {
        match self {
            Self::Status { kind, .. } => Some(format!("{ERROR_PREFIX}{kind}")),
            _ => None,
        }
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn detail(&self) -> Option<Detail> {
        match self {
            Self::Status { detail, .. } => *detail,
            _ => None,
        }
    }

    /// Whether a lost account or an outdated key could be the cause. step-ca answers a lost account with a plain
    /// 500, and Boulder and Pebble call a signature by the wrong key malformed.
    pub fn may_concern_account(&self) -> bool {
        [
            "accountDoesNotExist",
            "unauthorized",
            "badPublicKey",
            "badSignatureAlgorithm",
        ]
        .iter()
        .any(|it| self.is(it))
            || (self.is("malformed") && matches!(self.status(), Some(400 | 403)))
            || matches!(self.status(), Some(401 | 500))
    }

    /// Whether the CA itself said no, rather than a gateway in front of it.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Status { status, kind, .. } if *status <= 500 && (*status < 500 || !kind.is_empty()))
    }

    pub fn is_rate_limit(&self) -> bool {
        self.is("rateLimited")
            || matches!(
                self,
                Self::Status { status: 429, .. }
                    | Self::Status {
                        status: 503,
                        retry_after: Some(_),
                        ..
                    }
            )
    }

    /// An overloaded CA, or a limit on the account, concerns every new order; any other limit, only these names.
    pub fn scope_of_new_order(&self) -> Scope {
        match (self.status(), self.detail()) {
            (Some(503), _) => Scope::NewOrders,
            (_, Some(Detail::NewOrderLimit)) => Scope::AccountOrders,
            (_, Some(Detail::NameLimit)) => Scope::Names,
            _ => Scope::Request,
        }
    }

    /// `scope` is how far it reaches if it is a rate limit.
    pub fn fault(&self, scope: Scope) -> IssuerError {
        let kind = match self {
            Self::Http {
                error: HttpError::Unreachable(_) | HttpError::CertificateOutOfDate(_),
                ..
            } => IssuerErrorKind::Unreachable,
            Self::Http {
                error: HttpError::TimedOut(_),
                ..
            } => IssuerErrorKind::TimedOut,
            Self::Http {
                error: HttpError::Lost(_),
                ..
            } => IssuerErrorKind::Lost,
            Self::Http {
                error: HttpError::TooLarge,
                ..
            }
            | Self::Malformed(_) => IssuerErrorKind::Garbled,
            Self::Status { retry_after, .. } if self.is_rate_limit() => {
                IssuerErrorKind::RateLimited {
                    scope,
                    retry_after: *retry_after,
                }
            }
            Self::Status { .. } if self.is("orderNotReady") => IssuerErrorKind::OrderNotReady,
            Self::Status {
                status: 404 | 410, ..
            } => IssuerErrorKind::NotFound,
            Self::Status {
                status: 400..500,
                kind,
                ..
            } if !kind.is_empty() && kind != "badNonce" => IssuerErrorKind::Refused,
            Self::Status { .. } => IssuerErrorKind::Garbled,
            Self::Local(_) => IssuerErrorKind::Local,
        };
        IssuerError::new(kind, self.to_string())
    }
}

impl From<instant_acme::Error> for AcmeError {
    fn from(error: instant_acme::Error) -> Self {
        match error {
            instant_acme::Error::Other(error) => match error.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::Malformed(one_line(&other.to_string(), 200)),
            },
            // A problem inside an answer that is itself a success.
            instant_acme::Error::Api(problem) => Self::Status {
                status: 400,
                kind: kind(problem.r#type.as_deref()),
                detail: problem.detail.as_deref().and_then(Detail::parse),
                message: explain(&problem),
                retry_after: None,
            },
            other => Self::Malformed(one_line(&other.to_string(), 200)),
        }
    }
}

impl From<crate::os::file::FileError> for AcmeError {
    fn from(error: crate::os::file::FileError) -> Self {
        Self::Local(error.to_string())
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, AcmeError> {
    serde_json::from_slice(body).map_err(|_| AcmeError::Malformed(excerpt(body)))
}

pub fn excerpt(body: &[u8]) -> String {
    format!(
        "\"{}\"",
        one_line(
            &String::from_utf8_lossy(body.get(..1000).unwrap_or(body)),
            160
        )
    )
}

/// A problem that instant-acme has parsed, in the words of `describe`.
pub fn explain(problem: &instant_acme::Problem) -> String {
    let parts = problem
        .subproblems
        .iter()
        .map(|it| serde_json::json!({ "type": it.r#type, "detail": it.detail, "identifier": it.identifier }));
    describe(
        &serde_json::json!({ "type": problem.r#type, "detail": problem.detail, "subproblems": parts.collect::<Vec<_>>() }),
    )
}

/// The detail and type, and each subproblem with the name that it concerns.
fn describe(problem: &Value) -> String {
    let one = |problem: &Value| {
        let name = problem["identifier"]["value"]
            .as_str()
            .map(|name| format!("{}: ", one_line(name, 253)))
            .unwrap_or_default();
        format!(
            "{name}{} ({})",
            one_line(
                problem["detail"].as_str().unwrap_or("no detail"),
                DETAIL_LIMIT
            ),
            kind(problem["type"].as_str())
        )
    };
    let parts = problem["subproblems"]
        .as_array()
        .into_iter()
        .flatten()
        .take(5);
    let fix = match kind(problem["type"].as_str()).as_str() {
        "userActionRequired" => problem["instance"]
            .as_str()
            .map(|url| format!("to go on, open {}", one_line(url, 300))),
        // A paused account's error ends in the link that lifts the pause.
        "rateLimited" => {
            let link = problem["detail"]
                .as_str()
                .and_then(|detail| detail.split_whitespace().last());
            link.filter(|it| it.starts_with("https://") && it.contains('?'))
                .map(|_| "to go on, open that link".into())
        }
        _ => None,
    };
    std::iter::once(problem)
        .chain(parts)
        .map(one)
        .chain(fix)
        .collect::<Vec<_>>()
        .join("; ")
}

fn kind(problem_type: Option<&str>) -> String {
    let full = problem_type.unwrap_or("about:blank");
    one_line(full.strip_prefix(ERROR_PREFIX).unwrap_or(full), 80)
}
