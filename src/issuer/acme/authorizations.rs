//! An order's authorizations and their challenges, which are asked for side by side.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use instant_acme::{
    AuthorizationState, AuthorizationStatus as SentStatus, ChallengeStatus, ChallengeType,
};
use serde_json::{Map, Value, json};

use super::account::Session;
use super::error::{AcmeError, parse_json};
use super::lenient;
use super::problem_document::ProblemDocument;
use super::transport::{Transport, headers};
use crate::model::order::{Authorization, AuthorizationStatus, Challenge};
use crate::model::text::one_line;
use crate::model::{ChallengeKind, Identifier};

pub struct Authorizations {
    transport: Arc<Transport>,
    session: Arc<Session>,
    urls: Vec<String>,
    /// What the CA has said about each of `urls` since the order was last read.
    states: Vec<Option<AuthorizationState>>,
}

impl Authorizations {
    pub fn new(transport: &Arc<Transport>, session: &Arc<Session>, urls: Vec<String>) -> Self {
        Self {
            transport: transport.clone(),
            session: session.clone(),
            states: urls.iter().map(|_| None).collect(),
            urls,
        }
    }

    pub async fn all(&mut self) -> Result<Vec<Authorization>, AcmeError> {
        self.fetch_unknown((0..self.urls.len()).collect()).await?;

        let thumbprint = self.session.account.key_thumbprint();
        self.known()
            .map(|state| to_authorization(state, thumbprint))
            .collect()
    }

    /// The ACME error type of the first failed challenge.
    pub fn problem_type(&self) -> Option<String> {
        self.known()
            .flat_map(|state| &state.challenges)
            .find_map(|challenge| challenge.error.as_ref()?.r#type.clone())
    }

    /// Tells the CA to validate a challenge of each authorization that is listed by its index.
    /// Returns the CA's longest `Retry-After`.
    pub async fn validate(
        &mut self,
        challenges: &[(usize, ChallengeKind)],
    ) -> Result<Option<Duration>, AcmeError> {
        let indices = challenges.iter().map(|(index, _)| *index).collect();
        self.fetch_unknown(indices).await?;

        let mut requests = Vec::new();
        for &(index, kind) in challenges {
            let url = self
                .challenge_url(index, kind)
                .ok_or_else(|| AcmeError::Malformed("the challenge is not offered".into()))?;
            requests.push(start_challenge(&self.transport, &self.session, url));
        }

        let mut longest = None;
        side_by_side(&self.transport, requests, |retry_after| {
            longest = longest.max(retry_after);
        })
        .await?;
        Ok(longest)
    }

    /// RFC 8555, section 7.5.2.
    pub async fn deactivate(&mut self, index: usize) -> Result<(), AcmeError> {
        let url = self.urls.get(index).ok_or_else(lost_authorization)?;
        let signer = self.session.signer();
        let payload = json!({ "status": "deactivated" });
        let response = self.transport.post(url, &signer, Some(&payload)).await?;

        let state = self.states[index].insert(parse_state(response.body())?);
        if state.status != SentStatus::Deactivated {
            let reason = "it did not deactivate the authorization";
            return Err(AcmeError::Malformed(reason.into()));
        }
        Ok(())
    }

    async fn fetch_unknown(&mut self, indices: Vec<usize>) -> Result<(), AcmeError> {
        let transport = &self.transport;
        let signer = &self.session.signer();

        let mut requests = Vec::new();
        for index in indices {
            let url = self.urls.get(index).ok_or_else(lost_authorization)?;
            if self.states[index].is_none() {
                requests.push(async move {
                    let response = transport.post(url, signer, None).await?;
                    Ok((index, parse_state(response.body())?))
                });
            }
        }

        side_by_side(transport, requests, |(index, state)| {
            self.states[index] = Some(state);
        })
        .await
    }

    fn known(&self) -> impl Iterator<Item = &AuthorizationState> {
        self.states.iter().flatten()
    }

    fn challenge_url(&self, index: usize, kind: ChallengeKind) -> Option<&str> {
        let state = self.states.get(index)?.as_ref()?;
        let challenge = state
            .challenges
            .iter()
            .find(|challenge| challenge_kind(&challenge.r#type) == Some(kind))?;
        Some(&challenge.url)
    }
}

/// Returns the answer's `Retry-After`. A CA that validates before it answers may report a failure
/// in the answer's body. That is ignored, since the order's state tells it again.
async fn start_challenge(
    transport: &Transport,
    session: &Session,
    url: &str,
) -> Result<Option<Duration>, AcmeError> {
    let signer = session.signer();
    let response = transport.post(url, &signer, Some(&json!({}))).await?;

    parse_json::<Map<String, Value>>(response.body())?;
    Ok(headers::retry_after(response.headers()))
}

/// Makes as many requests at once as the transport allows, and stops at the first failure.
async fn side_by_side<T>(
    transport: &Transport,
    requests: Vec<impl Future<Output = Result<T, AcmeError>>>,
    mut on_answer: impl FnMut(T),
) -> Result<(), AcmeError> {
    let batch = transport.reserve_batch(requests.len());
    let mut answers = stream::iter(requests).buffer_unordered(batch.width());

    while let Some(answer) = answers.next().await {
        on_answer(answer?);
    }
    Ok(())
}

fn parse_state(body: &[u8]) -> Result<AuthorizationState, AcmeError> {
    let json = lenient::authorization(&parse_json(body)?);
    serde_json::from_value(json).map_err(|_| AcmeError::unreadable(body))
}

fn lost_authorization() -> AcmeError {
    AcmeError::Malformed("the order has lost an authorization".into())
}

fn to_authorization(
    state: &AuthorizationState,
    thumbprint: &str,
) -> Result<Authorization, AcmeError> {
    let sent_name = state.identifier().to_string();
    let Ok(name) = sent_name.parse::<Identifier>() else {
        let shown = one_line(&sent_name, 300);
        let reason = format!("it sent an invalid name: \"{shown}\"");
        return Err(AcmeError::Malformed(reason));
    };

    let mut challenges = Vec::new();
    for sent in &state.challenges {
        if let Some(kind) = challenge_kind(&sent.r#type) {
            challenges.push(Challenge {
                kind,
                token: sent.token.clone(),
                key_authorization: format!("{}.{thumbprint}", sent.token),
                started: sent.status != ChallengeStatus::Pending,
            });
        }
    }

    Ok(Authorization {
        name,
        status: authorization_status(state),
        challenges,
    })
}

fn authorization_status(state: &AuthorizationState) -> AuthorizationStatus {
    let error = state
        .challenges
        .iter()
        .find_map(|challenge| challenge.error.as_ref())
        .map(|problem| ProblemDocument::from(problem).to_string());

    match state.status {
        SentStatus::Valid => AuthorizationStatus::Valid,
        SentStatus::Invalid => {
            AuthorizationStatus::Failed(error.unwrap_or_else(|| "the CA gave no reason".into()))
        }
        SentStatus::Pending => AuthorizationStatus::Pending { error },
        _ => AuthorizationStatus::Unusable,
    }
}

/// `None` for a kind that certkeeper cannot answer.
fn challenge_kind(sent: &ChallengeType) -> Option<ChallengeKind> {
    match sent {
        ChallengeType::Http01 => Some(ChallengeKind::Http01),
        ChallengeType::Dns01 => Some(ChallengeKind::Dns01),
        ChallengeType::TlsAlpn01 => Some(ChallengeKind::TlsAlpn01),
        ChallengeType::Unknown(name) if name == "dns-persist-01" => {
            Some(ChallengeKind::DnsPersist01)
        }
        _ => None,
    }
}
