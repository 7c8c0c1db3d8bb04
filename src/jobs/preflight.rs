//! The early warning: `doctor`'s checks, run by the engine for a batch of certificates. It places no order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::time::timeout;

use super::issue::challenges;
use super::{Context, Control, JobError};
use crate::checks::{AnswerLog, Background, Exam, background};
use crate::config::{Certificate, Config};
use crate::model::preflight::Preflight;
use crate::model::{CertificateName, ChallengeResponse, Fingerprint, Problem, Wait};
use crate::plan::PlanOptions;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::preflight::{
    Depth, Round, {self as plan},
};

/// Each check has a shorter deadline of its own, but many may run into theirs.
const DEADLINE: Duration = Duration::from_secs(120);
/// What a baseline, or a test before an order, may add to a command that someone waits for.
const BRIEF_DEADLINE: Duration = Duration::from_millis(1500);
/// A command cannot come back later, so it asks again after this.
const CONFIRMATION_PAUSE: Duration = Duration::from_secs(2);
const HOLD: Duration = Duration::from_secs(10);

struct StoredAnswers {
    cx: Arc<Context>,
    certificates: BTreeMap<CertificateName, Arc<ManagedCertificate>>,
}

/// Returns the certificates whose result could not be stored. With `is_awaited`, a command is waiting.
pub async fn check(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    certificates: Vec<Arc<ManagedCertificate>>,
    is_awaited: bool,
    control: &Control,
) -> Vec<CertificateName> {
    let failed = check_once(cx, config, &certificates, is_awaited, control).await;
    let is_suspect = |managed: &Arc<ManagedCertificate>| {
        preflight_of(cx, managed)
            .risks
            .values()
            .any(|risk| !risk.is_confirmed)
    };
    let suspects: Vec<_> = certificates.into_iter().filter(is_suspect).collect();
    if is_awaited
        && !suspects.is_empty()
        && control
            .unless_cancelled(cx.effects.sleep(CONFIRMATION_PAUSE))
            .await
            .is_ok()
    {
        check_once(cx, config, &suspects, is_awaited, control).await;
    }
    failed
}

