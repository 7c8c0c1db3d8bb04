//! An order at the simulated CA: its validations, and its certificate.

use std::time::Duration;

use async_trait::async_trait;

use super::audit::Issuance;
use super::authority::csr_for;
use super::state::{PlacedOrder, SignedCertificate};
use super::{CaClient, Directory};
use crate::checks::simulated::Route;
use crate::issuer::Order;
use crate::model::order::{
    Authorization, AuthorizationStatus, Challenge, IssuerError, IssuerErrorKind, Links, OrderState,
    OrderStatus,
};
use crate::model::{ChallengeKind, KeyType};
use crate::pki::{Chain, Key};
use crate::simulation::HOUR;
use crate::simulation::world::{Facts, site_of};

/// Longer than any simulation runs.
const FOR_EVER: Duration = HOUR.saturating_mul(1_000_000);
/// A certificate begins this long before it is issued.
const BACKDATING: Duration = Duration::from_secs(60);

const OFFERED: [ChallengeKind; 3] = [
    ChallengeKind::Dns01,
    ChallengeKind::Http01,
    ChallengeKind::TlsAlpn01,
];

/// The client's view of an order.
pub(super) struct SimulatedOrder {
    client: CaClient,
    id: u64,
    status: OrderStatus,
    problem_type: Option<&'static str>,
}

impl SimulatedOrder {
    pub fn new(client: &CaClient, id: u64) -> Self {
        Self {
            client: client.clone(),
            id,
            status: OrderStatus::Pending,
            problem_type: None,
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
        self.client.request(on_order).await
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
        let problem_type = self.problem_type?;
        Some(format!("urn:ietf:params:acme:error:{problem_type}"))
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        self.status = self
            .request(|facts, order| Ok(order.status(facts.now())))
            .await?;
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        let url = self.url();
        let (authorizations, problem_type) = self
            .request(|_, order| Ok((authorizations(&url, order), order.problem_type)))
            .await?;
        self.problem_type = problem_type;
        Ok(authorizations)
    }

    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        for &(index, kind) in challenges {
            let token = token(&self.url(), index);
            self.request(|facts, order| {
                facts.count(&format!("validation by {kind:?}"));
                validate(facts, order, index, &token);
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
            order.certificate = Some(issue(facts, id, order, csr));
            Ok(order.status(facts.now()))
        };
        self.status = self.request(finalize).await?;
        Ok(())
    }

    async fn download(&mut self, _: Option<&str>) -> Result<Chain, IssuerError> {
        self.request(|facts, order| {
            let chain = &order.certificate.as_ref().unwrap().chain;
            let wrong_issuer = if facts.strikes("wrong chain", 30) {
                chain.leaf()
            } else if facts.strikes("expired chain", 60) {
                &facts.ca.authority.expired_intermediate
            } else {
                return Ok(chain.clone());
            };
            Ok(Chain::from_certificates(vec![chain.leaf().clone(), wrong_issuer.clone()]).unwrap())
        })
        .await
    }
}

/// The token of an authorization's challenges. It is its own key authorization.
pub(in crate::simulation) fn token(order_url: &str, index: usize) -> String {
    format!("<{order_url}-{index}>")
}

fn authorizations(url: &str, order: &PlacedOrder) -> Vec<Authorization> {
    let challenge = |kind, index| Challenge {
        kind,
        token: token(url, index),
        key_authorization: token(url, index),
        started: false,
    };
    let authorization = |index: usize| Authorization {
        name: order.request.names[index].clone(),
        status: order.authorizations[index].clone(),
        challenges: OFFERED.map(|kind| challenge(kind, index)).into(),
    };
    (0..order.authorizations.len()).map(authorization).collect()
}

fn validate(facts: &mut Facts, order: &mut PlacedOrder, index: usize, token: &str) {
    facts.require(facts.internet.answers_with(token), || {
        "the CA was told to validate before the response was published".into()
    });

    let name = &order.request.names[index];
    let (problem_type, detail) = match facts.internet.route(name) {
        Route::Nowhere => ("dns", "NXDOMAIN"),
        Route::Elsewhere => ("unauthorized", "404"),
        Route::Here if facts.strikes("failed validation", 25) => ("dns", "SERVFAIL"),
        Route::Here => {
            order.authorizations[index] = AuthorizationStatus::Valid;
            return;
        }
    };
    order.authorizations[index] = AuthorizationStatus::Failed(detail.into());
    order.problem_type.get_or_insert(problem_type);
}

/// Signs the certificate of an order, and fails the simulation if it is one too many.
fn issue(facts: &mut Facts, id: u64, order: &PlacedOrder, csr: &[u8]) -> SignedCertificate {
    let names = &order.request.names;
    let now = facts.now();
    let life = now - BACKDATING..now + facts.lifetime;

    let is_wrong = facts.strikes("wrong certificate", 60);
    let csr = if is_wrong {
        csr_for(&Key::generate(KeyType::EcdsaP256).unwrap(), names)
    } else {
        csr.to_vec()
    };
    let chain = facts.ca.authority.sign(&csr, names, life);
    let leaf = chain.leaf();
    facts.ca.remember(leaf);

    let is_slow = facts.strikes("slow issuance", 10);
    let is_stuck = facts.strikes("processing for ever", 200);
    if order.directory == Directory::Staging {
        facts.ca.wrong.push(leaf.fingerprint);
    } else {
        let site = site_of(names);
        let issuance = Issuance {
            order: id,
            directory: order.directory,
            leaf: leaf.clone(),
            is_slow,
            is_on_disk: false,
        };
        let verdict = facts.ca.audit.enter(site, issuance, now);
        facts.require(verdict.is_ok(), || {
            format!("{site} {}", verdict.unwrap_err())
        });
        facts.count("issuance");

        if is_wrong || is_stuck {
            facts.ca.wrong.push(leaf.fingerprint);
            facts.ca.audit.excuse(site);
        }
    }

    let delay = if is_stuck {
        FOR_EVER
    } else if is_slow {
        HOUR.mul_f64(facts.rng.f64())
    } else {
        Duration::ZERO
    };
    SignedCertificate {
        chain,
        ready_at: now + delay,
    }
}
