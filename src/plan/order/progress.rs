//! What one run has learnt about its order. It is never stored: after a crash, the CA is asked.

use std::time::Duration;

use crate::model::order::{Authorization, AuthorizationStatus, OrderState};

/// How long a CA may go on retrying a validation that has failed. Vault would for minutes.
const CA_RETRY_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct OrderProgress {
    /// `None` while the order's state is unknown.
    pub state: Option<OrderState>,
    /// This run placed the order, rather than resume it.
    pub has_placed: bool,
    /// This run told the CA to validate every name that needed it.
    pub has_responded: bool,
    /// The order already takes the place of one that was given up.
    pub is_restart: bool,
    /// Why the CA refused the CSR.
    pub csr_refusal: Option<String>,
    /// The polls since the order's status last advanced.
    pub polls: u32,
    /// The time waited for those polls.
    pub waited: Duration,
    /// The requests that have failed since then.
    pub errors: u32,
    /// How many of those timed out.
    pub timeouts: u32,
}

impl OrderProgress {
    /// For when the order's status has advanced.
    pub fn reset_counts(&mut self) {
        self.polls = 0;
        self.waited = Duration::ZERO;
        self.errors = 0;
        self.timeouts = 0;
    }

    /// Why a name failed its validation, if it did and the CA is no longer waited for.
    pub fn validation_failure<'a>(&self, authorization: &'a Authorization) -> Option<&'a str> {
        match &authorization.status {
            AuthorizationStatus::Failed(reason) => Some(reason),
            AuthorizationStatus::Pending { error: Some(error) } => {
                let is_retrying = authorization
                    .challenges
                    .iter()
                    .any(|challenge| challenge.started);
                if is_retrying && self.waited <= CA_RETRY_PATIENCE {
                    return None;
                }
                Some(error)
            }
            _ => None,
        }
    }
}
