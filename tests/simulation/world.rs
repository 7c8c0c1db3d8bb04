//! All that lies outside the process: the clock, chance, the database, a web server and a DNS zone.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use certkeeper::challenge::{Lease, ListenError, Port, Solver};
use certkeeper::config::{Method, Service, VerifyTarget};
use certkeeper::delivery::reload::{Batch, Reloaded};
use certkeeper::model::{Command, Identifier, Placement, Request, Timestamp};
use certkeeper::pki::{Chain, Leaf};
use certkeeper::steps::Effects;
use certkeeper::store::{Change, Durability, KeyValue, Memory, StoreError};
use tokio::sync::Notify;

use crate::ca::CaState;

#[derive(Clone)]
pub struct World(Arc<Inner>);

struct Inner {
    facts: Mutex<Facts>,
    crash: Notify,
}

pub struct Facts {
    pub now: Timestamp,
    pub lifetime: Duration,
    pub ca: CaState,
    /// By the first label of the certificate's names.
    pub served: BTreeMap<String, Leaf>,
    /// The values in the DNS zone.
    pub zone: BTreeSet<String>,
    pub database: Arc<Memory>,
    pub writes: u64,
    pub rng: fastrand::Rng,
    is_faulty: bool,
    tally: BTreeMap<&'static str, u64>,
}

impl World {
    pub fn new(seed: u64, lifetime: Duration) -> Self {
        let now = Timestamp::from_seconds(1_800_000_000);
        let (served, zone, database, tally) = Default::default();
        let (ca, rng) = (CaState::new(now), fastrand::Rng::with_seed(seed));
        let facts = Facts { now, lifetime, ca, served, zone, database, writes: 0, rng, is_faulty: false, tally };
        Self(Arc::new(Inner { facts: Mutex::new(facts), crash: Notify::new() }))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.facts.lock().unwrap()
    }

    pub fn set_faulty(&self, is_faulty: bool) {
        self.facts().is_faulty = is_faulty;
    }

    pub fn tally(&self) -> BTreeMap<&'static str, u64> {
        self.facts().tally.clone()
    }

    pub fn database(&self) -> Arc<dyn KeyValue> {
        Arc::new(self.clone())
    }

    pub fn strikes(&self, fault: &'static str, odds: u32) -> bool {
        self.facts().strikes(fault, odds)
    }

    /// A place where the process may die. If it does, this never returns.
    pub async fn may_crash(&self) {
        if self.strikes("crash", 150) {
            self.0.crash.notify_one();
            std::future::pending::<()>().await;
        }
    }

    /// `None` if the process died in it.
    pub async fn until_crash<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let result = tokio::select! {
            biased;
            result = work => Some(result),
            () = self.0.crash.notified() => None,
        };
        // Two branches of one step may both have met a crash.
        let _ = futures_util::FutureExt::now_or_never(self.0.crash.notified());
        result
    }
}

impl Facts {
    /// True once in `odds` times, while there are faults.
    pub fn strikes(&mut self, fault: &'static str, odds: u32) -> bool {
        let strikes = self.is_faulty && self.rng.u32(..odds) == 0;
        if strikes {
            self.count(fault);
        }
        strikes
    }

    pub fn count(&mut self, what: &'static str) {
        tracing::info!("{}: {what}", self.now);
        *self.tally.entry(what).or_default() += 1;
    }
}

/// Which certificate these names belong to.
pub fn label(names: &[Identifier]) -> String {
    names[0].to_string().split('.').next().unwrap().to_owned()
}

#[async_trait]
impl KeyValue for World {
    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let database = self.facts().database.clone();
        database.read(key).await
    }

    async fn scan(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let database = self.facts().database.clone();
        database.scan(prefix).await
    }

    async fn write(&self, changes: Vec<Change>, durability: Durability) -> Result<bool, StoreError> {
        self.may_crash().await;
        if self.strikes("store error", 80) {
            return Err(StoreError::Unavailable("the disk is full".into()));
        }
        let database = self.facts().database.clone();
        let applied = database.write(changes, durability).await;
        self.facts().writes += 1;
        self.may_crash().await;
        if self.strikes("uncertain write", 80) { Err(StoreError::Unavailable("timed out".into())) } else { applied }
    }
}

#[async_trait]
impl Effects for World {
    fn now(&self) -> Timestamp {
        self.facts().now
    }

    fn jitter(&self) -> f64 {
        self.facts().rng.f64()
    }

    async fn sleep(&self, span: Duration) {
        let mut facts = self.facts();
        facts.now = facts.now + span;
    }

    async fn offload(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), String> {
        self.may_crash().await;
        if self.strikes("disk error", 150) {
            return Err("the disk is read-only".into());
        }
        work();
        self.may_crash().await;
        if self.strikes("failed sync", 150) { Err("the sync failed".into()) } else { Ok(()) }
    }

    async fn run(&self, _: &Command, _: Duration) -> Result<(), String> {
        unreachable!("no `before` or `after` is declared")
    }

    async fn hook(&self, _: &Command, _: &Path, _: &[Identifier], _: Duration) -> Result<(), String> {
        unreachable!("no hook is declared")
    }

    async fn reload(&self, _: &Service, batch: Batch<'_>) -> Result<Reloaded, String> {
        self.may_crash().await;
        if self.strikes("failed reload", 12) {
            return Err("the reload failed".into());
        }
        if !self.strikes("reload that does nothing", 12) {
            for name in batch.certificates {
                let pem =
                    std::fs::read(batch.certs_dir.join(name.as_str()).join("cert.pem")).map_err(|it| it.to_string())?;
                self.facts().served.insert(name.to_string(), Chain::from_pem(&pem)?.leaf().clone());
            }
        }
        self.may_crash().await;
        Ok(Reloaded::Done)
    }

    async fn is_stopped(&self, _: &Service) -> bool {
        false
    }

    async fn served(&self, _: &VerifyTarget, request: &Request, _: Duration) -> Result<Leaf, String> {
        self.facts().served.get(&label(&request.names)).cloned().ok_or("connection refused".into())
    }
}

#[async_trait]
impl Solver for World {
    async fn listen(&self, _: Port) -> Result<Lease, ListenError> {
        unreachable!("every name is proved by DNS")
    }

    async fn locate(&self, method: Method<'_>, name: &Identifier, _: &str, value: &str) -> Result<Placement, String> {
        let Method::Dns(dns) = method else { unreachable!("every name is proved by DNS") };
        Ok(Placement::Txt { fqdn: name.to_string(), zone: None, value: value.into(), dns: dns.clone() })
    }

    async fn publish(&self, placement: &Placement) -> Result<(), String> {
        self.facts().zone.insert(value(placement).to_owned());
        self.may_crash().await;
        if self.strikes("DNS error", 30) { Err("the DNS server's answer was lost".into()) } else { Ok(()) }
    }

    async fn await_visible(&self, _: &[Placement]) -> Result<(), String> {
        Ok(())
    }

    async fn withdraw(&self, placement: &Placement) -> Result<(), String> {
        if self.strikes("DNS error", 15) {
            return Err("the DNS server is down".into());
        }
        self.facts().zone.remove(value(placement));
        self.may_crash().await;
        Ok(())
    }
}

pub fn value(placement: &Placement) -> &str {
    let Placement::Txt { value, .. } = placement else { unreachable!("every name is proved by DNS") };
    value
}
