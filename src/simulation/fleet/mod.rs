//! Five hosts for years, with skewed clocks, while they and their etcd fail. There is never a second issuance but by
//! a host without etcd near the end, no certificate goes back, and none expires on a host that could get one.

mod etcd;
mod machine;
mod orders;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::etcd::{Contents, Etcd};
use self::machine::{Machine, NAMES};
use self::orders::Issuances;
use super::world::World;
use super::{DAY, operator};
use crate::command::{Renew, Request};
use crate::health::State;
use crate::jobs::Effects;
use crate::model::Timestamp;
use crate::os::sync::locked;

const HOSTS: usize = 5;
const SEEDS: u64 = 2;
const LIFETIME: Duration = Duration::from_secs(90 * 86_400);
/// Long enough for two takeovers. The wall clock then jumps by days.
const ROUND: Duration = Duration::from_secs(45);
/// A host that could have got a certificate for so many rounds must have one.
const GRACE: usize = 6;
const EXPECTED: [&str; 11] = [
    "host killed",
    "host frozen",
    "host cut off",
    "host without the CA",
    "quorum lost",
    "member lost",
    "compaction",
    "etcd wiped",
    "etcd restored",
    "order without etcd",
    "resumed order",
];

/// What the hosts have in common.
struct Site {
    /// The clock, chance and the DNS zone.
    world: World,
    /// Another, whose own faults are off: here, all of them are the fleet's.
    ca: World,
    etcd: Arc<Mutex<Etcd>>,
    issuances: Mutex<Issuances>,
    machines: OnceLock<Vec<Machine>>,
}

#[test]
fn five_hosts_for_two_years() {
    super::over_seeds(SEEDS, |_| true, &EXPECTED, run);
}

fn run(seed: u64) -> BTreeMap<&'static str, u64> {
    // tokio wakes the waiters of one channel in random order, so a seed repeats only roughly. A failure shows its log.
    let _story = super::tell_the_story();
    let (world, ca) = (World::new(seed, LIFETIME), World::new(seed, LIFETIME));
    ca.facts().ca.excused.extend(NAMES);
    let (etcd, issuances, machines) = Default::default();
    let site = Arc::new(Site {
        world: world.clone(),
        ca,
        etcd,
        issuances,
        machines,
    });
    site.machines.get_or_init(|| {
        (0..HOSTS)
            .map(|number| Machine::new(site.clone(), number))
            .collect()
    });
    world.run_process(site.live());
    site.machines().iter().for_each(Machine::clear);
    world.facts().tally.clone()
}

impl Site {
    async fn live(&self) {
        let mut tasks = JoinSet::new();
        tasks.spawn(Etcd::expire_leases(self.etcd.clone()));
        self.ca.facts().run_clock();
        self.calm_down().await;
        let (end, mut able_for, mut newest) =
            (self.world.now() + 730 * DAY, [0; HOSTS], BTreeMap::new());
        self.world.set_faulty(true);
        while self.world.now() < end {
            self.change_faults(&mut tasks).await;
            sleep(ROUND).await;
            self.check(&mut able_for, &mut newest);
            // A jump of days stands for thousands of retries, which a host near the end must not be denied.
            let able = self
                .machines()
                .iter()
                .zip(able_for)
                .filter(|(_, rounds)| *rounds > 0);
            let ends = able.flat_map(|(machine, _)| {
                NAMES.map(|name| machine.installed(name).unwrap().not_after)
            });
            let left = ends
                .min()
                .map_or(LIFETIME, |end| end.since(self.world.now()));
            self.skip(
                (left / 4)
                    .clamp(DAY / 24, LIFETIME / 24)
                    .mul_f64(self.world.jitter()),
            );
        }
        self.world.set_faulty(false);
        self.calm_down().await;
    }

    /// Ends all faults. Every host then comes to the same certificates.
    async fn calm_down(&self) {
        self.end_outage();
        for machine in self.machines() {
            self.mend(machine).await;
        }
        for _ in 0..20 {
            sleep(ROUND).await;
            let reports: Vec<_> = self
                .machines()
                .iter()
                .flat_map(Machine::handle)
                .map(|it| it.report())
                .collect();
            let serials = |at: usize| {
                reports[at]
                    .certificates
                    .iter()
                    .map(|it| (it.state, it.serial.clone()))
                    .collect::<Vec<_>>()
            };
            if (0..HOSTS).all(|at| serials(at) == serials(0))
                && serials(0).iter().all(|(state, _)| *state == State::Ok)
            {
                return assert_eq!(self.world.facts().violation, None);
            }
            self.skip(DAY / 4);
        }
        panic!(
            "the hosts do not agree: {:#?}",
            self.machines()
                .iter()
                .flat_map(Machine::handle)
                .map(|it| it.report())
                .collect::<Vec<_>>()
        );
    }

