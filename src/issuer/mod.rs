//! Where certificates come from. A call to an issuer is one request, and holds no policy.

pub mod acme;
mod files;
mod given_root;
pub mod local;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use registry::Registry;

use crate::config;
use crate::model::order::{AriResponse, Authorization, IssuerError, OrderState, RevocationReason};
use crate::model::{ChallengeKind, OrderRef, Request};
use crate::pki::{Chain, Key};

pub trait Issuers: Send + Sync {
    fn issuer(&self, settings: &config::Issuer) -> Arc<dyn Issuer>;

    /// Makes every issuer read its account from disk again.
    fn forget_accounts(&self) {}
}

/// Dropping any of its futures is safe, though the request may still take effect.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// Makes sure that an order could be placed, so that no web server is stopped for a CA that is down.
    async fn prepare(&self) -> Result<(), IssuerError>;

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
    async fn suggestion(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError>;

    /// Revoking what is already revoked succeeds.
    async fn revoke(
        &self,
        chain: &Chain,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError>;

    /// Sends the declared contact if it differs from what was last sent, and says whether it did.
    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
    }

    /// Whether the revocation list that the certificate names has it.
    async fn is_in_crl(&self, _chain: &Chain) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn offers_profile(&self, _name: &str) -> Result<bool, IssuerError> {
        Ok(false)
    }
}

#[async_trait]
pub trait Order: Send {
    fn url(&self) -> String;

    fn account(&self) -> String;

    fn links(&self) -> crate::model::order::Links {
        Default::default()
    }

    /// As of the last answer.
    fn state(&self) -> OrderState;

    /// The time of one round trip, if the CA is far enough for `poll_early` to save time.
    fn distance(&self) -> Option<Duration> {
        None
    }

    /// Lets a poll follow the next challenge or CSR after this pause, without waiting for that request's answer.
    fn poll_early(&mut self, _pause: Option<Duration>) {}

    /// Whether `refresh` has that poll's answer, and will not ask again.
    fn has_polled_early(&self) -> bool {
        false
    }

    async fn refresh(&mut self) -> Result<(), IssuerError>;

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError>;

    /// The ACME error type of a refused CSR, or of the first failed challenge that `authorizations` has seen.
    fn problem_type(&self) -> Option<String> {
        None
    }

    /// Tells the CA to validate the authorization at this place in the list.
    async fn validate(
        &mut self,
        authorization: usize,
        kind: ChallengeKind,
    ) -> Result<(), IssuerError>;

    /// The same for several, side by side if the issuer can.
    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        for &(authorization, kind) in challenges {
            self.validate(authorization, kind).await?;
        }
        Ok(())
    }

    async fn deactivate(&mut self, authorization: usize) -> Result<(), IssuerError>;

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError>;

    /// `preferred` names the issuer at the top of the chain that is wanted, if the CA offers it.
    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, IssuerError>;
}
