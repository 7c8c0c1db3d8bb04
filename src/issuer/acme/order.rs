//! One order at an ACME CA.

use std::sync::Arc;

use async_trait::async_trait;
use instant_acme::{AuthorizationHandle, AuthorizationState, Authorizations, ChallengeStatus, ChallengeType};

use super::Acme;
use super::account::{Diagnosis, Session};
use super::failure::{Failure, explain};
use super::transport::{Exchange, observed};
use crate::issuer::Order;
use crate::model::order::{Authorization, AuthorizationStatus, Challenge, Fault, OrderState, OrderStatus, Scope};
use crate::model::{ChallengeKind, Identifier, text};
use crate::pki::Chain;

/// Ten times what any public CA puts in one certificate.
const AUTHORIZATION_LIMIT: usize = 1000;
fn kinds() -> [(ChallengeKind, ChallengeType); 4] {
    [
        (ChallengeKind::Http01, ChallengeType::Http01),
        (ChallengeKind::Dns01, ChallengeType::Dns01),
        (ChallengeKind::TlsAlpn01, ChallengeType::TlsAlpn01),
        (ChallengeKind::DnsPersist01, ChallengeType::Unknown("dns-persist-01".into())),
    ]
}

pub struct AcmeOrder {
    acme: Arc<Acme>,
    session: Arc<Session>,
    order: instant_acme::Order,
    state: OrderState,
    problem_type: Option<String>,
    links: crate::model::order::Links,
}

impl AcmeOrder {
    pub fn new(acme: Arc<Acme>, session: Arc<Session>, mut order: instant_acme::Order, seen: &Exchange) -> Self {
        let state = state_of(order.state(), seen);
        let authorizations =
            order.state().authorizations.iter().take(AUTHORIZATION_LIMIT).map(|it| it.url.clone()).collect();
        let links = crate::model::order::Links { finalize: order.state().finalize.clone(), authorizations };
        Self { acme, session, order, state, problem_type: None, links }
    }

