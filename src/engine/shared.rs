//! An open state: what the engine shares with those who only read, so that they never wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::timeout;

use super::config;
use crate::challenge::Solvers;
use crate::command::status::{Board, listing};
use crate::command::{Outcome, Request, status};
use crate::config::{Config, IssuerKind};
use crate::health::{Keeper, View};
use crate::issuer::Registry;
use crate::jobs::reconcile::inspector::Inspector;
use crate::jobs::{Context, RealEffects};
use crate::model::Problem;
use crate::plan::certificate_set::{CertificateSet, ManagedCertificate};
use crate::store::db::StoreError;
use crate::store::files;
use crate::store::files::StateDir;

/// For reading a local issuer's given root, which may lie on any mount.
const ROOT_LIMIT: Duration = Duration::from_millis(700);
/// For listing the files of the largest host.
const LISTING_LIMIT: Duration = Duration::from_secs(120);

/// Whoever has one holds the state's lock.
pub struct Shared {
    pub cx: Arc<Context>,
    pub(super) solvers: Arc<Solvers>,
    pub(super) registry: Arc<Registry>,
    pub(super) board: Board,
    /// Held while `status.json` is rewritten.
    pub(super) snapshot: Arc<tokio::sync::Mutex<()>>,
    has_worked: AtomicBool,
}

impl Shared {
    /// `keeper` is `None` for a command that only reads, or has not yet been asked to change anything.
    pub async fn open(
        config: Arc<Config>,
        keeper: Option<Keeper>,
    ) -> Result<Arc<Self>, StoreError> {
        let state = StateDir::new(&config.state_dir);
        let store = files::open_store(&state).await?;
        let solvers = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
        let registry = Arc::new(Registry::new(state.clone()));
        let cx = Context::new(
            store,
            state,
            Arc::new(RealEffects),
            solvers.clone(),
            registry.clone(),
        );
        Self::around(cx, solvers, registry, config, keeper)
            .await
            .map_err(String::from)
            .map_err(StoreError::Unavailable)
    }

    /// The steps reach the outside only through `cx`, so the simulation can put its own there.
    pub async fn around(
        cx: Context,
        solvers: Arc<Solvers>,
        registry: Arc<Registry>,
        config: Arc<Config>,
        keeper: Option<Keeper>,
    ) -> Result<Arc<Self>, Problem> {
        registry.configure(&config);
        let board = Board::new(
            config::certificate_set(&cx, config, None).await?,
            keeper,
            files::snapshot::written_at(&cx.state),
        );
        cx.set_certificate_set(board.certificate_set());
        let (cx, snapshot, has_worked) = (Arc::new(cx), Arc::default(), keeper.is_some().into());
        Ok(Arc::new(Self {
            cx,
            solvers,
            registry,
            board,
            snapshot,
            has_worked,
        }))
    }

    pub fn certificate_set(&self) -> Arc<CertificateSet> {
        self.board.certificate_set()
    }

    /// The facts about these certificates, as the store has them.
    pub fn view(&self, certificates: &[Arc<ManagedCertificate>]) -> View {
        self.board.view(&self.cx.store, certificates, self.cx.now())
    }

    pub fn view_all(&self) -> View {
        self.view(
            &self
                .certificate_set()
                .managed
                .values()
                .cloned()
                .collect::<Vec<_>>(),
        )
    }

    /// Sets or clears something that makes the whole host unhealthy, and logs it when it is news.
    pub fn set_error(&self, subject: &str, error: Option<String>) {
        self.board.set_error(subject, error);
    }

    /// Sets or clears something that `status` is to point out.
    pub fn set_warning(&self, subject: &str, warning: Option<String>) {
        self.board.set_warning(subject, warning);
    }

    /// Answers a request that only reads, from the store and the files, and changes nothing.
    /// Also says whether the files differ from the store.
    pub async fn read(&self, request: Request) -> (Outcome, bool) {
        let selected = match self.select(&request) {
            Ok(selected) => selected,
            Err(unknown) => return (Outcome::misuse(unknown), false),
        };
        let (mut view, cx) = (self.view(&selected), &self.cx);
        let examiner = Inspector::new(cx.state.clone(), true, cx.now());
        let (differs, warnings) = tokio::join!(
            status::check_files(&mut view, &selected, &cx.effects, &examiner),
            self.root_warnings()
        );
        view.conditions.warnings.extend(warnings);
        (self.answer(request, view).await, differs)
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

    /// The certificates that a request which only reads is about.
    pub(super) fn select(
        &self,
        request: &Request,
    ) -> Result<Vec<Arc<ManagedCertificate>>, Problem> {
        match request {
            Request::Status { names, .. } | Request::Files { names } => {
                self.certificate_set().select(names)
            }
            Request::History { name } => self.certificate_set().select(std::slice::from_ref(name)),
            _ => Ok(Vec::new()),
        }
    }

    pub(super) async fn answer(&self, request: Request, mut view: View) -> Outcome {
        let (cx, state, outcome) = (&self.cx, self.cx.state.clone(), Outcome::default());
        let answer = async {
            Ok(match request {
                Request::Status { config_errors, .. } => {
                    status::add_config_errors(&mut view.conditions, config_errors);
                    Outcome {
                        report: Some(view.report(cx.now())),
                        ..outcome
                    }
                }
                Request::Files { names } => {
                    let files = cx
                        .read_blocking(move || listing::files(&state, &view, names.is_empty()))
                        .await?;
                    Outcome {
                        files: Some(files),
                        ..outcome
                    }
                }
                Request::History { name } => {
                    let events = cx.store.history(&name).await.unwrap_or_default();
                    let history = cx
                        .read_blocking(move || listing::history(&state, &view, &name, events))
                        .await?;
                    Outcome {
                        history: Some(history),
                        ..outcome
                    }
                }
                Request::HostHistory => {
                    let mut events = Vec::new();
                    for name in cx.store.names() {
                        events.extend(
                            cx.store
                                .history(&name)
                                .await
                                .unwrap_or_default()
                                .into_iter()
                                .map(|it| (name.clone(), it)),
                        );
                        listing::keep_latest(&mut events, 2);
                    }
                    listing::keep_latest(&mut events, 1);
                    Outcome {
                        host_history: events,
                        ..outcome
                    }
                }
                Request::AlertTest => {
                    Outcome::problem("only a daemon sends a test alert for another command")
                }
                Request::ExportPage { after } => Outcome {
                    export: Some(cx.store.export_page(&after).await?),
                    ..outcome
                },
                _ => Outcome {
                    export: Some(cx.store.export().await?),
                    ..outcome
                },
            })
        };
        let late = |_| {
            Err(
                "a file system does not answer; `certkeeper status` says for which certificate"
                    .to_owned(),
            )
        };
        timeout(LISTING_LIMIT, answer)
            .await
            .unwrap_or_else(late)
            .unwrap_or_else(Outcome::problem)
    }

    async fn root_warnings(&self) -> Vec<(String, String)> {
        let mut warnings = Vec::new();
        for (name, issuer) in &self.certificate_set().config.issuers {
            let IssuerKind::Local(settings) = &issuer.kind else {
                continue;
            };
            let local = self.registry.local(name, settings);
            let warning = timeout(
                ROOT_LIMIT,
                self.cx.read_blocking(move || Ok(local.warning())),
            )
            .await;
            let warning = warning.map_or(
                Some(format!("the root of issuer {name} cannot be read in time")),
                |it| it.ok()?,
            );
            warnings.extend(warning.map(|warning| (format!("{}{name}", Board::ROOT), warning)));
        }
        warnings
    }
}
