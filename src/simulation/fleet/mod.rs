//! Five hosts with skewed clocks, while they, their servers and their etcd fail, and people edit
//! their configs and give commands. There is never a second issuance but by a host without etcd
//! near the end, no certificate goes back or expires on a host that could get one, and no host says
//! "healthy" while one of its servers holds a bad certificate.

mod audit;
mod commands;
mod coverage;
mod etcd;
mod faults;
mod history;
mod log;
mod machine;
mod news;
mod orders;
mod recovery;
mod rollout;
mod solver;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::audit::Audit;
use self::etcd::Etcd;
use self::history::HostHistory;
use self::log::Log;
use self::machine::Machine;
use self::news::News;
use self::rollout::Rollout;
use super::world::{Tally, World};
use super::{DAY, HOUR, seeds};
use crate::model::fleet::AloneBefore;
use crate::os::sync::locked;

const HOSTS: usize = 5;
const SEEDS: u64 = 2;
const LIFETIME: Duration = DAY.saturating_mul(90);
const FAULTY_ROUNDS: usize = 90;
/// Long enough for two takeovers. The wall clock then jumps by days.
const ROUND: Duration = Duration::from_secs(45);
/// Clocks differ from the CA's by up to this, in either direction.
const SKEW: Duration = Duration::from_secs(600);

#[test]
fn five_hosts() {
    if let Some(tally) = seeds::run_each(SEEDS, run) {
        coverage::assert_is_enough(&tally);
    }
}

fn run(seed: u64) -> Tally {
    let _log = Log::keep(seed);
    let mut rollout = Rollout::draw(seed);
    let fleet = Fleet::new(seed, &rollout);
    fleet.world.run_process(fleet.run(&mut rollout));

    let mut tally = Tally::from([(coverage::RUNS.into(), 1)]);
    for world in fleet.worlds() {
        for (event, count) in &world.facts().tally {
            *tally.entry(event.clone()).or_default() += count;
        }
    }
    for machine in fleet.machines() {
        machine.clear();
    }
    tally
}

/// What the hosts have in common.
struct Fleet {
    /// The true time, chance and the DNS zone.
    world: World,
    /// A world for the CA alone. Its own faults are off, so that all faults are the fleet's.
    ca: World,
    etcd: Arc<Mutex<Etcd>>,
    alone_before: AloneBefore,
    faults_struck: AtomicUsize,
    audit: Mutex<Audit>,
    news: Mutex<News>,
    /// Set after the rest, since each machine holds the fleet.
    machines: OnceLock<Vec<Machine>>,
}

impl Fleet {
    fn new(seed: u64, rollout: &Rollout) -> Arc<Self> {
        let fleet = Arc::new(Self {
            world: rollout.world.clone(),
            ca: World::new(seed, LIFETIME),
            etcd: Arc::default(),
            alone_before: rollout.alone_before,
            faults_struck: AtomicUsize::new(0),
            audit: Mutex::default(),
            news: Mutex::default(),
            machines: OnceLock::new(),
        });

        // In a fleet, it is `audit` that notices a second issuance, and not the CA.
        fleet.ca.facts().ca.audit.is_off = true;
        fleet.ca.facts().ca.offers_ari = !seed.is_multiple_of(4);
        fleet.world.facts().skip(SKEW);
        fleet.ca.facts().skip(SKEW);

        let machines = (0..HOSTS).map(|number| Machine::new(fleet.clone(), number, rollout));
        fleet.machines.get_or_init(|| machines.collect());
        fleet
    }

    async fn run(&self, rollout: &mut Rollout) {
        let mut tasks = JoinSet::new();
        tasks.spawn(Etcd::expire_leases(self.etcd.clone()));
        for world in self.worlds() {
            world.facts().run_clock();
        }
        self.recover().await;

        let mut histories: Vec<_> = self.machines().iter().map(HostHistory::new).collect();
        self.set_faulty(true);
        for _ in 0..FAULTY_ROUNDS {
            self.change_faults().await;
            rollout.advance(self);
            self.let_people_work();

            self.work().await;
            for history in &mut histories {
                history.check_round();
            }
            self.skip(self.next_jump(&histories));
            self.any_machine().assert_status_is_true().await;
        }

        self.set_faulty(false);
        rollout.finish(self);
        self.recover().await;
    }

    /// Gives the hosts one round, and judges what each then says.
    async fn work(&self) {
        for machine in self.machines() {
            machine.begin_round();
        }
        self.audit().note_declarations(self.machines());
        let in_transit = locked(&self.news).in_transit(self.machines());

        sleep(ROUND).await;

        in_transit.deliver(self.machines());
        for machine in self.machines() {
            machine.end_round();
        }
        for world in self.worlds() {
            world.assert_no_violation();
        }
        self.audit().settle(self.machines());
    }

    /// A jump of days stands for thousands of retries, which a host near the end must not be
    /// denied. So the jumps shrink with the time that is left.
    fn next_jump(&self, histories: &[HostHistory]) -> Duration {
        let first_expiry = histories
            .iter()
            .filter_map(HostHistory::first_avoidable_expiry)
            .min();
        let time_left = first_expiry.map_or(LIFETIME, |expiry| expiry.since(self.world.now()));

        let longest = (time_left / 4).clamp(HOUR, LIFETIME / 18);
        longest.mul_f64(self.world.jitter())
    }

    fn skip(&self, span: Duration) {
        for world in self.worlds() {
            world.facts().skip(span);
        }
    }

    fn set_faulty(&self, is_faulty: bool) {
        self.world.set_faulty(is_faulty);
        for machine in self.machines() {
            machine.programs.world.set_faulty(is_faulty);
        }
    }

    fn worlds(&self) -> impl Iterator<Item = &World> {
        let machines = self.machines().iter();
        let of_hosts = machines.map(|machine| &machine.programs.world);
        [&self.world, &self.ca].into_iter().chain(of_hosts)
    }

    fn audit(&self) -> MutexGuard<'_, Audit> {
        locked(&self.audit)
    }

    fn is_etcd_down(&self) -> bool {
        locked(&self.etcd).is_down
    }

    fn machines(&self) -> &[Machine] {
        self.machines.get().unwrap()
    }

    fn any_machine(&self) -> &Machine {
        let number = self.world.facts().rng.usize(..HOSTS);
        &self.machines()[number]
    }
}
