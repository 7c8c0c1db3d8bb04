//! Why an order is invalid, and what is to be remembered of that.

use super::OrderRun;
use crate::jobs::JobError;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::job::IssueJob;
use crate::jobs::issue::optional;
use crate::model::order::{
    Authorization, AuthorizationStatus, IssuerError, IssuerErrorKind, ProblemType,
};
use crate::model::preflight::{FailedValidation, Symptom};
use crate::model::{LimitKey, text};
use crate::plan::budget;
use crate::plan::optional::blame::{FailedName, FailureOrigin};
use crate::plan::order::outcome::{self, OrderOutcome, RestartCause};
use crate::plan::preflight::hold;
use crate::store::db::Durability;

/// After so many failed requests, the order is judged without its authorizations.
const ERROR_LIMIT: u32 = 2;
/// A message names no more of the failed names.
const NAMES_SHOWN: usize = 3;

impl OrderRun<'_> {
    pub(super) async fn explain(&mut self) -> Result<OrderOutcome, OrderInterrupt> {
        let authorizations = self.authorizations_if_available().await?;
        let problem_urn = self.order()?.problem_type();
        let failed = self.failed_names(&authorizations);
        let reason = self.reason(&failed);
        let outcome = outcome::invalid(&self.progress, !failed.is_empty(), &reason);
        if self.store.is_dry_run() {
            return Ok(outcome);
        }

        if failed.is_empty() {
            let refusal = self.refusal_of_order().cloned();
            return Ok(self.restart_without_culprits(refusal, outcome).await?);
        }

        let job = self.job;
        count_failed_validations(job, &self.attempt.directory, &failed).await?;

        let origin = self.failure_origin(&authorizations, problem_urn.as_deref());
        if !job.certificate.optional.is_empty()
            && optional::omit_failed(job, &failed, origin).await?
        {
            return Ok(OrderOutcome::restart(RestartCause::NamesOmitted, reason));
        }

        // The early warning looks out for the same symptom from now on.
        if let Some(symptom) = problem_urn.as_deref().and_then(Symptom::of_problem)
            && let Some(first) = failed.first()
        {
            let refusal = FailedValidation {
                at: job.cx.now(),
                revision: self.attempt.revision,
                symptom,
                error: first.reason.clone(),
            };
            job.cx
                .store
                .update(job.name(), Durability::Soon, |draft| {
                    hold::record_refusal(draft, &refusal);
                })
                .await?;
        }
        Ok(outcome)
    }

    async fn authorizations_if_available(&mut self) -> Result<Vec<Authorization>, OrderInterrupt> {
        match self.authorizations().await {
            Err(OrderInterrupt::IssuerError(error))
                if error.kind == IssuerErrorKind::NotFound
                    || self.progress.errors >= ERROR_LIMIT =>
            {
                Ok(Vec::new())
            }
            result => result,
        }
    }

    fn failed_names<'a>(&self, authorizations: &'a [Authorization]) -> Vec<FailedName<'a>> {
        let failed_name = |authorization: &'a Authorization| {
            let reason = self.progress.validation_failure(authorization)?;
            Some(FailedName {
                name: &authorization.name,
                reason: format!("{} failed validation: {reason}", authorization.name),
            })
        };
        authorizations.iter().filter_map(failed_name).collect()
    }

    fn reason(&self, failed: &[FailedName<'_>]) -> String {
        if !failed.is_empty() {
            return text::some_of(failed.iter().map(|failed| &failed.reason), NAMES_SHOWN);
        }

        match self.refusal_of_order() {
            Some(stated) => format!("the order is invalid: {stated}"),
            None => "the order is invalid or has expired".into(),
        }
    }

    /// Why the CA has refused the CSR, or else why it calls the order invalid.
    pub(super) fn refusal_of_order(&self) -> Option<&IssuerError> {
        let state = self.progress.state.as_ref();
        self.csr_error
            .as_ref()
            .or(state.and_then(|state| state.error.as_ref()))
    }

    fn failure_origin(&self, authorizations: &[Authorization], urn: Option<&str>) -> FailureOrigin {
        let has_just_passed = |authorization: &Authorization| {
            authorization.status == AuthorizationStatus::Valid
                && self.unvalidated.contains(&authorization.name)
        };

        let is_in_dns = urn.map(ProblemType::of_urn) == Some(ProblemType::Dns);
        if is_in_dns || authorizations.iter().any(has_just_passed) {
            FailureOrigin::TheName
        } else {
            FailureOrigin::Unknown
        }
    }
}

async fn count_failed_validations(
    job: IssueJob<'_>,
    directory: &str,
    failed: &[FailedName<'_>],
) -> Result<(), JobError> {
    for FailedName { name, .. } in failed {
        let key = LimitKey::validations(directory, &name.base());
        let now = job.cx.now();
        job.cx
            .store
            .set_limit(key, |earlier| budget::with_failed_validation(earlier, now))
            .await?;
    }
    Ok(())
}
