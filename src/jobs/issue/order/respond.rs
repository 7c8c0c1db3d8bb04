//! Publishing the responses to an order's challenges, and having the CA validate them.

use std::slice;
use std::time::Duration;

use super::{OrderRun, sleep};
use crate::config::{Certificate, Method};
use crate::fleet::layout::Answer;
use crate::jobs::issue::challenges;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::job::IssueJob;
use crate::jobs::reconcile::owned;
use crate::model::order::{
    Authorization, AuthorizationStatus, Challenge, IssuerError, IssuerErrorKind,
};
use crate::model::{ChallengeResponse, Identifier, Problem, text};

/// How long one name of a `sequential` order may take to be validated.
const SEQUENTIAL_PATIENCE: Duration = Duration::from_secs(300);
const SHORTEST_POLL_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(10);

impl OrderRun<'_> {
    pub(super) async fn respond(&mut self) -> Result<(), OrderInterrupt> {
        self.listen().await?;
        let authorizations = self.authorizations().await?;
        if !self.job.certificate.optional.is_empty() {
            let unvalidated = authorizations
                .iter()
                .filter(|authorization| !is_valid(authorization));
            self.unvalidated = unvalidated
                .map(|authorization| authorization.name.clone())
                .collect();
        }

        // One dead authorization dooms the order, as the next poll will show.
        if !authorizations.iter().any(is_dead) {
            self.validate_names(&authorizations).await?;
        }

        self.progress.has_responded = true;
        self.observe().await
    }

    /// The responses stay up, but for those of names that are validated one at a time.
    async fn validate_names(
        &mut self,
        authorizations: &[Authorization],
    ) -> Result<(), OrderInterrupt> {
        let IssueJob {
            cx,
            managed,
            certificate,
            control,
            ..
        } = self.job;
        let mut validations = Vec::new();
        for (index, authorization) in authorizations.iter().enumerate() {
            if !is_valid(authorization) {
                validations.push(Validation::of(certificate, index, authorization)?);
            }
        }

        // A validation that was started before a crash still needs its response, so it goes first.
        validations.sort_by_key(|validation| !validation.challenge.started);
        let (one_by_one, together): (Vec<_>, Vec<_>) =
            validations.into_iter().partition(Validation::is_sequential);

        self.start(&together).await?;
        for validation in &one_by_one {
            let responses = self.start(slice::from_ref(validation)).await?;
            let has_passed = self.await_result(validation).await?;
            challenges::withdraw(cx, managed, control, &responses).await?;
            if !has_passed {
                break;
            }
        }
        Ok(())
    }

    /// Publishes the responses, and tells the CA to look. Returns what it has published.
    async fn start(
        &mut self,
        validations: &[Validation<'_>],
    ) -> Result<Vec<ChallengeResponse>, OrderInterrupt> {
        // The record of dns-persist-01 is there for good.
        let to_publish: Vec<_> = validations
            .iter()
            .filter(|validation| validation.method != Method::DnsPersist)
            .collect();
        let responses = locate(self.job, &to_publish).await?;
        self.enter(&responses).await?;

        let answers = to_publish
            .iter()
            .filter_map(|validation| validation.for_other_hosts());
        let relay = self
            .store
            .responding(self.attempt.number, answers.collect())
            .await?;
        self.relays.extend(relay);
        publish(self.job, &to_publish, &responses).await?;

        let unstarted: Vec<_> = validations
            .iter()
            .filter(|validation| !validation.challenge.started)
            .map(|validation| (validation.index, validation.challenge.kind))
            .collect();
        let control = self.job.control;
        control
            .unless_cancelled(self.order()?.validate_all(&unstarted))
            .await??;
        Ok(responses)
    }

    /// Enters the responses as owned, so that they are withdrawn also after a crash.
    async fn enter(&mut self, responses: &[ChallengeResponse]) -> Result<(), OrderInterrupt> {
        if responses.is_empty() {
            return Ok(());
        }

        let job = self.job;
        let needed_by = self.needed_by();
        owned::enter_responses(job.cx, job.name(), needed_by, responses).await?;
        if responses.iter().any(ChallengeResponse::is_outside) {
            job.cx
                .save_owned(job.name())
                .await
                .map_err(IssuerError::local)?;
        }
        Ok(())
    }

    /// Says whether the name has turned out valid.
    async fn await_result(&mut self, validation: &Validation<'_>) -> Result<bool, OrderInterrupt> {
        let job = self.job;
        let mut waited = Duration::ZERO;
        while waited < SEQUENTIAL_PATIENCE {
            let retry_after = self.order()?.state().retry_after.unwrap_or_default();
            let pause = waited
                .max(retry_after)
                .clamp(SHORTEST_POLL_PAUSE, LONGEST_POLL_PAUSE);
            sleep(job, pause).await?;
            waited += pause;

            job.control
                .unless_cancelled(self.order()?.refresh())
                .await??;
            let authorizations = self.authorizations().await?;
            match authorizations
                .get(validation.index)
                .map(|authorization| &authorization.status)
            {
                Some(AuthorizationStatus::Pending { error: None }) => {}
                Some(AuthorizationStatus::Valid) => return Ok(true),
                _ => return Ok(false),
            }
        }

        let waited = text::span(waited);
        let message = format!(
            "the CA has not validated {} after {waited}",
            validation.name
        );
        Err(IssuerError::local(message).into())
    }
}