    async fn change_faults(&self, tasks: &mut JoinSet<()>) {
        let (world, index) = (&self.world, self.world.facts().rng.usize(..HOSTS));
        let machine = &self.machines()[index];
        if machine.is_impaired() && world.strikes("host mended", 2) {
            self.mend(machine).await;
        } else if world.strikes("fault at rest", 6) {
            self.strike(machine);
        }
        if locked(&self.etcd).is_down && world.strikes("quorum back", 10) {
            self.end_outage();
        }
        if world.strikes("snapshot", 15) {
            let etcd = &mut *locked(&self.etcd);
            etcd.snapshot = etcd.contents.clone();
        }
        let is_ready = !machine.is_impaired() && !locked(&self.etcd).is_down;
        let name = NAMES[index % NAMES.len()];
        if let Some(handle) = machine
            .handle()
            .filter(|_| is_ready && world.strikes("forced renewal", 40))
        {
            locked(&self.issuances).forced.insert(name.into());
            let request = Request::Renew(Renew {
                names: vec![name.parse().unwrap()],
                force: true,
                ..Renew::default()
            });
            tasks.spawn(async move { drop(operator::ask(&handle, request).await) });
        }
    }

    /// One fault, of this host or of etcd. Three hosts always stay whole, so that somebody knows what etcd has lost.
    fn strike(&self, machine: &Machine) {
        let may_fail = self
            .machines()
            .iter()
            .filter(|other| other.number != machine.number && other.is_impaired())
            .count()
            < 2;
        let choice = self.world.facts().rng.usize(..10);
        let mut etcd = locked(&self.etcd);
        let fault = match choice {
            0..=4 if !may_fail => return,
            0 | 1 => ("host killed", machine.kill()),
            2 => ("host frozen", machine.state().is_frozen = true),
            3 => ("host cut off", machine.state().is_cut_off = true),
            4 => ("host without the CA", machine.state().lacks_ca = true),
            5 => ("quorum lost", etcd.is_down = true),
            6 => ("compaction", etcd.compact()),
            _ => {
                let all = [
                    ("member lost", &etcd.contents),
                    ("etcd wiped", &Contents::default()),
                    ("etcd restored", &etcd.snapshot),
                ];
                let (fault, contents) =
                    all.map(|(fault, contents)| (fault, contents.clone()))[choice - 7].clone();
                (fault, etcd.restart_with(contents))
            }
        };
        tracing::info!("h{} meets a fault", machine.number);
        self.world.facts().count(fault.0);
    }

    async fn mend(&self, machine: &Machine) {
        tracing::info!("h{} is mended", machine.number);
        {
            let mut state = machine.state();
            (state.is_cut_off, state.is_frozen, state.lacks_ca) = (false, false, false);
        }
        if machine.handle().is_none() {
            if self.world.strikes("store lost", 4) {
                machine.state().database = Arc::default();
            }
            machine.start().await;
        }
    }

    fn end_outage(&self) {
        let mut etcd = locked(&self.etcd);
        let contents = etcd.contents.clone();
        etcd.restart_with(contents);
        etcd.is_down = false;
    }

    fn check(
        &self,
        able_for: &mut [usize; HOSTS],
        newest: &mut BTreeMap<(usize, &str), Timestamp>,
    ) {
        assert_eq!(self.world.facts().violation, None);
        let (now, is_down) = (self.world.now(), locked(&self.etcd).is_down);
        for (machine, rounds) in self.machines().iter().zip(able_for) {
            let is_able = {
                let state = machine.state();
                state.engine.is_some()
                    && !state.is_frozen
                    && (!state.lacks_ca || !(state.is_cut_off || is_down))
            };
            *rounds = if is_able { *rounds + 1 } else { 0 };
            for name in NAMES {
                let leaf = machine.installed(name).unwrap();
                let report = || machine.handle().map(|handle| handle.report());
                assert!(
                    *rounds < GRACE || leaf.not_after > now,
                    "{name} has expired: {:#?}",
                    report()
                );
                let before = newest.insert((machine.number, name), leaf.not_after);
                assert!(
                    before <= Some(leaf.not_after),
                    "h{} has put an older {name} back",
                    machine.number
                );
            }
        }
    }

    fn skip(&self, span: Duration) {
        [&self.world, &self.ca]
            .iter()
            .for_each(|world| world.facts().skip(span));
    }

    fn machines(&self) -> &[Machine] {
        self.machines.get().unwrap()
    }
}
