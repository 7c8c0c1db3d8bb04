//! How a request to a CA failed, with all that instant-acme's own errors leave out.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::host::http::HttpError;
use crate::model::order::{Fault, FaultKind, Scope};
use crate::model::text::one_line;

const ERROR_PREFIX: &str = "urn:ietf:params:acme:error:";

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{host}: {error}")]
    Http { host: String, error: HttpError },
    /// An error status. `kind` is the problem's type without its prefix, and empty if the body is no problem document.
    #[error("{message}")]
    Status { status: u16, kind: String, message: String, retry_after: Option<Duration> },
    #[error("the CA's answer is not ACME: {0}")]
    Malformed(String),
    #[error("{0}")]
    Local(String),
}

impl Failure {
    pub fn from_status(status: http::StatusCode, body: &[u8], retry_after: Option<Duration>) -> Self {
        let problem = serde_json::from_slice::<Value>(body).ok().filter(|problem| problem["type"].is_string());
        let (kind, message) = match &problem {
            Some(problem) => (
                kind(problem["type"].as_str()),
                format!("the CA refused with {}: {}", status.as_u16(), describe(problem)),
            ),
            None if body.is_empty() => (String::new(), format!("the CA answered {status}")),
            None => (String::new(), format!("the CA answered {status}: {}", excerpt(body))),
        };
        Self::Status { status: status.as_u16(), kind, message, retry_after }
    }

    /// Whether it is a problem of this type (RFC 8555, section 6.7).
    pub fn is(&self, problem: &str) -> bool {
        matches!(self, Self::Status { kind, .. } if kind == problem)
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether the CA itself said no, rather than a gateway in front of it.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Status { status, kind, .. } if *status <= 500 && (*status < 500 || !kind.is_empty()))
    }

    pub fn is_rate_limit(&self) -> bool {
        self.is("rateLimited")
            || matches!(self, Self::Status { status: 429, .. } | Self::Status { status: 503, retry_after: Some(_), .. })
    }

    /// An overloaded CA, or a limit on the account, concerns every new order; any other limit, only these names.
    pub fn scope_of_new_order(&self) -> Scope {
        match self.status() == Some(503) || self.to_string().to_lowercase().contains("too many new orders") {
            true => Scope::NewOrders,
            false => Scope::Request,
        }
    }

    /// `scope` is how far it reaches if it is a rate limit.
    pub fn fault(&self, scope: Scope) -> Fault {
        let kind = match self {
            Self::Http { error: HttpError::Unreachable(_), .. } => FaultKind::Unreachable,
            Self::Http { error: HttpError::TimedOut(_), .. } => FaultKind::TimedOut,
            Self::Http { error: HttpError::Lost(_), .. } => FaultKind::Lost,
            Self::Http { error: HttpError::TooLarge, .. } | Self::Malformed(_) => FaultKind::Garbled,
            Self::Status { retry_after, .. } if self.is_rate_limit() => {
                FaultKind::RateLimited { scope, retry_after: *retry_after }
            }
            Self::Status { status: 404 | 410, .. } => FaultKind::NotFound,
            Self::Status { status: 400..500, kind, .. } if !kind.is_empty() && kind != "badNonce" => FaultKind::Refused,
            Self::Status { .. } => FaultKind::Garbled,
            Self::Local(_) => FaultKind::Local,
        };
        Fault::new(kind, self.to_string())
    }
}

impl From<instant_acme::Error> for Failure {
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
                message: explain(&problem),
                retry_after: None,
            },
            other => Self::Malformed(one_line(&other.to_string(), 200)),
        }
    }
}

impl From<crate::host::file::FileError> for Failure {
    fn from(error: crate::host::file::FileError) -> Self {
        Self::Local(error.to_string())
    }
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|_| Failure::Malformed(excerpt(body)))
}

pub fn excerpt(body: &[u8]) -> String {
    format!("\"{}\"", one_line(&String::from_utf8_lossy(body.get(..1000).unwrap_or(body)), 160))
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
            one_line(problem["detail"].as_str().unwrap_or("no detail"), 500),
            kind(problem["type"].as_str())
        )
    };
    let parts = problem["subproblems"].as_array().into_iter().flatten().take(5);
    std::iter::once(problem).chain(parts).map(one).collect::<Vec<_>>().join("; ")
}

fn kind(problem_type: Option<&str>) -> String {
    let full = problem_type.unwrap_or("about:blank");
    one_line(full.strip_prefix(ERROR_PREFIX).unwrap_or(full), 80)
}
