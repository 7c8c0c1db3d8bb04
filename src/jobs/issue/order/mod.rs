//! One run at an attempt's order, from wherever it stands to a revision on disk. `plan::order` decides; this asks.

mod explain;

use std::sync::Arc;
use std::time::Duration;

use self::explain::failure;
use super::attempt_store::{AttemptStore, Files};
use super::interrupt::OrderInterrupt;
use super::{challenges, ports};
use crate::challenge::Lease;
use crate::config;
use crate::config::Certificate;
use crate::issuer::{Issuer, Order};
use crate::jobs::{Context, Control, JobError};
use crate::model::order::{AuthorizationStatus, IssuerError, IssuerErrorKind, OrderStatus};
use crate::model::{Attempt, Issued, OrderRef};
use crate::os::sync::locked;
use crate::pki::Key;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::order;
use crate::plan::order::{OrderOutcome, Progress, Step};

/// The first guess at how long a CA takes; `plan::order::usual_delay` learns the truth.
const FIRST_POLL: Duration = Duration::from_millis(15);
/// An order that has waited this long is at a slow CA.
const SLOW: Duration = Duration::from_secs(2);
/// An order whose creation is cut off is lost, so even a shutdown waits this long for the answer.
const PLACING_GRACE: Duration = Duration::from_secs(2);

pub struct Run<'a> {
    cx: &'a Context,
    managed: &'a ManagedCertificate,
    certificate: &'a Arc<Certificate>,
    keeping: &'a dyn AttemptStore,
    control: &'a Control,
    settings: &'a config::Issuer,
    issuer: Arc<dyn Issuer>,
    attempt: Attempt,
    progress: Progress,
    order: Option<Box<dyn Order>>,
    key: Option<Key>,
    leases: Option<Vec<Lease>>,
    /// While these last, the fleet's other hosts serve the answers too.
    relays: Vec<Lease>,
    /// The last status that was seen, even if a request has failed since.
    status: Option<OrderStatus>,
    /// The CA's usual delay as it was known at the first poll since then.
    tried_delay: Duration,
    /// The CA has refused the key that is in use, so `reuse_key` does not apply.
    pub is_key_refused: bool,
    /// The order was no longer ready for the first CSR that we sent.
    is_someone_elses: bool,
    /// With optional names: those whose authorization was not yet valid when this run answered.
    unvalidated: Vec<crate::model::Identifier>,
}

impl<'a> Run<'a> {
    pub fn new(
        Files {
            cx,
            managed,
            certificate,
        }: Files<'a>,
        keeping: &'a dyn AttemptStore,
        control: &'a Control,
        settings: &'a config::Issuer,
        attempt: Attempt,
        restarted: bool,
    ) -> Self {
        let (issuer, progress) = (
            cx.issuers.issuer(settings),
            Progress {
                restarted,
                ..Progress::default()
            },
        );
        Self {
            cx,
            managed,
            certificate,
            control,
            settings,
            issuer,
            attempt,
            progress,
            order: None,
            key: None,
            leases: None,
            keeping,
            relays: Vec::new(),
            status: None,
            tried_delay: FIRST_POLL,
            is_key_refused: false,
            is_someone_elses: false,
            unvalidated: Vec::new(),
        }
    }

    pub fn into_attempt(self) -> Attempt {
        self.attempt
    }

    pub async fn drive(&mut self) -> Result<Result<(), OrderOutcome>, JobError> {
        let lifetime = self.cx.store.record(&self.managed.name).lifetime();
        loop {
            let record = self.cx.store.record(&self.managed.name);
            let step = match order::stalled(&self.attempt, &self.progress, &record, self.cx.now()) {
                Some(ending) => Step::End(ending),
                None => order::next(&self.attempt, &self.progress, self.usual_delay(), lifetime),
            };
            let is_last = step == Step::Download;
            // A CA that is only slow may still come to validate, so its files and records stay up for it.
            let keeps_outside = matches!(step, Step::End(OrderOutcome::Pause(_)));
            let ending = match self.take(step).await {
                Ok(()) if is_last => return Ok(Ok(())),
                Ok(()) => continue,
                Err(OrderInterrupt::JobError(halt)) => return Err(halt),
                Err(OrderInterrupt::End(ending)) => ending,
                Err(OrderInterrupt::IssuerError(fault)) => {
                    tracing::debug!(certificate = self.managed.name.as_str(), "{fault}");
                    self.progress.timeouts += u32::from(fault.kind == IssuerErrorKind::TimedOut);
                    let has_new_key = fault.kind == IssuerErrorKind::KeyChanged;
                    match order::after_fault(
                        &self.attempt,
                        &self.progress,
                        fault,
                        lifetime,
                        self.cx.now(),
                    ) {
                        Err(ending) => ending,
                        Ok(pause) => {
                            // A challenge response is made from the account's key.
                            if has_new_key && !self.progress.answered {
                                self.release(false).await?;
                            }
                            self.progress.faults += 1;
                            self.progress.seen = None;
                            self.control
                                .unless_cancelled(self.cx.effects.sleep(pause))
                                .await?;
                            continue;
                        }
                    }
                }
            };
            self.release(keeps_outside).await?;
            return Ok(Err(ending));
        }
    }

