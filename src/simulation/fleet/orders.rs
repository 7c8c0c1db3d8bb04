//! A host's way to the CA that all hosts use.

use std::sync::Arc;

use async_trait::async_trait;

use super::audit::Group;
use super::machine::Machine;
use super::{LIFETIME, SKEW};
use crate::checks::simulated::Route;
use crate::config::{AcmeIssuer, LocalIssuer};
use crate::issuer::{Issuer, Issuers, Order, Registry, Signer};
use crate::model::fleet::AloneBefore;
use crate::model::order::{
    AriResponse, Authorization, AuthorizationStatus, IssuerError, IssuerErrorKind, Links,
    OrderState, RevocationReason,
};
use crate::model::{ChallengeKind, OrderRef, Request};
use crate::os::sync::locked;
use crate::pki::{Chain, Key};
use crate::plan::command::revoke::key_may_have_leaked;
use crate::simulation::ca::{self, Directory, HostIssuers};
use crate::simulation::knowledge::Lesson;
use crate::simulation::operator::Section;
use crate::simulation::world::{Site, site_of};

pub(super) struct RemoteIssuers {
    machine: Machine,
    issuers: HostIssuers,
}

struct RemoteIssuer {
    machine: Machine,
    ca: Arc<dyn Issuer>,
    is_staging: bool,
}

struct RemoteOrder {
    machine: Machine,
    site: Site,
    is_staging: bool,
    order: Box<dyn Order>,
}

impl Machine {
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
        if self.fleet.world.strikes("lost answer", 20) {
            Err(IssuerError::new(IssuerErrorKind::Lost, "no answer"))
        } else {
            result
        }
    }

    fn may_act_alone(&self, site: Site) -> bool {
        let span = match self.fleet.alone_before {
            AloneBefore::ByLifetime => LIFETIME / 6,
            AloneBefore::Span(span) => span,
            AloneBefore::Never => return false,
        };
        let section = self.section(site);
        let Some(leaf) = section.and_then(|section| self.installed(&section)) else {
            return false;
        };

        let is_near_end = leaf.not_after.since(self.fleet.world.now()) <= span + SKEW;
        self.is_alone() && (is_near_end || self.fleet.audit().is_void(self, &leaf))
    }

    /// Fails the simulation unless it `holds`.
    fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        self.fleet.world.facts().require(holds, violation);
    }
}

impl RemoteIssuers {
    pub fn new(machine: &Machine, registry: Arc<Registry>) -> Self {
        Self {
            machine: machine.clone(),
            issuers: HostIssuers {
                world: machine.fleet.ca.clone(),
                knowledge: machine.programs.knowledge.clone(),
                registry,
            },
        }
    }
}

impl Issuers for RemoteIssuers {
    fn client(&self, settings: &AcmeIssuer) -> Arc<dyn Issuer> {
        let directory = &settings.endpoint.directory;
        Arc::new(RemoteIssuer {
            machine: self.machine.clone(),
            ca: self.issuers.client(settings),
            is_staging: directory.contains(Directory::Staging.url()),
        })
    }

    fn signer(&self, name: &str, settings: &LocalIssuer) -> Arc<dyn Signer> {
        self.issuers.signer(name, settings)
    }

    fn forget_accounts(&self) {}
}

impl RemoteIssuer {
    fn remote(&self, request: &Request, order: Box<dyn Order>) -> Box<dyn Order> {
        Box::new(RemoteOrder {
            machine: self.machine.clone(),
            site: site_of(&request.names),
            is_staging: self.is_staging,
            order,
        })
    }

    /// `section` is what the host declared when it set out to order.
    fn note_order(&self, url: String, section: Section) {
        let machine = &self.machine;
        tracing::info!("{machine} places order {url} for {}", section.name);
        if machine.may_act_alone(section.site) {
            machine.fleet.world.count("order without etcd");
            machine.fleet.audit().placed_alone.insert(url.clone());
        }

        match Group::of(machine, &section) {
            Some(group) => machine.fleet.audit().note_order(url, section, group),
            // A job from before the edit may still be running.
            None => {
                let is_just_edited = machine.fleet.audit().may_give_up(section.site);
                machine.require(is_just_edited, || {
                    format!("{machine} has ordered {}, which it receives", section.name)
                });
            }
        }
    }
}

