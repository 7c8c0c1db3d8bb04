//! Test responses to challenges. `doctor` has no ledger, so this must see each of them withdrawn,
//! or say that it is not.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::sync::RwLock;

use super::finding::Verdict;
use crate::challenge::Solver;
use crate::model::preflight::Check;
use crate::model::{CertificateName, ChallengeResponse, Problem};
use crate::os::sync::locked;

/// Keeps the test responses that outlive the process, so that a crash leaves nothing unknown.
#[async_trait]
pub trait ResponseLedger: Send + Sync {
    /// Comes before the response is published.
    async fn enter(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
    ) -> Result<(), Problem>;

    /// Withdraws the response, now or later.
    async fn withdraw(&self, owner: &CertificateName, response: &ChallengeResponse);
}

pub struct TestResponses {
    pub solver: Arc<dyn Solver>,
    ledger: Option<Arc<dyn ResponseLedger>>,
    /// Those still to be withdrawn, by their descriptions, which hold their random tokens.
    pending: Mutex<BTreeMap<String, PendingResponse>>,
    /// Each publishing holds it for reading, so that `withdraw_all` can wait for them.
    publishing: Arc<RwLock<()>>,
}

struct PendingResponse {
    owner: CertificateName,
    response: ChallengeResponse,
    was_refused: bool,
    withdrawal_error: Option<Problem>,
}

/// A random token that says in a web server's log who asked.
pub fn new_token() -> String {
    format!("certkeeper-doctor-{:032x}", fastrand::u128(..))
}

impl TestResponses {
    pub fn new(solver: Arc<dyn Solver>, ledger: Option<Arc<dyn ResponseLedger>>) -> Self {
        Self {
            solver,
            ledger,
            pending: Mutex::default(),
            publishing: Arc::default(),
        }
    }

    /// Publishes, runs `test`, and withdraws. If it is dropped on the way, `withdraw_all` has to
    /// follow.
    pub async fn while_published<T>(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
        test: impl Future<Output = T>,
    ) -> Result<T, Problem> {
        let result = match self.publish(owner, response).await {
            Ok(()) => Ok(test.await),
            Err(problem) => Err(problem),
        };

        // Even a failed publishing may have made a folder, or lost only the provider's answer.
        self.withdraw(response).await;
        result
    }

    /// Withdraws each response for which that has not been tried.
    pub async fn withdraw_all(&self) {
        let _no_publishing = self.publishing.write().await;

        let untried: Vec<_> = locked(&self.pending)
            .values()
            .filter(|pending| pending.withdrawal_error.is_none())
            .map(|pending| pending.response.clone())
            .collect();
        join_all(untried.iter().map(|response| self.withdraw(response))).await;
    }

    pub fn leftovers(&self) -> Vec<Verdict> {
        locked(&self.pending)
            .values()
            .map(PendingResponse::as_leftover)
            .collect()
    }

    async fn publish(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
    ) -> Result<(), Problem> {
        let under_way = self.publishing.clone().read_owned().await;
        if let Some(ledger) = self.ledger_for(response) {
            ledger.enter(owner, response).await?;
        }

        // `doctor`'s listener ends with the command, but the engine's keeps its responses.
        if response.is_outside() || self.ledger.is_some() {
            let pending = PendingResponse {
                owner: owner.clone(),
                response: response.clone(),
                was_refused: false,
                withdrawal_error: None,
            };
            locked(&self.pending).insert(response.to_string(), pending);
        }

        // In a task, since a request that is dropped half-way can take effect after its withdrawal.
        let solver = self.solver.clone();
        let to_publish = response.clone();
        let task = tokio::spawn(async move {
            let _under_way = under_way;
            solver.publish(&to_publish).await
        });
        let result = match task.await {
            Ok(result) => result,
            Err(error) => Err(Problem::new(error).context("an internal error occurred")),
        };

        if let Some(pending) = locked(&self.pending).get_mut(&response.to_string()) {
            pending.was_refused = result.is_err();
        }
        result
    }

    async fn withdraw(&self, response: &ChallengeResponse) {
        let key = response.to_string();
        let owner = locked(&self.pending)
            .get(&key)
            .map(|pending| pending.owner.clone());

        if let Some(ledger) = self.ledger_for(response)
            && let Some(owner) = owner
        {
            ledger.withdraw(&owner, response).await;
        } else if let Err(problem) = self.solver.withdraw(response).await {
            if let Some(pending) = locked(&self.pending).get_mut(&key) {
                pending.withdrawal_error = Some(problem);
            }
            return;
        }
        locked(&self.pending).remove(&key);
    }

    /// A listener's response ends with the process, so it needs no entry.
    fn ledger_for(&self, response: &ChallengeResponse) -> Option<&dyn ResponseLedger> {
        if response.is_outside() {
            self.ledger.as_deref()
        } else {
            None
        }
    }
}

impl PendingResponse {
    fn as_leftover(&self) -> Verdict {
        let response = &self.response;
        let error = match &self.withdrawal_error {
            Some(problem) => problem.to_string(),
            None => "withdrawing it was interrupted".to_owned(),
        };
        let fix = "delete it by hand if it exists; certkeeper does not track it";

        if self.was_refused {
            let message =
                format!("{response} was refused, so it probably does not exist, but {error}");
            Verdict::unknown(Check::Leftover, message, fix)
        } else {
            let message = format!("{response} was made for a test, and is left behind: {error}");
            Verdict::error(Check::Leftover, message, fix)
        }
    }
}
