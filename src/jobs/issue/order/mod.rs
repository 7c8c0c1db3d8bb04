//! One run at an attempt's ACME order, from wherever it stands to a revision on disk. `plan::order`
//! decides each step; this takes it.

mod blame;
pub mod delays;
mod explain;
mod finalize;
mod place;
mod respond;

use std::sync::Arc;
use std::time::Duration;

use self::delays::Awaited;
use super::attempt_store::AttemptStore;
use super::interrupt::{OrderInterrupt, RunResult};
use super::job::IssueJob;
use super::{challenges, order_hooks, ports};
use crate::challenge::Lease;
use crate::config::AcmeIssuer;
use crate::issuer::{Issuer, Order};
use crate::jobs::JobError;
use crate::model::order::{Authorization, IssuerError, IssuerErrorKind, OrderStatus};
use crate::model::{Attempt, ChallengeResponse, Identifier, NeededBy, PublishedResponse};
use crate::pki::Key;
use crate::plan::issuance::attempt;
use crate::plan::order::errors::{self, Recovery};
use crate::plan::order::outcome::{OrderOutcome, RestartCause};
use crate::plan::order::progress::OrderProgress;
use crate::plan::order::{self, OrderFacts, OrderStep, polling};
use crate::store::db::Durability;

/// A slow order's authorizations are looked at with every third poll: each costs a request.
const POLLS_PER_AUTHORIZATION_CHECK: u32 = 3;

/// What earlier runs of the same job mean for this one.
#[derive(Clone, Copy, Default)]
pub struct Retrial {
    /// The attempt takes the place of one that was just given up.
    pub is_restart: bool,
    /// The CA has refused the key that is in use, so it is not used again.
    pub is_key_refused: bool,
}

pub struct OrderRun<'a> {
    job: IssueJob<'a>,
    store: &'a dyn AttemptStore,
    settings: &'a AcmeIssuer,
    client: Arc<dyn Issuer>,
    attempt: &'a mut Attempt,
    retrial: Retrial,
    progress: OrderProgress,
    /// Once it is placed or resumed.
    order: Option<Box<dyn Order>>,
    /// Once it is made or read.
    key: Option<Key>,
    /// While these last, the listeners stay bound.
    listeners: Option<Vec<Lease>>,
    /// While these last, the fleet's other hosts serve the responses too.
    relays: Vec<Lease>,
    /// The furthest status that was seen, even if a request has failed since.
    status: Option<OrderStatus>,
    /// The CA's usual delay as it was known at the first poll in that status.
    tried_delay: Duration,
    /// The CA has refused this run's key, which was reused or made ahead.
    is_kept_key_refused: bool,
    /// The order was no longer ready for the first CSR that we sent.
    is_finalized_by_another: bool,
    /// The responses that this run has entered.
    entered: Vec<ChallengeResponse>,
    /// With optional names: those that were not valid yet when this run responded.
    unvalidated: Vec<Identifier>,
    /// The optional names whose challenges this run could not answer, and why.
    unanswered: Vec<(Identifier, IssuerError)>,
    /// How the CA has refused the CSR.
    csr_error: Option<IssuerError>,
}

impl<'a> OrderRun<'a> {
    pub fn new(
        job: IssueJob<'a>,
        store: &'a dyn AttemptStore,
        settings: &'a AcmeIssuer,
        attempt: &'a mut Attempt,
        retrial: Retrial,
    ) -> Self {
        Self {
            job,
            store,
            settings,
            client: job.cx.issuers.client(settings),
            attempt,
            retrial,
            progress: OrderProgress {
                is_restart: retrial.is_restart,
                ..OrderProgress::default()
            },
            order: None,
            key: None,
            listeners: None,
            relays: Vec::new(),
            status: None,
            tried_delay: polling::FIRST_GUESS,
            is_kept_key_refused: false,
            is_finalized_by_another: false,
            entered: Vec::new(),
            unvalidated: Vec::new(),
            unanswered: Vec::new(),
            csr_error: None,
        }
    }

    pub async fn drive(mut self) -> Result<RunResult, JobError> {
        loop {
            let step = self.next_step();
            let is_last = step == OrderStep::Download;
            // A CA that is only slow may still come to validate, so its files and records stay up.
            let withdrawal = match step {
                OrderStep::End(OrderOutcome::Pause(_)) => Withdrawal::InMemory,
                _ => Withdrawal::All,
            };

            let outcome = match self.take(step).await {
                Ok(()) if is_last => return Ok(RunResult::Issued),
                Ok(()) => continue,
                Err(OrderInterrupt::JobError(error)) => return Err(error),
                Err(OrderInterrupt::End(outcome)) => outcome,
                Err(OrderInterrupt::IssuerError(error)) => match self.recover(error).await? {
                    Some(outcome) => outcome,
                    None => continue,
                },
            };

            self.withdraw(withdrawal).await?;
            return Ok(RunResult::NotIssued(self.restart_for_a_new_key(outcome)));
        }
    }

