//! One order at an ACME CA.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::account::{Diagnosis, Session};
use super::authorizations::{Asker, Authorizations};
use super::failure::{AcmeError, explain};
use super::transport::{Exchange, observed};
use super::{Acme, authorizations};
use crate::issuer::Order;
use crate::model::ChallengeKind;
use crate::model::order::{Authorization, IssuerError, OrderState, OrderStatus, Scope};
use crate::pki::Chain;

/// Ten times what any public CA puts in one certificate.
const AUTHORIZATION_LIMIT: usize = 1000;

pub struct AcmeOrder {
    acme: Arc<Acme>,
    session: Arc<Session>,
    order: instant_acme::Order,
    state: OrderState,
    problem_type: Option<String>,
    links: crate::model::order::Links,
    authorizations: Authorizations,
    /// How long after the next challenge or CSR a poll is to follow it.
    early_pause: Option<Duration>,
    /// That poll's outcome, which the next `refresh` takes.
    early_poll: Option<Polled>,
}

type Polled = Result<(instant_acme::Order, Exchange), AcmeError>;

impl AcmeOrder {
    pub fn new(
        acme: Arc<Acme>,
        session: Arc<Session>,
        mut order: instant_acme::Order,
        seen: &Exchange,
    ) -> Self {
        let state = state_of(order.state(), seen);
        let authorizations = authorization_urls(&mut order).collect();
        let links = crate::model::order::Links {
            finalize: order.state().finalize.clone(),
            authorizations,
        };
        let authorizations = Authorizations::at(authorization_urls(&mut order));
        Self {
            acme,
            session,
            order,
            state,
            problem_type: None,
            links,
            authorizations,
            early_pause: None,
            early_poll: None,
        }
    }

    /// Takes in what the library has just read.
    fn update(&mut self, seen: &Exchange) {
        self.state = state_of(self.order.state(), seen);
        self.authorizations = Authorizations::at(authorization_urls(&mut self.order));
    }

    /// The early poll, if one is wanted and can be made. It starts when it is first awaited.
    fn poll_behind(&mut self) -> impl Future<Output = Option<Polled>> + use<> {
        let (transport, session) = (self.acme.transport.clone(), self.session.clone());
        let (pause, url, links) = (self.early_pause.take(), self.url(), self.links());
        self.early_poll = None;
        async move {
            tokio::time::sleep(pause?).await;
            let poll = async {
                observed!(order: links.clone(), None, session.account.order(url.clone()).await)
            };
            Box::pin(transport.aside(poll)).await
        }
    }

    async fn checked<T>(&mut self, result: Result<T, AcmeError>) -> Result<T, IssuerError> {
        let failure = match result {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        let diagnosis = self.acme.diagnose(&self.session, &failure).await;
        if let Diagnosis::KeyChanged(session) = &diagnosis {
            let reopened =
                observed!(order: self.links(), None, session.account.order(self.url()).await);
            let (order, seen) = reopened.map_err(|failure| failure.fault(Scope::Request))?;
            *self = Self::new(self.acme.clone(), session.clone(), order, &seen);
        }
        Err(diagnosis.fault(&failure))
    }

    /// The chain whose top issuer has exactly that name, or else the first whose name holds the text in any case.
    /// An alternate that cannot be downloaded is no reason to go without a certificate.
    async fn choose_chain(
        &mut self,
        default: Chain,
        alternates: &[String],
        preferred: &str,
    ) -> Chain {
        let mut others = Vec::new();
        for url in alternates {
            let Ok(response) = self
                .acme
                .transport
                .post(url, &self.session.signer(), None)
                .await
            else {
                continue;
            };
            match Chain::from_pem(response.body())
                .ok()
                .filter(|chain| chain.leaf() == default.leaf())
            {
                Some(chain) if is_topped_by(&chain, preferred) => return chain,
                other => others.extend(other),
            }
        }
        let part = preferred.to_lowercase();
        let is_near = |chain: &Chain| {
            chain
                .top_issuer()
                .is_some_and(|top| top.to_lowercase().contains(&part))
        };
        if is_near(&default) {
            return default;
        }
        others.into_iter().find(is_near).unwrap_or_else(|| {
            tracing::warn!("the CA offers no chain up to \"{preferred}\"; using its default chain");
            default
        })
    }
}

#[async_trait]
impl Order for AcmeOrder {
    fn url(&self) -> String {
        self.order.url().to_owned()
    }

    fn account(&self) -> String {
        self.session.url.clone()
    }

    fn links(&self) -> crate::model::order::Links {
        self.links.clone()
    }

