//! One host of the fleet: the real engine, with a clock of its own and its own ways to etcd and the
//! CA.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::Site;
use crate::challenge::{Lease, ListenError, Port, Solver, Solvers};
use crate::config::Survey;
use crate::config::{Method, VerifyTarget};
use crate::delivery::target::{Batch, HookTarget, ReloadTarget, Reloaded, Renewal};
use crate::delivery::verify::{Presented, ProbeError};
use crate::engine::{Handle, Mode, Shared};
use crate::health::Keeper;
use crate::issuer::Registry;
use crate::jobs::{Context, Effects};
use crate::model::{ChallengeResponse, Command, Identifier, Problem, Request, Timestamp};
use crate::os::sync::locked;
use crate::pki::{Chain, Leaf};
use crate::plan::fleet::LinkState;
use crate::simulation::ISSUER_AND_ZONE;
use crate::simulation::host::memory_folder;
use crate::simulation::internet::value;
use crate::store::db::{Memory, Store};
use crate::store::files::StateDir;
use crate::web_server::SurveyRequest;
use crate::{config, engine};

pub(super) const NAMES: [&str; 2] = ["a", "b"];
/// Clocks differ from the CA's by up to this, in either direction.
pub(super) const SKEW: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(super) struct Machine {
    pub site: Arc<Site>,
    pub number: usize,
    skew: Duration,
    folder: Arc<TempDir>,
    state: Arc<Mutex<Condition>>,
}

#[derive(Default)]
pub(super) struct Condition {
    pub is_cut_off: bool,
    pub is_frozen: bool,
    pub lacks_ca: bool,
    pub engine: Option<(Handle, JoinHandle<()>)>,
    pub database: Arc<Memory>,
}

