//! An ACME CA (RFC 8555), through instant-acme. No other module knows that library.
//!
//! `account` and `order` are the protocol's two objects. Every request, the library's too, goes
//! through `transport`.

mod account;
mod authorizations;
mod crl;
mod directory;
mod error;
mod jws;
mod lenient;
mod new_order;
mod order;
mod problem_document;
mod renewal_info;
mod revocation;
mod transport;
mod window;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::account::SessionCache;
pub use self::account::{AccountStatus, AccountSummary};
use self::crl::CrlCache;
pub use self::directory::{DirectoryError, DirectoryInfo};
use self::error::AcmeError;
use self::order::AcmeOrder;
use self::transport::Transport;
use self::window::OrderWindow;
use super::{Issuer, Order, OrderPlace};
use crate::config::{AcmeIssuer, Concurrency};
use crate::model::order::{AriResponse, IssuerError, RateLimitScope, RevocationReason};
use crate::model::{OrderRef, Problem, Request};
use crate::pki::{Chain, Key};
use crate::store::files::accounts::AccountFiles;

/// Time enough for a disk to spin up or an automounter to mount, and less than the engine waits
/// before it gives up on a job.
const FILE_TIMEOUT: Duration = Duration::from_secs(15);

/// The client of one issuer, which all its orders share.
pub struct Acme {
    settings: AcmeIssuer,
    transport: Arc<Transport>,
    files: AccountFiles,
    /// Whoever needs both takes this before the lock on `files`.
    sessions: tokio::sync::Mutex<SessionCache>,
    crls: CrlCache,
    window: Arc<OrderWindow>,
}

impl Acme {
    pub fn new(settings: AcmeIssuer, files: AccountFiles) -> Self {
        Self {
            transport: Arc::new(Transport::new(&settings)),
            settings,
            files,
            sessions: tokio::sync::Mutex::default(),
            crls: CrlCache::default(),
            window: Arc::default(),
        }
    }
}

#[async_trait]
impl Issuer for Arc<Acme> {
    async fn wait_for_place(&self) -> Option<OrderPlace> {
        match self.settings.concurrency {
            Concurrency::Fixed(_) => None,
            Concurrency::Adaptive => {
                let place = self.window.enter(|| self.transport.link()).await;
                Some(Box::new(place))
            }
        }
    }

    async fn prepare(&self) -> Result<(), IssuerError> {
        self.session().await?;
        Ok(())
    }

    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        Ok(Box::new(self.place_order(request, replaces).await?))
    }

    async fn resume(&self, order: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        let session = match self.existing_session().await? {
            Some(session) if session.url == order.account => session,
            _ => return Err(account::gone()),
        };

        match AcmeOrder::open(self, &session, &order.url, &order.links).await {
            Ok(order) => Ok(Box::new(order)),
            Err(error) => Err(self.diagnose(&session, &error).await.explain(&error)),
        }
    }

    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        renewal_info::fetch(&self.transport, ari_id).await
    }

    async fn revoke(
        &self,
        chain: &Chain,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError> {
        self.revoke_certificate(chain.leaf(), key, reason).await
    }

    async fn is_in_crl(&self, chain: &Chain) -> Result<bool, IssuerError> {
        let is_listed = self.crls.lists(&self.transport, chain).await;
        is_listed.map_err(|error| error.to_issuer_error(RateLimitScope::Request))
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Acme::update_contact(self).await
    }

    async fn offers_profile(&self, name: &str) -> Result<bool, IssuerError> {
        let directory = self.transport.current_directory().await?;
        Ok(directory.meta.profiles.contains_key(name))
    }
}

/// Bounds the wait for a file that the operator has placed, which may be on a mount that hangs.
/// The issuer's other orders queue behind such a read, and only learn of the trouble when it ends.
async fn with_file_timeout<T>(
    what: &str,
    read: impl Future<Output = Result<T, AcmeError>>,
) -> Result<T, AcmeError> {
    let Ok(result) = tokio::time::timeout(FILE_TIMEOUT, read).await else {
        let problem = Problem::new(format!("cannot read {what}: its disk does not answer"));
        return Err(problem.with_fix("check the mount that holds it").into());
    };
    result
}