    fn next_step(&self) -> OrderStep {
        order::next(&OrderFacts {
            attempt: self.attempt,
            progress: &self.progress,
            record: &self.job.record(),
            usual_delay: self.usual_delay(),
            now: self.job.cx.now(),
        })
    }

    async fn take(&mut self, step: OrderStep) -> Result<(), OrderInterrupt> {
        match step {
            OrderStep::Place => self.place().await,
            OrderStep::Poll(pause) => self.poll(pause).await,
            OrderStep::Respond => self.respond().await,
            OrderStep::Finalize => self.finalize().await,
            OrderStep::Download => self.download().await,
            OrderStep::Explain => Err(self.explain().await?.into()),
            OrderStep::End(outcome @ OrderOutcome::Fail(..)) => {
                let refusal = self.csr_error.clone();
                Err(self
                    .restart_without_culprits(refusal, outcome)
                    .await?
                    .into())
            }
            OrderStep::End(outcome) => Err(outcome.into()),
        }
    }

    /// Gets ready to go on after a failed step, or returns the outcome that ends the run.
    async fn recover(&mut self, error: IssuerError) -> Result<Option<OrderOutcome>, JobError> {
        tracing::debug!(certificate = self.job.name().as_str(), "{error}");
        let kind = error.kind;
        if kind == IssuerErrorKind::TimedOut {
            self.progress.timeouts += 1;
        }

        let lifetime = self.job.record().lifetime();
        let now = self.job.cx.now();
        let recovery = errors::recovery(self.attempt, &self.progress, error.clone(), lifetime, now);
        let pause = match recovery {
            Recovery::Retry(pause) => pause,
            Recovery::End(outcome) => {
                return Ok(Some(
                    self.restart_without_culprits(Some(error), outcome).await?,
                ));
            }
        };

        // A challenge response is made from the account's key.
        if kind == IssuerErrorKind::KeyChanged && !self.progress.has_responded {
            self.withdraw(Withdrawal::All).await?;
        }
        self.progress.errors += 1;
        self.progress.state = None;
        sleep(self.job, pause).await?;
        Ok(None)
    }

    /// A failure that is due to a kept key is no failure yet: a new key gets its try first.
    fn restart_for_a_new_key(&self, outcome: OrderOutcome) -> OrderOutcome {
        let can_try_new_key = self.is_kept_key_refused
            && !self.retrial.is_key_refused
            && !self.store.is_dry_run()
            && self.job.record().usable().is_some();

        match outcome {
            OrderOutcome::Fail(error, _) if can_try_new_key => OrderOutcome::restart(
                RestartCause::KeyRefused,
                format!("{error}; trying a new key"),
            ),
            outcome => outcome,
        }
    }

    async fn poll(&mut self, pause: Duration) -> Result<(), OrderInterrupt> {
        if !pause.is_zero() {
            self.wait_for_ca(pause).await?;
        }

        let control = self.job.control;
        if let Some(order) = &mut self.order {
            control.unless_cancelled(order.refresh()).await??;
        } else if let Some(reference) = &self.attempt.order {
            self.store.prepare(self.settings).await?;
            let resuming = self.client.resume(reference, &self.attempt.request);
            self.order = Some(control.unless_cancelled(resuming).await??);
        }
        self.observe().await?;

        if self.status == Some(OrderStatus::Pending)
            && self.progress.waited > polling::SLOW
            && self
                .progress
                .polls
                .is_multiple_of(POLLS_PER_AUTHORIZATION_CHECK)
        {
            self.look_for_failed_validation().await?;
        }
        Ok(())
    }

    async fn wait_for_ca(&mut self, pause: Duration) -> Result<(), JobError> {
        let job = self.job;
        let is_slow = self.progress.waited + pause > polling::SLOW;
        if self.status == Some(OrderStatus::Processing) && is_slow {
            (job.control.step_aside)();
            if let NeededBy::Attempt(number) = self.needed_by() {
                let note = |draft: &mut _| attempt::note_processing(draft, number);
                job.cx
                    .store
                    .update(job.name(), Durability::Soon, note)
                    .await?;
            }
        }
        if self.progress.polls == 0 {
            self.tried_delay = self.usual_delay();
        }

        sleep(job, pause).await?;
        self.progress.polls += 1;
        self.progress.waited += pause;
        Ok(())
    }

