//! A CA that has RFC 8555's states, and misbehaves. It is the one to notice a second certificate
//! for one revision.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::ca_state::{PlacedOrder, SignedCertificate, Unclaimed};
use super::world::{Facts, Stuck, World, label};
use crate::config::{AcmeIssuer, LocalIssuer};
use crate::issuer::{Issuer, Issuers, Order, Signer};
use crate::model::order::{
    AriResponse, Authorization, AuthorizationStatus, Challenge, IssuerError, IssuerErrorKind,
    Links, OrderState, OrderStatus, RateLimitScope, RevocationReason,
};
use crate::model::{ChallengeKind, KeyType, OrderRef, Request};
use crate::pki::{Chain, Key};

const HOUR: Duration = Duration::from_secs(3600);
/// Longer than any simulation runs.
const FOR_EVER: Duration = HOUR.saturating_mul(1_000_000);
/// Older orders are forgotten, so that a long run does not grow.
const ORDERS_KEPT: u64 = 1000;

impl Issuers for World {
    fn client(&self, _: &AcmeIssuer) -> Arc<dyn Issuer> {
        Arc::new(self.clone())
    }

    fn signer(&self, _: &str, _: &LocalIssuer) -> Arc<dyn Signer> {
        unreachable!("no local issuer is declared")
    }

    fn forget_accounts(&self) {}
}

#[async_trait]
impl Issuer for World {
    async fn prepare(&self) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn offers_profile(&self, _: &str) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn place(
        &self,
        request: &Request,
        _: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        self.while_stuck(Stuck::Order, &label(&request.names)).await;
        if self.strikes("rate limit", 40) {
            return Err(rate_limit(&mut self.facts(), request));
        }

        let id = self.request(|facts| Ok(new_order(facts, request))).await?;
        Ok(Box::new(SimulatedOrder::new(self, id)))
    }

    async fn resume(&self, order: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        let mut order = SimulatedOrder::new(self, order.url.parse().unwrap());
        order.refresh().await?;
        Ok(Box::new(order))
    }

    async fn renewal_info(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        self.request(|facts| Ok(renewal_window(facts, ari_id)))
            .await
    }

    async fn is_in_crl(&self, _: &Chain) -> Result<bool, IssuerError> {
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

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
    }
}

impl World {
    /// One request: it may be refused, or take effect and lose its answer.
    async fn request<T>(
        &self,
        effect: impl FnOnce(&mut Facts) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        self.latency().await;
        self.may_hang("slow CA", 40, Duration::from_secs(90)).await;
        let result = receive(&mut self.facts(), effect);
        self.latency().await;

        let kind = [IssuerErrorKind::Lost, IssuerErrorKind::TimedOut][self.facts().rng.usize(..2)];
        if self.strikes("lost answer", 12) {
            return Err(IssuerError::new(kind, "no answer"));
        }
        result
    }
}

fn receive<T>(
    facts: &mut Facts,
    effect: impl FnOnce(&mut Facts) -> Result<T, IssuerError>,
) -> Result<T, IssuerError> {
    if facts.strikes("outage", 150) {
        // Long enough to cost a certificate now and then.
        facts.ca.down_until = facts.now() + (facts.lifetime / 3).mul_f64(facts.rng.f64());
    }
    if facts.strikes("CA forgets", 1000) {
        facts.ca.orders.clear();
        facts.ca.unclaimed.clear();
    }

    if facts.now() < facts.ca.down_until {
        return Err(IssuerError::new(
            IssuerErrorKind::Unreachable,
            "connection refused",
        ));
    }
    effect(facts)
}

fn rate_limit(facts: &mut Facts, request: &Request) -> IssuerError {
    let until = facts.now() + HOUR;
    facts.ca.limited_until.insert(limit_key(request), until);

    let kind = IssuerErrorKind::RateLimited {
        scope: RateLimitScope::Request,
        retry_after: Some(HOUR),
    };
    IssuerError::new(kind, "too many certificates")
}

fn limit_key(request: &Request) -> String {
    format!("{:?}", request.name_set())
}

/// Returns the order's ID.
fn new_order(facts: &mut Facts, request: &Request) -> u64 {
    let limited_until = facts.ca.limited_until.get(&limit_key(request));
    let is_allowed = limited_until.is_none_or(|until| *until <= facts.now());
    facts.require(is_allowed, || {
        format!("{} did not obey a Retry-After", label(&request.names))
    });

    facts.ca.placed += 1;
    let id = facts.ca.placed;
    facts.ca.orders.insert(id, PlacedOrder::new(request));
    facts.ca.orders.retain(|older, _| older + ORDERS_KEPT > id);
    id
}

