//! A CA that has RFC 8555's states, and misbehaves.

mod audit;
pub(super) mod authority;
mod order;
mod state;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::order::SimulatedOrder;
pub(super) use self::order::token;
pub(super) use self::state::CaState;
use self::state::PlacedOrder;
use super::HOUR;
use super::knowledge::{Knowledge, Lesson};
use super::world::{Facts, SITES, Stuck, World, site_of};
use crate::checks::simulated::Route;
use crate::config::{AcmeIssuer, LocalIssuer};
use crate::issuer::{Issuer, Issuers, Order, Registry, Signer};
use crate::model::order::{
    AriResponse, Blame, IssuerError, IssuerErrorKind, RateLimitScope, RevocationReason,
};
use crate::model::{OrderRef, Request};
use crate::pki::{Chain, Key};

/// Older orders are forgotten, so that a long run does not grow.
const ORDERS_KEPT: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Directory {
    First,
    Fallback,
    Staging,
}

impl Directory {
    const ALL: [Self; 3] = [Self::First, Self::Fallback, Self::Staging];

    pub fn url(self) -> &'static str {
        match self {
            Self::First => "https://ca.test/dir",
            Self::Fallback => "https://fallback.test/dir",
            Self::Staging => "https://staging.test/dir",
        }
    }
}

/// One host's issuers: the simulated CA, and the real local ones.
pub(super) struct HostIssuers {
    pub world: World,
    pub knowledge: Knowledge,
    pub registry: Arc<Registry>,
}

impl Issuers for HostIssuers {
    fn client(&self, settings: &AcmeIssuer) -> Arc<dyn Issuer> {
        let is_meant =
            |directory: &Directory| settings.endpoint.directory.contains(directory.url());
        Arc::new(CaClient {
            world: self.world.clone(),
            knowledge: self.knowledge.clone(),
            directory: Directory::ALL.into_iter().find(is_meant).unwrap(),
        })
    }

    fn signer(&self, name: &str, settings: &LocalIssuer) -> Arc<dyn Signer> {
        self.world.count("signed by a local issuer");
        self.registry.signer(name, settings)
    }

    fn forget_accounts(&self) {}
}

/// One host's way to one directory.
#[derive(Clone)]
pub(super) struct CaClient {
    pub world: World,
    /// Of the host, which is told of revocations.
    pub knowledge: Knowledge,
    pub directory: Directory,
}

#[async_trait]
impl Issuer for CaClient {
    async fn prepare(&self) -> Result<(), IssuerError> {
        // It does not say for which certificate.
        for site in SITES {
            self.world.facts().ca.audit.turn_to(self.directory, site);
        }
        Ok(())
    }

    async fn offers_profile(&self, _: &str) -> Result<bool, IssuerError> {
        Ok(!self.world.strikes("profile withdrawn", 3))
    }

    async fn place(
        &self,
        request: &Request,
        _: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let site = site_of(&request.names);
        self.world.facts().ca.audit.turn_to(self.directory, site);
        self.world.while_stuck(Stuck::Order, site).await;
        if self.directory != Directory::Staging && self.world.strikes("rate limit", 40) {
            return Err(self.rate_limit(request));
        }

        let place = |facts: &mut Facts| {
            refuse_lost_names(facts, request)?;
            Ok(self.new_order(facts, request))
        };
        let id = self.request(place).await?;
        Ok(Box::new(SimulatedOrder::new(self, id)))
    }

    async fn resume(&self, order: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        let mut order = SimulatedOrder::new(self, order.url.parse().unwrap());
        order.refresh().await?;
        Ok(Box::new(order))
    }

    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        let offers_ari = self.directory == Directory::First && self.world.facts().ca.offers_ari;
        if !offers_ari {
            return Ok(None);
        }
        self.request(|facts| Ok(renewal_window(facts, ari_id)))
            .await
    }

    async fn is_in_crl(&self, chain: &Chain) -> Result<bool, IssuerError> {
        let certificate = chain.leaf().fingerprint;
        let is_listed = self
            .request(|facts| Ok(facts.ca.revoked.contains(&certificate)))
            .await?;

        if is_listed {
            self.world.count("found in the CRL");
            self.knowledge.learn(Lesson::Revoked(certificate));
        }
        Ok(is_listed)
    }

    async fn revoke(
        &self,
        chain: &Chain,
        _: Option<&Key>,
        reason: RevocationReason,
    ) -> Result<(), IssuerError> {
        let leaf = chain.leaf();
        let revoke = |facts: &mut Facts| {
            facts.count("revocation");
            facts.ca.revoked.insert(leaf.fingerprint);
            facts.ca.audit.add_cause(site_of(&leaf.names));
            Ok(())
        };
        self.request(revoke).await?;

        self.knowledge.learn(Lesson::Revoked(leaf.fingerprint));
        if reason == RevocationReason::KeyCompromise {
            self.knowledge.learn(Lesson::Leaked(leaf.key_fingerprint()));
        }
        Ok(())
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
    }
}

