//! A host's way to the CA. It is here that a second issuance is noticed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;

use super::LIFETIME;
use super::machine::{Machine, SKEW};
use crate::config::{AcmeIssuer, LocalIssuer};
use crate::issuer::{Issuer, Issuers, Order, Signer};
use crate::model::order::{
    AriResponse, Authorization, IssuerError, IssuerErrorKind, Links, OrderState, OrderStatus,
    RevocationReason,
};
use crate::model::{ChallengeKind, OrderRef, Request, Timestamp};
use crate::os::sync::locked;
use crate::pki::{Chain, Key};
use crate::simulation::ca::{self, CaClient, Directory};
use crate::simulation::knowledge::Knowledge;
use crate::simulation::world::site_of;

#[derive(Default)]
pub(super) struct Issuances {
    /// For each certificate, when the fleet last got one.
    last: BTreeMap<String, Timestamp>,
    /// The certificates with a `--force` that may be yet to be met.
    pub forced: BTreeSet<String>,
    /// The orders that a host has placed without etcd.
    alone: BTreeSet<String>,
}

/// An order at the shared CA, as one host reaches it.
struct RemoteOrder {
    machine: Machine,
    name: String,
    order: Box<dyn Order>,
}

impl Machine {
    fn ca(&self) -> CaClient {
        CaClient {
            world: self.site.ca.clone(),
            knowledge: Knowledge::default(),
            directory: Directory::First,
        }
    }

    /// A request from this host, which may be paused or cut off from the CA.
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

    /// Like `request`. The host may also be struck after it, or lose the answer.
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
        Box::new(RemoteOrder {
            machine: self.clone(),
            name: site_of(&request.names).to_owned(),
            order,
        })
    }
}

impl Issuers for Machine {
    fn client(&self, _: &AcmeIssuer) -> Arc<dyn Issuer> {
        Arc::new(self.clone())
    }

    fn signer(&self, _: &str, _: &LocalIssuer) -> Arc<dyn Signer> {
        unreachable!("no local issuer is declared")
    }

    fn forget_accounts(&self) {}
}

#[async_trait]
impl Issuer for Machine {
    async fn prepare(&self) -> Result<(), IssuerError> {
        self.request(async { Ok(()) }).await
    }

    async fn offers_profile(&self, name: &str) -> Result<bool, IssuerError> {
        self.request(self.ca().offers_profile(name)).await
    }

    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let place = async {
            let order = self.ca().place(request, replaces).await?;
            if self.may_act_alone(site_of(&request.names)) {
                self.site.world.facts().count("order without etcd");
                locked(&self.site.issuances).alone.insert(order.url());
            }
            Ok(order)
        };
        let order = self.order_request(place).await?;
        Ok(self.remote(request, order))
    }

    async fn resume(
        &self,
        order: &OrderRef,
        request: &Request,
    ) -> Result<Box<dyn Order>, IssuerError> {
        self.site.world.facts().count("resumed order");
        let order = self.order_request(self.ca().resume(order, request)).await?;
        Ok(self.remote(request, order))
    }

    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        self.request(self.ca().renewal_info(ari_id)).await
    }

    async fn is_in_crl(&self, _: &Chain) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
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
impl Order for RemoteOrder {
    fn url(&self) -> String {
        self.order.url()
    }

    fn account(&self) -> String {
        self.order.account()
    }

    fn links(&self) -> Links {
        self.order.links()
    }

    fn state(&self) -> OrderState {
        self.order.state()
    }

    fn problem_type(&self) -> Option<String> {
        self.order.problem_type()
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        self.machine.order_request(self.order.refresh()).await
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        self.machine
            .order_request(self.order.authorizations())
            .await
    }

    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        let Self { machine, order, .. } = self;
        for &(index, kind) in challenges {
            machine
                .order_request(validate(machine, &mut **order, index, kind))
                .await?;
        }
        Ok(())
    }

    async fn deactivate(&mut self, _: usize) -> Result<(), IssuerError> {
        let mut facts = self.machine.site.world.facts();
        facts.require(false, || "a host has deactivated an authorization".into());
        Ok(())
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let Self {
            machine,
            order,
            name,
        } = self;
        let finalize = async {
            let may_act_alone = machine.may_act_alone(name);
            order.finalize(csr).await?;

            machine.site.world.facts().count("issuance");
            let was_placed_alone = locked(&machine.site.issuances).alone.contains(&order.url());
            if !may_act_alone && !was_placed_alone {
                require_wanted(machine, name);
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

/// The CA looks into the zone that all hosts write to.
async fn validate(
    machine: &Machine,
    order: &mut dyn Order,
    index: usize,
    kind: ChallengeKind,
) -> Result<(), IssuerError> {
    let token = ca::token(&order.url(), index);
    order.refresh().await?;
    let is_published = machine
        .site
        .world
        .facts()
        .internet
        .published
        .contains(&token);
    machine.site.ca.facts().internet.published.insert(token);

    match order.state().status {
        OrderStatus::Pending if is_published => order.validate_all(&[(index, kind)]).await,
        OrderStatus::Pending => order.deactivate(index).await,
        _ => Ok(()),
    }
}

/// Fails the simulation unless the certificate that was just issued was due or forced.
fn require_wanted(machine: &Machine, name: &str) {
    let mut issuances = locked(&machine.site.issuances);
    let mut facts = machine.site.world.facts();
    let now = facts.now();

    let last = issuances.last.insert(name.to_owned(), now);
    let is_due = last.is_none_or(|last| now.since(last) > facts.lifetime.mul_f64(0.45));
    let is_wanted = is_due || issuances.forced.remove(name);
    facts.require(is_wanted, || {
        format!("{name} was issued twice, by h{}", machine.number)
    });
}
