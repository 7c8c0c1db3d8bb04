//! Sending the CSR, and downloading the certificate.

use super::OrderRun;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::issue::{chain, keys, revision};
use crate::jobs::reconcile::revocations;
use crate::model::order::{Blame, IssuerError, IssuerErrorKind, OrderStatus, ProblemType};
use crate::model::{Fingerprint, Revocations};
use crate::pki::Chain;
use crate::plan::order::outcome;

impl OrderRun<'_> {
    pub(super) async fn finalize(&mut self) -> Result<(), OrderInterrupt> {
        self.read_key().await?;
        let csr = keys::csr(
            self.job.certificate,
            self.key.as_ref(),
            &self.attempt.request,
        )?;

        let is_resumed = !self.progress.has_placed;
        self.store.finalizing(self.attempt, is_resumed).await?;
        let is_first_csr = !self.attempt.is_finalized();
        self.attempt.finalized_at.get_or_insert(self.job.cx.now());

        let control = self.job.control;
        let order = self.order()?;
        match control.unless_cancelled(order.finalize(&csr)).await? {
            Ok(()) if order.state().status == OrderStatus::Ready => {
                Err(IssuerError::new(IssuerErrorKind::Garbled, "the CA ignored the CSR").into())
            }
            Ok(()) => self.observe().await,
            Err(error) if error.kind == IssuerErrorKind::Refused => {
                let problem_type = order.problem_type().as_deref().map(ProblemType::of_urn);
                if error.blame == Blame::CompromisedKey && !self.store.is_dry_run() {
                    self.bar_key().await?;
                }
                self.note_refused_csr(error, problem_type);
                Ok(())
            }
            // An earlier CSR may yet yield the certificate, so the order is not given up for a name.
            Err(error) if !is_first_csr => Err(error.blaming(Blame::Nobody).into()),
            Err(error) => {
                if error.kind == IssuerErrorKind::OrderNotReady {
                    self.is_finalized_by_another = true;
                }
                Err(error.into())
            }
        }
    }

    async fn bar_key(&mut self) -> Result<(), OrderInterrupt> {
        let cx = self.job.cx;
        let mut news = Revocations::default();
        news.bar(
            keys::public_key(self.key.as_ref(), &self.attempt.request)?,
            cx.now(),
        );

        let adding = revocations::add(cx, news, "the CA refuses its key as compromised");
        Ok(adding.await.map_err(IssuerError::local)?)
    }

    /// An earlier request may have got through after all, so the order's state has the last word.
    fn note_refused_csr(&mut self, error: IssuerError, problem_type: Option<ProblemType>) {
        let certificate = self.job.certificate;
        let keeps_keys = certificate.reuse_key || certificate.next_key;
        if keeps_keys && problem_type == Some(ProblemType::BadKey) {
            self.is_kept_key_refused = true;
        }

        self.progress.csr_refusal = Some(error.message.clone());
        self.csr_error = Some(error);
        self.progress.state = None;
    }

    pub(super) async fn download(&mut self) -> Result<(), OrderInterrupt> {
        self.read_key().await?;
        let public_key = keys::public_key(self.key.as_ref(), &self.attempt.request)?;

        let job = self.job;
        let issuers_choice = self.settings.preferred_chain.as_deref();
        let preferred = job
            .certificate
            .preferred_chain
            .as_deref()
            .or(issuers_choice);
        let chain = job
            .control
            .unless_cancelled(self.order()?.download(preferred))
            .await??;
        let chain = chain::arrange(job, chain, public_key, &self.attempt.request).await?;
        self.check(&chain, public_key)?;

        let issued = revision::describe(job, self.attempt, &chain);
        self.store.issued(issued, chain).await
    }

    fn check(&self, chain: &Chain, public_key: Fingerprint) -> Result<(), OrderInterrupt> {
        let request = &self.attempt.request;
        let Err(mismatch) = chain.check_for(public_key, request) else {
            return Ok(());
        };
        let mismatch = mismatch.to_string();

        if self.is_finalized_by_another || !self.attempt.is_finalized() {
            return Err(outcome::finalized_by_another(&self.progress, &mismatch).into());
        }
        Err(outcome::wrong_certificate(&mismatch).into())
    }

    /// Reads the key of a resumed order from `.next`. With a `csr_file` there is none.
    async fn read_key(&mut self) -> Result<(), IssuerError> {
        if self.key.is_some() || self.attempt.request.external_key.is_some() {
            return Ok(());
        }

        let folder = self.job.folder();
        let key = self
            .job
            .cx
            .read_blocking(move || Ok(folder.pending_key()?))
            .await;
        self.key = key.map_err(IssuerError::local)?;
        Ok(())
    }
}
