//! An attempt that is kept in this host's store, and in the certificate's `.next` folder.

use std::sync::Arc;

use async_trait::async_trait;

use super::AttemptStore;
use crate::config::Certificate;
use crate::jobs::Context;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::{keys, revision};
use crate::model::order::IssuerError;
use crate::model::{Attempt, Issued};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::order;

#[derive(Clone, Copy)]
pub struct Files<'a> {
    pub cx: &'a Context,
    pub managed: &'a ManagedCertificate,
    pub certificate: &'a Arc<Certificate>,
}

impl Files<'_> {
    async fn keep_order(&self, attempt: &Attempt) -> Result<(), IssuerError> {
        let (folder, attempt) = (self.cx.state.folder(&self.managed.name), attempt.clone());
        self.cx
            .write_blocking(move || Ok(folder.keep_order(&attempt)?))
            .await
            .map_err(IssuerError::local)
    }
}

#[async_trait]
impl AttemptStore for Files<'_> {
    /// The key is on disk before there is an order, which also shows that the certificate could be stored.
    async fn begin(
        &self,
        _: &Attempt,
        is_key_refused: bool,
    ) -> Result<Option<Key>, OrderInterrupt> {
        Ok(
            keys::begin(self.cx, self.managed, self.certificate, is_key_refused)
                .await
                .map_err(IssuerError::local)?,
        )
    }

    /// The file is synced, and is enough to resume the order. The store's copy is flushed before the CSR is sent.
    async fn placed(&self, attempt: &Attempt) -> Result<(), OrderInterrupt> {
        let Some(order) = &attempt.order else {
            return Ok(());
        };
        let in_store = self
            .cx
            .store
            .order_placed(&self.managed.name, attempt.number, order);
        let (in_file, in_store) = tokio::join!(self.keep_order(attempt), in_store);
        in_store?;
        Ok(in_file?)
    }

    async fn finalizing(&self, attempt: &Attempt, is_resumed: bool) -> Result<(), OrderInterrupt> {
        // The run that placed it may have failed to write its file, without which a lost store would lose it.
        if is_resumed {
            self.keep_order(attempt).await?;
        }
        Ok(self
            .cx
            .store
            .finalizing(&self.managed.name, attempt.number)
            .await?)
    }

    async fn issued(&self, mut issued: Issued, chain: Chain) -> Result<(), OrderInterrupt> {
        let (record, now) = (self.cx.store.record(&self.managed.name), self.cx.now());
        if let Some(ending) =
            order::untimely(issued.not_before, issued.not_after, record.usable(), now)
        {
            return Err(OrderInterrupt::End(ending));
        }
        if let Some(seen) = self.cx.fleet.seen(self.managed) {
            issued.rank_after(record.current.iter().chain(seen.document.issued()));
        }
        revision::store(self.cx, self.certificate, issued, chain).await
    }
}
