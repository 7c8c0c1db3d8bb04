//! How a request failed, and above all whether it can have reached the server.

use std::error::Error;
use std::time::Duration;
use std::{io, iter};

use rustls::CertificateError;

use super::MAX_REDIRECTS;
use super::proxy::UnusableProxy;
use crate::model::text::one_line;
use crate::model::{Problem, format_duration};

type AnyError = dyn Error + 'static;

/// Says what went wrong, but not with which URL, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HttpError {
    #[error("cannot connect: {0}")]
    Unreachable(ConnectError),
    /// The server's certificate has expired or is not valid yet, by this host's clock.
    #[error("cannot connect: {0}")]
    CertificateOutOfDate(String),
    #[error("no answer within {}", format_duration(*.0))]
    TimedOut(Duration),
    #[error("the connection broke: {0}")]
    Lost(String),
    #[error("the answer is larger than the limit of {} KiB", limit / 1024)]
    TooLarge { limit: usize },
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    TooManyRedirects,
    #[error("it names \"{location}\", which is not an https URL")]
    InsecureRedirect { location: String },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.to_problem())]
pub enum ConnectError {
    UntrustedCertificate,
    UnusableProxy(UnusableProxy),
    ProxyFailed { host: String, cause: String },
    Other(String),
}

impl HttpError {
    /// Otherwise the request may have taken effect.
    pub fn was_never_sent(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::CertificateOutOfDate(_))
    }

    /// `proxy_host` is the proxy that the request went through.
    pub(super) fn from_reqwest(error: reqwest::Error, proxy_host: Option<String>) -> Self {
        let error = error.without_url();

        // The redirect policy's own errors come back wrapped.
        if let Some(ours) = find_cause::<Self>(&error) {
            return ours.clone();
        }
        if !error.is_connect() && !error.is_builder() {
            return Self::lost(&error);
        }

        let cause = describe(&error);
        let tls_error = find_cause::<rustls::Error>(&error);
        if let Some(rustls::Error::InvalidCertificate(reason)) = tls_error {
            return Self::from_bad_certificate(reason, cause);
        }

        // A TLS handshake begins only once the proxy has done its part.
        let is_from_handshake = tls_error.is_some() || is_closed_early(&error);
        match proxy_host {
            Some(host) if !is_from_handshake => {
                Self::Unreachable(ConnectError::ProxyFailed { host, cause })
            }
            _ => Self::Unreachable(ConnectError::Other(cause)),
        }
    }

    pub(super) fn lost(error: &AnyError) -> Self {
        Self::Lost(describe(error))
    }

    fn from_bad_certificate(reason: &CertificateError, cause: String) -> Self {
        match reason {
            CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYet
            | CertificateError::NotValidYetContext { .. } => Self::CertificateOutOfDate(cause),
            CertificateError::UnknownIssuer => {
                Self::Unreachable(ConnectError::UntrustedCertificate)
            }
            _ => Self::Unreachable(ConnectError::Other(cause)),
        }
    }
}

impl ConnectError {
    fn to_problem(&self) -> Problem {
        match self {
            Self::UntrustedCertificate => {
                Problem::new("its TLS certificate is not from a trusted root")
                    .with_fix("for a private CA, set `ca_file`")
            }
            Self::UnusableProxy(proxy) => Problem::new(proxy).with_fix(proxy.fix()),
            Self::ProxyFailed { host, cause } => {
                Problem::new(format!("the proxy {host} failed: {cause}"))
            }
            Self::Other(cause) => Problem::new(cause),
        }
    }
}

impl From<UnusableProxy> for HttpError {
    fn from(proxy: UnusableProxy) -> Self {
        Self::Unreachable(ConnectError::UnusableProxy(proxy))
    }
}

impl From<HttpError> for Problem {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Unreachable(cause) => cause.to_problem().context("cannot connect"),
            other => Self::new(other),
        }
    }
}

/// The innermost cause. The outer errors only say "error sending request".
fn describe(error: &AnyError) -> String {
    if is_closed_early(error) {
        return "it was closed before the answer came".into();
    }
    let innermost = causes(error).last().unwrap_or(error);
    one_line(&innermost.to_string(), 300)
}

fn is_closed_early(error: &AnyError) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

fn find_cause<E: Error + 'static>(error: &AnyError) -> Option<&E> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// The error and all below it.
fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    iter::successors(Some(error), |&error| cause_of(error))
}

fn cause_of(error: &AnyError) -> Option<&AnyError> {
    match error.downcast_ref::<io::Error>() {
        // An I/O error does not name the error that it wraps as its source.
        Some(wrapper) => Some(wrapper.get_ref()?),
        None => error.source(),
    }
}
