//! A CA with RFC 8555's states, that misbehaves. It is the one to notice a second certificate for one revision.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::ca_state::{Placed, Unclaimed};
use super::world::{Facts, Stuck, World, label};
use crate::config;
use crate::issuer::{Issuer, Issuers, Order};
use crate::model::order::*;
use crate::model::{ChallengeKind, KeyType, OrderRef, Request, Timestamp};
use crate::pki::{Chain, Key};

const HOUR: Duration = Duration::from_secs(3600);

impl World {
    /// One request: it may be refused, or take effect and lose its answer.
    async fn request<T>(
        &self,
        effect: impl FnOnce(&mut Facts) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        self.latency().await;
        self.may_hang("slow CA", 40, Duration::from_secs(90)).await;
        let result = {
            let mut facts = self.facts();
            if facts.strikes("outage", 150) {
                // Long enough to cost a certificate now and then.
                facts.ca.down_until = facts.now() + (facts.lifetime / 3).mul_f64(facts.rng.f64());
            }
            if facts.strikes("CA forgets", 1000) {
                facts.ca.orders.clear();
                facts.ca.unclaimed.clear();
            }
            match facts.now() < facts.ca.down_until {
                true => Err(IssuerError::new(
                    IssuerErrorKind::Unreachable,
                    "connection refused",
                )),
                false => effect(&mut facts),
            }
        };
        self.latency().await;
        let kind = [IssuerErrorKind::Lost, IssuerErrorKind::TimedOut][self.facts().rng.usize(..2)];
        if self.strikes("lost answer", 12) {
            Err(IssuerError::new(kind, "no answer"))
        } else {
            result
        }
    }
}

impl Issuers for World {
    fn issuer(&self, _: &config::Issuer) -> Arc<dyn Issuer> {
        Arc::new(self.clone())
    }
}

#[async_trait]
impl Issuer for World {
    async fn prepare(&self) -> Result<(), IssuerError> {
        Ok(())
    }

    async fn place(
        &self,
        request: &Request,
        _: Option<&str>,
    ) -> Result<Box<dyn Order>, IssuerError> {
        let name = label(&request.names);
        self.while_stuck(Stuck::Order, &name).await;
        if self.strikes("rate limit", 40) {
            let kind = IssuerErrorKind::RateLimited {
                scope: Scope::Request,
                retry_after: Some(HOUR),
            };
            let mut facts = self.facts();
            let until = facts.now() + HOUR;
            facts
                .ca
                .limited_until
                .insert(format!("{:?}", request.name_set()), until);
            return Err(IssuerError::new(kind, "too many certificates"));
        }
        let place = |facts: &mut Facts| {
            let limited_until = facts
                .ca
                .limited_until
                .get(&format!("{:?}", request.name_set()));
            let is_allowed = limited_until.is_none_or(|until| *until <= facts.now());
            facts.require(is_allowed, || format!("{name} did not obey a Retry-After"));
            facts.ca.placed += 1;
            let authorizations =
                vec![AuthorizationStatus::Pending { error: None }; request.names.len()];
            facts.ca.orders.insert(
                facts.ca.placed,
                Placed {
                    request: request.clone(),
                    authorizations,
                    issued: None,
                },
            );
            facts.ca.orders.retain(|id, _| id + 1000 > facts.ca.placed);
            Ok(facts.ca.placed)
        };
        let id = self.request(place).await?;
        Ok(Box::new(Handle {
            world: self.clone(),
            id,
            status: OrderStatus::Pending,
        }))
    }

    async fn resume(&self, order: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        let mut handle = Handle {
            world: self.clone(),
            id: order.url.parse().unwrap(),
            status: OrderStatus::Pending,
        };
        handle.refresh().await?;
        Ok(Box::new(handle))
    }

