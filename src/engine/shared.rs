//! An open state: what the engine shares with those who only read, so that they never wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Mutex, watch};

use super::config::servers;
use crate::challenge::Solvers;
use crate::command::status::{self, Board, Topic};
use crate::config::Config;
use crate::health::{Keeper, View};
use crate::issuer::Registry;
use crate::jobs::reconcile::revocations;
use crate::jobs::{Context, RealEffects};
use crate::model::{CertificateName, Problem, Record};
use crate::os::sync::blocking;
use crate::plan::certificate_set::{CertificateSet, DeclaredSet, ManagedCertificate};
use crate::store::db::StoreError;
use crate::store::files::{self, StateDir, snapshot};

/// Whoever has one holds the state's lock.
pub struct Shared {
    pub cx: Arc<Context>,
    pub(super) solvers: Arc<Solvers>,
    pub(super) registry: Arc<Registry>,
    pub(super) board: Board,
    /// Held while `status.json` is rewritten.
    pub(super) snapshot: Arc<Mutex<()>>,
    /// Fires when a snapshot is about to be written.
    pub(super) published: watch::Sender<()>,
    has_worked: AtomicBool,
}

impl Shared {
    /// `keeper` is `None` for a command that only reads, or has not yet been asked to change
    /// anything.
    pub async fn open(
        config: Arc<Config>,
        keeper: Option<Keeper>,
    ) -> Result<Arc<Self>, StoreError> {
        let state = StateDir::new(&config.state_dir);
        let declare = {
            let config = config.clone();
            blocking(move || Ok(DeclaredSet::of(config)))
        };
        let (store, declared) = tokio::join!(files::open_store(&state), declare);
        let store = store?;
        let declared = declared.map_err(StoreError::Failed)?;

        let solvers = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
        let registry = Arc::new(Registry::new(state.clone()));
        let effects = Arc::new(RealEffects);
        let cx = Context::new(store, state, effects, solvers.clone(), registry.clone());

        Self::new(cx, solvers, registry, declared, keeper)
            .await
            .map_err(StoreError::Failed)
    }

    /// Jobs reach the outside only through `cx`, so the simulation can bring its own.
    #[cfg(test)]
    pub async fn around(
        cx: Context,
        solvers: Arc<Solvers>,
        registry: Arc<Registry>,
        config: Arc<Config>,
        keeper: Option<Keeper>,
    ) -> Result<Arc<Self>, Problem> {
        Self::new(cx, solvers, registry, DeclaredSet::of(config), keeper).await
    }

    async fn new(
        cx: Context,
        solvers: Arc<Solvers>,
        registry: Arc<Registry>,
        declared: DeclaredSet,
        keeper: Option<Keeper>,
    ) -> Result<Arc<Self>, Problem> {
        let config = declared.config().clone();
        registry.configure(&config);
        // A full disk must not keep `status` from answering. The routine reports it.
        if let Err(error) = revocations::load(&cx).await {
            tracing::debug!("{error}");
        }

        let (config, undeclared) = gather_certificates(&cx, config, None).await?;
        let certificate_set = declared.complete(config, undeclared);
        let state = cx.state.clone();
        let last_run = cx
            .read_blocking(move || Ok(snapshot::written_at(&state)))
            .await?;

        let board = Board::new(certificate_set, keeper, last_run);
        cx.set_certificate_set(board.certificate_set());
        Ok(Arc::new(Self {
            cx: Arc::new(cx),
            solvers,
            registry,
            board,
            snapshot: Arc::default(),
            published: watch::Sender::new(()),
            has_worked: AtomicBool::new(keeper.is_some()),
        }))
    }

    pub fn certificate_set(&self) -> Arc<CertificateSet> {
        self.board.certificate_set()
    }

    /// Keeps the bulk of the memory allocated, but neither the store nor anything else open.
    pub fn hold_memory(&self) -> impl Send + use<> {
        (self.certificate_set(), self.cx.store.records())
    }

    pub(super) fn all_certificates(&self) -> Vec<Arc<ManagedCertificate>> {
        self.certificate_set().managed.values().cloned().collect()
    }

    /// The facts about these certificates, as the store has them.
    pub(super) fn view(&self, certificates: &[Arc<ManagedCertificate>]) -> View {
        self.board.view(&self.cx.store, certificates, self.cx.now())
    }

    pub fn view_all(&self) -> View {
        self.view(&self.all_certificates())
    }

    /// Sets or clears what `status` is to point out about this part of the monitoring.
    pub fn set_warning(&self, part: &str, warning: Option<Problem>) {
        self.board.set_warning(Topic::Monitor(part.into()), warning);
    }

    pub(super) fn is_daemon(&self) -> bool {
        self.board.keeper().is_some_and(|keeper| keeper.daemon)
    }

    /// Whether this process has done more than look.
    pub fn has_worked(&self) -> bool {
        self.has_worked.load(Ordering::SeqCst)
    }

    pub(super) fn begin_work(&self) {
        if !self.has_worked.swap(true, Ordering::SeqCst) {
            self.board.begin_work();
        }
    }
}

/// The config with what is found on this host, and the certificates that only the store or the
/// files know.
pub(super) async fn gather_certificates(
    cx: &Context,
    mut config: Arc<Config>,
    earlier: Option<&CertificateSet>,
) -> Result<(Arc<Config>, Vec<(CertificateName, Arc<Record>)>), Problem> {
    let state = cx.state.clone();
    let mut names = cx.read_blocking(move || Ok(state.folders()?)).await?;
    names.extend(cx.store.names());
    // One that has just left the config may have a job running, with nothing stored yet.
    if let Some(earlier) = earlier {
        names.extend(earlier.config.certificates.keys().cloned());
    }

    let undeclared: Vec<_> = names
        .into_iter()
        .filter(|name| !config.certificates.contains_key(name))
        .map(|name| (name.clone(), cx.store.record(&name)))
        .collect();

    let state = cx.state.clone();
    let guard = move || {
        status::guard_retirement(&mut config, &state, &undeclared);
        Ok((config, undeclared))
    };
    let (config, undeclared) = cx.read_blocking(guard).await?;
    let config = servers::add_to(cx, config, &undeclared, earlier).await;
    Ok((config, undeclared))
}
