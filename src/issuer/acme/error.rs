//! How a request to a CA failed, with all that instant-acme's own errors leave out.

use std::time::Duration;

use http::StatusCode;
use serde::de::DeserializeOwned;

use super::problem_document::{Detail, ProblemDocument, ProblemType, TYPE_PREFIX};
use crate::model::Problem;
use crate::model::order::{Blame, IssuerError, IssuerErrorKind, RateLimitScope};
use crate::model::text::one_line;
use crate::net::http::HttpError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum AcmeError {
    #[error("the CA at {host}: {error}")]
    Http { host: String, error: HttpError },
    /// Nothing was sent, because the requests before this one have all timed out.
    #[error("the CA at {host}: cannot connect: it is not answering any request")]
    Hanging { host: String },
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error("the CA's answer is not ACME: {0}")]
    Malformed(String),
    /// The cause is on this host.
    #[error(transparent)]
    Local(#[from] Problem),
}

/// An answer with an error status.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// Without its prefix. `None` if the body is no problem document.
    problem_type: Option<String>,
    pub detail: Option<Detail>,
    blame: Blame,
    message: String,
    pub retry_after: Option<Duration>,
    /// The transport knows a passing cause, and has waited for it to pass.
    pub is_transient: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, body: &[u8], retry_after: Option<Duration>) -> Self {
        let problem = ProblemDocument::parse(body);
        let message = match &problem {
            Some(problem) => format!("the CA refused with {}: {problem}", status.as_u16()),
            None if body.is_empty() => format!("the CA answered {status}"),
            None => format!("the CA answered {status}: {}", excerpt(body)),
        };

        Self {
            status,
            problem_type: problem.as_ref().map(ProblemDocument::short_type),
            detail: problem.as_ref().and_then(ProblemDocument::known_detail),
            blame: problem
                .as_ref()
                .map_or(Blame::Nobody, ProblemDocument::blame),
            message,
            retry_after,
            is_transient: false,
        }
    }

    /// For a problem inside an answer that is itself a success.
    fn embedded(problem: &ProblemDocument) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            problem_type: Some(problem.short_type()),
            detail: problem.known_detail(),
            blame: problem.blame(),
            message: problem.to_string(),
            retry_after: None,
            is_transient: false,
        }
    }

    pub fn is(&self, problem_type: ProblemType) -> bool {
        self.problem_type.as_deref() == Some(problem_type.name())
    }

    /// Whether it is a limit of the CA's own, rather than of a busy server in front of it.
    pub fn is_quota(&self) -> bool {
        self.is(ProblemType::RateLimited) && (self.retry_after.is_none() || self.detail.is_some())
    }

    fn is_rate_limit(&self) -> bool {
        self.is(ProblemType::RateLimited)
            || self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status == StatusCode::SERVICE_UNAVAILABLE && self.retry_after.is_some())
    }

    fn is_problem_document(&self) -> bool {
        self.problem_type
            .as_ref()
            .is_some_and(|name| !name.is_empty())
    }

    /// Whether the CA itself said no, rather than a gateway in front of it.
    fn is_from_the_ca(&self) -> bool {
        match self.status.as_u16() {
            ..500 => true,
            500 => self.is_problem_document(),
            _ => false,
        }
    }

    fn kind(&self, scope: RateLimitScope) -> IssuerErrorKind {
        if self.is_rate_limit() {
            let retry_after = self.retry_after;
            return IssuerErrorKind::RateLimited { scope, retry_after };
        }
        if self.is(ProblemType::OrderNotReady) {
            return IssuerErrorKind::OrderNotReady;
        }

        match self.status.as_u16() {
            404 | 410 => IssuerErrorKind::NotFound,
            400..500 if self.is_problem_document() && !self.is(ProblemType::BadNonce) => {
                IssuerErrorKind::Refused
            }
            _ => IssuerErrorKind::Garbled,
        }
    }
}

impl AcmeError {
    pub fn local(what: &str) -> Self {
        Self::Local(Problem::new(what))
    }

