//! The machine: it starts the real engine, lets time pass, and starts the engine again when it has died.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::checks::Checks;
use super::operator;
use super::operator::{NAMES, Operator, state_in};
use super::world::{Stuck, World};
use crate::challenge::Solvers;
use crate::command::{Renew, Request};
use crate::engine::{Handle, Mode, Shared};
use crate::health::{Keeper, State};
use crate::issuer::Registry;
use crate::jobs::{Context, Effects};
use crate::model::Timestamp;
use crate::store::db::{KeyValue, Store};
use crate::store::files::StateDir;
use crate::{config, engine};

/// A little more than the engine's longest sleep.
const ROUND: Duration = Duration::from_secs(11);
const HOUR: Duration = Duration::from_secs(3600);

pub(super) struct Host {
    world: World,
    operator: Operator,
    checks: Checks,
    folder: TempDir,
}

impl Host {
    pub fn new(world: World) -> Self {
        let folder = memory_folder();
        let operator = Operator::new(world.clone(), folder.path());
        Self {
            checks: Checks::new(world.clone(), folder.path()),
            world,
            operator,
            folder,
        }
    }

    pub fn run_for(&mut self, span: Duration) {
        let (world, end) = (self.world.clone(), self.world.now() + span);
        while world.now() < end {
            let is_daemon = !world.strikes("one-shot", 5);
            if world.run_process(self.live(is_daemon, end)).is_none() {
                world.facts().database.lose_unsynced_writes();
            }
            self.checks.assert_no_violation();
            self.between_lives();
        }
    }

    /// With no other fault, something hangs for one certificate. The others must go on as if nothing did.
    pub fn run_with_one_certificate_stuck(&mut self) {
        let world = self.world.clone();
        let (what, victim) = {
            let rng = &mut world.facts().rng;
            let kinds = [
                Stuck::Hook,
                Stuck::SlowHook,
                Stuck::Order,
                Stuck::Verification,
            ];
            (
                kinds[rng.usize(..kinds.len())],
                NAMES[rng.usize(..NAMES.len())],
            )
        };
        world.facts().stuck = Some((what, victim));
        let now = world.now();
        world.facts().ca.down_until = now;
        self.operator.declare_all();
        let lifetime = world.facts().lifetime;
        self.run_calmly(async |host, handle| {
            let others = || NAMES.into_iter().filter(|name| *name != victim);
            host.pass_time_until(handle, |host| {
                others().all(|name| host.checks.is(handle, name, State::Ok))
            })
            .await;
            let end = world.now() + lifetime + lifetime / 4;
            while world.now() < end {
                host.pass_time().await;
                // Deadlines go by the monotonic clock, so no days are skipped while one of the others waits.
                let limit = world.now() + HOUR / 4;
                sleep(ROUND).await;
                while !others().all(|name| host.checks.is(handle, name, State::Ok)) {
                    assert!(
                        world.now() < limit,
                        "{what:?} of {victim} holds up another: {:#?}",
                        handle.report()
                    );
                    sleep(ROUND).await;
                }
                others().for_each(|name| {
                    host.checks
                        .assert_served(name, &format!("{what:?} hangs for {victim}"))
                });
            }
            assert!(
                !host.checks.is(handle, victim, State::Ok),
                "{victim} is ok, but {what:?} hangs for it"
            );
        });
        world.facts().stuck = None;
    }

    pub fn run_until_converged(&mut self) {
        self.run_calmly(async |host, handle| {
            host.pass_time_until(handle, |host| host.checks.has_converged(handle))
                .await;
            host.checks.assert_idle(handle).await;
        });
    }

    fn run_calmly(&mut self, work: impl AsyncFnOnce(&mut Self, &Handle)) {
        let world = self.world.clone();
        world.run_process(async {
            let (handle, engine) = self.start(Mode::Daemon).await;
            let watching = self.checks.watch(&handle);
            work(self, &handle).await;
            handle.stop();
            await_end(engine).await;
            drop(watching);
        });
        self.checks.assert_no_violation();
    }

