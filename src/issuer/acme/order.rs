//! One order at an ACME CA.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{FutureExt, TryFutureExt};

use super::Acme;
use super::account::{Diagnosis, Session};
use super::authorizations::Authorizations;
use super::error::AcmeError;
use super::problem_document::ProblemDocument;
use super::transport::{LibraryAnswer, LibraryCall, Observed};
use crate::issuer::Order;
use crate::model::ChallengeKind;
use crate::model::order::{
    Authorization, IssuerError, IssuerErrorKind, Links, OrderState, OrderStatus, RateLimitScope,
};
use crate::pki::Chain;

/// Ten times what any public CA puts in one certificate.
const MAX_AUTHORIZATIONS: usize = 1000;

pub struct AcmeOrder {
    acme: Arc<Acme>,
    session: Arc<Session>,
    order: instant_acme::Order,
    state: OrderState,
    problem_type: Option<String>,
    /// The URLs of the first answer, which later answers may leave out.
    links: Links,
    authorizations: Authorizations,
}

impl AcmeOrder {
    pub fn new(
        acme: &Arc<Acme>,
        session: &Arc<Session>,
        answer: LibraryAnswer<instant_acme::Order>,
    ) -> Self {
        let mut order = answer.value;
        let sent = order.state();
        let links = Links {
            finalize: sent.finalize.clone(),
            authorizations: authorization_urls(sent),
        };

        Self {
            acme: acme.clone(),
            session: session.clone(),
            state: order_state(sent, &answer.observed),
            problem_type: None,
            authorizations: Authorizations::new(&acme.transport, session, authorization_urls(sent)),
            links,
            order,
        }
    }

    /// Reads an order that was placed earlier.
    pub async fn open(
        acme: &Arc<Acme>,
        session: &Arc<Session>,
        url: &str,
        links: &Links,
    ) -> Result<Self, AcmeError> {
        let call = LibraryCall::ReadOrder(links.clone());
        let answer = call.run(|| session.account.order(url.to_owned())).await?;
        Ok(Self::new(acme, session, answer))
    }

    /// Takes in what the library has just read. What was known of the authorizations is stale.
    fn update(&mut self, observed: &Observed) {
        let sent = self.order.state();
        self.state = order_state(sent, observed);
        self.authorizations = Authorizations::new(
            &self.acme.transport,
            &self.session,
            authorization_urls(sent),
        );
    }

    /// Finds out whether the account is to blame for an error. If the account has a new key, the
    /// order goes on with that, so that the caller can try again.
    async fn diagnosed<T>(&mut self, result: Result<T, AcmeError>) -> Result<T, IssuerError> {
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };

