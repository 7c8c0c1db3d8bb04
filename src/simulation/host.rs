//! The machine: it starts the real engine, lets time pass, and starts the engine again when it has
//! ended.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::HOUR;
use super::checks::{Checks, is_ok};
use super::invariants::Invariants;
use super::operator::{self, COMMAND_LIMIT, NAMES, Operator, state_in};
use super::world::{ProcessEnd, Stuck, World};
use crate::challenge::Solvers;
use crate::command::{Renew, Request};
use crate::engine::{Handle, Mode, Shared};
use crate::health::Keeper;
use crate::issuer::Registry;
use crate::jobs::{Context, Effects};
use crate::model::Timestamp;
use crate::store::db::{KeyValue, Store};
use crate::store::files::StateDir;
use crate::{config, engine};

/// A little more than the engine's longest sleep.
const ROUND: Duration = Duration::from_secs(11);
/// Whatever hangs, only an `after` command and the store's own deadline may hold up a stop.
const STOP_LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Host {
    world: World,
    operator: Operator,
    checks: Checks,
    invariants: Invariants,
    folder: TempDir,
}

impl Host {
    pub fn new(world: World) -> Self {
        let folder = memory_folder();
        Self {
            operator: Operator::new(world.clone(), folder.path()),
            checks: Checks::new(world.clone(), folder.path()),
            invariants: Invariants::new(world.clone(), folder.path()),
            world,
            folder,
        }
    }

    /// Runs daemons and one-shots, one after another, each until it stops or crashes.
    pub fn run_for(&mut self, span: Duration) {
        let world = self.world.clone();
        let until = world.now() + span;

        while world.now() < until {
            let end = if world.strikes("one-shot", 5) {
                world.run_process(self.one_shot())
            } else {
                world.run_process(self.daemon(until))
            };
            if end == ProcessEnd::Crashed {
                world.facts().database.lose_unsynced_writes();
            }

            world.assert_no_violation();
            self.between_runs();
        }
    }

    /// With no other fault, something hangs for one certificate. The others must go on as if
    /// nothing did.
    pub fn run_with_one_certificate_stuck(&mut self) {
        let what = self.world.pick(&Stuck::ALL);
        let victim = self.world.pick(&NAMES);
        self.world.facts().stuck = Some((what, victim));

        let now = self.world.now();
        self.world.facts().ca.down_until = now;
        self.operator.declare_all();

        self.with_undisturbed_daemon(async |handle| {
            self.assert_others_go_on(handle, what, victim).await;
            assert!(
                !is_ok(handle, victim),
                "{victim} is ok, but {what:?} hangs for it"
            );
        });
        self.world.facts().stuck = None;
    }

    /// With no fault left, all comes right and then stays at rest.
    pub fn run_until_converged(&self) {
        self.with_undisturbed_daemon(async |handle| {
            self.pass_time_until(handle, || self.checks.has_converged(handle))
                .await;
            self.checks.assert_idle(handle).await;
        });
    }

    async fn daemon(&mut self, until: Timestamp) {
        let (handle, engine) = self.start(Mode::Daemon).await;
        let _watcher = self.invariants.watch(&handle);
        let mut commands = JoinSet::new();

        while self.world.now() < until && !self.world.strikes("stop", 60) {
            self.operator.act(&handle, &mut commands);
            self.disturb_the_store();
            self.checks.assert_status_is_true(&handle).await;
            self.pass_time().await;
            assert!(!engine.is_finished(), "the engine has ended by itself");
        }

        handle.stop();
        await_end(engine).await;
    }

    async fn one_shot(&self) {
        let mode = Mode::OneShot {
            is_config_fresh: true,
        };
        let (handle, engine) = self.start(mode).await;
        let _watcher = self.invariants.watch(&handle);

        let renew = operator::ask(&handle, Request::Renew(Renew::default()));
        timeout(COMMAND_LIMIT, renew)
            .await
            .expect("`renew` does not end")
            .expect("`renew` got no answer");

        handle.drain();
        await_end(engine).await;
    }

    /// Runs `work` beside a daemon that the operator leaves alone.
    fn with_undisturbed_daemon(&self, work: impl AsyncFnOnce(&Handle)) {
        self.world.run_process(async {
            let (handle, engine) = self.start(Mode::Daemon).await;
            let _watcher = self.invariants.watch(&handle);

            work(&handle).await;

            handle.stop();
            await_end(engine).await;
        });
        self.world.assert_no_violation();
    }

