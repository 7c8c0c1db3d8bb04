//! Finding out which optional names cannot be validated.

use std::sync::Arc;
use std::time::Duration;

use super::job::IssueJob;
use crate::checks::background;
use crate::config::{Certificate, Config};
use crate::jobs::{Context, Control, JobError, preflight};
use crate::model::Problem;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::optional;
use crate::plan::optional::blame::{self, FailedName, FailureOrigin};
use crate::plan::optional::results::{self, TestResults};
use crate::store::db::Durability;

/// The order waits for the test, so it must not take long.
const TEST_DEADLINE: Duration = Duration::from_secs(20);

/// Our own test of the optional names. It comes before each order, and costs no validation.
pub async fn test(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    managed: &Arc<ManagedCertificate>,
    control: &Control,
) -> Result<(), JobError> {
    let Some(certificate) = &managed.certificate else {
        return Ok(());
    };
    if certificate.optional.is_empty() {
        return Ok(());
    }

    let results = run_test(cx, config, managed, certificate, control).await;
    cx.store
        .update(&managed.name, Durability::Now, |draft| {
            results::record_tests(draft, &certificate.optional, &results);
        })
        .await?;
    Ok(())
}

async fn run_test(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    managed: &Arc<ManagedCertificate>,
    certificate: &Arc<Certificate>,
    control: &Control,
) -> TestResults {
    if !config.preflight || control.options.ignore_budget {
        // With our own checks turned off or overruled, only the CA can make a name fail.
        return certificate
            .optional
            .iter()
            .map(|name| (name.clone(), Ok(())))
            .collect();
    }
    let record = cx.store.record(&managed.name);
    if record.attempt.is_some() {
        // A test response would be taken for a leftover of the open order.
        return TestResults::new();
    }
    let Some(run) = preflight::baseline(cx, config, managed, TEST_DEADLINE, control).await else {
        return TestResults::new();
    };

    let errors =
        background::optional_name_errors(&run, certificate, record.current.is_none()).await;
    let result = |error: Option<String>| error.map_or(Ok(()), |error| Err(Problem::new(error)));
    errors
        .into_iter()
        .map(|(name, error)| (name, result(error)))
        .collect()
}

/// Leaves out the optional names that an order has failed for. Says whether an order without them is
/// worth placing at once.
pub async fn omit_failed(
    job: IssueJob<'_>,
    failed: &[FailedName<'_>],
    origin: FailureOrigin,
) -> Result<bool, JobError> {
    let omitted = blame::to_omit(job.declaration, &job.record(), failed, origin);
    job.cx
        .store
        .update(job.name(), Durability::Now, |draft| {
            results::record_refusals(draft, &omitted);
        })
        .await?;

    let is_all_that_failed = !omitted.is_empty() && omitted.len() == failed.len();
    let names: Vec<_> = omitted.iter().map(|failed| failed.name).collect();
    Ok(is_all_that_failed && job.plan(|facts| optional::avoids(facts, job.declaration, &names)))
}