/// Works out where each response goes, and publishes nothing.
async fn locate(
    job: IssueJob<'_>,
    validations: &[&Validation<'_>],
) -> Result<Vec<ChallengeResponse>, OrderInterrupt> {
    let mut responses = Vec::new();
    for validation in validations {
        let Challenge {
            token,
            key_authorization,
            ..
        } = validation.challenge;
        let locating =
            job.cx
                .solver
                .locate(validation.method, validation.name, token, key_authorization);
        let located = job.control.unless_cancelled(locating).await?;
        responses.push(located.map_err(|problem| validation.error(problem))?);
    }
    Ok(responses)
}

/// Returns once the responses can be seen from outside.
async fn publish(
    job: IssueJob<'_>,
    validations: &[&Validation<'_>],
    responses: &[ChallengeResponse],
) -> Result<(), OrderInterrupt> {
    if responses.is_empty() {
        return Ok(());
    }

    let IssueJob { cx, control, .. } = job;
    for (validation, response) in validations.iter().zip(responses) {
        let published = control
            .unless_cancelled(cx.solver.publish(response))
            .await?;
        published.map_err(|problem| validation.error(problem))?;
    }

    let visible = control
        .unless_cancelled(cx.solver.await_visible(responses))
        .await?;
    Ok(visible.map_err(IssuerError::local)?)
}

/// One name of the order, and the challenge by which it is validated.
struct Validation<'a> {
    /// The place of its authorization in the order.
    index: usize,
    name: &'a Identifier,
    method: Method<'a>,
    challenge: &'a Challenge,
}

impl<'a> Validation<'a> {
    fn of(
        certificate: &'a Certificate,
        index: usize,
        authorization: &'a Authorization,
    ) -> Result<Self, IssuerError> {
        let name = declared_name(certificate, &authorization.name)?;
        let method = certificate.challenge.method(name);

        let offered = &authorization.challenges;
        if let Some(challenge) = offered
            .iter()
            .find(|challenge| challenge.kind == method.kind())
        {
            return Ok(Self {
                index,
                name,
                method,
                challenge,
            });
        }

        let wanted = method.kind();
        let offered = if offered.is_empty() {
            "none that certkeeper knows".to_owned()
        } else {
            text::some_of(offered.iter().map(|challenge| challenge.kind), 3)
        };
        let message =
            format!("the CA does not offer {wanted} for {name}, but {offered}; change `challenge`");
        Err(IssuerError::new(IssuerErrorKind::Refused, message))
    }

    fn is_sequential(&self) -> bool {
        matches!(self.method, Method::Dns(dns) if dns.sequential)
    }

    /// What the fleet's other hosts have to serve. DNS and `http_command` publish for all at once.
    fn for_other_hosts(&self) -> Option<Answer> {
        if matches!(self.method, Method::Dns(_) | Method::HttpCommand(_)) {
            return None;
        }

        Some(Answer {
            name: self.name.clone(),
            token: self.challenge.token.clone(),
            key_authorization: self.challenge.key_authorization.clone(),
            is_tls: self.method == Method::TlsAlpnListener,
        })
    }

    fn error(&self, cause: Problem) -> IssuerError {
        IssuerError::local(cause.context(format!("cannot answer for {}", self.name)))
    }
}

fn declared_name<'a>(
    certificate: &'a Certificate,
    asked: &Identifier,
) -> Result<&'a Identifier, IssuerError> {
    let names = &certificate.request.names;
    let exact = names.iter().find(|name| *name == asked);
    // Not every CA marks the authorization of a wildcard as one.
    let name = exact.or_else(|| names.iter().find(|name| name.base() == asked.base()));

    name.ok_or_else(|| {
        let message = format!("the CA wants to validate {asked}, which was not ordered");
        IssuerError::new(IssuerErrorKind::Refused, message)
    })
}

fn is_valid(authorization: &Authorization) -> bool {
    authorization.status == AuthorizationStatus::Valid
}

fn is_dead(authorization: &Authorization) -> bool {
    matches!(
        authorization.status,
        AuthorizationStatus::Failed(_) | AuthorizationStatus::Unusable
    )
}