    /// Watches the other certificates for longer than one of them lives.
    async fn assert_others_go_on(&self, handle: &Handle, what: Stuck, victim: &str) {
        let mut others = NAMES.to_vec();
        others.retain(|name| *name != victim);
        let are_others_ok = || others.iter().all(|name| is_ok(handle, name));
        self.pass_time_until(handle, are_others_ok).await;

        let lifetime = self.world.facts().lifetime;
        let until = self.world.now() + lifetime + lifetime / 4;
        while self.world.now() < until {
            self.pass_time().await;

            // Deadlines go by the monotonic clock, so no days are skipped while one of the others
            // waits.
            let limit = self.world.now() + HOUR / 4;
            sleep(ROUND).await;
            while !are_others_ok() {
                assert!(
                    self.world.now() < limit,
                    "{what:?} of {victim} holds up another: {:#?}",
                    handle.report()
                );
                sleep(ROUND).await;
            }

            for name in &others {
                assert!(
                    !self.checks.is_served_expired(name),
                    "the served certificate {name} has expired, and {what:?} hangs for {victim}"
                );
            }
        }
    }

    /// Tries until the engine starts, as a service manager does: a fault may hit the start too.
    async fn start(&self, mode: Mode) -> (Handle, JoinHandle<()>) {
        let keeper = match mode {
            Mode::Daemon => Some(Keeper {
                pid: 1,
                daemon: true,
            }),
            Mode::OneShot { .. } => None,
        };
        let config = config::load(&self.operator.config_file());
        let config = Arc::new(config.unwrap_or_else(|problems| panic!("{problems:?}")));
        let state_dir = state_in(self.folder.path());

        loop {
            let database = Arc::new(self.world.clone());
            let cx = context(&self.world, database, &state_dir).await;
            let solvers = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
            let registry = Arc::new(Registry::new(cx.state.clone()));

            let shared = Shared::around(cx, solvers, registry, config.clone(), keeper).await;
            if let Ok(shared) = shared {
                return engine::start(shared, mode);
            }
        }
    }

    /// While the process waits for no call, the wall clock jumps, so that months take few rounds.
    async fn pass_time(&self) {
        sleep(ROUND).await;
        self.world.assert_no_violation();

        let mut facts = self.world.facts();
        let lifetime = facts.lifetime;
        let jump = (lifetime / 12).mul_f64(facts.rng.f64());
        if facts.strikes("suspend", 400) {
            facts.skip(2 * lifetime);
        } else if facts.calls_in_flight == 0 {
            facts.skip(jump);
        }
    }

    async fn pass_time_until(&self, handle: &Handle, is_done: impl Fn() -> bool) {
        // The longest back-off and the longest `Retry-After` end well within this.
        let lifetime = self.world.facts().lifetime;
        let limit = self.world.now() + 72 * HOUR + 2 * lifetime;

        loop {
            sleep(ROUND).await;
            self.checks.assert_status_is_true(handle).await;
            if is_done() {
                return;
            }

            assert!(
                self.world.now() < limit,
                "it has not recovered: {:#?}",
                handle.report()
            );
            self.pass_time().await;
        }
    }

    fn disturb_the_store(&self) {
        let mut facts = self.world.facts();
        if facts.strikes("store copied", 10) {
            facts.database.back_up();
        }
        if facts.strikes("store lost under the daemon", 60) {
            facts.database.lose_all();
        }
        if facts.strikes("store old under the daemon", 60) {
            facts.database.restore_backup();
        }
        if facts.strikes("store full", 60) {
            facts.database.full_until = facts.now() + facts.lifetime / 10;
        }
    }

    fn between_runs(&self) {
        let mut facts = self.world.facts();
        facts.skip(Duration::from_secs(5));

        // A refusal that arrived just before the end was never stored.
        facts.ca.lift_limits();

        if facts.strikes("store lost", 8) {
            facts.database.lose_all();
        } else if facts.strikes("store old", 8) {
            facts.database.restore_backup();
        }
    }
}

async fn await_end(engine: JoinHandle<()>) {
    timeout(STOP_LIMIT, engine)
        .await
        .expect("the engine does not stop")
        .unwrap();
}

/// Syncs cost nothing in memory, and a simulated crash loses no page cache.
pub(super) fn memory_folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

/// A context in which the world stands in for the effects, the solver and the issuers.
pub(super) async fn context(world: &World, database: Arc<dyn KeyValue>, state: &Path) -> Context {
    let clock = world.clone();
    let store = Store::load(database, Arc::new(move || clock.now()))
        .await
        .unwrap();

    let world = Arc::new(world.clone());
    let state = StateDir::new(state);
    Context::new(store, state, world.clone(), world.clone(), world)
}
