//! A dry run's attempt, which is kept nowhere.

use async_trait::async_trait;

use super::AttemptStore;
use crate::challenge::Lease;
use crate::fleet::layout::Answer;
use crate::jobs::issue::interrupt::OrderInterrupt;
use crate::jobs::{Context, Control, fleet};
use crate::model::order::IssuerError;
use crate::model::{Attempt, Issued};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::ManagedCertificate;

pub struct Nothing<'a> {
    pub cx: &'a Context,
    pub managed: &'a ManagedCertificate,
    pub control: &'a Control,
}

#[async_trait]
impl AttemptStore for Nothing<'_> {
    fn is_real(&self) -> bool {
        false
    }

    async fn begin(&self, attempt: &Attempt, _: bool) -> Result<Option<Key>, OrderInterrupt> {
        let key_type = attempt.request.key_type;
        Ok(self
            .cx
            .read_blocking(move || Key::generate(key_type).map(Some))
            .await
            .map_err(IssuerError::local)?)
    }

    async fn placed(&self, _: &Attempt) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    /// A real order would go on without the other hosts too, if it came to that.
    async fn answering(
        &self,
        _: u64,
        answers: Vec<Answer>,
    ) -> Result<Option<Lease>, OrderInterrupt> {
        if self.managed.sharing().is_none()
            || self
                .control
                .unless_cancelled(self.cx.fleet.connected())
                .await?
                .is_err()
        {
            return Ok(None);
        }
        Ok(
            fleet::relay::ask(self.cx, self.managed, self.control, answers)
                .await
                .unwrap_or_default(),
        )
    }

    async fn finalizing(&self, _: &Attempt, _: bool) -> Result<(), OrderInterrupt> {
        Ok(())
    }

    async fn issued(&self, _: Issued, _: Chain) -> Result<(), OrderInterrupt> {
        Ok(())
    }
}
