//! Renewals under random faults. The engine, the scheduler, the jobs, the store's operations and
//! the files are real; the clock, the CA, the web server and the database are simulated. It is
//! single-threaded and seeded.
//!
//! `SIMULATION_SEEDS=2000` runs longer; `SIMULATION_SEED=N` runs that one seed, and prints its log.

// What lies outside the process.
mod ca;
mod ca_state;
mod database;
mod services;
mod world;

// What drives the process, and what judges it.
mod checks;
mod host;
mod invariants;
mod operator;
mod seeds;

// The other scenarios.
mod fleet;
mod long_run;

use std::time::Duration;

use self::host::Host;
use self::operator::NAMES;
use self::world::{Tally, World};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// The lifetimes take the seeds in turn.
const LIFETIMES: [Duration; 3] = [DAY, DAY.saturating_mul(6), DAY.saturating_mul(90)];
const SEEDS_PER_LIFETIME: u64 = 20;

/// If one of these never happens, the run shows too little.
const EXPECTED_EVENTS: [&str; 18] = [
    "window",
    "announced key",
    "crash",
    "stop",
    "one-shot",
    "store error",
    "uncertain write",
    "store lost under the daemon",
    "store old under the daemon",
    "store full",
    "hung disk",
    "hung hook",
    "lost answer",
    "outage",
    "edit",
    "deleted output",
    "forced renewal",
    "rollback",
];

/// The events that may cost issuances beyond the routine renewals.
const CAUSES_OF_ISSUANCE: [&str; 8] = [
    "edit",
    "failed validation",
    "wrong certificate",
    "processing for ever",
    "CA forgets",
    "window in the past",
    "forced renewal",
    "rollback",
];

#[test]
fn certificates_that_live_24_hours() {
    simulate(DAY);
}

#[test]
fn certificates_that_live_6_days() {
    simulate(6 * DAY);
}

#[test]
fn certificates_that_live_90_days() {
    simulate(90 * DAY);
}

fn simulate(lifetime: Duration) {
    let lifetime_of = |seed: u64| LIFETIMES[seed as usize % LIFETIMES.len()];
    let all_seeds = seeds::chosen(SEEDS_PER_LIFETIME * LIFETIMES.len() as u64);
    let our_seeds = all_seeds.filter(|seed| lifetime_of(*seed) == lifetime);

    seeds::run_each(our_seeds, &EXPECTED_EVENTS, |seed| run(seed, lifetime));
}

fn run(seed: u64, lifetime: Duration) -> Tally {
    let world = World::new(seed, lifetime);
    let mut host = Host::new(world.clone());
    let began = world.facts().now();

    world.set_faulty(true);
    host.run_for(4 * lifetime);

    world.set_faulty(false);
    host.run_with_one_certificate_stuck();
    host.run_until_converged();

    let facts = world.facts();
    assert_no_needless_issuance(&facts.tally, facts.now().since(began), lifetime);
    facts.tally.clone()
}

/// Each certificate is renewed at half its life. Any other issuance needs a cause.
fn assert_no_needless_issuance(tally: &Tally, elapsed: Duration, lifetime: Duration) {
    let routine_renewals = elapsed.as_secs() / (lifetime.as_secs() / 2) + 1;
    let causes: u64 = CAUSES_OF_ISSUANCE
        .iter()
        .filter_map(|cause| tally.get(cause))
        .sum();

    let allowed = NAMES.len() as u64 * routine_renewals + 2 * causes;
    assert!(
        tally["issuance"] <= allowed,
        "at most {allowed} issuances were to be expected: {tally:?}"
    );
}
