//! Publishing and withdrawing the answers to an order's challenges. Each is entered before it is published.

use std::time::Duration;

use super::attempt_store::AttemptStore;
use super::interrupt::OrderInterrupt;
use super::order_hooks;
use crate::challenge::Lease;
use crate::config::{Certificate, Method};
use crate::fleet::layout::Answer;
use crate::issuer::Order;
use crate::jobs::{Context, Control, JobError};
use crate::model::order::{
    Authorization, AuthorizationStatus, Challenge, IssuerError, IssuerErrorKind,
};
use crate::model::{ChallengeResponse, Identifier, Problem, Published, text};
use crate::plan::backoff;
use crate::plan::certificate_set::ManagedCertificate;

/// How long one name of a `sequential` order may take to be validated.
const SEQUENTIAL_PATIENCE: Duration = Duration::from_secs(300);

struct Task<'a> {
    index: usize,
    name: &'a Identifier,
    method: Method<'a>,
    challenge: &'a Challenge,
}

impl Task<'_> {
    fn answer(&self) -> Answer {
        let Challenge {
            token,
            key_authorization,
            ..
        } = self.challenge.clone();
        Answer {
            name: self.name.clone(),
            token,
            key_authorization,
            is_tls: self.method == Method::TlsAlpnListener,
        }
    }
}

/// What must be ready before an order is placed, or is answered after a restart.
pub async fn prepare(
    cx: &Context,
    certificate: &Certificate,
    is_dry_run: bool,
) -> Result<(), IssuerError> {
    order_hooks::open(cx, certificate, is_dry_run)
        .await
        .map_err(IssuerError::local)
}

/// One order's challenges.
pub struct Answering<'a> {
    pub cx: &'a Context,
    pub managed: &'a ManagedCertificate,
    pub control: &'a Control,
    pub keeping: &'a dyn AttemptStore,
    pub attempt: u64,
    pub relays: &'a mut Vec<Lease>,
}

impl Answering<'_> {
    /// Publishes what the pending authorizations need, and tells the CA to look. The last answers stay up.
    pub async fn answer(
        &mut self,
        certificate: &Certificate,
        order: &mut dyn Order,
    ) -> Result<(), OrderInterrupt> {
        let Self {
            cx,
            managed,
            control,
            ..
        } = *self;
        let authorizations = control.unless_cancelled(order.authorizations()).await??;
        let is_dead = |it: &Authorization| {
            matches!(
                it.status,
                AuthorizationStatus::Failed(_) | AuthorizationStatus::Unusable
            )
        };
        if authorizations.iter().any(is_dead) {
            return Ok(());
        }
        let pending = authorizations
            .iter()
            .enumerate()
            .filter(|(_, it)| it.status != AuthorizationStatus::Valid);
        let mut tasks = pending
            .map(|(index, it)| task(certificate, index, it))
            .collect::<Result<Vec<_>, _>>()?;

        // A validation that was started before a crash still needs its answer, so it goes first.
        tasks.sort_by_key(|task| !task.challenge.started);
        let (in_turn, together): (Vec<_>, Vec<_>) = tasks
            .into_iter()
            .partition(|it| matches!(it.method, Method::Dns(dns) if dns.sequential));
        present(self, order, &together).await?;
        for task in in_turn {
            let placements = present(self, order, std::slice::from_ref(&task)).await?;
            let is_valid = await_validation(cx, control, order, &task).await?;
            withdraw(cx, managed, control, &placements).await?;
            if !is_valid {
                break;
            }
        }
        Ok(())
    }
}

pub async fn withdraw_all(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    which: impl Fn(&Published) -> bool,
) -> Result<(), JobError> {
    let record = cx.store.record(&managed.name);
    let placements: Vec<_> = record
        .owned
        .published
        .iter()
        .filter(|it| which(it))
        .map(|it| it.response.clone())
        .collect();
    withdraw(cx, managed, control, &placements).await
}

/// One that cannot be withdrawn stays entered, with its own back-off, and blocks nothing.
pub async fn withdraw(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    placements: &[ChallengeResponse],
) -> Result<(), JobError> {
    if placements.is_empty() {
        return Ok(());
    }
    let mut gone = Vec::new();
    for response in placements {
        match control
            .unless_cancelled(withdraw_unless_taken_over(cx, managed, response))
            .await?
        {
            Ok(()) => gone.push(response.clone()),
            Err(error) => {
                cx.store
                    .withdrawal_failed(
                        &managed.name,
                        response,
                        &error.to_string(),
                        backoff::cleanup_pause,
                    )
                    .await?;
            }
        }
    }
    cx.store.withdrawn(&managed.name, &gone).await?;
    if placements.iter().any(ChallengeResponse::is_outside) {
        // A plain copy that is out of date costs one more withdrawal, which is harmless.
        let _ = cx.save_owned(&managed.name).await;
    }
    Ok(())
}

