//! Answers to a CA's challenges: where they go, and how they are published and withdrawn.

mod dns01;
mod http01;
mod http_command;
mod listener;
mod solvers;
#[cfg(test)]
mod tests;
mod tlsalpn01;
mod token;
mod webroot;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::listener::{Holder, port_holder};
pub use self::solvers::Solvers;
use crate::config::Method;
use crate::model::{ChallengeResponse, Identifier, Problem};

/// The seam between the steps and the ways to answer a challenge. Dropping any of its futures is safe.
#[async_trait]
pub trait Solver: Send + Sync {
    /// Binds the listener, or shares it if it is bound. It closes when its last lease is dropped.
    async fn listen(&self, port: Port) -> Result<Lease, ListenError>;

    /// Works out where an answer goes, and changes nothing, so that the place can be recorded first.
    async fn locate(
        &self,
        method: Method<'_>,
        name: &Identifier,
        token: &str,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem>;

    /// Idempotent.
    async fn publish(&self, response: &ChallengeResponse) -> Result<(), Problem>;

    /// Returns once a CA can see all of them.
    async fn await_visible(&self, placements: &[ChallengeResponse]) -> Result<(), Problem>;

    /// Idempotent, and succeeds for what was never published. Takes away nothing but the answer itself.
    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Http,
    TlsAlpn,
}

/// Keeps a listener bound.
pub type Lease = Arc<dyn Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ListenError {
    /// Says who holds the port, and shows the ways out.
    #[error("{0}")]
    Taken(String),
    #[error("{0}")]
    Other(String),
}
