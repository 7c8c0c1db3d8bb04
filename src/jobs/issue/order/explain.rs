//! Why an order is invalid, and what is to be remembered of that.

use std::time::Duration;

use super::{Run, placed};
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::optional;
use crate::model::order::{Authorization, AuthorizationStatus, IssuerErrorKind};
use crate::model::preflight::{Refusal, Symptom};
use crate::model::{LimitKey, text};
use crate::plan::order::OrderOutcome;
use crate::plan::{budget, order};

/// How long a CA may go on trying a validation that has failed.
const RETRIES: Duration = Duration::from_secs(20);

impl Run<'_> {
    pub async fn explain(&mut self) -> Result<OrderOutcome, OrderInterrupt> {
        let authorizations = match self
            .control
            .unless_cancelled(placed(&mut self.order)?.authorizations())
            .await?
        {
            Ok(authorizations) => authorizations,
            Err(fault) if self.progress.faults < 2 && fault.kind != IssuerErrorKind::NotFound => {
                return Err(fault.into());
            }
            Err(_) => Vec::new(),
        };
        let mut reasons = Vec::new();
        let waited = self.progress.waited;
        for (name, reason) in authorizations
            .iter()
            .filter_map(|it| Some((&it.name, failure(it, waited)?)))
        {
            reasons.push(format!("{name} failed validation: {reason}"));
            let (key, now) = (
                LimitKey::validations(&self.attempt.directory, &name.base()),
                self.cx.now(),
            );
            if self.keeping.is_real() {
                self.cx
                    .store
                    .set_limit(key, |earlier| budget::with_failed_validation(earlier, now))
                    .await?;
            }
        }
        let problem = placed(&mut self.order)?.problem_type();
        let symptom = problem.as_deref().and_then(Symptom::of_problem);
        if !self.certificate.optional.is_empty() && self.keeping.is_real() {
            let has_just_passed = |it: &Authorization| {
                it.status == AuthorizationStatus::Valid && self.unvalidated.contains(&it.name)
            };
            let is_in_dns =
                problem.is_some_and(|kind| kind.ends_with(":dns") || kind.ends_with(":caa"));
            let failed = authorizations
                .iter()
                .filter_map(|it| Some((&it.name, failure(it, waited)?)))
                .collect();
            let verdicts = optional::Verdicts {
                failed,
                is_their_own: is_in_dns || authorizations.iter().any(has_just_passed),
            };
            if optional::refused(self.cx, self.managed, self.certificate, verdicts).await? {
                return Ok(OrderOutcome::Restart(text::some_of(&reasons, 3)));
            }
        }
        if let (Some(symptom), Some(error), true) =
            (symptom, reasons.first().cloned(), self.keeping.is_real())
        {
            let refusal = Refusal {
                at: self.cx.now(),
                revision: self.attempt.revision,
                symptom,
                error,
            };
            self.cx
                .store
                .validation_refused(&self.managed.name, &refusal)
                .await?;
        }
        let stated = self.progress.refusal.as_ref().or(self
            .progress
            .seen
            .as_ref()
            .and_then(|seen| seen.error.as_ref()));
        let reason = match (reasons.is_empty(), stated) {
            (false, _) => text::some_of(&reasons, 3),
            (true, Some(stated)) => format!("the order is invalid: {stated}"),
            (true, None) => "the order is invalid or has expired".into(),
        };
        Ok(order::invalid(&self.progress, !reasons.is_empty(), &reason))
    }
}

/// Why a name failed its validation, if it did and the CA is not trying again. Vault goes on trying for minutes.
pub fn failure(authorization: &Authorization, waited: Duration) -> Option<&str> {
    match &authorization.status {
        AuthorizationStatus::Failed(reason) => Some(reason),
        AuthorizationStatus::Pending { error }
            if waited > RETRIES || authorization.challenges.iter().all(|it| !it.started) =>
        {
            error.as_deref()
        }
        _ => None,
    }
}
