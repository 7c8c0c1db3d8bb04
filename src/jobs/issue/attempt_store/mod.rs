//! Where an open attempt is kept while its order runs: in this host's files, in the fleet as well, or nowhere.

mod files;
mod nothing;

use async_trait::async_trait;

pub use self::files::Files;
pub use self::nothing::Nothing;
use super::interrupt::OrderInterrupt;
use crate::challenge::Lease;
use crate::fleet::layout::Answer;
use crate::model::{Attempt, Issued};
use crate::pki::{Chain, Key};

/// Each call comes before the request to the CA that it makes safe, and that request is not sent if it fails.
#[async_trait]
pub trait AttemptStore: Sync {
    /// Whether what the CA does counts: for the budgets, the optional names and the early warning.
    fn is_real(&self) -> bool {
        true
    }

    /// Before the first request to the CA.
    async fn prepare(&self, _issuer: &crate::config::Issuer) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    /// The key for an order that is yet to be placed. `None` with a `csr_file`.
    async fn begin(
        &self,
        attempt: &Attempt,
        is_key_refused: bool,
    ) -> Result<Option<Key>, OrderInterrupt>;

    async fn placed(&self, attempt: &Attempt) -> Result<(), OrderInterrupt>;

    /// The answers are in the ledger, and about to be published. Other hosts serve them while the lease lasts.
    async fn answering(
        &self,
        _attempt: u64,
        _answers: Vec<Answer>,
    ) -> Result<Option<Lease>, OrderInterrupt> {
        Ok(None)
    }

    /// `is_resumed` if an earlier run placed the order.
    async fn finalizing(&self, attempt: &Attempt, is_resumed: bool) -> Result<(), OrderInterrupt>;

    /// The certificate has passed its checks.
    async fn issued(&self, issued: Issued, chain: Chain) -> Result<(), OrderInterrupt>;
}