fn renewal_window(facts: &mut Facts, ari_id: &str) -> Option<AriResponse> {
    let not_before = *facts.ca.starts.get(ari_id)?;
    let is_absurd = facts.strikes("absurd window", 30);
    let is_past = facts.strikes("window in the past", 1500);

    let at = |share: f64| not_before + facts.lifetime.mul_f64(share);
    let window = if is_absurd {
        at(0.9)..at(0.1)
    } else if is_past {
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

/// The client's view of an order.
struct SimulatedOrder {
    world: World,
    id: u64,
    status: OrderStatus,
}

impl SimulatedOrder {
    fn new(world: &World, id: u64) -> Self {
        Self {
            world: world.clone(),
            id,
            status: OrderStatus::Pending,
        }
    }

    async fn request<T>(
        &self,
        effect: impl FnOnce(&mut Facts, &mut PlacedOrder) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        let on_order = |facts: &mut Facts| {
            let Some(mut order) = facts.ca.orders.remove(&self.id) else {
                return Err(IssuerError::new(IssuerErrorKind::NotFound, "no such order"));
            };
            let result = effect(facts, &mut order);
            facts.ca.orders.insert(self.id, order);
            result
        };
        self.world.request(on_order).await
    }
}

#[async_trait]
impl Order for SimulatedOrder {
    fn url(&self) -> String {
        self.id.to_string()
    }

    fn account(&self) -> String {
        "account".into()
    }

    fn links(&self) -> Links {
        Links::default()
    }

    fn state(&self) -> OrderState {
        OrderState {
            status: self.status,
            error: None,
            retry_after: None,
        }
    }

    fn problem_type(&self) -> Option<String> {
        None
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        self.status = self
            .request(|facts, order| Ok(order.status(facts.now())))
            .await?;
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        let url = self.url();
        self.request(|_, order| Ok(authorizations(&url, order)))
            .await
    }

    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        for &(index, _) in challenges {
            let token = token(&self.url(), index);
            self.request(|facts, order| {
                order.authorizations[index] = validate(facts, &token);
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn deactivate(&mut self, index: usize) -> Result<(), IssuerError> {
        self.request(|_, order| {
            order.authorizations[index] = AuthorizationStatus::Unusable;
            Ok(())
        })
        .await
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let id = self.id;
        let finalize = |facts: &mut Facts, order: &mut PlacedOrder| {
            if order.status(facts.now()) != OrderStatus::Ready {
                let kind = IssuerErrorKind::OrderNotReady;
                return Err(IssuerError::new(kind, "the order is not ready"));
            }
            order.certificate = Some(issue(facts, id, &order.request, csr));
            Ok(order.status(facts.now()))
        };
        self.status = self.request(finalize).await?;
        Ok(())
    }

    async fn download(&mut self, _: Option<&str>) -> Result<Chain, IssuerError> {
        self.request(|facts, order| {
            let chain = &order.certificate.as_ref().unwrap().chain;
            if facts.strikes("wrong chain", 30) {
                return Ok(Chain::from_certificates(vec![chain.leaf().clone(); 2]).unwrap());
            }
            Ok(chain.clone())
        })
        .await
    }
}

/// The token of an authorization's one challenge. It is its own key authorization.
pub(super) fn token(order_url: &str, index: usize) -> String {
    format!("{order_url}-{index}")
}

fn authorizations(url: &str, order: &PlacedOrder) -> Vec<Authorization> {
    let authorization = |index: usize| Authorization {
        name: order.request.names[index].clone(),
        status: order.authorizations[index].clone(),
        challenges: vec![Challenge {
            kind: ChallengeKind::Dns01,
            token: token(url, index),
            key_authorization: token(url, index),
            started: false,
        }],
    };
    (0..order.authorizations.len()).map(authorization).collect()
}

fn validate(facts: &mut Facts, token: &String) -> AuthorizationStatus {
    let is_published = facts.services.zone.contains(token);
    facts.require(is_published, || {
        "the CA was told to validate before the response was published".into()
    });

    if facts.strikes("failed validation", 25) {
        AuthorizationStatus::Failed("SERVFAIL".into())
    } else {
        AuthorizationStatus::Valid
    }
}

/// Signs the certificate of an order, and fails the simulation if it is one too many.
fn issue(facts: &mut Facts, order: u64, request: &Request, csr: &[u8]) -> SignedCertificate {
    let is_wrong = facts.strikes("wrong certificate", 60);
    let csr = if is_wrong {
        Key::generate(KeyType::EcdsaP256)
            .unwrap()
            .csr(request)
            .unwrap()
    } else {
        csr.to_vec()
    };
    let pem = facts
        .ca
        .root
        .sign(&csr, request, facts.now(), facts.lifetime)
        .unwrap();
    let chain = Chain::from_pem(pem.as_bytes()).unwrap();
    let leaf = chain.leaf();

    let name = label(&request.names);
    let is_second = facts.ca.is_second(&name, leaf, facts.now());
    facts.require(!is_second, || {
        format!("{name} was issued twice for one revision")
    });

    let is_slow = facts.strikes("slow issuance", 10);
    let is_stuck = facts.strikes("processing for ever", 200);
    if is_wrong || is_stuck {
        facts.ca.wrong.push(leaf.fingerprint);
    } else {
        facts.ca.unclaimed.insert(
            name,
            Unclaimed {
                order,
                leaf: leaf.clone(),
                is_slow,
            },
        );
    }
    facts
        .ca
        .starts
        .insert(leaf.ari_id.clone().unwrap(), leaf.not_before);
    facts.count("issuance");

    let delay = if is_stuck {
        FOR_EVER
    } else if is_slow {
        HOUR.mul_f64(facts.rng.f64())
    } else {
        Duration::ZERO
    };
    SignedCertificate {
        chain,
        ready_at: facts.now() + delay,
    }
}
