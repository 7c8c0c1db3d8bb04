//! A dry run's attempt, which is kept nowhere.

use async_trait::async_trait;

use super::Keeping;
use crate::challenge::Lease;
use crate::fleet::layout::Answer;
use crate::jobs::issue::interrupt::Stop;
use crate::jobs::{Context, Control, fleet};
use crate::model::order::Fault;
use crate::model::{Attempt, Issued};
use crate::pki::{Chain, Key};
use crate::plan::certificate_set::Managed;

pub struct Nothing<'a> {
    pub cx: &'a Context,
    pub managed: &'a Managed,
    pub control: &'a Control,
}

#[async_trait]
impl Keeping for Nothing<'_> {
    fn is_real(&self) -> bool {
        false
    }

    async fn begin(&self, attempt: &Attempt, _: bool) -> Result<Option<Key>, Stop> {
        let key_type = attempt.request.key_type;
        Ok(self.cx.look(move || Key::generate(key_type).map(Some)).await.map_err(Fault::local)?)
    }

    async fn placed(&self, _: &Attempt) -> Result<(), Stop> {
        Ok(())
    }

    /// A real order would go on without the other hosts too, if it came to that.
    async fn answering(&self, _: u64, answers: Vec<Answer>) -> Result<Option<Lease>, Stop> {
        if self.managed.sharing().is_none() || self.control.unless_cancelled(self.cx.fleet.connected()).await?.is_err()
        {
            return Ok(None);
        }
        Ok(fleet::relay::ask(self.cx, self.managed, self.control, answers).await.unwrap_or_default())
    }

    async fn finalizing(&self, _: &Attempt, _: bool) -> Result<(), Stop> {
        Ok(())
    }

    async fn issued(&self, _: Issued, _: Chain) -> Result<(), Stop> {
        Ok(())
    }
}