    async fn take(&mut self, step: Step) -> Result<(), OrderInterrupt> {
        match step {
            Step::Place => self.place().await,
            Step::Look(pause) => self.look(pause).await,
            Step::Answer => self.answer().await,
            Step::Finalize => self.finalize().await,
            Step::Download => self.download().await,
            Step::Explain => Err(OrderInterrupt::End(self.explain().await?)),
            Step::End(ending) => Err(OrderInterrupt::End(ending)),
        }
    }

    async fn place(&mut self) -> Result<(), OrderInterrupt> {
        self.keeping.prepare(self.settings).await?;
        self.control
            .unless_cancelled(self.issuer.prepare())
            .await??;
        if self.key.is_none() {
            self.key = self
                .keeping
                .begin(&self.attempt, self.is_key_refused)
                .await?;
        }
        self.listen().await?;
        let order = if self.keeping.is_real() {
            self.place_once().await?
        } else {
            self.place_afresh().await?
        };
        let reference = OrderRef {
            url: order.url(),
            account: order.account(),
            placed_at: self.cx.now(),
            links: order.links(),
        };
        self.attempt.order = Some(reference);
        self.order = Some(order);
        self.progress.placed = true;
        self.keeping.placed(&self.attempt).await?;
        self.observe().await
    }

    async fn place_once(&mut self) -> Result<Box<dyn Order>, OrderInterrupt> {
        let (record, request) = (
            self.cx.store.record(&self.managed.name),
            &self.attempt.request,
        );
        // RFC 9773, section 5: only for the same CA, and with a name in common.
        let is_replaced = |current: &&Issued| {
            current.directory == self.attempt.directory
                && current
                    .request
                    .names
                    .iter()
                    .any(|name| request.names.contains(name))
        };
        let replaces = record
            .current
            .as_ref()
            .filter(is_replaced)
            .and_then(|current| current.ari_id.as_deref());
        let (cancel, effects) = (&self.control.cancel, &self.cx.effects);
        if cancel.is_cancelled() {
            return Err(JobError::Cancelled.into());
        }
        tokio::select! {
            biased;
            order = self.issuer.place(request, replaces) => Ok(order?),
            () = async { cancel.cancelled().await; effects.sleep(PLACING_GRACE).await } => Err(JobError::Cancelled.into()),
        }
    }

    /// A dry run that passed on a cached authorization would test nothing.
    async fn place_afresh(&mut self) -> Result<Box<dyn Order>, OrderInterrupt> {
        for _ in 0..5 {
            let mut order = self.place_once().await?;
            let authorizations = self
                .control
                .unless_cancelled(order.authorizations())
                .await??;
            let cached: Vec<_> = (0..)
                .zip(&authorizations)
                .filter(|(_, it)| it.status == AuthorizationStatus::Valid)
                .collect();
            if cached.is_empty() {
                return Ok(order);
            }
            for (index, _) in cached {
                self.control
                    .unless_cancelled(order.deactivate(index))
                    .await??;
            }
        }
        Err(IssuerError::new(
            IssuerErrorKind::Refused,
            "the CA keeps reusing old authorizations, so nothing was validated",
        )
        .into())
    }

