//! Test answers. `doctor` has no ledger, so this must see each of them withdrawn, or say that it is not.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::sync::RwLock;

use super::{Level, Verdict};
use crate::challenge::{Solver, Solvers};
use crate::config::Config;
use crate::model::{CertificateName, ChallengeResponse, Problem};
use crate::os::sync::locked;

pub struct Answers {
    pub solvers: Arc<dyn Solver>,
    ledger: Option<SharedAnswerLog>,
    /// By their descriptions, which hold their random tokens.
    outside: Mutex<BTreeMap<String, Outside>>,
    /// Read by each publishing that is under way.
    publishing: Arc<RwLock<()>>,
}

struct Outside {
    owner: CertificateName,
    response: ChallengeResponse,
    was_refused: bool,
    /// Why withdrawing it failed.
    error: Option<String>,
}

/// Says in a web server's log who asked.
pub fn new_token() -> String {
    format!("certkeeper-doctor-{:032x}", fastrand::u128(..))
}

impl Answers {
    pub fn new(config: &Config) -> Self {
        Self::through(
            Arc::new(Solvers::new(&config.http01, &config.tlsalpn01)),
            None,
        )
    }

    pub fn through(solvers: Arc<dyn Solver>, ledger: Option<SharedAnswerLog>) -> Self {
        Self {
            solvers,
            ledger,
            outside: Mutex::default(),
            publishing: Arc::default(),
        }
    }

    /// Publishes, runs `look`, and withdraws. If it is dropped on the way, `withdraw_all` has to follow.
    pub async fn showing<T>(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
        look: impl Future<Output = T>,
    ) -> Result<T, Problem> {
        let seen = match self.publish(owner, response).await {
            Ok(()) => Ok(look.await),
            Err(error) => Err(error),
        };
        // Even a failed publishing may have made a folder, or lost only the provider's answer.
        self.withdraw(response).await;
        seen
    }

    pub async fn withdraw_all(&self) {
        let _alone = self.publishing.write().await;
        let untried = |outside: &Outside| outside.error.is_none().then(|| outside.response.clone());
        let placements: Vec<_> = locked(&self.outside).values().filter_map(untried).collect();
        join_all(placements.iter().map(|response| self.withdraw(response))).await;
    }

    pub fn leftovers(&self) -> Vec<Verdict> {
        let describe = |Outside {
                            response,
                            was_refused,
                            error,
                            ..
                        }: &Outside| {
            let error = error.as_deref().unwrap_or("withdrawing it was interrupted");
            let (level, message) = match was_refused {
                true => (
                    Level::Unknown,
                    format!("{response} was refused, so it probably does not exist, but {error}"),
                ),
                false => (
                    Level::Error,
                    format!("{response} was made for a test, and is left behind: {error}"),
                ),
            };
            Verdict::new(
                level,
                "leftover",
                message,
                "delete it by hand if it exists; certkeeper does not track it",
            )
        };
        locked(&self.outside).values().map(describe).collect()
    }

    /// In a task of its own: a request that was dropped half-way could take effect after its withdrawal.
    async fn publish(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
    ) -> Result<(), Problem> {
        let under_way = self.publishing.clone().read_owned().await;
        if let Some(ledger) = &self.ledger {
            ledger.enter(owner, response).await?;
        }
        if response.is_outside() || self.ledger.is_some() {
            let outside = Outside {
                owner: owner.clone(),
                response: response.clone(),
                was_refused: false,
                error: None,
            };
            locked(&self.outside).insert(response.to_string(), outside);
        }
        let (solvers, answer) = (self.solvers.clone(), response.clone());
        let task = tokio::spawn(async move {
            let _under_way = under_way;
            solvers.publish(&answer).await
        });
        let published = task.await.unwrap_or_else(|error| {
            Err(Problem::from(format!(
                "an internal error occurred: {error}"
            )))
        });
        if let Some(outside) = locked(&self.outside).get_mut(&response.to_string()) {
            outside.was_refused = published.is_err();
        }
        published
    }

    async fn withdraw(&self, response: &ChallengeResponse) {
        let owner = locked(&self.outside)
            .get(&response.to_string())
            .map(|outside| outside.owner.clone());
        let withdrawn = match self
            .ledger
            .as_ref()
            .zip(owner)
            .filter(|_| response.is_outside())
        {
            Some((ledger, owner)) => {
                ledger.withdraw(&owner, response).await;
                Ok(())
            }
            None => self.solvers.withdraw(response).await,
        };
        let mut all = locked(&self.outside);
        match (withdrawn, all.get_mut(&response.to_string())) {
            (Err(error), Some(outside)) => outside.error = Some(error.to_string()),
            _ => drop(all.remove(&response.to_string())),
        }
    }
}

/// Enters a test answer before it is published, so that a crash leaves nothing unknown behind.
#[async_trait]
pub trait AnswerLog: Send + Sync {
    async fn enter(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
    ) -> Result<(), Problem>;
    async fn withdraw(&self, owner: &CertificateName, response: &ChallengeResponse);
}

pub type SharedAnswerLog = Arc<dyn AnswerLog>;
