//! Who makes certificates: an ACME CA, which keeps orders, or a signer, which takes a CSR.
//! A call to either is one request, and holds no policy.

pub mod acme;
pub mod local;
mod registry;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::registry::Registry;
use crate::config::{self, AcmeIssuer, IssuerKind, LocalIssuer};
use crate::model::order::{
    AriResponse, Authorization, IssuerError, Links, OrderState, RevocationReason,
};
use crate::model::{ChallengeKind, OrderRef, Problem, Request};
use crate::pki::{Chain, Key};

/// How jobs reach the issuers. The simulation has its own.
pub trait Issuers: Send + Sync {
    fn client(&self, settings: &AcmeIssuer) -> Arc<dyn Issuer>;

    fn signer(&self, name: &str, settings: &LocalIssuer) -> Arc<dyn Signer>;

    /// Makes every client read its account from disk again.
    fn forget_accounts(&self);
}

/// Counts an order as in progress, for as long as it is kept.
pub type OrderPlace = Box<dyn Send + Sync>;

/// An ACME CA. Dropping any of its futures is safe, though the request may still take effect.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// Waits until one more order in progress would be of use.
    async fn wait_for_place(&self) -> Option<OrderPlace> {
        None
    }

    /// Makes sure that an order could be placed, so that no web server is stopped for a CA that is
    /// down.
    async fn prepare(&self) -> Result<(), IssuerError>;

    /// Whether the CA offers this profile at the moment.
    async fn offers_profile(&self, name: &str) -> Result<bool, IssuerError>;

    /// `replaces` is the ARI identifier of the certificate that is being renewed.
    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError>;

    /// Never creates an account.
    async fn resume(
        &self,
        order: &OrderRef,
        request: &Request,
    ) -> Result<Box<dyn Order>, IssuerError>;

    /// `None` if the CA offers no renewal information.
    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError>;

    /// Whether the revocation list that the certificate names has it.
    async fn is_in_crl(&self, chain: &Chain) -> Result<bool, IssuerError>;

    /// Revoking what is already revoked succeeds.
    async fn revoke(
        &self,
        chain: &Chain,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError>;

    /// Sends the declared contact if it differs from what was last sent, and says whether it did.
    async fn update_contact(&self) -> Result<bool, IssuerError>;
}

/// An order at an ACME CA. An authorization is known by its place in `authorizations`.
#[async_trait]
pub trait Order: Send {
    fn url(&self) -> String;

    /// The URL of the account that has placed it.
    fn account(&self) -> String;

    fn links(&self) -> Links;

    /// As of the CA's last answer.
    fn state(&self) -> OrderState;

    /// The ACME error type of a refused CSR, or of the first failed challenge that `authorizations`
    /// has seen.
    fn problem_type(&self) -> Option<String>;

    async fn refresh(&mut self) -> Result<(), IssuerError>;

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError>;

    /// Tells the CA to validate each of these authorizations, by a challenge of that kind.
    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError>;

    async fn deactivate(&mut self, authorization: usize) -> Result<(), IssuerError>;

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError>;

    /// `preferred` names the issuer at the top of the chain that is wanted, if the CA offers it.
    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, IssuerError>;
}

/// An issuer that validates nothing and keeps no order, so it may be asked again at no cost.
#[async_trait]
pub trait Signer: Send + Sync {
    async fn sign(&self, csr: &[u8], request: &Request) -> Result<Chain, Problem>;
}

/// Tells whoever has issued the certificate that it is revoked.
pub async fn revoke(
    issuers: &dyn Issuers,
    issuer: &config::Issuer,
    chain: &Chain,
    key: Option<&Key>,
    reason: RevocationReason,
) -> Result<(), IssuerError> {
    match &issuer.kind {
        IssuerKind::Acme(settings) => issuers.client(settings).revoke(chain, key, reason).await,
        // It publishes no revocation list, so there is nobody to tell.
        IssuerKind::Local(_) => Ok(()),
        IssuerKind::Files => Err(IssuerError::local(
            "it comes from files, so ask whoever issued it",
        )),
    }
}