    async fn live(&mut self, is_daemon: bool, end: Timestamp) {
        let mode = if is_daemon {
            Mode::Daemon
        } else {
            Mode::OneShot {
                is_config_fresh: true,
            }
        };
        let (handle, engine) = self.start(mode).await;
        let (_watching, mut commands) = (self.checks.watch(&handle), JoinSet::new());
        if is_daemon {
            while self.world.now() < end && !self.world.strikes("stop", 60) {
                self.operator.act(&handle, &mut commands);
                self.disturb_the_store();
                self.checks.status(&handle).await;
                self.pass_time().await;
                assert!(!engine.is_finished(), "the engine has ended by itself");
            }
            handle.stop();
        } else {
            let renew = operator::ask(&handle, Request::Renew(Renew::default()));
            timeout(6 * HOUR, renew)
                .await
                .expect("`renew` does not end")
                .expect("`renew` got no answer");
            handle.drain();
        }
        await_end(engine).await;
    }

    async fn start(&self, mode: Mode) -> (Handle, JoinHandle<()>) {
        let keeper = (mode == Mode::Daemon).then_some(Keeper {
            pid: 1,
            daemon: true,
        });
        let config = Arc::new(
            config::load(&self.operator.config_file()).unwrap_or_else(|it| panic!("{it:?}")),
        );
        loop {
            let cx = context(
                &self.world,
                Arc::new(self.world.clone()),
                &state_in(self.folder.path()),
            )
            .await;
            let solvers = Arc::new(Solvers::new(&config.http01, &config.tlsalpn01));
            let registry = Arc::new(Registry::new(cx.state.clone()));
            if let Ok(shared) = Shared::around(cx, solvers, registry, config.clone(), keeper).await
            {
                return engine::start(shared, mode);
            }
        }
    }

    /// While the process waits for nothing, the wall clock jumps, so that months take few rounds.
    async fn pass_time(&mut self) {
        sleep(ROUND).await;
        self.checks.assert_no_violation();
        let mut facts = self.world.facts();
        let (lifetime, share) = (facts.lifetime, facts.rng.f64());
        if facts.strikes("suspend", 400) {
            facts.skip(2 * lifetime);
        } else if facts.calls == 0 {
            facts.skip((lifetime / 12).mul_f64(share));
        }
    }

    /// The longest back-off and the longest `Retry-After` end well within its limit.
    async fn pass_time_until(&mut self, handle: &Handle, is_done: impl Fn(&Self) -> bool) {
        let limit = self.world.now() + 72 * HOUR + 2 * self.world.facts().lifetime;
        loop {
            sleep(ROUND).await;
            self.checks.status(handle).await;
            if is_done(self) {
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
            facts.database.keep_a_copy();
        }
        if facts.strikes("store lost under the daemon", 60) {
            facts.database.lose_all();
        }
        if facts.strikes("store old under the daemon", 60) {
            facts.database.go_back_to_the_copy();
        }
        if facts.strikes("store full", 60) {
            facts.database.full_until = facts.now() + facts.lifetime / 10;
        }
    }

    fn between_lives(&self) {
        let mut facts = self.world.facts();
        facts.skip(Duration::from_secs(5));
        // A refusal that arrived just before the end was never stored.
        facts.ca.lift_limits();
        if facts.strikes("store lost", 8) {
            facts.database.lose_all();
        } else if facts.strikes("store old", 8) {
            facts.database.go_back_to_the_copy();
        }
    }
}

/// Syncs cost nothing in memory, and a crash here loses no page cache.
pub(super) fn memory_folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

pub(super) async fn context(world: &World, database: Arc<dyn KeyValue>, state: &Path) -> Context {
    let (clock, world) = (world.clone(), Arc::new(world.clone()));
    let store = Store::load(database, Arc::new(move || clock.now()))
        .await
        .unwrap();
    Context::new(
        store,
        StateDir::new(state),
        world.clone(),
        world.clone(),
        world,
    )
}

/// Whatever hangs, only an `after` command and the store's own deadline may hold it up.
async fn await_end(engine: JoinHandle<()>) {
    timeout(Duration::from_secs(120), engine)
        .await
        .expect("the engine does not stop")
        .unwrap();
}
