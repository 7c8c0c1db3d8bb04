//! All that lies outside the process, with the clock and chance that decide what goes wrong there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::ca_state::CaState;
use super::database::Database;
use crate::model::{Identifier, Timestamp};
use crate::os::sync::locked;
use crate::pki::Leaf;

#[derive(Clone)]
pub(super) struct World(Arc<Inner>);

struct Inner {
    facts: Mutex<Facts>,
    crash: Notify,
}

pub(super) struct Facts {
    /// The wall clock at `booted`. It goes on with the runtime's paused clock, and can jump ahead of it.
    clock: Timestamp,
    booted: Option<Instant>,
    pub lifetime: Duration,
    pub ca: CaState,
    pub services: Services,
    pub database: Database,
    /// What never answers, and for which certificate.
    pub stuck: Option<(Stuck, &'static str)>,
    /// Calls that the process has made and that are still to return.
    pub calls: usize,
    /// The first promise that was broken. A panic in a job would only be taken for that job's failure.
    pub violation: Option<String>,
    pub rng: fastrand::Rng,
    pub tally: BTreeMap<&'static str, u64>,
    is_faulty: bool,
}

#[derive(Default)]
pub(super) struct Services {
    /// For each certificate, what the web server has loaded, and what the hook has last seen.
    pub served: BTreeMap<String, Leaf>,
    pub hooked: BTreeMap<String, Leaf>,
    /// The values in the DNS zone.
    pub zone: BTreeSet<String>,
    /// The keys in its TLSA records.
    pub announced: BTreeSet<String>,
    pub is_firewall_open: bool,
    pub reloads: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stuck {
    Hook,
    /// It is ended by its time-out, and so comes back for ever.
    SlowHook,
    Order,
    Verification,
}

struct Call<'a>(&'a World);

impl World {
    pub fn new(seed: u64, lifetime: Duration) -> Self {
        let clock = Timestamp::from_seconds(1_800_000_000);
        let facts = Facts {
            clock,
            booted: None,
            lifetime,
            ca: CaState::new(clock),
            services: Services::default(),
            database: Database::new(clock),
            stuck: None,
            calls: 0,
            violation: None,
            rng: fastrand::Rng::with_seed(seed),
            tally: BTreeMap::new(),
            is_faulty: false,
        };
        Self(Arc::new(Inner {
            facts: Mutex::new(facts),
            crash: Notify::new(),
        }))
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        locked(&self.0.facts)
    }

    pub fn set_faulty(&self, is_faulty: bool) {
        self.facts().is_faulty = is_faulty;
    }

    pub fn strikes(&self, fault: &'static str, odds: u32) -> bool {
        self.facts().strikes(fault, odds)
    }

    /// Runs one life of the process, in a runtime of its own. `None` if the process died in it.
    pub fn run_process<T>(&self, life: impl Future<Output = T>) -> Option<T> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let result = runtime.block_on(async {
            self.facts().run_clock();
            let result = tokio::select! {
                biased;
                () = self.0.crash.notified() => None,
                result = life => Some(result),
            };
            let mut facts = self.facts();
            (facts.clock, facts.booted) = (facts.now(), None);
            result
        });
        drop(runtime);
        // Two jobs may both have met a crash.
        let _ = futures_util::FutureExt::now_or_never(self.0.crash.notified());
        result
    }

    /// Time passes in a call, so jobs overlap in any order. The process may die in it, and then this never returns.
    pub async fn latency(&self) {
        if self.strikes("crash", 900) {
            self.0.crash.notify_one();
            std::future::pending::<()>().await;
        }
        let millis = self.facts().rng.u64(..40).saturating_sub(20);
        if millis > 0 {
            self.wait(Duration::from_millis(millis)).await;
        }
    }

    /// Once in `odds` times a call takes up to `longest`.
    pub async fn may_hang(&self, fault: &'static str, odds: u32, longest: Duration) {
        if self.strikes(fault, odds) {
            // Mostly short, since the engine's limits lie at seconds.
            let share = self.facts().rng.f64().powi(4);
            self.wait(longest.mul_f64(share)).await;
        }
    }

    /// Returns only when this is no longer what is stuck.
    pub async fn while_stuck(&self, what: Stuck, name: &str) {
        while self
            .facts()
            .stuck
            .is_some_and(|stuck| stuck == (what, name))
        {
            sleep(Duration::from_secs(10)).await;
        }
    }

    pub async fn wait(&self, span: Duration) {
        if self.facts().booted.is_none() {
            return self.facts().skip(span);
        }
        self.facts().calls += 1;
        let _call = Call(self);
        sleep(span).await;
    }
}

impl Facts {
    pub fn now(&self) -> Timestamp {
        self.clock
            + self
                .booted
                .map_or(Duration::ZERO, |booted| booted.elapsed())
    }

    /// From now on, the wall clock goes on with the runtime's.
    pub fn run_clock(&mut self) {
        self.booted = Some(Instant::now());
    }

    /// Moves the wall clock alone, as a suspend does.
    pub fn skip(&mut self, span: Duration) {
        self.clock = self.clock + span;
    }

    /// True once in `odds` times, while there are faults.
    pub fn strikes(&mut self, fault: &'static str, odds: u32) -> bool {
        let strikes = self.is_faulty && self.rng.u32(..odds) == 0;
        if strikes {
            self.count(fault);
        }
        strikes
    }

    pub fn count(&mut self, what: &'static str) {
        tracing::info!("{}: {what}", self.now());
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(violation());
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.facts().calls -= 1;
    }
}

/// Which certificate these names belong to.
pub(super) fn label(names: &[Identifier]) -> String {
    names[0].to_string().split('.').next().unwrap().to_owned()
}
