//! The I/O that carries out what `plan` decides.
//!
//! Each job plans again from the stored facts when it starts, and stores its outcome, so any job
//! may be cut off or repeated. The engine only says when they run.

mod context;
pub mod deliver;
mod effects;
mod error;
pub mod fleet;
pub mod issue;
pub mod maintenance;
mod messages;
pub mod preflight;
pub mod reconcile;
pub mod state_lock;

use std::time::Duration;

pub use self::context::{Context, Control};
pub use self::effects::{Effects, RealEffects};
pub use self::error::JobError;
pub use self::messages::Messages;
use crate::model::CertificateName;
use crate::plan::backoff::{self, Cost};
use crate::plan::delivery::PendingDelivery;
use crate::store::db::{Delivered, StoreError};

impl Context {
    async fn delivery_failed(
        &self,
        name: &CertificateName,
        pending: &PendingDelivery,
        error: &str,
    ) -> Result<(), StoreError> {
        let pause = self.delivery_pause(name, pending, self.effects.jitter());
        self.store
            .delivery_failed(name, &pending.target, (error, pending.inputs), None, pause)
            .await
    }

    fn delivery_pause(
        &self,
        name: &CertificateName,
        pending: &PendingDelivery,
        jitter: f64,
    ) -> impl Fn(u32) -> Duration + use<> {
        let (lifetime, is_cleanup) = (
            self.store.record(name).lifetime(),
            *pending == PendingDelivery::cleanup(pending.target.clone()),
        );
        move |count| {
            if is_cleanup {
                backoff::cleanup_pause(count)
            } else {
                backoff::pause(Cost::Free, count, lifetime, jitter)
            }
        }
    }
}

/// A delivery with nothing more to say about it.
fn delivered(pending: &PendingDelivery) -> Delivered {
    Delivered {
        target: pending.target.clone(),
        content: pending.content,
        in_use_until: None,
        stopped: false,
        message: None,
        stamp: None,
    }
}
