//! All that lies outside the process, with the clock and the chance that decide what goes wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::ca_state::CaState;
use super::database::Database;
use crate::model::{Identifier, Timestamp};
use crate::os::sync::locked;
use crate::pki::Leaf;

/// How often each fault, or other event, has happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;

/// Stands in for the CA, the database and the host's other programs. Clones share one world.
#[derive(Clone)]
pub(super) struct World {
    facts: Arc<Mutex<Facts>>,
    crash: Arc<Notify>,
}

pub(super) struct Facts {
    /// The wall clock at `started_at`. It goes on with the runtime's paused clock, and can jump
    /// ahead of it.
    clock: Timestamp,
    /// When the process started, while one is running.
    started_at: Option<Instant>,
    /// The lifetime of every certificate that the CA issues.
    pub lifetime: Duration,
    pub ca: CaState,
    pub services: Services,
    pub database: Database,
    /// What never answers, and for which certificate.
    pub stuck: Option<(Stuck, &'static str)>,
    /// The calls that the process has made, and that are still to return.
    pub calls_in_flight: usize,
    /// The first promise that was broken. A panic in a job would only be taken for that job's
    /// failure.
    pub violation: Option<String>,
    pub rng: fastrand::Rng,
    pub tally: Tally,
    is_faulty: bool,
}

#[derive(Default)]
pub(super) struct Services {
    /// For each certificate, what the web server has loaded.
    pub served: BTreeMap<String, Leaf>,
    /// For each certificate, what the hook has last seen.
    pub hooked: BTreeMap<String, Leaf>,
    /// The values of the DNS zone's TXT records.
    pub zone: BTreeSet<String>,
    /// The keys in the zone's TLSA records.
    pub announced: BTreeSet<String>,
    pub is_firewall_open: bool,
    pub reloads: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stuck {
    Hook,
    /// A hook that is ended by its time-out, and so is run again for ever.
    SlowHook,
    Order,
    Verification,
}

impl Stuck {
    pub const ALL: [Self; 4] = [Self::Hook, Self::SlowHook, Self::Order, Self::Verification];
}

/// How one run of the process ended.
#[derive(PartialEq, Eq)]
pub(super) enum ProcessEnd {
    Exited,
    Crashed,
}

impl World {
    pub fn new(seed: u64, lifetime: Duration) -> Self {
        let clock = Timestamp::from_seconds(1_800_000_000);
        let facts = Facts {
            clock,
            started_at: None,
            lifetime,
            ca: CaState::new(clock),
            services: Services::default(),
            database: Database::new(clock),
            stuck: None,
            calls_in_flight: 0,
            violation: None,
            rng: fastrand::Rng::with_seed(seed),
            tally: Tally::new(),
            is_faulty: false,
        };
        Self {
            facts: Arc::new(Mutex::new(facts)),
            crash: Arc::default(),
        }
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        locked(&self.facts)
    }

    pub fn set_faulty(&self, is_faulty: bool) {
        self.facts().is_faulty = is_faulty;
    }

    /// True once in `odds` times, while there are faults.
    pub fn strikes(&self, fault: &'static str, odds: u32) -> bool {
        self.facts().strikes(fault, odds)
    }

    /// One of the choices, at random.
    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.facts().rng.usize(..choices.len())]
    }

    pub fn assert_no_violation(&self) {
        let violation = self.facts().violation.clone();
        assert_eq!(violation, None);
    }

    /// Runs the process once, in a runtime of its own, so that none of its tasks outlives it.
    pub fn run_process(&self, main: impl Future<Output = ()>) -> ProcessEnd {
        let runtime = runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();

        let end = runtime.block_on(async {
            self.facts().run_clock();
            let end = tokio::select! {
                biased;
                () = self.crash.notified() => ProcessEnd::Crashed,
                () = main => ProcessEnd::Exited,
            };
            self.facts().stop_clock();
            end
        });
        drop(runtime);

        // Two jobs may both have met a crash. The second must not end the next run.
        let _ = self.crash.notified().now_or_never();
        end
    }

    /// Time passes in a call, so jobs overlap in any order. The process may crash in it, and then
    /// this never returns.
    pub async fn latency(&self) {
        if self.strikes("crash", 900) {
            self.crash.notify_one();
            pending::<()>().await;
        }

        // Half of all calls return at once.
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
        while self.facts().stuck == Some((what, name)) {
            sleep(Duration::from_secs(10)).await;
        }
    }

    pub async fn wait(&self, span: Duration) {
        // A test that calls the jobs itself has no paused clock, and must not wait in real time.
        if self.facts().started_at.is_none() {
            self.facts().skip(span);
            return;
        }

        let _call = CallInFlight::begin(self);
        sleep(span).await;
    }
}

impl Facts {
    pub fn now(&self) -> Timestamp {
        match self.started_at {
            Some(started_at) => self.clock + started_at.elapsed(),
            None => self.clock,
        }
    }

    /// From now on, the wall clock goes on with the runtime's.
    pub fn run_clock(&mut self) {
        self.started_at = Some(Instant::now());
    }

    fn stop_clock(&mut self) {
        self.clock = self.now();
        self.started_at = None;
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

    pub fn count(&mut self, event: &'static str) {
        tracing::info!("{}: {event}", self.now());
        *self.tally.entry(event).or_default() += 1;
    }

    /// An assertion that is safe inside a job: the simulation fails at its next check.
    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(violation());
        }
    }
}

/// Counts a call until it returns or is cancelled.
struct CallInFlight<'a>(&'a World);

impl<'a> CallInFlight<'a> {
    fn begin(world: &'a World) -> Self {
        world.facts().calls_in_flight += 1;
        Self(world)
    }
}

impl Drop for CallInFlight<'_> {
    fn drop(&mut self) {
        self.0.facts().calls_in_flight -= 1;
    }
}

/// Which certificate these names belong to: `a` has `a.example.org`.
pub(super) fn label(names: &[Identifier]) -> String {
    names[0].to_string().split('.').next().unwrap().to_owned()
}
