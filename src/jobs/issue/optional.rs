//! Finding out which optional names cannot be validated.

use std::sync::Arc;
use std::time::Duration;

use crate::checks::background;
use crate::config::{Certificate, Config};
use crate::jobs::{Context, Control, JobError, preflight};
use crate::model::Identifier;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::optional;

const DEADLINE: Duration = Duration::from_secs(20);

/// Our own test of the optional names. It comes before each order, and costs no validation.
pub async fn test(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    managed: &Arc<ManagedCertificate>,
    control: &Control,
) -> Result<(), JobError> {
    let Some(certificate) = managed
        .certificate
        .as_ref()
        .filter(|it| !it.optional.is_empty())
    else {
        return Ok(());
    };
    let record = cx.store.record(&managed.name);
    // A test answer would be taken for a leftover of the open order.
    let results = match (config.preflight, record.attempt.is_some()) {
        (false, _) => certificate
            .optional
            .iter()
            .map(|name| (name.clone(), None))
            .collect(),
        (true, true) => Default::default(),
        (true, false) => match preflight::baseline(cx, config, managed, DEADLINE, control).await {
            Some(exam) => background::absences(&exam, certificate, record.current.is_none()).await,
            None => Default::default(),
        },
    };
    let (names, now) = (Vec::from_iter(&certificate.optional), cx.now());
    let judged = cx
        .store
        .judge_names(&managed.name, &names, |name, earlier| {
            let unchanged = || {
                earlier
                    .filter(|it| it.test.is_some())
                    .map(|it| it.error.as_str())
            };
            optional::tested(
                earlier,
                results.get(name).map_or_else(unchanged, Option::as_deref),
                record.lifetime(),
                now,
            )
        });
    Ok(judged.await?)
}

/// What the CA has said of an order's names.
pub struct Verdicts<'a> {
    pub failed: Vec<(&'a Identifier, &'a str)>,
    /// Whether the failure cannot be an outage of this host: it lay in DNS, or another name has just been validated.
    pub is_their_own: bool,
}

/// Leaves out the optional names that failed. Says whether an order without them is worth placing at once.
pub async fn refused(
    cx: &Context,
    managed: &ManagedCertificate,
    certificate: &Certificate,
    verdicts: Verdicts<'_>,
) -> Result<bool, JobError> {
    let (record, now) = (cx.store.record(&managed.name), cx.now());
    let is_extra = |name: &Identifier| {
        record
            .usable()
            .is_some_and(|current| !current.request.names.contains(name))
    };
    let is_own = |name: &&Identifier| {
        certificate.optional.contains(*name) && (verdicts.is_their_own || is_extra(name))
    };
    let names: Vec<_> = verdicts
        .failed
        .iter()
        .map(|(name, _)| *name)
        .filter(is_own)
        .collect();
    let judged = cx
        .store
        .judge_names(&managed.name, &names, |name, earlier| {
            let (_, reason) = verdicts.failed.iter().find(|(failed, _)| *failed == name)?;
            Some(optional::refused(
                earlier,
                &format!("it failed validation: {reason}"),
                record.lifetime(),
                now,
            ))
        });
    judged.await?;
    let Some(declaration) = managed
        .config_status
        .declaration()
        .filter(|_| !names.is_empty() && names.len() == verdicts.failed.len())
    else {
        return Ok(false);
    };
    Ok(cx.plan(
        managed,
        Default::default(),
        |facts| match optional::choose(facts, declaration) {
            optional::Choice::Without(absent) => names.iter().all(|name| absent.contains(name)),
            _ => true,
        },
    ))
}