impl Machine {
    pub fn new(site: Arc<Site>, number: usize) -> Self {
        let folder = memory_folder();
        let skew = (2 * SKEW).mul_f64(site.world.jitter());

        let config = config_text(number);
        fs::write(folder.path().join("config.toml"), config).unwrap();
        fs::write(folder.path().join("secret"), "s".repeat(32)).unwrap();
        fs::create_dir(folder.path().join("state")).unwrap();
        Self {
            site,
            number,
            skew,
            folder: folder.into(),
            state: Arc::default(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, Condition> {
        locked(&self.state)
    }

    pub async fn start(&self) {
        let config = config::load(&self.folder.path().join("config.toml"));
        let config = Arc::new(config.unwrap_or_else(|problems| panic!("{problems:?}")));

        let database = self.state().database.clone();
        let clock = self.clone();
        let store = Store::load(database, Arc::new(move || clock.now()))
            .await
            .unwrap();

        // The machine stands in for the effects, the solver, the issuers and etcd.
        let this = Arc::new(self.clone());
        let state = StateDir::new(&config.state_dir);
        let cx = Context::new(store, state, this.clone(), this.clone(), this.clone());
        cx.fleet.connector.get_or_init(|| this);

        let solvers = Solvers::new(&config.http01, &config.tlsalpn01);
        let registry = Registry::new(cx.state.clone());
        let shared = Shared::around(
            cx,
            solvers.into(),
            registry.into(),
            config,
            Some(Keeper {
                pid: 1,
                daemon: true,
            }),
        );
        let engine = engine::start(shared.await.unwrap(), Mode::Daemon);
        self.state().engine = Some(engine);
    }

    pub fn kill(&self) {
        let mut state = self.state();
        if let Some((_, task)) = state.engine.take() {
            task.abort();
        }
        state.database.crash();
    }

    /// The site and its machines hold each other, so nothing is dropped by itself.
    pub fn clear(&self) {
        *self.state() = Condition::default();
        let _ = fs::remove_dir_all(self.folder.path());
    }

    pub fn handle(&self) -> Option<Handle> {
        self.state()
            .engine
            .as_ref()
            .map(|(handle, _)| handle.clone())
    }

    pub fn is_impaired(&self) -> bool {
        let state = self.state();
        state.is_cut_off || state.is_frozen || state.lacks_ca || state.engine.is_none()
    }

    pub fn is_alone(&self) -> bool {
        self.handle()
            .is_some_and(|handle| matches!(handle.shared().cx.fleet.link(), LinkState::Down { .. }))
    }

    /// What a server on it would load.
    pub fn installed(&self, name: &str) -> Option<Leaf> {
        let folder = self.folder.path().join("state/certs").join(name);
        let pem = fs::read(folder.join("cert.pem")).ok()?;
        Some(Chain::from_pem(&pem).unwrap().leaf().clone())
    }

    /// Every call to the outside begins with this, so a frozen host does nothing there.
    pub async fn pause(&self) {
        let millis = self.site.world.facts().rng.u64(..10);
        sleep(Duration::from_millis(millis)).await;
        while self.state().is_frozen {
            sleep(Duration::from_secs(3)).await;
        }
    }

    /// Just after a request has taken effect, and before the host knows.
    pub async fn may_be_struck(&self, odds: u32) {
        if self
            .site
            .world
            .strikes("fault in the middle of a step", odds)
        {
            self.site.strike(self);
        }
        self.pause().await;
    }
}

fn config_text(number: usize) -> String {
    let section =
        |name| format!("[certificate.{name}]\nnames = ['{name}.example.org']\ndns = 'zone'\n");
    let certificates = NAMES.map(section).concat();
    format!(
        "preflight = false\nstate_dir = 'state'\n{ISSUER_AND_ZONE}{certificates}\
         [fleet]\netcd = 'http://etcd.test'\nsecret_file = 'secret'\nhost = 'h{number}'"
    )
}

#[async_trait]
impl Solver for Machine {
    async fn listen(&self, _: Port) -> Result<Lease, ListenError> {
        unreachable!("every name is validated by DNS")
    }

    async fn locate(
        &self,
        method: Method<'_>,
        name: &Identifier,
        _: &str,
        value: &str,
    ) -> Result<ChallengeResponse, Problem> {
        let Method::Dns(dns) = method else {
            unreachable!("every name is validated by DNS")
        };
        Ok(ChallengeResponse::Txt {
            fqdn: name.to_string(),
            zone: None,
            value: value.into(),
            dns: dns.clone(),
        })
    }

    async fn publish(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        self.site
            .world
            .facts()
            .internet
            .published
            .insert(value(response).to_owned());
        Ok(())
    }

    async fn await_visible(&self, _: &[ChallengeResponse]) -> Result<(), Problem> {
        self.may_be_struck(10).await;
        Ok(())
    }

    async fn withdraw(&self, response: &ChallengeResponse) -> Result<(), Problem> {
        self.site
            .world
            .facts()
            .internet
            .published
            .remove(value(response));
        Ok(())
    }
}

#[async_trait]
impl Effects for Machine {
    async fn web_servers(&self, _: SurveyRequest) -> Survey {
        Survey::default()
    }

    fn now(&self) -> Timestamp {
        self.site.world.now() + self.skew - SKEW
    }

    fn jitter(&self) -> f64 {
        self.site.world.jitter()
    }

    async fn sleep(&self, span: Duration) {
        sleep(span).await;
    }

    async fn offload(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), Problem> {
        self.pause().await;
        work();
        Ok(())
    }

    async fn run(&self, _: &Command, _: &[(String, OsString)], _: Duration) -> Result<(), Problem> {
        unreachable!("it has no commands")
    }

    async fn tlsa(&self, _: &[SocketAddr], _: &str) -> Result<Vec<(String, Duration)>, Problem> {
        unreachable!("it has no TLSA records")
    }

    async fn hook<'a>(&self, _: &HookTarget<'a>, _: Renewal<'a>) -> Result<(), Problem> {
        unreachable!("it has no hooks")
    }

    async fn reload<'a>(&self, _: &ReloadTarget<'a>, _: Batch<'a>) -> Result<Reloaded, Problem> {
        unreachable!("it has no services")
    }

    async fn is_stopped<'a>(&self, _: &ReloadTarget<'a>) -> bool {
        unreachable!("it has no services")
    }

    async fn presented(
        &self,
        _: &VerifyTarget,
        _: &Request,
        _: Duration,
    ) -> Result<Presented, ProbeError> {
        unreachable!("it has no addresses")
    }
}