/// What all hosts see is left to the one that has taken the order over.
async fn withdraw_unless_taken_over(
    cx: &Context,
    managed: &ManagedCertificate,
    response: &ChallengeResponse,
) -> Result<(), Problem> {
    let record = cx.store.record(&managed.name);
    let attempt = record
        .owned
        .published
        .iter()
        .find(|it| it.response == *response)
        .map_or(0, |it| it.attempt);
    let is_common = matches!(
        response,
        ChallengeResponse::Txt { .. } | ChallengeResponse::HttpCommand { .. }
    ) && attempt != 0;
    if is_common
        && crate::jobs::fleet::takeover::is_taken_over(cx, managed, attempt)
            .await
            .map_err(|error| error.to_string())?
    {
        return Ok(());
    }
    cx.solver.withdraw(response).await
}

fn task<'a>(
    certificate: &'a Certificate,
    index: usize,
    authorization: &'a Authorization,
) -> Result<Task<'a>, IssuerError> {
    let (names, asked) = (&certificate.request.names, &authorization.name);
    // Not every CA marks the authorization of a wildcard as one.
    let name = names
        .iter()
        .find(|name| *name == asked)
        .or_else(|| names.iter().find(|name| name.base() == asked.base()));
    let name = name.ok_or_else(|| {
        IssuerError::new(
            IssuerErrorKind::Refused,
            format!("the CA wants to validate {asked}, which was not ordered"),
        )
    })?;
    let method = certificate.challenge.method(name);
    let challenge = authorization
        .challenges
        .iter()
        .find(|challenge| challenge.kind == method.kind())
        .ok_or_else(|| {
            let offered = text::some_of(
                authorization
                    .challenges
                    .iter()
                    .map(|challenge| challenge.kind),
                3,
            );
            let offered = if offered.is_empty() {
                "none that certkeeper knows"
            } else {
                &offered
            };
            IssuerError::new(
                IssuerErrorKind::Refused,
                format!(
                    "the CA does not offer {} for {name}, but {offered}; change `challenge`",
                    method.kind()
                ),
            )
        })?;
    Ok(Task {
        index,
        name,
        method,
        challenge,
    })
}

async fn present(
    answering: &mut Answering<'_>,
    order: &mut dyn Order,
    tasks: &[Task<'_>],
) -> Result<Vec<ChallengeResponse>, OrderInterrupt> {
    let Answering {
        cx,
        managed,
        control,
        keeping,
        attempt,
        ..
    } = *answering;
    let failed = |task: &Task<'_>, error: String| {
        IssuerError::local(format!("cannot answer for {}: {error}", task.name))
    };
    let mut placements = Vec::new();
    // The record of dns-persist-01 is there for good.
    let to_publish: Vec<_> = tasks
        .iter()
        .filter(|task| task.method != Method::DnsPersist)
        .collect();
    for task in &to_publish {
        let Challenge {
            token,
            key_authorization,
            ..
        } = task.challenge;
        let located = control
            .unless_cancelled(
                cx.solver
                    .locate(task.method, task.name, token, key_authorization),
            )
            .await?;
        placements.push(located.map_err(|error| failed(task, error.to_string()))?);
    }
    if !placements.is_empty() {
        cx.store
            .publishing(&managed.name, attempt, &placements)
            .await?;
    }
    if placements.iter().any(ChallengeResponse::is_outside) {
        cx.save_owned(&managed.name)
            .await
            .map_err(IssuerError::local)?;
    }
    let by_host = to_publish
        .iter()
        .filter(|task| !matches!(task.method, Method::Dns(_) | Method::HttpCommand(_)));
    answering.relays.extend(
        keeping
            .answering(attempt, by_host.map(|task| task.answer()).collect())
            .await?,
    );
    for (task, response) in to_publish.iter().zip(&placements) {
        control
            .unless_cancelled(cx.solver.publish(response))
            .await?
            .map_err(|error| failed(task, error.to_string()))?;
    }
    if !placements.is_empty() {
        control
            .unless_cancelled(cx.solver.await_visible(&placements))
            .await?
            .map_err(IssuerError::local)?;
    }
    let unstarted: Vec<_> = tasks
        .iter()
        .filter(|it| !it.challenge.started)
        .map(|it| (it.index, it.challenge.kind))
        .collect();
    control
        .unless_cancelled(order.validate_all(&unstarted))
        .await??;
    Ok(placements)
}

/// Says whether the name turned out valid.
async fn await_validation(
    cx: &Context,
    control: &Control,
    order: &mut dyn Order,
    task: &Task<'_>,
) -> Result<bool, OrderInterrupt> {
    let mut waited = Duration::ZERO;
    while waited < SEQUENTIAL_PATIENCE {
        let pause = waited
            .max(order.state().retry_after.unwrap_or_default())
            .clamp(Duration::from_millis(50), Duration::from_secs(10));
        control.unless_cancelled(cx.effects.sleep(pause)).await?;
        waited += pause;
        control.unless_cancelled(order.refresh()).await??;
        match control
            .unless_cancelled(order.authorizations())
            .await??
            .get(task.index)
            .map(|it| &it.status)
        {
            Some(AuthorizationStatus::Pending { error: None }) => {}
            status => return Ok(status == Some(&AuthorizationStatus::Valid)),
        }
    }
    Err(IssuerError::local(format!(
        "the CA has not validated {} after {}",
        task.name,
        text::span(waited)
    ))
    .into())
}