    async fn look(&mut self, pause: Duration) -> Result<(), OrderInterrupt> {
        if !pause.is_zero() {
            if self.status == Some(OrderStatus::Processing) && self.progress.waited + pause > SLOW {
                (self.control.step_aside)();
                if self.keeping.is_real() {
                    self.cx
                        .store
                        .seen_processing(&self.managed.name, self.attempt.number)
                        .await?;
                }
            }
            if self.progress.polls == 0 {
                self.tried_delay = self.usual_delay();
            }
            if !self
                .order
                .as_ref()
                .is_some_and(|order| order.has_polled_early())
            {
                self.control
                    .unless_cancelled(self.cx.effects.sleep(pause))
                    .await?;
            }
            self.progress.polls += 1;
            self.progress.waited += pause;
        }
        match (&mut self.order, &self.attempt.order) {
            (Some(order), _) => self.control.unless_cancelled(order.refresh()).await??,
            (None, Some(reference)) => {
                self.keeping.prepare(self.settings).await?;
                self.order = Some(
                    self.control
                        .unless_cancelled(self.issuer.resume(reference, &self.attempt.request))
                        .await??,
                );
            }
            (None, None) => {}
        }
        self.observe().await?;

        // Some CAs leave an order pending for ever after a validation has failed.
        if self.status == Some(OrderStatus::Pending)
            && self.progress.waited > SLOW
            && self.progress.polls.is_multiple_of(3)
        {
            let authorizations = self
                .control
                .unless_cancelled(placed(&mut self.order)?.authorizations())
                .await??;
            if authorizations
                .iter()
                .any(|authorization| failure(authorization, self.progress.waited).is_some())
            {
                self.progress
                    .seen
                    .iter_mut()
                    .for_each(|seen| seen.status = OrderStatus::Invalid);
            }
        }
        Ok(())
    }

    async fn answer(&mut self) -> Result<(), OrderInterrupt> {
        self.listen().await?;
        self.allow_early_poll();
        let order = placed(&mut self.order)?;
        if !self.certificate.optional.is_empty() {
            let authorizations = self
                .control
                .unless_cancelled(order.authorizations())
                .await??
                .into_iter();
            self.unvalidated = authorizations
                .filter(|it| it.status != AuthorizationStatus::Valid)
                .map(|it| it.name)
                .collect();
        }
        let (keeping, attempt, relays) = (self.keeping, self.attempt.number, &mut self.relays);
        let mut answering = challenges::Answering {
            cx: self.cx,
            managed: self.managed,
            control: self.control,
            keeping,
            attempt,
            relays,
        };
        answering.answer(self.certificate, order).await?;
        self.progress.answered = true;
        self.observe().await
    }

    async fn finalize(&mut self) -> Result<(), OrderInterrupt> {
        let csr = match &self.certificate.csr {
            Some(csr) => csr.der.clone(),
            None => self
                .key()
                .await?
                .csr(&self.attempt.request)
                .map_err(IssuerError::local)?,
        };
        self.keeping
            .finalizing(&self.attempt, !self.progress.placed)
            .await?;
        let is_first_csr = self.attempt.finalized_at.is_none();
        self.attempt.finalized_at.get_or_insert(self.cx.now());
        self.allow_early_poll();
        let order = placed(&mut self.order)?;
        match self.control.unless_cancelled(order.finalize(&csr)).await? {
            Ok(()) if order.state().status == OrderStatus::Ready => {
                Err(IssuerError::new(IssuerErrorKind::Garbled, "the CA ignored the CSR").into())
            }
            Ok(()) => self.observe().await,
            // An earlier request may have got through after all, so the order's state has the last word.
            Err(fault) if fault.kind == IssuerErrorKind::Refused => {
                let about_key =
                    |kind: String| kind.ends_with(":badCSR") || kind.ends_with(":badPublicKey");
                self.is_key_refused |= (self.certificate.reuse_key || self.certificate.next_key)
                    && order.problem_type().is_some_and(about_key);
                self.progress.refusal = Some(fault.message);
                self.progress.seen = None;
                Ok(())
            }
            Err(fault) => {
                self.is_someone_elses |=
                    is_first_csr && fault.kind == IssuerErrorKind::OrderNotReady;
                Err(fault.into())
            }
        }
    }

