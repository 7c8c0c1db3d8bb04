//! Renewals under random faults: the real engine, scheduler, steps, store operations and files, over a fake clock, CA,
//! web server and database. It is single-threaded and seeded.
//!
//! `SIMULATION_SEEDS=2000` runs longer; `SIMULATION_SEED=N` runs that one seed, and logs its story.

mod ca;
mod ca_state;
mod checks;
mod database;
mod fleet;
mod host;
mod long_run;
mod operator;
mod services;
mod store;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use self::host::Host;
use self::world::World;

const DAY: Duration = Duration::from_secs(86_400);
/// For each lifetime.
const SEEDS: u64 = 20;
/// If one of these never happens, the run shows too little.
const EXPECTED: [&str; 18] = [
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

#[test]
fn certificates_that_live_24_hours() {
    simulate(DAY, 0);
}

#[test]
fn certificates_that_live_6_days() {
    simulate(6 * DAY, 1);
}

#[test]
fn certificates_that_live_90_days() {
    simulate(90 * DAY, 2);
}

/// The three lifetimes take the seeds in turn.
fn simulate(lifetime: Duration, turn: u64) {
    over_seeds(
        3 * SEEDS,
        |seed| seed % 3 == turn,
        &EXPECTED,
        |seed| run(seed, lifetime),
    );
}

/// `run` returns how often each thing has happened. Each of `expected` must, in some seed.
fn over_seeds(
    usual: u64,
    is_ours: impl Fn(u64) -> bool,
    expected: &[&str],
    run: impl Fn(u64) -> BTreeMap<&'static str, u64> + std::panic::RefUnwindSafe,
) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let only = number("SIMULATION_SEED");
    let seeds = only.map_or(1..=number("SIMULATION_SEEDS").unwrap_or(usual), |seed| {
        seed..=seed
    });
    let _story = only.map(|_| tell_the_story());

    let (mut total, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.filter(|seed| is_ours(*seed)) {
        match std::panic::catch_unwind(|| run(seed)) {
            Ok(tally) => tally
                .into_iter()
                .for_each(|(what, count)| *total.entry(what).or_default() += count),
            Err(_) => {
                println!("that was SIMULATION_SEED={seed}");
                failed.push(seed);
            }
        }
    }
    println!("{total:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let missing: Vec<_> = expected
        .iter()
        .filter(|what| !total.contains_key(*what))
        .collect();
    assert!(
        only.is_some() || missing.is_empty(),
        "these never happened: {missing:?}"
    );
}

fn tell_the_story() -> tracing::subscriber::DefaultGuard {
    tracing::subscriber::set_default(
        tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_test_writer()
            .finish(),
    )
}

fn run(seed: u64, lifetime: Duration) -> BTreeMap<&'static str, u64> {
    let world = World::new(seed, lifetime);
    let mut host = Host::new(world.clone());
    let began = world.facts().now();

    world.set_faulty(true);
    host.run_for(4 * lifetime);
    world.set_faulty(false);
    host.run_with_one_certificate_stuck();
    host.run_until_converged();

    // Each is renewed at half its life; any other issuance needs one of these causes.
    let facts = world.facts();
    let routine = facts.now().since(began).as_secs() / (lifetime.as_secs() / 2) + 1;
    let causes = [
        "edit",
        "failed validation",
        "wrong certificate",
        "processing for ever",
        "CA forgets",
        "window in the past",
        "forced renewal",
        "rollback",
    ];
    let excused: u64 = causes
        .iter()
        .filter_map(|cause| facts.tally.get(cause))
        .sum();
    let allowed = operator::NAMES.len() as u64 * routine + 2 * excused;
    assert!(
        facts.tally["issuance"] <= allowed,
        "at most {allowed} issuances were to be expected: {:?}",
        facts.tally
    );
    facts.tally.clone()
}
