//! Opening and closing attempts, and storing what became of them.

use std::time::Duration;

use super::attempt_store::{AttemptStore, Files, Nothing};
use super::challenges;
use super::interrupt::OrderInterrupt;
use super::order::Run;
use super::revision::discard;
use crate::config::{AcmeIssuer, Certificate, IssuerKind};
use crate::jobs::fleet::claim::Claim;
use crate::jobs::reconcile::{inspector, removal};
use crate::jobs::{Context, Control, JobError, Messages, fleet};
use crate::model::order::{AuthorizationStatus, IssuerError, IssuerErrorKind};
use crate::model::{Attempt, Endpoint, LimitKey, Revision};
use crate::plan::backoff::Cost;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::issuance::Step;
use crate::plan::order::OrderOutcome;
use crate::plan::{Declaration, Next, PlanOptions, backoff, budget, issuance};
use crate::store::db::FailedAttempt;
use crate::{config, plan};

/// Deactivating an abandoned order's authorizations is a courtesy, and not worth a long wait.
const COURTESY: Duration = Duration::from_secs(5);
/// Above the counted IDs of release 0.1.0, and exact in any reader of JSON.
const ATTEMPT_IDS: std::ops::Range<u64> = 1 << 32..1 << 53;

/// Issues the next revision if one is needed, going through the fallback issuers that are due.
pub async fn issue(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    let (Some(certificate), Some(declaration)) =
        (&managed.certificate, managed.config_status.declaration())
    else {
        return Ok(());
    };
    // The files may know of an order or a revision that the store has lost, or could not take.
    inspector::reconcile_one(cx, managed).await?;
    crate::jobs::reconcile::rename::inherit(cx, managed).await?;
    let (files, mut options) = (
        Files {
            cx,
            managed,
            certificate,
        },
        control.options,
    );
    let claim = match cx.plan(managed, options, issuance::next) {
        Next::Do(Step::Open { .. } | Step::Continue { .. }) => {
            Claim::take(files, control, plan::fleet::turn).await?
        }
        _ if declaration.sharing.is_some() => return Ok(()),
        _ => None,
    };
    let control = claim.as_ref().map_or(control, |claim| &claim.control);
    let keeping = claim
        .as_ref()
        .map_or(&files as &dyn AttemptStore, |claim| claim);
    let (mut restarted, mut is_key_refused) = (false, false);
    for _ in 0..8 * (declaration.sources.len() + 1) {
        let Next::Do(step) = cx.plan(managed, options, issuance::next) else {
            break;
        };
        match step {
            Step::Open { .. } => match &claim {
                Some(claim) if claim.take_over().await? => {}
                _ => open(cx, managed, &step).await?,
            },
            Step::Continue { source } => {
                let attempt = cx.store.record(&managed.name).attempt.clone();
                let (Some(attempt), Some(issuer)) = (attempt, certificate.issuers.get(source))
                else {
                    break;
                };
                if declaration.is_external {
                    match super::revision::store_given(cx, certificate, (*attempt).clone()).await {
                        Err(OrderInterrupt::JobError(halt)) => return Err(halt),
                        Err(OrderInterrupt::IssuerError(fault)) => {
                            conclude(
                                cx,
                                managed,
                                declaration,
                                &attempt,
                                OrderOutcome::Fail(fault, Cost::Free),
                            )
                            .await?
                        }
                        Err(OrderInterrupt::End(ending)) => {
                            conclude(cx, managed, declaration, &attempt, ending).await?
                        }
                        Ok(()) => {}
                    }
                    break;
                }
                let mut run = Run::new(files, keeping, control, issuer, *attempt, restarted);
                run.is_key_refused = is_key_refused;
                let Err(mut ending) = run.drive().await? else {
                    break;
                };
                let has_key = cx.store.record(&managed.name).usable().is_some();
                if let (OrderOutcome::Fail(fault, _), true) =
                    (&ending, has_key && run.is_key_refused && !is_key_refused)
                {
                    (ending, is_key_refused) = (
                        OrderOutcome::Restart(format!("{fault}; trying a new key")),
                        true,
                    );
                }
                restarted = matches!(ending, OrderOutcome::Restart(_));
                let (attempt, is_about_names) = (
                    run.into_attempt(),
                    matches!(ending, OrderOutcome::Fail(_, Cost::Order | Cost::Issuance)),
                );
                conclude(cx, managed, declaration, &attempt, ending).await?;
                if let Some(claim) = &claim {
                    claim.conclude(attempt.number, is_about_names).await?;
                }
                options.once = !restarted;
            }
            step => drop(take(cx, managed, control, step).await?),
        }
    }
    Ok(())
}