async fn check_once(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    certificates: &[Arc<ManagedCertificate>],
    is_awaited: bool,
    control: &Control,
) -> Vec<CertificateName> {
    let records: Vec<_> = certificates
        .iter()
        .map(|managed| cx.store.record(&managed.name))
        .collect();
    let mut background = Background {
        is_server_stopped: !cx.store.pending_commands().is_empty(),
        ..Background::default()
    };
    for (managed, current) in certificates
        .iter()
        .zip(&records)
        .filter_map(|(it, record)| Some((it, record.current.as_ref()?)))
    {
        let earlier = preflight_of(cx, managed);
        background.depths.insert(
            managed.name.clone(),
            plan::depth(&earlier, current, cx.now()),
        );
        background.pid_files.extend(earlier.pid_files);
    }
    let is_brief = is_awaited
        && background
            .depths
            .values()
            .all(|depth| *depth == Depth::Baseline);
    let examined = examine(
        cx,
        config,
        certificates,
        background,
        if is_brief { BRIEF_DEADLINE } else { DEADLINE },
        control,
    )
    .await;
    let Some((exam, is_complete)) = examined else {
        return certificates.iter().map(|it| it.name.clone()).collect();
    };
    let phase = Fingerprint::of(
        nix::unistd::gethostname()
            .unwrap_or_default()
            .as_encoded_bytes(),
    )
    .to_string();
    let phase = phase
        .get(..12)
        .and_then(|hex| u64::from_str_radix(hex, 16).ok())
        .unwrap_or_default();
    let stores = certificates.iter().zip(&records).map(|(managed, record)| {
        let exam = &exam;
        async move {
            let (certificate, current) =
                managed.certificate.as_ref().zip(record.current.as_ref())?;
            let (settings, depth) = (
                managed.config_status.declaration()?.settings,
                exam.depth_of(&managed.name)?,
            );
            let observed = background::observed(exam, certificate);
            let round = Round {
                current,
                settings,
                depth,
                is_complete,
                now: cx.now(),
                phase,
            };
            let judge = |earlier: &Preflight| {
                let mut next = plan::judge(earlier, &observed, &round);
                next.pid_files = exam.running_pid_files(certificate, &earlier.pid_files);
                next
            };
            cx.store
                .checked(&managed.name, record.attempts, judge)
                .await
                .err()
                .map(|_| managed.name.clone())
        }
    });
    join_all(stores.collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// Whether the order has to wait, because our own test fails as the CA's last validation did.
pub async fn holds_back(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    managed: &Arc<ManagedCertificate>,
    control: &Control,
) -> Result<bool, JobError> {
    let (record, earlier, now) = (
        cx.store.record(&managed.name),
        preflight_of(cx, managed),
        cx.now(),
    );
    let is_retry = config.preflight
        && record.failure.is_some()
        && record.attempt.is_none()
        && !control.options.ignore_budget;
    let refusal = earlier
        .refusal
        .as_ref()
        .filter(|it| is_retry && it.revision == record.counter.next() && it.at <= now);
    let (Some(refusal), Some(certificate), Some(declaration)) = (
        refusal,
        &managed.certificate,
        managed.config_status.declaration(),
    ) else {
        return Ok(false);
    };
    let until = plan::holds_until(refusal, record.lifetime());
    if until <= now || certificate.issuers.len() > 1 {
        return Ok(false);
    }
    let exam = baseline(cx, config, managed, BRIEF_DEADLINE, control).await;
    let is_blind = |key: &str| earlier.blind.iter().any(|it| it == key);
    let Some(verdict) = exam
        .and_then(|exam| background::failure_like(&exam, certificate, refusal.symptom, is_blind))
    else {
        return Ok(false);
    };
    let error = format!(
        "not sent to the CA again, because our own test fails as the CA's did at {}: {}; {}. The CA tries again after \
         {until} in any case, or now with `certkeeper renew --ignore-budget {}`. It said: {}",
        refusal.at,
        verdict.message,
        verdict.fix.unwrap_or_default(),
        managed.name,
        refusal.error
    );
    cx.store
        .hold_back(
            &managed.name,
            &error,
            (
                Wait::new(now, HOLD.min(until.since(now))),
                declaration.settings,
            ),
        )
        .await?;
    Ok(true)
}

/// Only what this host sees of one certificate's names.
pub async fn baseline(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    managed: &Arc<ManagedCertificate>,
    deadline: Duration,
    control: &Control,
) -> Option<Exam> {
    let depths = [(managed.name.clone(), Depth::Baseline)].into();
    let background = Background {
        depths,
        is_server_stopped: !cx.store.pending_commands().is_empty(),
        ..Background::default()
    };
    Some(
        examine(
            cx,
            config,
            std::slice::from_ref(managed),
            background,
            deadline,
            control,
        )
        .await?
        .0,
    )
}

/// With whether every check ended in time. What a check that was cut off has published stays in the ledger.
async fn examine(
    cx: &Arc<Context>,
    config: &Arc<Config>,
    certificates: &[Arc<ManagedCertificate>],
    background: Background,
    deadline: Duration,
    control: &Control,
) -> Option<(Exam, bool)> {
    let declared: Vec<Arc<Certificate>> = certificates
        .iter()
        .filter_map(|it| it.certificate.clone())
        .collect();
    let by_name = certificates
        .iter()
        .map(|managed| (managed.name.clone(), managed.clone()))
        .collect();
    let (ledgers, config, solver) = (
        Arc::new(StoredAnswers {
            cx: cx.clone(),
            certificates: by_name,
        }),
        config.clone(),
        cx.solver.clone(),
    );
    let exam = cx
        .read_blocking(move || {
            Ok(Exam::in_background(
                config, declared, solver, ledgers, background,
            ))
        })
        .await
        .ok()?;
    let checked = control
        .unless_cancelled(timeout(deadline, exam.check_in_background()))
        .await;
    exam.answers.withdraw_all().await;
    Some((exam, checked.ok()?.is_ok()))
}

fn preflight_of(cx: &Context, managed: &ManagedCertificate) -> Preflight {
    cx.store
        .record(&managed.name)
        .preflight
        .as_deref()
        .cloned()
        .unwrap_or_default()
}

#[async_trait]
impl AnswerLog for StoredAnswers {
    async fn enter(
        &self,
        owner: &CertificateName,
        response: &ChallengeResponse,
    ) -> Result<(), Problem> {
        if response.is_outside() {
            self.cx
                .store
                .publishing(owner, 0, std::slice::from_ref(response))
                .await?;
            self.cx.save_owned(owner).await?;
        }
        Ok(())
    }

    async fn withdraw(&self, owner: &CertificateName, response: &ChallengeResponse) {
        let Some(managed) = self.certificates.get(owner) else {
            return;
        };
        // If this fails, the entry stays, and the certificate's clean-up tries again.
        let _ = challenges::withdraw(
            &self.cx,
            managed,
            &Control::new(PlanOptions::default()),
            std::slice::from_ref(response),
        )
        .await;
    }
}
