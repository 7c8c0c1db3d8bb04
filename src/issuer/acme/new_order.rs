//! Placing an order (RFC 8555, section 7.4).

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use instant_acme::{CertificateIdentifier, NewOrder};

use super::Acme;
use super::account::{Diagnosis, Session};
use super::directory::Directory;
use super::error::AcmeError;
use super::order::AcmeOrder;
use super::problem_document::Detail;
use super::transport::LibraryCall;
use crate::model::order::{IssuerError, IssuerErrorKind, RateLimitScope};
use crate::model::text::{one_line, some_of};
use crate::model::{Identifier, Request};

/// Lets a brief fault inside the CA pass.
const PAUSE_AFTER_SERVER_ERROR: Duration = Duration::from_millis(250);

impl Acme {
    /// A refused order is sent again, once for each of three remedies: a repaired account, a
    /// pause, and leaving out `replaces`.
    pub(super) async fn place_order(
        self: &Arc<Self>,
        request: &Request,
        mut replaces: Option<&str>,
    ) -> Result<AcmeOrder, IssuerError> {
        let mut session = self.session().await?;
        let directory = self.transport.directory().await?;
        check_profile(&directory, request)?;
        if directory.renewal_info.is_none() {
            replaces = None;
        }

        let mut has_checked_account = false;
        let mut has_paused = false;
        loop {
            let error = match self.send_order(&session, request, replaces).await {
                Ok(order) => return Ok(order),
                Err(error) => error,
            };

            if !has_checked_account {
                has_checked_account = true;
                match self.diagnose(&session, &error).await {
                    Diagnosis::Unrelated => {}
                    Diagnosis::Revoked => return Err(Diagnosis::Revoked.explain(&error)),
                    Diagnosis::KeyChanged(_) | Diagnosis::Gone => {
                        session = self.session().await?;
                        continue;
                    }
                }
            }

            let is_server_error = error.has_status(StatusCode::INTERNAL_SERVER_ERROR);
            if replaces.is_some() && is_server_error && !has_paused {
                // Without `replaces`, the order would lose its exemption from the CA's limits.
                has_paused = true;
                tokio::time::sleep(PAUSE_AFTER_SERVER_ERROR).await;
            } else if replaces.is_some() && error.is_rejection() {
                // The certificate may belong to another account, or an earlier replacement may
                // still be open (RFC 9773, section 5).
                tracing::debug!("ordering again without `replaces`: {error}");
                replaces = None;
            } else {
                return Err(error.to_issuer_error(rate_limit_scope(&error)));
            }
        }
    }

    async fn send_order(
        self: &Arc<Self>,
        session: &Arc<Session>,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<AcmeOrder, AcmeError> {
        let identifiers: Vec<_> = request.names.iter().map(library_identifier).collect();
        let mut order = NewOrder::new(&identifiers);
        if let Some(profile) = &request.profile {
            order = order.profile(profile);
        }
        if let Some((key_id, serial)) = replaces.and_then(|ari_id| ari_id.split_once('.')) {
            order = order.replaces(CertificateIdentifier {
                authority_key_identifier: key_id.into(),
                serial: serial.into(),
            });
        }

        let call = LibraryCall::NewOrder {
            replaces: replaces.map(str::to_owned),
        };
        let answer = call.run(|| session.account.new_order(&order)).await?;
        Ok(AcmeOrder::new(self, session, answer))
    }
}

fn check_profile(directory: &Directory, request: &Request) -> Result<(), IssuerError> {
    let profiles = &directory.meta.profiles;
    let Some(wanted) = &request.profile else {
        return Ok(());
    };
    if profiles.contains_key(wanted) {
        return Ok(());
    }

    let offered = one_line(&some_of(profiles.keys(), 10), 300);
    let offered = if offered.is_empty() { "none" } else { &offered };
    Err(IssuerError::new(
        IssuerErrorKind::Refused,
        format!("the CA has no profile \"{wanted}\"; it offers {offered}"),
    ))
}

/// An overloaded CA, or a limit on the account, concerns every new order. Any other limit concerns
/// only these names.
fn rate_limit_scope(error: &AcmeError) -> RateLimitScope {
    if error.has_status(StatusCode::SERVICE_UNAVAILABLE) {
        return RateLimitScope::NewOrders;
    }

    match error.refusal().and_then(|refusal| refusal.detail) {
        Some(Detail::NewOrderLimit) => RateLimitScope::AccountOrders,
        Some(Detail::NameLimit) => RateLimitScope::Names,
        Some(Detail::Deactivated | Detail::KeyForbidden) | None => RateLimitScope::Request,
    }
}

fn library_identifier(name: &Identifier) -> instant_acme::Identifier {
    match name {
        Identifier::Dns(name) => instant_acme::Identifier::Dns(name.clone()),
        Identifier::Ip(address) => instant_acme::Identifier::Ip(*address),
    }
}