    /// Some CAs leave an order pending for ever after a validation has failed.
    async fn look_for_failed_validation(&mut self) -> Result<(), OrderInterrupt> {
        let authorizations = self.authorizations().await?;
        let has_failed = |authorization| self.progress.validation_failure(authorization).is_some();

        if authorizations.iter().any(has_failed)
            && let Some(state) = &mut self.progress.state
        {
            state.status = OrderStatus::Invalid;
        }
        Ok(())
    }

    /// Takes in the order's latest state.
    async fn observe(&mut self) -> Result<(), OrderInterrupt> {
        let state = self.order()?.state();
        let earlier = self.status;
        let status = state.status;
        self.progress.state = Some(state);
        if earlier == Some(status) {
            return Ok(());
        }

        if self.progress.polls > 0 {
            let learnt = polling::usual_delay(self.usual_delay(), self.tried_delay, &self.progress);
            let delays = &self.job.cx.delays;
            delays.set(&self.attempt.directory, self.awaited(), learnt);
        }
        // A CA that flaps between two states must not keep the run going for ever.
        if earlier.is_none_or(|earlier| earlier < status) {
            self.status = Some(status);
            self.progress.reset_counts();
        }

        let may_have_responses = matches!(earlier, None | Some(OrderStatus::Pending));
        // One failed name makes the order invalid, while the others may still be validated. Their
        // responses stay until the run ends, or those names would be blamed too.
        let may_be_validated = matches!(status, OrderStatus::Pending | OrderStatus::Invalid);
        if may_have_responses && !may_be_validated {
            self.withdraw(Withdrawal::All).await?;
        }
        Ok(())
    }

    /// Runs `before_order` and binds the listeners, unless that is done.
    async fn listen(&mut self) -> Result<(), IssuerError> {
        if self.listeners.is_some() {
            return Ok(());
        }

        let IssueJob {
            cx, certificate, ..
        } = self.job;
        let opened = order_hooks::open(cx, certificate, self.store.is_dry_run()).await;
        opened.map_err(IssuerError::local)?;
        self.listeners = Some(
            ports::listen(cx, certificate)
                .await
                .map_err(IssuerError::local)?,
        );
        Ok(())
    }

    /// Gives up the listeners, and withdraws this run's responses. One that could not be withdrawn
    /// before is left to its own back-off.
    async fn withdraw(&mut self, withdrawal: Withdrawal) -> Result<(), JobError> {
        self.listeners = None;
        self.relays.clear();

        let needed_by = self.needed_by();
        let entered = &self.entered;
        let is_meant = |published: &PublishedResponse| {
            // A dry run shares its label with the test responses of a check.
            let is_own = needed_by != NeededBy::NoAttempt || entered.contains(&published.response);
            published.attempt == needed_by
                && is_own
                && published.retry.is_none()
                && (withdrawal == Withdrawal::All || !published.response.is_outside())
        };
        challenges::withdraw_all(self.job, is_meant).await
    }

    async fn authorizations(&mut self) -> Result<Vec<Authorization>, OrderInterrupt> {
        let control = self.job.control;
        Ok(control
            .unless_cancelled(self.order()?.authorizations())
            .await??)
    }

    fn order(&mut self) -> Result<&mut (dyn Order + 'static), IssuerError> {
        self.order
            .as_deref_mut()
            .ok_or_else(|| IssuerError::local("there is no order"))
    }

    fn needed_by(&self) -> NeededBy {
        if self.store.is_dry_run() {
            NeededBy::NoAttempt
        } else {
            NeededBy::Attempt(self.attempt.number)
        }
    }

    fn usual_delay(&self) -> Duration {
        let delays = &self.job.cx.delays;
        delays.get(&self.attempt.directory, self.awaited())
    }

    fn awaited(&self) -> Awaited {
        match self.status {
            Some(OrderStatus::Pending) => Awaited::Validation,
            _ => Awaited::Issuance,
        }
    }
}

/// Which of a run's challenge responses are withdrawn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Withdrawal {
    All,
    /// Only those that the listeners serve.
    InMemory,
}

async fn sleep(job: IssueJob<'_>, pause: Duration) -> Result<(), JobError> {
    job.control
        .unless_cancelled(job.cx.effects.sleep(pause))
        .await
}
