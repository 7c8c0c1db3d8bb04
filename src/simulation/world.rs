//! All that lies outside the process, with the clock and the chance that decide what goes wrong.

use std::collections::BTreeMap;
use std::future::pending;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::ca::CaState;
use super::database::Database;
use super::internet::Internet;
use crate::model::{Identifier, Problem, Timestamp};
use crate::os::simulated::Simulated;
use crate::os::sync::locked;

/// What a certificate is for. It outlasts the names of the sections that declare it.
pub(super) type Site = &'static str;

pub(super) const SITES: [Site; 3] = ["a", "b", "c"];

/// How often each fault, or other event, has happened.
pub(super) type Tally = BTreeMap<String, u64>;

/// Holds the CA, the Internet and the database. Clones share one world.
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
    pub internet: Internet,
    pub database: Database,
    /// What never answers, and for which certificate.
    pub stuck: Option<(Stuck, Site)>,
    /// The calls that the process has made, and that are still to return.
    pub calls_in_flight: usize,
    /// The first promise that was broken. A panic in a job would only be taken for that job's
    /// failure.
    pub violation: Option<String>,
    /// How often a disk or the store has refused what the process had learned.
    pub failed_writes: u64,
    pub rng: fastrand::Rng,
    pub tally: Tally,
    /// The kinds of fault that the scenario has no use for.
    pub spared: &'static [&'static str],
    is_faulty: bool,
    /// Decides which kinds of fault never strike in this world.
    temper: Option<u64>,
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
            internet: Internet::default(),
            database: Database::new(clock),
            stuck: None,
            calls_in_flight: 0,
            violation: None,
            failed_writes: 0,
            rng: fastrand::Rng::with_seed(seed),
            tally: Tally::new(),
            spared: &[],
            is_faulty: false,
            temper: None,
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

    /// Leaves a third of the kinds of fault out. Where all kinds strike, each one's repair also
    /// repairs what the others have left.
    pub fn leave_some_faults_out(&self) {
        let mut facts = self.facts();
        facts.temper = Some(facts.rng.u64(..));
    }

    pub fn now(&self) -> Timestamp {
        self.facts().now()
    }

    /// Drawn evenly from 0 to 1.
    pub fn jitter(&self) -> f64 {
        self.facts().rng.f64()
    }

    pub fn count(&self, event: &str) {
        self.facts().count(event);
    }

    /// For what happens too often to be logged.
    pub fn count_quietly(&self, event: &str) {
        *self.facts().tally.entry(event.to_owned()).or_default() += 1;
    }

    /// True once in `odds` times.
    pub fn one_in(&self, odds: u32) -> bool {
        self.facts().rng.u32(..odds) == 0
    }

    /// Usually the default, and once in `odds` times one of the others.
    pub fn rarely<T: Copy + Default>(&self, odds: u32, others: &[T]) -> T {
        if self.one_in(odds) {
            return self.pick(others);
        }
        T::default()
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
        if let Some(violation) = violation {
            panic!("{violation}");
        }
    }

    /// Runs the process once, in a runtime of its own, so that none of its tasks outlives it.
    pub fn run_process(&self, main: impl Future<Output = ()>) -> ProcessEnd {
        let runtime = runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();

        let world = self.clone();
        let _simulated = Simulated::enter(move || world.now());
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
        self.facts().internet.in_listeners.clear();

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

    /// A call that the process leaves behind is as good as a failed write.
    pub async fn may_hang_in_disk(&self, longest: Duration) {
        struct Unanswered<'a>(&'a World);
        impl Drop for Unanswered<'_> {
            fn drop(&mut self) {
                self.0.facts().failed_writes += 1;
            }
        }

        let call = Unanswered(self);
        self.may_hang("hung disk", 250, longest).await;
        mem::forget(call);
    }

    /// Fails with `error` one time in `odds`.
    pub fn may_fail(&self, fault: &'static str, odds: u32, error: &str) -> Result<(), Problem> {
        if self.strikes(fault, odds) {
            return Err(Problem::new(error));
        }
        Ok(())
    }

    /// Returns only when this is no longer what is stuck.
    pub async fn while_stuck(&self, what: Stuck, site: Site) {
        while self.facts().stuck == Some((what, site)) {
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
        let strikes = self.is_faulty && self.rng.u32(..odds) == 0 && !self.is_left_out(fault);
        if strikes {
            self.count(fault);
        }
        strikes
    }

    fn is_left_out(&self, fault: &str) -> bool {
        if self.spared.contains(&fault) {
            return true;
        }
        self.temper.is_some_and(|temper| {
            let mut hasher = DefaultHasher::new();
            (temper, fault).hash(&mut hasher);
            hasher.finish().is_multiple_of(3)
        })
    }

    pub fn count(&mut self, event: &str) {
        tracing::info!("{}: {event}", self.now());
        *self.tally.entry(event.to_owned()).or_default() += 1;
    }

    /// An assertion that is safe inside a job: the simulation fails at its next check.
    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            let violation = violation();
            tracing::error!("{}: VIOLATION: {violation}", self.now());
            self.violation = Some(violation);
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

/// The site that these names belong to.
pub(super) fn site_of(names: &[Identifier]) -> Site {
    site_named(names[0].to_string().trim_start_matches("*."))
}

/// The site of a section or of a DNS name: `a`, `a-2` and `a.example.org` are all of the site `a`.
pub(super) fn site_named(name: &str) -> Site {
    let first_word = name.split(['.', '-']).next();
    let site = SITES.into_iter().find(|site| Some(*site) == first_word);
    site.unwrap_or_else(|| panic!("{name} is of no site"))
}
