//! An order's authorizations. instant-acme takes them one after another, so these requests are signed here.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use instant_acme::{AuthorizationState, ChallengeStatus, ChallengeType};
use serde_json::{Value, json};

use super::account::Session;
use super::failure::{AcmeError, explain};
use super::transport::{Transport, retry_after};
use super::{failure, lenient};
use crate::model::load::RequestKind;
use crate::model::order::{Authorization, AuthorizationStatus, Challenge};
use crate::model::{ChallengeKind, Identifier, text};

/// What the CA has said about each, since the order was last read.
pub struct Authorizations(Vec<(String, Option<AuthorizationState>)>);

/// Who asks, and whom.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub transport: &'a Arc<Transport>,
    pub session: &'a Session,
}

impl Authorizations {
    pub fn at(urls: impl Iterator<Item = String>) -> Self {
        Self(urls.map(|url| (url, None)).collect())
    }

    pub async fn all(&mut self, asker: Asker<'_>) -> Result<Vec<Authorization>, AcmeError> {
        self.read(asker, &(0..self.0.len()).collect::<Vec<_>>())
            .await?;
        self.known()
            .map(|state| convert(state, asker.session.account.key_thumbprint()))
            .collect()
    }

    /// The ACME error type of the first failed challenge.
    pub fn problem_type(&self) -> Option<String> {
        self.known()
            .flat_map(|state| &state.challenges)
            .find_map(|it| it.error.as_ref()?.r#type.clone())
    }

    /// The URLs to `validate` for these challenges.
    pub async fn challenge_urls(
        &mut self,
        asker: Asker<'_>,
        wanted: &[(usize, ChallengeKind)],
    ) -> Result<Vec<String>, AcmeError> {
        self.read(
            asker,
            &wanted.iter().map(|(index, _)| *index).collect::<Vec<_>>(),
        )
        .await?;
        let url = |(index, kind): &(usize, ChallengeKind)| {
            let challenges = &self.0.get(*index)?.1.as_ref()?.challenges;
            Some(
                challenges
                    .iter()
                    .find(|it| kind_of(&it.r#type) == Some(*kind))?
                    .url
                    .clone(),
            )
        };
        wanted
            .iter()
            .map(|it| {
                url(it).ok_or_else(|| AcmeError::Malformed("the challenge is not offered".into()))
            })
            .collect()
    }

    /// RFC 8555, section 7.5.2.
    pub async fn deactivate(&mut self, asker: Asker<'_>, index: usize) -> Result<(), AcmeError> {
        let (url, known) = self.0.get_mut(index).ok_or_else(lost)?;
        let payload = json!({ "status": "deactivated" });
        let state = parse(
            asker
                .transport
                .post(url, &asker.session.signer(), Some(&payload))
                .await?
                .body(),
        )?;
        match known.insert(state).status {
            instant_acme::AuthorizationStatus::Deactivated => Ok(()),
            _ => Err(AcmeError::Malformed(
                "it did not deactivate the authorization".into(),
            )),
        }
    }

    fn known(&self) -> impl Iterator<Item = &AuthorizationState> {
        self.0.iter().filter_map(|(_, state)| state.as_ref())
    }

    /// Asks for those that are not known yet.
    async fn read(&mut self, asker: Asker<'_>, indices: &[usize]) -> Result<(), AcmeError> {
        let mut requests = Vec::new();
        for &index in indices {
            let (url, None) = self.0.get(index).ok_or_else(lost)? else {
                continue;
            };
            let url = url.clone();
            requests.push(async move {
                let kind = Some(RequestKind::Authorization);
                let response = asker
                    .transport
                    .post_as(kind, &url, &asker.session.signer(), None)
                    .await?;
                Ok((index, parse(response.body())?))
            });
        }
        side_by_side(asker.transport, requests, |(index, state)| {
            self.0[index].1 = Some(state)
        })
        .await
    }
}

/// Tells the CA to validate these challenges, and gives its longest `Retry-After`. A CA that validates before it
/// answers reports a failure here; the order's state tells it again.
pub async fn validate(asker: Asker<'_>, urls: &[String]) -> Result<Option<Duration>, AcmeError> {
    let (mut requests, mut longest) = (Vec::new(), None);
    for url in urls {
        requests.push(async move {
            let response = asker
                .transport
                .post(url, &asker.session.signer(), Some(&json!({})))
                .await?;
            failure::parse::<serde_json::Map<String, Value>>(response.body())?;
            Ok(retry_after(response.headers()))
        });
    }
    side_by_side(asker.transport, requests, |hint| {
        longest = longest.max(hint)
    })
    .await?;
    Ok(longest)
}

/// Ends at the first failure.
async fn side_by_side<T>(
    transport: &Transport,
    requests: Vec<impl Future<Output = Result<T, AcmeError>>>,
    mut take: impl FnMut(T),
) -> Result<(), AcmeError> {
    let spare = transport.traffic.spare_for(requests.len());
    let mut answers = stream::iter(requests)
        .buffer_unordered(1 + spare.as_ref().map_or(0, |it| it.num_permits()));
    while let Some(answer) = answers.next().await {
        take(answer?);
    }
    Ok(())
}

fn parse(body: &[u8]) -> Result<AuthorizationState, AcmeError> {
    let plain = lenient::authorization(&failure::parse(body)?);
    serde_json::from_value(plain).map_err(|_| AcmeError::Malformed(failure::excerpt(body)))
}

fn lost() -> AcmeError {
    AcmeError::Malformed("the order has lost an authorization".into())
}

fn kind_of(sent: &ChallengeType) -> Option<ChallengeKind> {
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

fn convert(state: &AuthorizationState, thumbprint: &str) -> Result<Authorization, AcmeError> {
    let sent = state.identifier().to_string();
    let invalid = |_| {
        AcmeError::Malformed(format!(
            "it sent an invalid name: \"{}\"",
            text::one_line(&sent, 300)
        ))
    };
    let name: Identifier = sent.parse().map_err(invalid)?;
    let error = state
        .challenges
        .iter()
        .find_map(|challenge| challenge.error.as_ref())
        .map(explain);
    let status = match (state.status, error) {
        (instant_acme::AuthorizationStatus::Valid, _) => AuthorizationStatus::Valid,
        (instant_acme::AuthorizationStatus::Invalid, error) => {
            AuthorizationStatus::Failed(error.unwrap_or("the CA gave no reason".into()))
        }
        (instant_acme::AuthorizationStatus::Pending, error) => {
            AuthorizationStatus::Pending { error }
        }
        _ => AuthorizationStatus::Unusable,
    };
    let challenges = state.challenges.iter().filter_map(|challenge| {
        Some(Challenge {
            kind: kind_of(&challenge.r#type)?,
            token: challenge.token.clone(),
            key_authorization: format!("{}.{thumbprint}", challenge.token),
            started: challenge.status != ChallengeStatus::Pending,
        })
    });
    Ok(Authorization {
        name,
        status,
        challenges: challenges.collect(),
    })
}
