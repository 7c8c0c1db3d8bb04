//! A host's way to the CA. It is here that a second issuance is noticed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

use super::LIFETIME;
use super::machine::{Machine, SKEW};
use crate::config;
use crate::issuer::{Issuer, Issuers, Order};
use crate::jobs::Effects;
use crate::model::order::{
    AriResponse, Authorization, IssuerError, IssuerErrorKind, OrderState, OrderStatus,
    RevocationReason,
};
use crate::model::{ChallengeKind, OrderRef, Request, Timestamp};
use crate::os::sync::locked;
use crate::pki::{Chain, Key};
use crate::simulation::world::label;

#[derive(Default)]
pub(super) struct Issuances {
    /// For each certificate, when the fleet last got one.
    last: BTreeMap<String, Timestamp>,
    /// The certificates with a `--force` that may be yet to be met.
    pub forced: BTreeSet<String>,
    /// The orders that a host has placed without etcd.
    alone: BTreeSet<String>,
}

struct Remote {
    machine: Machine,
    name: String,
    order: Box<dyn Order>,
}

impl Machine {
    async fn request<T>(
        &self,
        request: impl Future<Output = Result<T, IssuerError>>,
    ) -> Result<T, IssuerError> {
        self.pause().await;
        if self.state().lacks_ca {
            return Err(IssuerError::new(
                IssuerErrorKind::Unreachable,
                "connection refused",
            ));
        }
        request.await
    }

    async fn order_request<T>(
        &self,
        request: impl Future<Output = Result<T, IssuerError>>,
    ) -> Result<T, IssuerError> {
        let result = self.request(request).await;
        self.may_be_struck(10).await;
        if self.site.world.strikes("lost answer", 20) {
            Err(IssuerError::new(IssuerErrorKind::Lost, "no answer"))
        } else {
            result
        }
    }

    fn may_act_alone(&self, name: &str) -> bool {
        let is_near = |end: Timestamp| end.since(self.site.world.now()) <= LIFETIME / 6 + SKEW;
        self.is_alone()
            && self
                .installed(name)
                .is_some_and(|leaf| is_near(leaf.not_after))
    }

    fn remote(&self, request: &Request, order: Box<dyn Order>) -> Box<dyn Order> {
        Box::new(Remote {
            machine: self.clone(),
            name: label(&request.names),
            order,
        })
    }
}

impl Issuers for Machine {
    fn issuer(&self, _: &config::Issuer) -> Arc<dyn Issuer> {
        Arc::new(self.clone())
    }
}

#[async_trait]
impl Issuer for Machine {
    async fn prepare(&self) -> Result<(), IssuerError> {
        self.request(async { Ok(()) }).await
    }

    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let place = async {
            let order = self.site.ca.place(request, replaces).await?;
            if self.may_act_alone(&label(&request.names)) {
                self.site.world.facts().count("order without etcd");
                locked(&self.site.issuances).alone.insert(order.url());
            }
            Ok(order)
        };
        Ok(self.remote(request, self.order_request(place).await?))
    }

    async fn resume(
        &self,
        order: &OrderRef,
        request: &Request,
    ) -> Result<Box<dyn Order>, IssuerError> {
        self.site.world.facts().count("resumed order");
        Ok(self.remote(
            request,
            self.order_request(self.site.ca.resume(order, request))
                .await?,
        ))
    }

    async fn suggestion(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        self.request(self.site.ca.suggestion(ari_id)).await
    }

    async fn revoke(
        &self,
        _: &Chain,
        _: Option<&Key>,
        _: RevocationReason,
    ) -> Result<(), IssuerError> {
        unreachable!("nothing is revoked")
    }
}

#[async_trait]
impl Order for Remote {
    fn url(&self) -> String {
        self.order.url()
    }

    fn account(&self) -> String {
        self.order.account()
    }

    fn state(&self) -> OrderState {
        self.order.state()
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        self.machine.order_request(self.order.refresh()).await
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        self.machine
            .order_request(self.order.authorizations())
            .await
    }

    /// The CA looks into the zone that all hosts write to.
    async fn validate(&mut self, index: usize, kind: ChallengeKind) -> Result<(), IssuerError> {
        let Self { machine, order, .. } = self;
        let validate = async {
            let token = format!("{}-{index}", order.url());
            order.refresh().await?;
            let is_published = machine.site.world.facts().services.zone.contains(&token);
            machine.site.ca.facts().services.zone.insert(token);
            match order.state().status {
                OrderStatus::Pending if is_published => order.validate(index, kind).await,
                OrderStatus::Pending => order.deactivate(index).await,
                _ => Ok(()),
            }
        };
        machine.order_request(validate).await
    }

    async fn deactivate(&mut self, _: usize) -> Result<(), IssuerError> {
        self.machine
            .site
            .world
            .facts()
            .require(false, || "a host has deactivated an authorization".into());
        Ok(())
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let Self {
            machine,
            order,
            name,
        } = self;
        let finalize = async {
            let is_alone = machine.may_act_alone(name);
            order.finalize(csr).await?;
            let (mut issuances, mut facts) =
                (locked(&machine.site.issuances), machine.site.world.facts());
            let (now, lifetime) = (facts.now(), facts.lifetime);
            facts.count("issuance");
            if !is_alone && !issuances.alone.contains(&order.url()) {
                let is_due = issuances
                    .last
                    .insert(name.clone(), now)
                    .is_none_or(|last| now.since(last) > lifetime.mul_f64(0.45));
                let is_forced = !is_due && issuances.forced.remove(name);
                facts.require(is_due || is_forced, || {
                    format!("{name} was issued twice, by h{}", machine.number)
                });
            }
            Ok(())
        };
        machine.order_request(finalize).await
    }

    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, IssuerError> {
        self.machine
            .order_request(self.order.download(preferred))
            .await
    }
}