impl CaClient {
    /// One request: it may be refused, or take effect and lose its answer.
    async fn request<T>(
        &self,
        effect: impl FnOnce(&mut Facts) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        let world = &self.world;
        world.latency().await;
        world.may_hang("slow CA", 40, Duration::from_secs(90)).await;
        let result = self.receive(&mut world.facts(), effect);
        world.latency().await;

        if world.strikes("lost answer", 12) {
            let kind = world.pick(&[IssuerErrorKind::Lost, IssuerErrorKind::TimedOut]);
            return Err(IssuerError::new(kind, "no answer"));
        }
        result
    }

    fn receive<T>(
        &self,
        facts: &mut Facts,
        effect: impl FnOnce(&mut Facts) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        if facts.strikes("outage", 150) {
            // Long enough to cost a certificate now and then.
            let until = facts.now() + (facts.lifetime / 3).mul_f64(facts.rng.f64());
            facts.ca.down_until.insert(self.directory, until);
        }
        if facts.strikes("CA forgets", 1000) {
            facts.ca.orders.clear();
            for site in SITES {
                facts.ca.audit.excuse(site);
            }
        }

        let down_until = facts.ca.down_until.get(&self.directory);
        if down_until.is_some_and(|until| facts.now() < *until) {
            let kind = IssuerErrorKind::Unreachable;
            return Err(IssuerError::new(kind, "connection refused"));
        }
        effect(facts)
    }

    fn rate_limit(&self, request: &Request) -> IssuerError {
        let mut facts = self.world.facts();
        let until = facts.now() + HOUR;
        facts
            .ca
            .limited_until
            .insert(self.limit_key(request), until);

        let kind = IssuerErrorKind::RateLimited {
            scope: RateLimitScope::Request,
            retry_after: Some(HOUR),
        };
        IssuerError::new(kind, "too many certificates")
    }

    fn limit_key(&self, request: &Request) -> String {
        format!("{:?} {:?}", self.directory, request.name_set())
    }

    /// Returns the order's ID.
    fn new_order(&self, facts: &mut Facts, request: &Request) -> u64 {
        let site = site_of(&request.names);
        let limited_until = facts.ca.limited_until.get(&self.limit_key(request));
        let is_allowed = limited_until.is_none_or(|until| *until <= facts.now());
        facts.require(is_allowed, || format!("{site} did not obey a Retry-After"));

        if self.directory == Directory::Fallback {
            facts.count("order at the fallback");
        }

        let ca = &mut facts.ca;
        ca.audit.placed += 1;
        let id = ca.audit.placed;
        ca.orders
            .insert(id, PlacedOrder::new(self.directory, request));
        ca.orders.retain(|older, _| older + ORDERS_KEPT > id);
        id
    }
}

/// Now and then, the CA does not even try a name that leads nowhere.
fn refuse_lost_names(facts: &mut Facts, request: &Request) -> Result<(), IssuerError> {
    let mut names = request.names.clone();
    names.retain(|name| facts.internet.route(name) == Route::Nowhere);
    if names.is_empty() || !facts.strikes("name refused", 2) {
        return Ok(());
    }

    let error = IssuerError::new(IssuerErrorKind::Refused, "it will not issue for that name");
    Err(error.blaming(Blame::Listed(names)))
}

/// One round of chance: the CA may revoke a site's last certificate, with no word to anybody.
pub(super) fn may_revoke_by_itself(world: &World) {
    let site = world.pick(&SITES);
    let mut facts = world.facts();
    let Some(certificate) = facts.ca.audit.last(site).map(|leaf| leaf.fingerprint) else {
        return;
    };

    if facts.strikes("revoked by the CA", 50) {
        facts.ca.revoked.insert(certificate);
        facts.ca.audit.add_cause(site);
    }
}

fn renewal_window(facts: &mut Facts, ari_id: &str) -> Option<AriResponse> {
    let (certificate, not_before) = *facts.ca.issued.get(ari_id)?;
    let is_absurd = facts.strikes("absurd window", 30);
    let is_past = facts.strikes("window in the past", 500);
    if is_past {
        // The identifier does not say whose it is.
        for site in SITES {
            facts.ca.audit.add_cause(site);
        }
    }

    let at = |share: f64| not_before + facts.lifetime.mul_f64(share);
    let window = if is_absurd {
        at(0.9)..at(0.1)
    } else if is_past || facts.ca.revoked.contains(&certificate) {
        not_before - 2 * HOUR..not_before - HOUR
    } else {
        at(0.5)..at(0.52)
    };
    Some(AriResponse {
        start: window.start,
        end: window.end,
        explanation_url: None,
        retry_after: Some(24 * HOUR),
    })
}