    async fn download(&mut self) -> Result<(), OrderInterrupt> {
        let key = match self.attempt.request.external_key {
            Some(key) => key,
            None => self.key().await?.fingerprint(),
        };
        let preferred = self.certificate.preferred_chain.as_ref().or(self
            .settings
            .acme()
            .and_then(|it| it.preferred_chain.as_ref()));
        let chain = self
            .control
            .unless_cancelled(placed(&mut self.order)?.download(preferred.map(String::as_str)))
            .await??;
        if let Err(reason) = chain.check_for(key, &self.attempt.request) {
            if chain.certificates().any(|it| {
                crate::pki::Chain::of(it.clone())
                    .check_for(key, &self.attempt.request)
                    .is_ok()
            }) {
                let message = format!(
                    "the CA sent a wrong chain, which was not installed, and is asked again: {reason}"
                );
                return Err(IssuerError::new(IssuerErrorKind::Garbled, message).into());
            }
            let finalized_at = self.attempt.finalized_at.filter(|_| !self.is_someone_elses);
            let attempt = Attempt {
                finalized_at,
                ..self.attempt.clone()
            };
            return Err(OrderInterrupt::End(order::wrong_certificate(
                &attempt,
                &self.progress,
                &reason.to_string(),
            )));
        }
        let (leaf, now) = (chain.leaf(), self.cx.now());
        let Attempt {
            revision,
            mut request,
            issuer,
            directory,
            early,
            ..
        } = self.attempt.clone();
        request.key_type = leaf
            .key_type
            .filter(|_| self.certificate.key_file.is_some())
            .unwrap_or(request.key_type);
        let issued = Issued {
            early,
            ..leaf.issued(revision, request, issuer, directory, now)
        };
        self.keeping.issued(issued, chain).await
    }

    /// Takes in the order's latest state.
    async fn observe(&mut self) -> Result<(), OrderInterrupt> {
        let state = placed(&mut self.order)?.state();
        let (earlier, status) = (self.status, state.status);
        self.progress.seen = Some(state);
        if earlier == Some(status) {
            return Ok(());
        }
        if self.progress.polls > 0 {
            let learnt = order::usual_delay(self.usual_delay(), self.tried_delay, &self.progress);
            locked(&self.cx.delays).insert(self.delay_key(), learnt);
        }
        // A CA that flaps between two states must not keep the run going for ever.
        if earlier.is_none_or(|earlier| (earlier as u8) < (status as u8)) {
            self.status = Some(status);
            self.progress = Progress {
                polls: 0,
                waited: Duration::ZERO,
                faults: 0,
                timeouts: 0,
                ..self.progress.clone()
            };
        }
        if status != OrderStatus::Pending
            && earlier.is_none_or(|earlier| earlier == OrderStatus::Pending)
        {
            self.release(false).await?;
        }
        Ok(())
    }

    async fn listen(&mut self) -> Result<(), OrderInterrupt> {
        if self.leases.is_none() && self.settings.acme().is_some() {
            challenges::prepare(self.cx, self.certificate, !self.keeping.is_real()).await?;
            self.leases = Some(
                ports::listen(self.cx, self.certificate)
                    .await
                    .map_err(IssuerError::local)?,
            );
        }
        Ok(())
    }

    async fn release(&mut self, keeps_outside: bool) -> Result<(), JobError> {
        (self.leases, self.relays) = (None, Vec::new());
        let number = self.attempt.number;
        challenges::withdraw_all(self.cx, self.managed, self.control, |published| {
            published.attempt == number
                && published.retry.is_none()
                && !(keeps_outside && published.response.is_outside())
        })
        .await
    }

    async fn key(&mut self) -> Result<Key, OrderInterrupt> {
        if self.key.is_none() {
            let folder = self.cx.state.folder(&self.managed.name);
            self.key = self
                .cx
                .read_blocking(move || Ok(folder.pending_key()?))
                .await
                .map_err(IssuerError::local)?;
        }
        self.key.clone().ok_or_else(|| {
            OrderInterrupt::End(OrderOutcome::Restart(
                "the key for its order is lost".into(),
            ))
        })
    }

    fn usual_delay(&self) -> Duration {
        locked(&self.cx.delays)
            .get(&self.delay_key())
            .copied()
            .unwrap_or(FIRST_POLL)
    }

    fn allow_early_poll(&mut self) {
        let usual = self.usual_delay();
        if let Some(order) = &mut self.order {
            order.poll_early(
                order
                    .distance()
                    .and_then(|round_trip| order::early_pause(usual, round_trip)),
            );
        }
    }

    fn delay_key(&self) -> (String, bool) {
        (
            self.attempt.directory.clone(),
            self.status == Some(OrderStatus::Pending),
        )
    }
}

fn placed(order: &mut Option<Box<dyn Order>>) -> Result<&mut (dyn Order + 'static), IssuerError> {
    order
        .as_deref_mut()
        .ok_or_else(|| IssuerError::local("there is no order"))
}