    async fn checked<T>(&mut self, result: Result<T, Failure>) -> Result<T, Fault> {
        let failure = match result {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        let diagnosis = self.acme.diagnose(&self.session, &failure).await;
        if let Diagnosis::KeyChanged(session) = &diagnosis {
            let reopened = observed!(order: self.links(), None, session.account.order(self.url()).await);
            let (order, seen) = reopened.map_err(|failure| failure.fault(Scope::Request))?;
            *self = Self::new(self.acme.clone(), session.clone(), order, &seen);
        }
        Err(diagnosis.fault(&failure))
    }

    /// The chain whose top issuer has exactly that name, or else the first whose name holds the text in any case.
    /// An alternate that cannot be downloaded is no reason to go without a certificate.
    async fn choose_chain(&mut self, default: Chain, alternates: &[String], preferred: &str) -> Chain {
        let mut others = Vec::new();
        for url in alternates {
            let Ok(response) = self.acme.transport.post(url, &self.session.signer(), None).await else { continue };
            match Chain::from_pem(response.body()).ok().filter(|chain| chain.leaf() == default.leaf()) {
                Some(chain) if is_topped_by(&chain, preferred) => return chain,
                other => others.extend(other),
            }
        }
        let part = preferred.to_lowercase();
        let is_near = |chain: &Chain| chain.top_issuer().is_some_and(|top| top.to_lowercase().contains(&part));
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

    async fn refresh(&mut self) -> Result<(), Fault> {
        let result = observed!(order: self.links(), None, self.order.refresh().await.map(drop));
        let ((), seen) = self.checked(result).await?;
        self.state = state_of(self.order.state(), &seen);
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, Fault> {
        let thumbprint = self.session.account.key_thumbprint().to_owned();
        let mut authorizations = Vec::new();
        for index in 0..self.order.state().authorizations.len().min(AUTHORIZATION_LIMIT) {
            let problem =
                |state: &AuthorizationState| state.challenges.iter().find_map(|it| it.error.as_ref()?.r#type.clone());
            let result = observed!(
                authorization: nth(&mut self.order.authorizations(), index).await.map(|it| (convert(&it, &thumbprint), problem(&it)))
            );
            if let Ok(((_, Some(problem)), _)) = &result {
                self.problem_type.get_or_insert(problem.clone());
            }
            authorizations.push(self.checked(result.and_then(|((authorization, _), _)| authorization)).await?);
        }
        Ok(authorizations)
    }

    fn problem_type(&self) -> Option<String> {
        self.problem_type.clone()
    }

    async fn validate(&mut self, authorization: usize, kind: ChallengeKind) -> Result<(), Fault> {
        let result = observed!(authorization: set_ready(&mut self.order.authorizations(), authorization, kind).await);
        let ((), seen) = self.checked(result).await?;
        self.state.retry_after = seen.retry_after;
        Ok(())
    }

    async fn deactivate(&mut self, authorization: usize) -> Result<(), Fault> {
        let result = observed!(authorization: match nth(&mut self.order.authorizations(), authorization).await {
            Ok(mut handle) => handle.deactivate().await.map(drop),
            Err(error) => Err(error),
        });
        self.checked(result).await.map(drop)
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), Fault> {
        let result = observed!(finalize: self.links(), self.order.finalize_csr(csr).await);
        self.problem_type = result.as_ref().err().and_then(Failure::problem_type);
        let ((), seen) = self.checked(result).await?;
        self.state = state_of(self.order.state(), &seen);
        Ok(())
    }

    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, Fault> {
        let result = observed!(self.order.certificate().await).and_then(|(pem, seen)| {
            let chain = Chain::from_pem(pem.unwrap_or_default().as_bytes());
            Ok((chain.map_err(|reason| Failure::Malformed(format!("its certificate cannot be read: {reason}")))?, seen))
        });
        let (chain, seen) = self.checked(result).await?;
        match preferred.filter(|preferred| !is_topped_by(&chain, preferred)) {
            Some(preferred) => Ok(self.choose_chain(chain, &seen.alternates, preferred).await),
            None => Ok(chain),
        }
    }
}

/// Those before it are already fetched, so this makes one request at most.
async fn nth<'a>(
    all: &'a mut Authorizations<'_>,
    index: usize,
) -> Result<AuthorizationHandle<'a>, instant_acme::Error> {
    for _ in 0..index {
        all.next().await.transpose()?;
    }
    all.next().await.unwrap_or(Err("the order has lost an authorization".into()))
}

async fn set_ready(all: &mut Authorizations<'_>, index: usize, kind: ChallengeKind) -> Result<(), instant_acme::Error> {
    let mut authorization = nth(all, index).await?;
    let wanted = kinds().into_iter().find(|(ours, _)| *ours == kind).map(|(_, theirs)| theirs);
    let mut challenge =
        wanted.and_then(|wanted| authorization.challenge(wanted)).ok_or("the challenge is not offered")?;
    match challenge.set_ready().await {
        // A CA that validates before it answers reports a failure here; the order's state tells it again.
        Err(instant_acme::Error::Api(_)) => Ok(()),
        result => result,
    }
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
    OrderState { status, error: state.error.as_ref().map(explain), retry_after: seen.retry_after }
}

fn convert(state: &AuthorizationState, thumbprint: &str) -> Result<Authorization, Failure> {
    let sent = state.identifier().to_string();
    let invalid = |_| Failure::Malformed(format!("it sent an invalid name: \"{}\"", text::one_line(&sent, 300)));
    let name: Identifier = sent.parse().map_err(invalid)?;
    let error = state.challenges.iter().find_map(|challenge| challenge.error.as_ref()).map(explain);
    let status = match (state.status, error) {
        (instant_acme::AuthorizationStatus::Valid, _) => AuthorizationStatus::Valid,
        (instant_acme::AuthorizationStatus::Invalid, error) => {
            AuthorizationStatus::Failed(error.unwrap_or("the CA gave no reason".into()))
        }
        (instant_acme::AuthorizationStatus::Pending, error) => AuthorizationStatus::Pending { error },
        _ => AuthorizationStatus::Unusable,
    };
    let challenges = state.challenges.iter().filter_map(|challenge| {
        Some(Challenge {
            kind: kinds().iter().find(|(_, theirs)| *theirs == challenge.r#type)?.0,
            token: challenge.token.clone(),
            key_authorization: format!("{}.{thumbprint}", challenge.token),
            started: challenge.status != ChallengeStatus::Pending,
        })
    });
    Ok(Authorization { name, status, challenges: challenges.collect() })
}

fn is_topped_by(chain: &Chain, issuer: &str) -> bool {
    chain.top_issuer().is_some_and(|top| top == issuer)
}
