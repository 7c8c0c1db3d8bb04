//! Having a nonce at hand, so that a signed request need not wait a round trip for one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Request};

use super::{ASIDE, AcmeError, Signer, Transport, build, signed};
use crate::model::KeyType;
use crate::model::load::RequestKind;
use crate::net::http::Client;
use crate::os::sync::locked;
use crate::pki::Key;

const NONCE_LIFE: Duration = Duration::from_secs(60);
/// A directory that has not come by then is far away.
const SCOUT_AFTER: Duration = Duration::from_millis(20);

impl Transport {
    /// The newest in the pool: after a CA has restarted, that is the only good one.
    pub(super) async fn nonce(self: &Arc<Self>) -> Result<HeaderValue, AcmeError> {
        let pooled = || {
            locked(&self.shared)
                .nonces
                .pop_back()
                .filter(|(at, _)| at.elapsed() < NONCE_LIFE)
        };
        if !self.has_nonce() {
            // The scout left just after the request for the directory, so it is about to be back.
            let patience = SCOUT_AFTER * 2 + self.spacing.unwrap_or_default();
            drop(tokio::time::timeout(patience, self.scouting.lock()).await);
        }
        let nonce = pooled();
        // An early poll will need a second nonce, and fetching that opens its connection.
        if let Some(turn) = self
            .traffic
            .second_connection()
            .filter(|_| !self.has_nonce())
        {
            let transport = self.clone();
            tokio::spawn(ASIDE.scope(
                (),
                async move { drop((transport.fetch_nonce().await, turn)) },
            ));
        }
        if let Some((_, nonce)) = nonce {
            return Ok(nonce);
        }
        self.fetch_nonce().await?;
        pooled()
            .map(|(_, nonce)| nonce)
            .ok_or_else(|| AcmeError::Malformed("it gave no nonce".into()))
    }

    pub(super) fn has_nonce(&self) -> bool {
        locked(&self.shared)
            .nonces
            .back()
            .is_some_and(|(at, _)| at.elapsed() < NONCE_LIFE)
    }

    async fn fetch_nonce(&self) -> Result<(), AcmeError> {
        let mut request = build(
            Method::HEAD,
            &self.directory().await?.new_nonce,
            Bytes::new(),
        )?;
        request.extensions_mut().insert(Some(RequestKind::Nonce));
        self.send(request, self.endpoint.timeout).await.map(drop)
    }

    /// Uses the wait for a distant directory, for an order that will follow it. The first order's nonce is asked for
    /// at once. Each other opens its connection meanwhile, and asks as soon as the directory says where.
    pub async fn get_first_nonce(self: &Arc<Self>) {
        if self.cached_directory().is_some() || !self.traffic.may_scout() {
            return;
        }
        match self.scouting.clone().try_lock_owned() {
            Ok(turn) => {
                let transport = self.clone();
                tokio::spawn(ASIDE.scope((), async move { drop((transport.scout().await, turn)) }));
            }
            Err(_) if self.spacing.is_none() => drop(self.line_up().await),
            Err(_) => {}
        }
    }

    /// At a CA that gives no nonce at its directory's URL, this only opens the second connection.
    async fn scout(&self) -> Option<()> {
        self.client_if_distant().await?;
        self.exchange(self.request_for_first_nonce()?, self.endpoint.timeout)
            .await
            .ok()
            .map(drop)
    }

    async fn line_up(&self) -> Option<()> {
        self.client_if_distant()
            .await?
            .connect_ahead(self.endpoint.directory.parse().ok()?);
        drop(self.fetching.lock().await);
        self.cached_directory()?;
        self.fetch_nonce().await.ok()
    }

    async fn client_if_distant(&self) -> Option<Client> {
        let client = self.client().await.ok()?;
        tokio::time::sleep(SCOUT_AFTER).await;
        // Nobody holds it once the directory has come, or has failed to.
        self.fetching.try_lock().is_err().then_some(client)
    }

    /// Boulder puts a nonce on any HEAD. Others must on the refusal of a POST-as-GET that lacks one (RFC 8555, 6.3 and
    /// 6.5), which is not sent to a CA that counts requests. Its key is thrown away.
    fn request_for_first_nonce(&self) -> Option<Request<Bytes>> {
        let url = &self.endpoint.directory;
        if self.spacing.is_some() {
            return build(Method::HEAD, url, Bytes::new()).ok();
        }
        signed(
            url,
            &Signer::by_key(&Key::generate_v2(KeyType::EcdsaP256).ok()?),
            None,
            None,
        )
        .ok()
    }
}