    async fn suggestion(&self, ari_id: &str) -> Result<Option<AriResponse>, IssuerError> {
        self.request(|facts| {
            let Some(start) = facts.ca.starts.get(ari_id).copied() else {
                return Ok(None);
            };
            let at = |share: f64| start + facts.lifetime.mul_f64(share);
            let (usual, inverted, past) = (
                (at(0.5), at(0.52)),
                (at(0.9), at(0.1)),
                (start - HOUR * 2, start - HOUR),
            );
            let (start, end) = match (
                facts.strikes("absurd window", 30),
                facts.strikes("window in the past", 1500),
            ) {
                (true, _) => inverted,
                (_, true) => past,
                _ => usual,
            };
            Ok(Some(AriResponse {
                start,
                end,
                explanation_url: None,
                retry_after: Some(24 * HOUR),
            }))
        })
        .await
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

struct Handle {
    world: World,
    id: u64,
    status: OrderStatus,
}

impl Handle {
    async fn ask<T>(
        &self,
        effect: impl FnOnce(&mut Facts, &mut Placed) -> Result<T, IssuerError>,
    ) -> Result<T, IssuerError> {
        let request = |facts: &mut Facts| {
            let mut order = facts
                .ca
                .orders
                .remove(&self.id)
                .ok_or(IssuerError::new(IssuerErrorKind::NotFound, "no such order"))?;
            let result = effect(facts, &mut order);
            facts.ca.orders.insert(self.id, order);
            result
        };
        self.world.request(request).await
    }
}

impl Placed {
    fn status(&self, now: Timestamp) -> OrderStatus {
        let any = |is: fn(&AuthorizationStatus) -> bool| self.authorizations.iter().any(is);
        match &self.issued {
            Some((ready, _)) if *ready <= now => OrderStatus::Valid,
            Some(_) => OrderStatus::Processing,
            None if any(|it| {
                matches!(
                    it,
                    AuthorizationStatus::Failed(_) | AuthorizationStatus::Unusable
                )
            }) =>
            {
                OrderStatus::Invalid
            }
            None if any(|it| *it != AuthorizationStatus::Valid) => OrderStatus::Pending,
            None => OrderStatus::Ready,
        }
    }
}

#[async_trait]
impl Order for Handle {
    fn url(&self) -> String {
        self.id.to_string()
    }

    fn account(&self) -> String {
        "account".into()
    }

    fn state(&self) -> OrderState {
        OrderState {
            status: self.status,
            error: None,
            retry_after: None,
        }
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        self.status = self
            .ask(|facts, order| Ok(order.status(facts.now())))
            .await?;
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        let id = self.id;
        self.ask(|_, order| {
            let authorizations = (0..)
                .zip(&order.request.names)
                .zip(&order.authorizations)
                .map(|((index, name), status)| {
                    let token = format!("{id}-{index}");
                    let challenge = Challenge {
                        kind: ChallengeKind::Dns01,
                        key_authorization: token.clone(),
                        token,
                        started: false,
                    };
                    Authorization {
                        name: name.clone(),
                        status: status.clone(),
                        challenges: vec![challenge],
                    }
                });
            Ok(authorizations.collect())
        })
        .await
    }

    async fn validate(&mut self, index: usize, _: ChallengeKind) -> Result<(), IssuerError> {
        let token = format!("{}-{index}", self.id);
        self.ask(|facts, order| {
            let is_published = facts.services.zone.contains(&token);
            facts.require(is_published, || {
                "the CA was told to validate before the answer was published".into()
            });
            let has_failed = facts.strikes("failed validation", 25);
            order.authorizations[index] = if has_failed {
                AuthorizationStatus::Failed("SERVFAIL".into())
            } else {
                AuthorizationStatus::Valid
            };
            Ok(())
        })
        .await
    }

    async fn deactivate(&mut self, index: usize) -> Result<(), IssuerError> {
        self.ask(|_, order| {
            order.authorizations[index] = AuthorizationStatus::Unusable;
            Ok(())
        })
        .await
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let id = self.id;
        let finalize = |facts: &mut Facts, order: &mut Placed| {
            if order.status(facts.now()) != OrderStatus::Ready {
                return Err(IssuerError::new(
                    IssuerErrorKind::OrderNotReady,
                    "the order is not ready",
                ));
            }
            let is_wrong = facts.strikes("wrong certificate", 60);
            let csr = if is_wrong {
                Key::generate(KeyType::EcdsaP256)
                    .unwrap()
                    .csr(&order.request)
                    .unwrap()
            } else {
                csr.to_vec()
            };
            let pem = facts
                .ca
                .root
                .sign(&csr, &order.request, facts.now(), facts.lifetime)
                .unwrap();
            let chain = Chain::from_pem(pem.as_bytes()).unwrap();
            let (name, leaf) = (label(&order.request.names), chain.leaf());

            let is_second = facts.ca.is_second(&name, leaf, facts.now());
            facts.require(!is_second, || {
                format!("{name} was issued twice for one revision")
            });
            let (is_slow, is_stuck) = (
                facts.strikes("slow issuance", 10),
                facts.strikes("processing for ever", 200),
            );
            match is_wrong || is_stuck {
                true => facts.ca.wrong.push(leaf.fingerprint),
                false => drop(facts.ca.unclaimed.insert(
                    name,
                    Unclaimed {
                        order: id,
                        leaf: leaf.clone(),
                        is_slow,
                    },
                )),
            }
            facts
                .ca
                .starts
                .insert(leaf.ari_id.clone().unwrap(), leaf.not_before);
            facts.count("issuance");
            let delay = match (is_stuck, is_slow) {
                (true, _) => 1_000_000 * HOUR,
                (_, true) => HOUR.mul_f64(facts.rng.f64()),
                _ => Duration::ZERO,
            };
            order.issued = Some((facts.now() + delay, chain));
            Ok(order.status(facts.now()))
        };
        self.status = self.ask(finalize).await?;
        Ok(())
    }

    async fn download(&mut self, _: Option<&str>) -> Result<Chain, IssuerError> {
        self.ask(|facts, order| {
            let chain = order.issued.clone().unwrap().1;
            let misordered = Chain::from_certificates(vec![chain.leaf().clone(); 2]).unwrap();
            Ok(if facts.strikes("wrong chain", 30) {
                misordered
            } else {
                chain
            })
        })
        .await
    }
}
