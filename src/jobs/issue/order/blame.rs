//! Leaving out the optional names that an error is due to, where no validation has failed.

use super::OrderRun;
use crate::jobs::JobError;
use crate::jobs::issue::optional;
use crate::model::order::{Blame, IssuerError, IssuerErrorKind};
use crate::model::{Identifier, LimitKey, Request};
use crate::plan::blocker;
use crate::plan::optional::blame::{self, Culprits, FailedName, FailureOrigin, Search};
use crate::plan::optional::missing;
use crate::plan::order::outcome::{OrderOutcome, RestartCause};

impl OrderRun<'_> {
    /// A restart, if an order without some optional names would not meet the error. Otherwise
    /// `outcome`.
    pub(super) async fn restart_without_culprits(
        &mut self,
        error: Option<IssuerError>,
        outcome: OrderOutcome,
    ) -> Result<OrderOutcome, JobError> {
        let Some(error) = error else {
            return Ok(outcome);
        };
        if self.job.certificate.optional.is_empty() || self.store.is_dry_run() {
            return Ok(outcome);
        }

        let ordered = self.attempt.request.names.clone();
        let names = match blame::culprits(&error, &ordered) {
            Culprits::None => return Ok(outcome),
            Culprits::Known(names) => names,
            Culprits::Untold if self.attempt.order.is_none() => self.search(&ordered).await?,
            // Only a finalized order could tell, so the names that are new take the blame.
            Culprits::Untold => self.new_optional_names(&ordered),
        };
        if names.is_empty() || names.len() == ordered.len() {
            return Ok(outcome);
        }

        self.store_demanded_wait(&error, &names).await?;
        let mut failed = Vec::new();
        for name in names {
            let own = self.unanswered.iter().find(|(other, _)| other == name);
            let reason = own.map_or(&error, |(_, own)| own).to_string();
            failed.push(FailedName { name, reason });
        }

        if optional::omit_failed(self.job, &failed, FailureOrigin::TheName).await? {
            return Ok(OrderOutcome::restart(
                RestartCause::NamesOmitted,
                error.message,
            ));
        }
        Ok(outcome)
    }

    /// Asks for orders with fewer names. One that the CA takes is left to expire, and costs
    /// neither a validation nor a certificate.
    async fn search<'n>(
        &mut self,
        ordered: &'n [Identifier],
    ) -> Result<Vec<&'n Identifier>, JobError> {
        let declaration = self.job.declaration;
        let mut search = Search::new(declaration, ordered);
        while let Some(group) = search.next_group() {
            let request = Request {
                names: group.iter().copied().cloned().collect(),
                ..self.attempt.request.clone()
            };

            let placing = self.client.place(&request, None);
            match self.job.control.unless_cancelled(placing).await? {
                Ok(_) => {}
                Err(error) if is_refusal_of_a_name(&error) => {
                    search.note_refusal(declaration, group);
                }
                Err(_) => break,
            }
        }
        Ok(search.refused())
    }

    fn new_optional_names<'n>(&self, ordered: &'n [Identifier]) -> Vec<&'n Identifier> {
        let record = self.job.record();
        let missing: Vec<_> = missing(self.job.declaration, &record).collect();
        ordered
            .iter()
            .filter(|name| missing.contains(name))
            .collect()
    }

    /// A `Retry-After` binds the orders with these names, and no command ends it.
    async fn store_demanded_wait(
        &mut self,
        error: &IssuerError,
        names: &[&Identifier],
    ) -> Result<(), JobError> {
        let IssuerErrorKind::RateLimited {
            retry_after: Some(retry_after),
            ..
        } = error.kind
        else {
            return Ok(());
        };

        let cx = self.job.cx;
        for name in names {
            let key = LimitKey::optional_name(&self.attempt.directory, name);
            let wait = blocker::demanded_wait(retry_after, &error.message, cx.now());
            cx.store.set_limit(key, |_| wait).await?;
        }
        Ok(())
    }
}

fn is_refusal_of_a_name(error: &IssuerError) -> bool {
    error.kind == IssuerErrorKind::Refused
        && matches!(error.blame, Blame::Listed(_) | Blame::Mentioned(_))
}