#[async_trait]
impl Issuer for RemoteIssuer {
    async fn prepare(&self) -> Result<(), IssuerError> {
        self.machine.request(self.ca.prepare()).await
    }

    async fn offers_profile(&self, name: &str) -> Result<bool, IssuerError> {
        self.machine.request(self.ca.offers_profile(name)).await
    }

    async fn place(
        &self,
        request: &Request,
        replaces: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let section = self.machine.section(site_of(&request.names));
        let place = async {
            let order = self.ca.place(request, replaces).await?;
            if let Some(section) = section.filter(|_| !self.is_staging) {
                self.note_order(order.url(), section);
            }
            Ok(order)
        };
        let order = self.machine.order_request(place).await?;
        Ok(self.remote(request, order))
    }

    async fn resume(
        &self,
        order: &OrderRef,
        request: &Request,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let machine = &self.machine;
        tracing::info!("{machine} resumes order {}", order.url);
        machine.fleet.world.count("resumed order");

        let resume = self.ca.resume(order, request);
        Ok(self.remote(request, machine.order_request(resume).await?))
    }

    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        self.machine.request(self.ca.renewal_info(ari_id)).await
    }

    async fn is_in_crl(&self, chain: &Chain) -> Result<bool, IssuerError> {
        let is_listed = self.machine.request(self.ca.is_in_crl(chain)).await?;
        if is_listed {
            locked(&self.machine.fleet.news).add(Lesson::Revoked(chain.leaf().fingerprint));
        }
        Ok(is_listed)
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn revoke(
        &self,
        chain: &Chain,
        key: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError> {
        let Self { machine, ca, .. } = self;
        let leaf = chain.leaf();
        tracing::info!("{machine} asks the CA to revoke {}", leaf.serial);
        if key_may_have_leaked(reason) {
            machine.fleet.audit().barred.insert(leaf.key_fingerprint());
        }
        locked(&machine.fleet.news).add(Lesson::Revoked(leaf.fingerprint));
        locked(&machine.fleet.news).add(Lesson::Leaked(leaf.key_fingerprint()));

        machine.request(ca.revoke(chain, key, reason)).await?;
        machine.may_be_struck(10).await;
        Ok(())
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

    async fn deactivate(&mut self, index: usize) -> Result<(), IssuerError> {
        let machine = &self.machine;
        let is_allowed = self.is_staging || machine.fleet.audit().may_give_up(self.site);
        machine.require(is_allowed, || {
            format!("{machine} has spoilt order {}", self.order.url())
        });
        machine.order_request(self.order.deactivate(index)).await
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let Self {
            machine,
            order,
            site,
            ..
        } = self;
        let finalize = async {
            let may_act_alone = machine.may_act_alone(site);
            order.finalize(csr).await?;

            let url = order.url();
            let chain = order.download(None).await?;
            tracing::info!("{machine} gets {} by order {url}", chain.leaf().serial);

            let mut audit = machine.fleet.audit();
            if !may_act_alone && !audit.placed_alone.contains(&url) {
                let verdict = audit.enter(machine, &url, chain.leaf());
                machine.require(verdict.is_ok(), || verdict.unwrap_err());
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

/// The CA looks into the zone that all hosts write to, or reaches a host that has the answer.
async fn validate(
    machine: &Machine,
    order: &mut dyn Order,
    index: usize,
    kind: ChallengeKind,
) -> Result<(), IssuerError> {
    let fleet = &machine.fleet;
    let token = ca::token(&order.url(), index);
    let is_published = fleet.answers_with(kind, &token);

    let authorization = order.authorizations().await?.swap_remove(index);
    if !matches!(authorization.status, AuthorizationStatus::Pending { .. }) {
        return Ok(());
    }
    let is_lost = fleet.ca.facts().internet.route(&authorization.name) != Route::Here;
    machine.require(is_published || is_lost, || {
        format!("{machine} has had {token} validated, which nobody publishes")
    });

    fleet.ca.facts().internet.published.insert(token);
    order.validate_all(&[(index, kind)]).await
}
