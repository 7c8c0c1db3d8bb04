//! A dry run: a whole order at the first issuer's staging directory, of which nothing is kept.

use async_trait::async_trait;

use super::attempt_store::AttemptStore;
use super::challenges;
use super::interrupt::{OrderInterrupt, RunResult};
use super::job::IssueJob;
use super::order::{OrderRun, Retrial};
use crate::challenge::Lease;
use crate::config::{AcmeIssuer, Issuer, IssuerKind};
use crate::fleet::layout::Answer;
use crate::jobs::fleet::relay;
use crate::jobs::{Context, Control, JobError, Messages};
use crate::model::order::IssuerError;
use crate::model::{Attempt, Endpoint, Issued, NeededBy, Problem, PublishedResponse, Revision};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;

pub async fn run(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<Messages, JobError> {
    let name = &managed.name;
    let job = IssueJob::new(cx, managed, control);
    let Some((job, issuer)) = job.and_then(|job| Some((job, job.certificate.issuers.first()?)))
    else {
        let problem = Problem::new(format!("{name}: its config file is set aside"));
        return Ok(Messages::problem(
            problem.with_fix("`certkeeper check` shows why"),
        ));
    };
    if job.declaration.receives() {
        return Ok(Messages::line(format!(
            "{name}: this host only receives it, so a dry run has nothing to test"
        )));
    }
    let Some(production) = issuer.acme() else {
        return Ok(Messages::line(format!(
            "{name}: the issuer {} validates nothing, so a dry run has nothing to test",
            issuer.name
        )));
    };
    let Some(staging) = &production.staging_directory else {
        let what = format!("{name}: issuer {} has no staging directory", issuer.name);
        let fix = "set `staging_directory`; a dry run never uses the production directory";
        return Ok(Messages::problem(Problem::new(what).with_fix(fix)));
    };

    let result = order(job, &issuer.name, staging_settings(production, staging)).await?;
    let subject = format!("{name}: the dry run against {staging}");
    Ok(match result {
        RunResult::Issued => Messages::line(format!("{subject} succeeded")),
        RunResult::NotIssued(outcome) => {
            Messages::problem(Problem::new(outcome.message()).context(format!("{subject} failed")))
        }
    })
}

fn staging_settings(production: &AcmeIssuer, staging_directory: &str) -> AcmeIssuer {
    let endpoint = Endpoint {
        // A fragment is never sent, and gives dry runs an account of their own.
        directory: format!("{staging_directory}#dry-run"),
        account_key_file: None,
        ..production.endpoint.clone()
    };
    AcmeIssuer {
        endpoint,
        eab: production.staging_eab.clone(),
        ..production.clone()
    }
}

async fn order(job: IssueJob<'_>, name: &str, settings: AcmeIssuer) -> Result<RunResult, JobError> {
    let issuer = Issuer {
        name: name.to_owned(),
        kind: IssuerKind::Acme(Box::new(settings.clone())),
    };
    let mut attempt = job.new_attempt(&issuer, Revision::PLACEHOLDER, "a dry run");
    // No second order is placed, so a dead one is a failure.
    let retrial = Retrial {
        is_restart: true,
        ..Retrial::default()
    };

    let result = OrderRun::new(job, &DryRun(job), &settings, &mut attempt, retrial)
        .drive()
        .await?;

    // A check's test responses look like our leftovers. The clean-up after it takes both.
    if !job.control.options.is_checking {
        let is_ours = |published: &PublishedResponse| published.attempt == NeededBy::NoAttempt;
        challenges::withdraw_all(job, is_ours).await?;
    }
    Ok(result)
}

/// Keeps an attempt nowhere.
struct DryRun<'a>(IssueJob<'a>);

#[async_trait]
impl AttemptStore for DryRun<'_> {
    fn is_dry_run(&self) -> bool {
        true
    }

    async fn prepare(&self, _: &AcmeIssuer) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    async fn begin(&self, attempt: &Attempt, _: bool) -> Result<Option<Key>, OrderInterrupt> {
        let key_type = attempt.request.key_type;
        let key = self
            .0
            .cx
            .read_blocking(move || Ok(Key::generate(key_type)?))
            .await;
        Ok(Some(key.map_err(IssuerError::local)?))
    }

    async fn placed(&self, _: &Attempt) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    /// A real order would go on without the other hosts too, if it came to that.
    async fn responding(
        &self,
        _: u64,
        answers: Vec<Answer>,
    ) -> Result<Option<Lease>, OrderInterrupt> {
        let Self(job) = *self;
        if job.managed.sharing().is_none() {
            return Ok(None);
        }
        if job
            .control
            .unless_cancelled(job.cx.fleet.connected())
            .await?
            .is_err()
        {
            return Ok(None);
        }

        Ok(relay::ask(job, answers).await.unwrap_or_default())
    }

    async fn finalizing(&self, _: &Attempt, _: bool) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    async fn issued(&self, _: Issued, _: Chain) -> Result<(), OrderInterrupt> {
        Ok(())
    }
}
