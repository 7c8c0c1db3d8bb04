//! Revoking a certificate (RFC 8555, section 7.6).

use instant_acme::RevocationRequest;
use rustls::pki_types::CertificateDer;
use serde_json::json;

use super::Acme;
use super::account::Session;
use super::error::AcmeError;
use super::jws::{Signer, base64url};
use super::problem_document::ProblemType;
use super::transport::LibraryCall;
use crate::model::order::{IssuerError, RateLimitScope, RevocationReason};
use crate::pki::{Key, Leaf};

/// Who signs a revocation.
#[derive(Clone, Copy)]
enum Revoker<'a> {
    CertificateKey(&'a Key),
    Account(&'a Session),
}

impl Acme {
    pub(super) async fn revoke_certificate(
        &self,
        leaf: &Leaf,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError> {
        let session = self.existing_session().await?;

        // The certificate's own key signs only for a compromise: Boulder takes any such revocation
        // for one, and blocks the key.
        let mut revokers = Vec::new();
        if reason == RevocationReason::KeyCompromise {
            revokers.extend(key.map(Revoker::CertificateKey));
        }
        revokers.extend(session.as_deref().map(Revoker::Account));

        let mut last_error = AcmeError::local("there is no account at this CA");
        for revoker in revokers {
            match self.revoke_for_any_reason(revoker, leaf, reason).await {
                Ok(()) => return Ok(()),
                Err(error) => last_error = error,
            }
            if !last_error.is_rejection() {
                break;
            }
        }

        let mut error = last_error.to_issuer_error(RateLimitScope::Request);
        if let Some(fix) = fix_for(&last_error, reason, session.as_deref()) {
            error.message = format!("{last_error}; {fix}");
        }
        Err(error)
    }

    /// Let's Encrypt refuses `affiliationChanged`, and Vault every reason.
    async fn revoke_for_any_reason(
        &self,
        revoker: Revoker<'_>,
        leaf: &Leaf,
        reason: RevocationReason,
    ) -> Result<(), AcmeError> {
        let is_about_reason = |error: &AcmeError| {
            error.is(ProblemType::BadRevocationReason) || error.is(ProblemType::Malformed)
        };
        let refusal = match self.revoke_as(revoker, leaf, reason).await {
            Err(error) if reason != RevocationReason::Unspecified && is_about_reason(&error) => {
                error
            }
            result => return result,
        };

        self.revoke_as(revoker, leaf, RevocationReason::Unspecified)
            .await?;
        tracing::info!("revoked serial {} without a reason: {refusal}", leaf.serial);
        Ok(())
    }

    async fn revoke_as(
        &self,
        revoker: Revoker<'_>,
        leaf: &Leaf,
        reason: RevocationReason,
    ) -> Result<(), AcmeError> {
        let directory = self.transport.directory().await?;
        let Some(url) = &directory.revoke_cert else {
            return Err(AcmeError::local("this CA does not offer revocation"));
        };

        let mut result = self.send_revocation(url, revoker, leaf, reason).await;
        // Asking again is safe, and tells whether a request whose answer was lost got through.
        if matches!(result, Err(AcmeError::Http { .. })) {
            result = self.send_revocation(url, revoker, leaf, reason).await;
        }

        match result {
            Err(error) if error.is(ProblemType::AlreadyRevoked) => Ok(()),
            result => result,
        }
    }

    /// The reason is always sent. RFC 8555 lets it be left out, but django-ca does not.
    async fn send_revocation(
        &self,
        url: &str,
        revoker: Revoker<'_>,
        leaf: &Leaf,
        reason: RevocationReason,
    ) -> Result<(), AcmeError> {
        match revoker {
            Revoker::CertificateKey(key) => {
                let payload =
                    json!({ "certificate": base64url(&leaf.der), "reason": reason as u8 });
                let signer = Signer::by_key(key);
                self.transport.post(url, &signer, Some(&payload)).await?;
            }
            Revoker::Account(session) => {
                let request = RevocationRequest {
                    certificate: &CertificateDer::from(leaf.der.as_slice()),
                    reason: Some(library_reason(reason)),
                };
                LibraryCall::Revoke
                    .run(|| session.account.revoke(&request))
                    .await?;
            }
        }
        Ok(())
    }
}

fn fix_for(
    error: &AcmeError,
    reason: RevocationReason,
    session: Option<&Session>,
) -> Option<&'static str> {
    let lacks_the_account = error.is(ProblemType::Unauthorized) || session.is_none();
    if lacks_the_account && reason != RevocationReason::KeyCompromise {
        return Some(
            "only the account that ordered it may revoke it, so use the client that did. \
             `--reason key-compromise` needs no account, but bars the key for good",
        );
    }
    None
}

fn library_reason(reason: RevocationReason) -> instant_acme::RevocationReason {
    use instant_acme::RevocationReason as Library;

    match reason {
        RevocationReason::Unspecified => Library::Unspecified,
        RevocationReason::KeyCompromise => Library::KeyCompromise,
        RevocationReason::AffiliationChanged => Library::AffiliationChanged,
        RevocationReason::Superseded => Library::Superseded,
        RevocationReason::CessationOfOperation => Library::CessationOfOperation,
    }
}