        let diagnosis = self.acme.diagnose(&self.session, &error).await;
        if let Diagnosis::KeyChanged(session) = &diagnosis {
            *self = Self::open(&self.acme, session, self.order.url(), &self.links)
                .await
                .map_err(|error| error.to_issuer_error(RateLimitScope::Request))?;
        }
        Err(diagnosis.explain(&error))
    }

    async fn download_default_chain(&mut self) -> Result<LibraryAnswer<Chain>, AcmeError> {
        let answer = LibraryCall::Other
            .run_on(&mut self.order, |order| order.certificate().boxed())
            .await?;

        let pem = answer.value.unwrap_or_default();
        let chain = Chain::from_pem(pem.as_bytes()).map_err(|error| {
            AcmeError::Malformed(format!("its certificate cannot be read: {error}"))
        })?;
        Ok(LibraryAnswer {
            value: chain,
            observed: answer.observed,
        })
    }

    /// The chain whose top issuer has exactly the preferred name, or else the first whose name
    /// holds that text in any case.
    async fn choose_chain(&self, default: Chain, alternates: &[String], preferred: &str) -> Chain {
        if default.top_issuer().as_deref() == Some(preferred) {
            return default;
        }

        let mut others = Vec::new();
        for url in alternates {
            // An alternate that cannot be downloaded is no reason to go without a certificate.
            if let Some(chain) = self.download_alternate(url).await
                && chain.leaf() == default.leaf()
            {
                if chain.top_issuer().as_deref() == Some(preferred) {
                    return chain;
                }
                others.push(chain);
            }
        }

        if top_issuer_contains(&default, preferred) {
            return default;
        }
        for chain in others {
            if top_issuer_contains(&chain, preferred) {
                return chain;
            }
        }

        tracing::warn!("the CA offers no chain up to \"{preferred}\"; using its default chain");
        default
    }

    async fn download_alternate(&self, url: &str) -> Option<Chain> {
        let signer = self.session.signer();
        let response = self.acme.transport.post(url, &signer, None).await.ok()?;
        Chain::from_pem(response.body()).ok()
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

    fn links(&self) -> Links {
        self.links.clone()
    }

    fn state(&self) -> OrderState {
        self.state.clone()
    }

    fn problem_type(&self) -> Option<String> {
        self.problem_type.clone()
    }

    async fn refresh(&mut self) -> Result<(), IssuerError> {
        let result = LibraryCall::ReadOrder(self.links())
            .run_on(&mut self.order, |order| {
                order.refresh().map_ok(drop).boxed()
            })
            .await;

        let answer = self.diagnosed(result).await?;
        self.update(&answer.observed);
        Ok(())
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, IssuerError> {
        let result = self.authorizations.all().await;
        if self.problem_type.is_none() {
            self.problem_type = self.authorizations.problem_type();
        }
        self.diagnosed(result).await
    }

    async fn validate_all(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<(), IssuerError> {
        if challenges.is_empty() {
            return Ok(());
        }

        let result = self.authorizations.validate(challenges).await;
        self.state.retry_after = self.diagnosed(result).await?;
        Ok(())
    }

    async fn deactivate(&mut self, authorization: usize) -> Result<(), IssuerError> {
        let result = self.authorizations.deactivate(authorization).await;
        self.diagnosed(result).await
    }

    async fn finalize(&mut self, csr: &[u8]) -> Result<(), IssuerError> {
        let result = LibraryCall::Finalize(self.links())
            .run_on(&mut self.order, |order| {
                let csr = csr.to_vec();
                async move { order.finalize_csr(&csr).await }.boxed()
            })
            .await;
        self.problem_type = result.as_ref().err().and_then(AcmeError::problem_type);

        let answer = self.diagnosed(result).await?;
        self.update(&answer.observed);
        Ok(())
    }

    async fn download(&mut self, preferred: Option<&str>) -> Result<Chain, IssuerError> {
        let result = self.download_default_chain().await;
        let answer = self.diagnosed(result).await?;

        let Some(preferred) = preferred else {
            return Ok(answer.value);
        };
        let alternates = &answer.observed.alternates;
        Ok(self.choose_chain(answer.value, alternates, preferred).await)
    }
}

fn authorization_urls(sent: &instant_acme::OrderState) -> Vec<String> {
    sent.authorizations
        .iter()
        .take(MAX_AUTHORIZATIONS)
        .map(|authorization| authorization.url.clone())
        .collect()
}

fn order_state(sent: &instant_acme::OrderState, observed: &Observed) -> OrderState {
    let status = match sent.status {
        instant_acme::OrderStatus::Valid => OrderStatus::Valid,
        instant_acme::OrderStatus::Invalid => OrderStatus::Invalid,
        _ if observed.has_expired => OrderStatus::Expired,
        instant_acme::OrderStatus::Pending => OrderStatus::Pending,
        instant_acme::OrderStatus::Ready => OrderStatus::Ready,
        instant_acme::OrderStatus::Processing => OrderStatus::Processing,
    };
    let problem = sent.error.as_ref().map(ProblemDocument::from);

    OrderState {
        status,
        error: problem.map(|problem| {
            IssuerError::new(IssuerErrorKind::Refused, problem.to_string()).blaming(problem.blame())
        }),
        retry_after: observed.retry_after,
    }
}

fn top_issuer_contains(chain: &Chain, text: &str) -> bool {
    chain
        .top_issuer()
        .is_some_and(|name| name.to_lowercase().contains(&text.to_lowercase()))
}