    fn state(&self) -> OrderState {
        self.state.clone()
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        if let Some(polled) = self.early_poll.take() {
            let (mut order, seen) = self.checked(polled).await?;
            // It may have overtaken the request that it followed, so only progress is believed.
            if state_of(order.state(), &seen).status as u8 > self.state.status as u8 {
                self.order = order;
                self.update(&seen);
            }
            return Ok(());
        }
        let result = observed!(order: self.links(), None, self.order.refresh().await.map(drop));
        let ((), seen) = self.checked(result).await?;
        self.update(&seen);
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        let result = self
            .authorizations
            .all(Asker {
                transport: &self.acme.transport,
                session: &self.session,
            })
            .await;
        self.problem_type = self
            .problem_type
            .take()
            .or_else(|| self.authorizations.problem_type());
        self.checked(result).await
    }

    fn problem_type(&self) -> Option<String> {
        self.problem_type.clone()
    }

    async fn validate(
        &mut self,
        authorization: usize,
        kind: ChallengeKind,
    ) -> Result<(), IssuerError> {
        self.validate_all(&[(authorization, kind)]).await
    }

    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        if challenges.is_empty() {
            return Ok(());
        }
        let poll = self.poll_behind();
        let asker = Asker {
            transport: &self.acme.transport,
            session: &self.session,
        };
        let result = match self.authorizations.challenge_urls(asker, challenges).await {
            Ok(urls) => followed_by(authorizations::validate(asker, &urls), poll, |_| true).await,
            Err(failure) => Err(failure),
        };
        (self.state.retry_after, self.early_poll) = self.checked(result).await?;
        Ok(())
    }

    async fn deactivate(&mut self, authorization: usize) -> Result<(), IssuerError> {
        let asker = Asker {
            transport: &self.acme.transport,
            session: &self.session,
        };
        let result = self.authorizations.deactivate(asker, authorization).await;
        self.checked(result).await
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let poll = self.poll_behind();
        let request = async {
            let ((), seen) = observed!(finalize: self.links(), self.order.finalize_csr(csr).await)?;
            Ok((
                self.order.state().status == instant_acme::OrderStatus::Processing,
                seen,
            ))
        };
        let result = followed_by(request, poll, |(is_processing, _)| *is_processing).await;
        self.problem_type = result.as_ref().err().and_then(AcmeError::problem_type);
        let ((_, seen), polled) = self.checked(result).await?;
        self.update(&seen);
        self.early_poll = polled;
        Ok(())
    }

    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, IssuerError> {
        let result = observed!(self.order.certificate().await).and_then(|(pem, seen)| {
            let chain = Chain::from_pem(pem.unwrap_or_default().as_bytes());
            Ok((
                chain.map_err(|reason| {
                    AcmeError::Malformed(format!("its certificate cannot be read: {reason}"))
                })?,
                seen,
            ))
        });
        let (chain, seen) = self.checked(result).await?;
        match preferred.filter(|preferred| !is_topped_by(&chain, preferred)) {
            Some(preferred) => Ok(self.choose_chain(chain, &seen.alternates, preferred).await),
            None => Ok(chain),
        }
    }
}

/// Runs a request with its early poll beside it. The poll is dropped if the request's answer leaves no use for it.
async fn followed_by<T>(
    request: impl Future<Output = Result<T, AcmeError>>,
    poll: impl Future<Output = Option<Polled>>,
    needs_poll: impl Fn(&T) -> bool,
) -> Result<(T, Option<Polled>), AcmeError> {
    let (mut request, mut poll) = (pin!(request), pin!(poll));
    tokio::select! {
        biased;
        answer = &mut request => {
            let answer = answer?;
            let polled = if needs_poll(&answer) { poll.await } else { None };
            Ok((answer, polled))
        }
        polled = &mut poll => {
            let answer = request.await?;
            let polled = polled.filter(|_| needs_poll(&answer));
            Ok((answer, polled))
        }
    }
}

fn authorization_urls(order: &mut instant_acme::Order) -> impl Iterator<Item = String> {
    order
        .state()
        .authorizations
        .iter()
        .take(AUTHORIZATION_LIMIT)
        .map(|it| it.url.clone())
}

fn state_of(state: &instant_acme::OrderState, seen: &Exchange) -> OrderState {
    let status = match state.status {
        instant_acme::OrderStatus::Valid => OrderStatus::Valid,
        instant_acme::OrderStatus::Invalid => OrderStatus::Invalid,
        _ if seen.has_expired => OrderStatus::Expired,
        instant_acme::OrderStatus::Pending => OrderStatus::Pending,
        instant_acme::OrderStatus::Ready => OrderStatus::Ready,
        instant_acme::OrderStatus::Processing => OrderStatus::Processing,
    };
    OrderState {
        status,
        error: state.error.as_ref().map(explain),
        retry_after: seen.retry_after,
    }
}

fn is_topped_by(chain: &Chain, issuer: &str) -> bool {
    chain.top_issuer().is_some_and(|top| top == issuer)
}
