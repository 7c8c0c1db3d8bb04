//! Placing the order.

use std::time::Duration;

use super::OrderRun;
use crate::issuer::Order;
use crate::jobs::JobError;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::model::order::{AuthorizationStatus, IssuerError, IssuerErrorKind};
use crate::model::{OrderRef, Request};
use crate::plan::order;

/// An order whose creation is cut off is lost, so even a shutdown waits this long for the answer.
const PLACING_GRACE: Duration = Duration::from_secs(2);
/// A CA may have several valid authorizations for a name, and hands out one with each order. A dry
/// run spends no more orders than this on using them up.
const DRY_RUN_ORDER_LIMIT: usize = 5;

impl OrderRun<'_> {
    /// All that can fail on this host comes first, so that no order is spent in vain.
    pub(super) async fn place(&mut self) -> Result<(), OrderInterrupt> {
        self.store.prepare(self.settings).await?;
        self.job
            .control
            .unless_cancelled(self.client.prepare())
            .await??;
        if self.key.is_none() {
            self.key = self
                .store
                .begin(self.attempt, self.retrial.is_key_refused)
                .await?;
        }
        self.listen().await?;

        let order = if self.store.is_dry_run() {
            self.place_without_valid_authorizations().await?
        } else {
            self.send_new_order().await?
        };

        self.attempt.order = Some(OrderRef {
            url: order.url(),
            account: order.account(),
            placed_at: self.job.cx.now(),
            links: order.links(),
        });
        self.order = Some(order);
        self.progress.has_placed = true;
        self.store.placed(self.attempt).await?;
        self.observe().await
    }

    async fn send_new_order(&mut self) -> Result<Box<dyn Order>, OrderInterrupt> {
        let request = self.request_for_now().await?;
        let record = self.job.record();
        let replaces = order::replaces(&record, self.attempt);

        let cancel = &self.job.control.cancel;
        if cancel.is_cancelled() {
            return Err(JobError::Cancelled.into());
        }

        let effects = &self.job.cx.effects;
        let grace_is_over = async {
            cancel.cancelled().await;
            effects.sleep(PLACING_GRACE).await;
        };
        tokio::select! {
            biased;
            order = self.client.place(&request, replaces) => Ok(order?),
            () = grace_is_over => Err(JobError::Cancelled.into()),
        }
    }

    /// The attempt's request, with the `preferred_profile` if the CA offers that at the moment.
    async fn request_for_now(&mut self) -> Result<Request, OrderInterrupt> {
        let declared = &self.attempt.request;
        if let Some(profile) = &self.job.certificate.preferred_profile
            && self
                .job
                .control
                .unless_cancelled(self.client.offers_profile(profile))
                .await??
        {
            return Ok(order::with_preferred_profile(declared, profile));
        }

        Ok(declared.clone())
    }

    /// A dry run that passed on an authorization which is still valid would test nothing.
    async fn place_without_valid_authorizations(
        &mut self,
    ) -> Result<Box<dyn Order>, OrderInterrupt> {
        let control = self.job.control;
        for _ in 0..DRY_RUN_ORDER_LIMIT {
            let mut order = self.send_new_order().await?;
            let authorizations = control.unless_cancelled(order.authorizations()).await??;

            let mut is_fresh = true;
            for (index, authorization) in authorizations.iter().enumerate() {
                if authorization.status == AuthorizationStatus::Valid {
                    control.unless_cancelled(order.deactivate(index)).await??;
                    is_fresh = false;
                }
            }
            if is_fresh {
                return Ok(order);
            }
        }

        let message = "the CA keeps reusing old authorizations, so nothing was validated";
        Err(IssuerError::new(IssuerErrorKind::Refused, message).into())
    }
}