    pub fn unreadable(body: &[u8]) -> Self {
        Self::Malformed(excerpt(body))
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn is(&self, problem_type: ProblemType) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.is(problem_type))
    }

    pub fn has_status(&self, status: StatusCode) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.status == status)
    }

    /// The problem's type, with its prefix.
    pub fn problem_type(&self) -> Option<String> {
        let name = self.refusal()?.problem_type.as_deref().unwrap_or_default();
        Some(format!("{TYPE_PREFIX}{name}"))
    }

    /// Whether the same request, signed anew, may well succeed at once.
    pub fn is_transient(&self) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.is_transient || refusal.is(ProblemType::BadNonce))
    }

    /// Whether the CA has turned down this very request, so that a different one may succeed.
    pub fn is_rejection(&self) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.is_from_the_ca() && !refusal.is_rate_limit())
    }

    /// Whether a lost account or an outdated key could be the cause.
    pub fn may_concern_account(&self) -> bool {
        const ACCOUNT_PROBLEMS: [ProblemType; 4] = [
            ProblemType::AccountDoesNotExist,
            ProblemType::Unauthorized,
            ProblemType::BadPublicKey,
            ProblemType::BadSignatureAlgorithm,
        ];
        let Some(refusal) = self.refusal() else {
            return false;
        };

        match refusal.status.as_u16() {
            // step-ca answers a lost account with a plain 500.
            401 | 500 => true,
            // Boulder and Pebble call a signature by the wrong key malformed.
            400 | 403 if refusal.is(ProblemType::Malformed) => true,
            _ => ACCOUNT_PROBLEMS.iter().any(|&problem| refusal.is(problem)),
        }
    }

    /// `scope` is how far the error reaches if it is a rate limit.
    pub fn to_issuer_error(&self, scope: RateLimitScope) -> IssuerError {
        let kind = match self {
            Self::Http { error, .. } => kind_of(error),
            Self::Hanging { .. } => IssuerErrorKind::Unreachable,
            Self::Refused(refusal) => refusal.kind(scope),
            Self::Malformed(_) => IssuerErrorKind::Garbled,
            Self::Local(_) => IssuerErrorKind::Local,
        };
        let blame = self.refusal().map(|refusal| refusal.blame.clone());
        IssuerError::new(kind, self.to_string()).blaming(blame.unwrap_or_default())
    }
}

/// For requests about the directory or the account, whose rate limits hold up everything. A
/// request about one order names its scope with [`AcmeError::to_issuer_error`].
impl From<AcmeError> for IssuerError {
    fn from(error: AcmeError) -> Self {
        error.to_issuer_error(RateLimitScope::Everything)
    }
}

impl From<AcmeError> for Problem {
    fn from(error: AcmeError) -> Self {
        match error {
            AcmeError::Local(problem) => problem,
            AcmeError::Http { host, error } => {
                Self::from(error).context(format!("the CA at {host}"))
            }
            other => Self::new(other),
        }
    }
}

impl From<instant_acme::Error> for AcmeError {
    fn from(error: instant_acme::Error) -> Self {
        match error {
            // The transport's own errors come back wrapped.
            instant_acme::Error::Other(error) => match error.downcast::<Self>() {
                Ok(ours) => *ours,
                Err(other) => Self::Malformed(one_line(&other.to_string(), 200)),
            },
            instant_acme::Error::Api(problem) => {
                Self::Refused(Refusal::embedded(&ProblemDocument::from(&problem)))
            }
            other => Self::Malformed(one_line(&other.to_string(), 200)),
        }
    }
}

pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, AcmeError> {
    serde_json::from_slice(body).map_err(|_| AcmeError::unreadable(body))
}

fn kind_of(error: &HttpError) -> IssuerErrorKind {
    match error {
        _ if error.was_never_sent() => IssuerErrorKind::Unreachable,
        HttpError::TimedOut(_) => IssuerErrorKind::TimedOut,
        HttpError::Lost(_) => IssuerErrorKind::Lost,
        _ => IssuerErrorKind::Garbled,
    }
}

fn excerpt(body: &[u8]) -> String {
    let start = String::from_utf8_lossy(body.get(..1000).unwrap_or(body));
    format!("\"{}\"", one_line(&start, 160))
}

#[cfg(test)]
mod tests {
    use IssuerErrorKind::{Garbled, NotFound, OrderNotReady, RateLimited, Refused};

    use super::*;

    #[test]
    fn a_refusal_is_classified_by_its_status_and_type() {
        let hour = Some(Duration::from_secs(3600));
        let scope = RateLimitScope::Request;
        let limited = |retry_after| RateLimited { scope, retry_after };

        for (status, problem_type, retry_after, kind, is_rejection) in [
            (400, Some("badCSR"), None, Refused, true),
            (400, Some("badNonce"), None, Garbled, true),
            (400, None, None, Garbled, true),
            (403, Some("orderNotReady"), None, OrderNotReady, true),
            (403, Some("rateLimited"), None, limited(None), false),
            (404, None, None, NotFound, true),
            (429, None, hour, limited(hour), false),
            (500, Some("serverInternal"), None, Garbled, true),
            (500, None, None, Garbled, false),
            (503, None, None, Garbled, false),
            (503, None, hour, limited(hour), false),
        ] {
            let body = match problem_type {
                Some(name) => format!("{{\"type\": \"{TYPE_PREFIX}{name}\"}}"),
                None => "<html>".to_owned(),
            };
            let status = StatusCode::from_u16(status).unwrap();
            let error = AcmeError::Refused(Refusal::new(status, body.as_bytes(), retry_after));

            assert_eq!(error.to_issuer_error(scope).kind, kind, "{error}");
            assert_eq!(error.is_rejection(), is_rejection, "{error}");
        }
    }
}
