//! Five hosts for years, with skewed clocks, while they and their etcd fail. There is never a
//! second issuance but by a host without etcd near the end, no certificate goes back, and none
//! expires on a host that could get one.

mod etcd;
mod faults;
mod history;
mod machine;
mod orders;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::etcd::Etcd;
use self::history::HostHistory;
use self::machine::Machine;
use self::orders::Issuances;
use super::world::{Tally, World};
use super::{DAY, HOUR, seeds};
use crate::health::{HealthState, Report};
use crate::os::sync::locked;

const HOSTS: usize = 5;
const SEEDS: u64 = 2;
const LIFETIME: Duration = DAY.saturating_mul(90);
const TWO_YEARS: Duration = DAY.saturating_mul(730);
/// Long enough for two takeovers. The wall clock then jumps by days.
const ROUND: Duration = Duration::from_secs(45);
/// Once all faults have ended, the hosts agree within so many rounds.
const ROUNDS_TO_AGREE: usize = 20;

/// If one of these never happens, the run shows too little.
const EXPECTED_EVENTS: [&str; 11] = [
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

#[test]
fn five_hosts_for_two_years() {
    if let Some(tally) = seeds::run_each(SEEDS, run) {
        seeds::assert_all_happened(&tally, &EXPECTED_EVENTS);
    }
}

fn run(seed: u64) -> Tally {
    // tokio wakes the waiters of one channel in random order, so a seed repeats only roughly. A
    // failure must therefore show its log.
    let _log = seeds::print_log();

    let site = Site::new(seed);
    site.world.run_process(site.run());

    for machine in site.machines() {
        machine.clear();
    }
    site.world.facts().tally.clone()
}

/// What the hosts have in common.
struct Site {
    /// The clock, chance and the DNS zone.
    world: World,
    /// A world for the CA alone. Its own faults are off, so that all faults are the fleet's.
    ca: World,
    etcd: Arc<Mutex<Etcd>>,
    issuances: Mutex<Issuances>,
    /// Set after the rest, since each machine holds the site.
    machines: OnceLock<Vec<Machine>>,
}

impl Site {
    fn new(seed: u64) -> Arc<Self> {
        let site = Arc::new(Self {
            world: World::new(seed, LIFETIME),
            ca: World::new(seed, LIFETIME),
            etcd: Arc::default(),
            issuances: Mutex::default(),
            machines: OnceLock::new(),
        });

        // In a fleet, it is `orders` that notices a second issuance, and not the CA.
        site.ca.facts().ca.audit.is_off = true;

        let machines = (0..HOSTS).map(|number| Machine::new(site.clone(), number));
        site.machines.get_or_init(|| machines.collect());
        site
    }

    async fn run(&self) {
        let mut tasks = JoinSet::new();
        tasks.spawn(Etcd::expire_leases(self.etcd.clone()));
        self.ca.facts().run_clock();
        self.recover().await;

        let until = self.world.now() + TWO_YEARS;
        let mut histories: Vec<_> = self.machines().iter().map(HostHistory::new).collect();
        self.world.set_faulty(true);
        while self.world.now() < until {
            self.change_faults(&mut tasks).await;
            sleep(ROUND).await;
            self.check(&mut histories);
            self.skip(self.next_jump(&histories));
        }

        self.world.set_faulty(false);
        self.recover().await;
    }

    /// Ends all faults. Every host must then come to the same certificates.
    async fn recover(&self) {
        self.end_outage();
        for machine in self.machines() {
            self.repair(machine).await;
        }

        for _ in 0..ROUNDS_TO_AGREE {
            sleep(ROUND).await;
            if are_ok_and_alike(&self.reports()) {
                self.world.assert_no_violation();
                return;
            }
            self.skip(DAY / 4);
        }
        panic!("the hosts do not agree: {:#?}", self.reports());
    }

    fn check(&self, histories: &mut [HostHistory]) {
        self.world.assert_no_violation();

        let now = self.world.now();
        for history in histories {
            history.check_round(now);
        }
    }

    /// A jump of days stands for thousands of retries, which a host near the end must not be
    /// denied. So the jumps shrink with the time that is left.
    fn next_jump(&self, histories: &[HostHistory]) -> Duration {
        let first_expiry = histories
            .iter()
            .filter_map(HostHistory::first_avoidable_expiry)
            .min();
        let time_left = first_expiry.map_or(LIFETIME, |expiry| expiry.since(self.world.now()));

        let longest = (time_left / 4).clamp(HOUR, LIFETIME / 24);
        longest.mul_f64(self.world.jitter())
    }

    fn skip(&self, span: Duration) {
        self.world.facts().skip(span);
        self.ca.facts().skip(span);
    }

    /// The reports of the hosts that are running.
    fn reports(&self) -> Vec<Report> {
        let handles = self.machines().iter().filter_map(Machine::handle);
        handles.map(|handle| handle.report()).collect()
    }

    fn is_etcd_down(&self) -> bool {
        locked(&self.etcd).is_down
    }

    fn machines(&self) -> &[Machine] {
        self.machines.get().unwrap()
    }
}

/// Whether every host has the same certificates, and calls them `ok`.
fn are_ok_and_alike(reports: &[Report]) -> bool {
    assert_eq!(reports.len(), HOSTS, "a host is not running");

    let mut certificates = reports.iter().flat_map(|report| &report.certificates);
    let are_ok = certificates.all(|health| health.state == HealthState::Ok);
    are_ok
        && reports
            .iter()
            .all(|report| serials(report) == serials(&reports[0]))
}

fn serials(report: &Report) -> Vec<Option<&str>> {
    let certificates = report.certificates.iter();
    certificates
        .map(|health| health.serial.as_deref())
        .collect()
}