/// Takes one step that needs no issuer's slot: closing an attempt, withdrawing answers, removing.
pub async fn tidy(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<Messages, JobError> {
    cx.store.settle(&managed.name).await?;
    match cx.plan(managed, control.options, issuance::next) {
        Next::Do(step) => take(cx, managed, control, step).await,
        _ => Ok(Messages::default()),
    }
}

/// Takes a `Step::Open`. The store refuses it if the plan has been overtaken.
pub async fn open(cx: &Context, managed: &ManagedCertificate, step: &Step) -> Result<(), JobError> {
    let (
        Step::Open {
            revision,
            source,
            need,
        },
        Some(certificate),
    ) = (step, &managed.certificate)
    else {
        return Ok(());
    };
    let Some(issuer) = certificate.issuers.get(*source) else {
        return Ok(());
    };
    // The store remembers only its last attempt, so an earlier one's files must not outlast that memory.
    let (folder, record) = (
        cx.state.folder(&managed.name),
        cx.store.record(&managed.name),
    );
    if record.attempts != 0 && record.attempt.is_none() {
        let discard_closed = move || match folder.pending_attempt()? {
            Some(pending) if pending.number == record.attempts => Ok(folder.discard_pending()?),
            _ => Ok(()),
        };
        cx.write_blocking(discard_closed)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    let mut attempt = attempt_at(cx, certificate, issuer, *revision, need.reason);
    cx.plan(managed, PlanOptions::default(), |facts| {
        let omitted = facts
            .config_status
            .declaration()
            .map(|it| crate::plan::optional::omitted(facts, it))
            .unwrap_or_default();
        attempt
            .request
            .names
            .retain(|name| !omitted.contains(&name));
    });
    let attempt = Attempt {
        number: fastrand::u64(ATTEMPT_IDS),
        early: need.early,
        ..attempt
    };
    Ok(cx
        .store
        .open_attempt(&managed.name, &attempt, &certificate.file)
        .await?)
}

/// A dry run: goes through a whole order at the first issuer's staging directory, and keeps nothing.
pub async fn dry_run(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<Messages, JobError> {
    let name = &managed.name;
    let Some((certificate, issuer)) = managed
        .certificate
        .as_ref()
        .and_then(|it| Some((it, it.issuers.first()?)))
    else {
        return Ok(Messages::problem(format!(
            "{name}: its config file is set aside; `certkeeper check` shows why"
        )));
    };
    if managed
        .config_status
        .declaration()
        .is_some_and(|declaration| declaration.receives())
    {
        return Ok(Messages::line(format!(
            "{name}: this host only receives it, so a dry run has nothing to test"
        )));
    }
    let Some(acme) = issuer.acme() else {
        return Ok(Messages::line(format!(
            "{name}: the issuer {} validates nothing, so a dry run has nothing to test",
            issuer.name
        )));
    };
    let Some(staging) = &acme.staging_directory else {
        let fix = "set `staging_directory`; a dry run never uses the production directory";
        return Ok(Messages::problem(format!(
            "{name}: issuer {} has no staging directory; {fix}",
            issuer.name
        )));
    };
    // A fragment is never sent, and gives dry runs an account of their own.
    let endpoint = Endpoint {
        directory: format!("{staging}#dry-run"),
        account_key_file: None,
        ..acme.endpoint.clone()
    };
    let settings = AcmeIssuer {
        endpoint,
        eab: acme.staging_eab.clone(),
        ..acme.clone()
    };
    let issuer = config::Issuer {
        name: issuer.name.clone(),
        kind: IssuerKind::Acme(Box::new(settings)),
    };
    let attempt = attempt_at(cx, certificate, &issuer, Revision::PLACEHOLDER, "a dry run");

    let (files, keeping) = (
        Files {
            cx,
            managed,
            certificate,
        },
        Nothing {
            cx,
            managed,
            control,
        },
    );
    let result = Run::new(files, &keeping, control, &issuer, attempt, true)
        .drive()
        .await?;
    challenges::withdraw_all(cx, managed, control, |published| published.attempt == 0).await?;
    Ok(match result {
        Ok(()) => Messages::line(format!("{name}: the dry run against {staging} succeeded")),
        Err(
            OrderOutcome::Restart(message)
            | OrderOutcome::Pause(IssuerError { message, .. })
            | OrderOutcome::Fail(IssuerError { message, .. }, _),
        ) => Messages::problem(format!(
            "{name}: the dry run against {staging} failed: {message}"
        )),
    })
}

async fn take(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    step: Step,
) -> Result<Messages, JobError> {
    match step {
        Step::Abandon { reason } => {
            if let Some(attempt) = cx.store.record(&managed.name).attempt.as_deref() {
                // Hosts that still declare it as it was go on with the order, and need its authorizations.
                if !fleet::takeover::is_shared(cx, &managed.name, attempt.number) {
                    tokio::select! {
                        biased;
                        done = control.unless_cancelled(deactivate(cx, attempt)) => drop(done?),
                        () = cx.effects.sleep(COURTESY) => {}
                    }
                } else if cx
                    .plan(managed, control.options, |facts| {
                        issuance::obsolete(facts, attempt)
                    })
                    .is_none()
                {
                    fleet::takeover::abandon(cx, managed, attempt.number).await;
                }
                cx.store
                    .abandon(&managed.name, attempt.number, &reason)
                    .await?;
                discard(cx, managed).await;
            }
        }
        Step::Withdraw(placements) => {
            challenges::withdraw(cx, managed, control, &placements).await?
        }
        Step::DropFailure => cx.store.drop_failure(&managed.name).await?,
        Step::Remove(removal) => return removal::remove(cx, managed, removal).await,
        Step::Open { .. } | Step::Continue { .. } => {}
    }
    Ok(Messages::default())
}

async fn conclude(
    cx: &Context,
    managed: &ManagedCertificate,
    declaration: &Declaration,
    attempt: &Attempt,
    ending: OrderOutcome,
) -> Result<(), JobError> {
    let (name, now, directory) = (&managed.name, cx.now(), &attempt.directory);
    let (fault, cost, closes) = match ending {
        OrderOutcome::Restart(reason) => {
            cx.store.abandon(name, attempt.number, &reason).await?;
            discard(cx, managed).await;
            return Ok(());
        }
        OrderOutcome::Pause(fault) => (fault, Cost::Free, false),
        OrderOutcome::Fail(fault, cost) => (fault, cost, true),
    };
    let cost = match fault.kind {
        IssuerErrorKind::RateLimited {
            scope,
            retry_after: Some(wait),
        } => {
            // CAs round the time that is left, so it may be a little more.
            let (key, hold) = budget::hold_for(
                name,
                attempt,
                scope,
                wait + Duration::from_secs(1),
                &fault.message,
                now,
            );
            let key = cx.plan(managed, PlanOptions::default(), |facts| {
                budget::narrowed(facts, attempt, scope, key)
            });
            cx.store.set_limit(key, |_| hold).await?;
            cost
        }
        IssuerErrorKind::RateLimited { .. } => Cost::Order,
        _ => cost,
    };

    let record = cx.store.record(name);
    let is_repeat = record
        .failure
        .as_ref()
        .is_some_and(|it| it.wasted_order && it.retry.inputs == declaration.settings);
    let limit = declaration
        .sources
        .iter()
        .find(|it| it.directory == *directory)
        .and_then(|it| it.failed_validations_per_hour);
    if let Some(limit) = limit.filter(|_| is_repeat && closes && attempt.order.is_some()) {
        cx.store
            .set_limit(LimitKey::repeats(directory), |pending| {
                budget::with_wasted_order(pending, limit, now)
            })
            .await?;
    }

    let round = cx.plan(managed, PlanOptions::default(), |facts| {
        issuance::fallback(facts, declaration, directory)
    });
    let (falls_back, jitter) = (round.is_some(), cx.effects.jitter());
    let pause = |count| {
        if falls_back {
            Duration::ZERO
        } else {
            backoff::pause(cost, count, record.lifetime(), jitter)
        }
    };
    let error = match declaration.sources.len() {
        1 => fault.message,
        _ => format!("issuer {}: {fault}", attempt.issuer),
    };
    let closes = closes || falls_back;
    let setback = FailedAttempt {
        error: &error,
        inputs: declaration.settings,
        tried: round.unwrap_or_default(),
        closes,
        pause: &pause,
    };
    cx.store
        .attempt_failed(name, attempt.number, setback)
        .await?;
    if closes {
        discard(cx, managed).await;
    }
    Ok(())
}

fn attempt_at(
    cx: &Context,
    certificate: &Certificate,
    issuer: &config::Issuer,
    revision: Revision,
    reason: &str,
) -> Attempt {
    Attempt {
        number: 0,
        revision,
        reason: reason.into(),
        opened_at: cx.now(),
        request: certificate.request_to(issuer),
        issuer: issuer.name.clone(),
        directory: issuer.directory(),
        endpoint: issuer.acme().map(|acme| acme.endpoint.clone()),
        early: 0,
        order: None,
        finalized_at: None,
    }
}

/// Pending authorizations count against the account's limits (RFC 8555, section 7.5.2).
async fn deactivate(cx: &Context, attempt: &Attempt) -> Result<(), IssuerError> {
    let (Some(endpoint), Some(order), None) =
        (&attempt.endpoint, &attempt.order, attempt.finalized_at)
    else {
        return Ok(());
    };
    let kind = IssuerKind::Acme(Box::new(AcmeIssuer::at(endpoint.clone())));
    let issuer = cx.issuers.issuer(&config::Issuer {
        name: attempt.issuer.clone(),
        kind,
    });
    let mut order = issuer.resume(order, &attempt.request).await?;
    for (index, authorization) in order.authorizations().await?.iter().enumerate() {
        if matches!(authorization.status, AuthorizationStatus::Pending { .. }) {
            order.deactivate(index).await?;
        }
    }
    Ok(())
}
