//! Carrying out what the planner decides. Each step plans again from the stored facts when it starts,
//! and stores its outcome, so any step may be cut off or repeated. The engine only says when they run.

pub mod deliver;
mod effects;
pub mod fleet;
pub mod issue;
pub mod maintenance;
pub mod preflight;
pub mod reconcile;
pub mod state_lock;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use effects::{Effects, RealEffects};
use tokio_util::sync::CancellationToken;

use crate::challenge::Solver;
use crate::issuer::Issuers;
use crate::model::{CertificateName, Problem, Timestamp};
use crate::os::sync::{KeyedMutex, locked, stall};
use crate::plan::backoff::Cost;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;
use crate::plan::{Facts, PlanOptions, backoff};
use crate::store::db::{Delivered, Store, StoreError};
use crate::store::files::StateDir;

/// What steps work with. Everything outside the store and the state directory is behind a seam.
pub struct Context {
    pub store: Store,
    pub state: StateDir,
    pub effects: Arc<dyn Effects>,
    pub solver: Arc<dyn Solver>,
    pub issuers: Arc<dyn Issuers>,
    /// Held for writing while `created.json` is rewritten.
    pub files: Arc<tokio::sync::RwLock<()>>,
    /// Held while a certificate's `ledger.json` is brought up to the store.
    pub ledgers: KeyedMutex<CertificateName>,
    pub fleet: Arc<crate::fleet::Fleet>,
    /// Set by whoever has locked the state.
    pub locked: OnceLock<state_lock::LockFile>,
    borrowed: tokio::sync::Mutex<crate::jobs::issue::ports::Borrowed>,
    batches: crate::jobs::issue::order_hooks::Batches,
    /// Held while a certificate's next key is made and looked for.
    next_keys: KeyedMutex<CertificateName>,
    /// For the few steps that concern two certificates.
    certificate_set: Mutex<Option<Arc<crate::plan::certificate_set::CertificateSet>>>,

    /// How long each CA tends to take to validate (`true`) and to issue.
    delays: Mutex<HashMap<(String, bool), Duration>>,
}

/// The engine's hold on one running step.
#[derive(Clone)]
pub struct Control {
    pub options: PlanOptions,
    pub cancel: CancellationToken,
    /// Says that an order only waits for a slow CA now, so that others may have its place.
    pub step_aside: Arc<dyn Fn() + Send + Sync>,
}

/// A step error: why it ended with no outcome to store.
#[derive(Debug, thiserror::Error)]
pub enum JobError {
    #[error("it was interrupted")]
    Cancelled,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Disk(String),
}

/// Messages: what a step has to say to the command that waits for it.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    pub lines: Vec<String>,
    pub problems: Vec<String>,
}

impl Context {
    pub fn new(
        store: Store,
        state: StateDir,
        effects: Arc<dyn Effects>,
        solver: Arc<dyn Solver>,
        issuers: Arc<dyn Issuers>,
    ) -> Self {
        let (files, ledgers, locked, borrowed, batches, next_keys, certificate_set, delays) =
            Default::default();
        Self {
            store,
            state,
            effects,
            solver,
            issuers,
            fleet: Arc::default(),
            files,
            ledgers,
            locked,
            borrowed,
            batches,
            next_keys,
            certificate_set,
            delays,
        }
    }

    pub fn set_certificate_set(
        &self,
        certificate_set: Arc<crate::plan::certificate_set::CertificateSet>,
    ) {
        self.fleet.configure(&certificate_set);
        *locked(&self.certificate_set) = Some(certificate_set);
    }

    fn certificate_set(&self) -> Option<Arc<crate::plan::certificate_set::CertificateSet>> {
        locked(&self.certificate_set).clone()
    }

    pub fn now(&self) -> Timestamp {
        self.effects.now()
    }

    pub fn plan<T>(
        &self,
        managed: &ManagedCertificate,
        options: PlanOptions,
        decide: impl FnOnce(&Facts<'_>) -> T,
    ) -> T {
        let (record, limits) = (self.store.record(&managed.name), self.store.limits());
        decide(&Facts {
            name: &managed.name,
            config_status: &managed.config_status,
            record: &record,
            limits: &limits,
            now: self.now(),
            options,
        })
    }

    /// A blocking write. It is never cancelled, so nothing else meets it half done.
    pub async fn write_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let lock = self.locked.get().cloned();
        self.read_blocking(move || {
            lock.map_or(Ok(()), |lock| lock.check())
                .and_then(|()| work())
        })
        .await
    }

    /// A blocking read.
    pub async fn read_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let slot = Arc::new(Mutex::new(None));
        let result = slot.clone();
        stall::watch(
            self.effects
                .offload(Box::new(move || *locked(&slot) = Some(work()))),
        )
        .await?;
        locked(&result)
            .take()
            .unwrap_or_else(|| Err("an internal error occurred".into()))
    }

    /// Brings the plain copy of the ledger up to the store. Call it before creating what was entered.
    pub async fn save_owned(&self, name: &CertificateName) -> Result<(), Problem> {
        let _lock = self.ledgers.lock(name.clone()).await;
        let (folder, ledger) = (
            self.state.folder(name),
            self.store.record(name).owned.lasting(),
        );
        self.write_blocking(
            move || match folder.ledger()?.unwrap_or_default() == ledger {
                true => Ok(()),
                false => Ok(folder.save_owned(&ledger)?),
            },
        )
        .await
    }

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

impl Control {
    pub fn new(options: PlanOptions) -> Self {
        Self {
            options,
            cancel: CancellationToken::new(),
            step_aside: Arc::new(|| ()),
        }
    }

    /// For waits on the network, the only places where a step is interrupted.
    async fn unless_cancelled<T>(&self, wait: impl Future<Output = T>) -> Result<T, JobError> {
        self.cancel
            .run_until_cancelled(wait)
            .await
            .ok_or(JobError::Cancelled)
    }
}

impl Messages {
    pub fn line(line: impl Into<String>) -> Self {
        Self {
            lines: vec![line.into()],
            problems: Vec::new(),
        }
    }

    pub fn problem(problem: impl Into<String>) -> Self {
        Self {
            lines: Vec::new(),
            problems: vec![problem.into()],
        }
    }

    pub fn add(&mut self, more: Self) {
        self.lines.extend(more.lines);
        self.problems.extend(more.problems);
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
