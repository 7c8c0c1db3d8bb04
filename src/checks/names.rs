//! The names that a CA validates, and how it will come to them.

use std::iter;
use std::sync::Arc;

use crate::challenge::Port;
use crate::config::{Certificate, Method, well_known};
use crate::model::Identifier;

/// One name of one certificate.
#[derive(Clone, Copy)]
pub struct DeclaredName<'a> {
    pub certificate: &'a Certificate,
    pub name: &'a Identifier,
}

impl<'a> DeclaredName<'a> {
    /// The names of those certificates that have an ACME issuer. No other issuer validates any.
    pub fn all_of(certificates: &'a [Arc<Certificate>]) -> Vec<Self> {
        let mut names = Vec::new();
        for certificate in certificates {
            if certificate
                .issuers
                .iter()
                .all(|issuer| issuer.acme().is_none())
            {
                continue;
            }
            for name in &certificate.request.names {
                names.push(Self { certificate, name });
            }
        }
        names
    }

    pub fn method(self) -> Method<'a> {
        self.certificate.challenge.method(self.name)
    }

    /// Then the CA does not connect to the name.
    pub fn is_validated_in_dns(self) -> bool {
        matches!(self.method(), Method::Dns(_) | Method::DnsPersist)
    }

    /// The port of our own listener, if that answers for the name.
    pub fn listener_port(self) -> Option<Port> {
        match self.method() {
            Method::HttpListener => Some(Port::Http),
            Method::TlsAlpnListener => Some(Port::TlsAlpn),
            Method::Webroot(_) | Method::Dns(_) | Method::DnsPersist | Method::HttpCommand(_) => {
                None
            }
        }
    }

    /// Whether the first issuer is known to look at the name from the Internet.
    pub fn has_public_ca(self) -> bool {
        let first = self.certificate.issuers.first();
        first.is_some_and(|issuer| well_known::by_directory(&issuer.directory()).is_some())
    }
}

/// `a.b.c`, `b.c` and `c`.
pub fn with_parents(domain: &str) -> Vec<&str> {
    iter::successors(Some(domain), |domain| Some(domain.split_once('.')?.1)).collect()
}
