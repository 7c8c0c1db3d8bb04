//! Runs a scenario once for each seed, and says which seeds failed.

use std::env;
use std::ops::RangeInclusive;
use std::panic::{RefUnwindSafe, catch_unwind};

use tracing::subscriber::{self, DefaultGuard};

use super::world::Tally;

/// The seeds that the environment asks for, or else the usual number of them.
pub(super) fn chosen(usual_count: u64) -> RangeInclusive<u64> {
    match single_seed() {
        Some(seed) => seed..=seed,
        None => 1..=number_from_env("SIMULATION_SEEDS").unwrap_or(usual_count),
    }
}

/// Fails if a seed does, or if one of the expected events happens in none of them.
pub(super) fn run_each(
    seeds: impl Iterator<Item = u64>,
    expected_events: &[&str],
    scenario: impl Fn(u64) -> Tally + RefUnwindSafe,
) {
    let is_single = single_seed().is_some();
    let _log = if is_single { Some(print_log()) } else { None };

    let mut total = Tally::new();
    let mut failed = Vec::new();
    for seed in seeds {
        let Ok(tally) = catch_unwind(|| scenario(seed)) else {
            println!("that was SIMULATION_SEED={seed}");
            failed.push(seed);
            continue;
        };
        for (event, count) in tally {
            *total.entry(event).or_default() += count;
        }
    }

    println!("{total:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");

    // One seed cannot meet every fault.
    if !is_single {
        let mut missing = expected_events.to_vec();
        missing.retain(|event| !total.contains_key(event));
        assert!(missing.is_empty(), "these never happened: {missing:?}");
    }
}

/// Sends this thread's log to the test's output, until the guard is dropped.
pub(super) fn print_log() -> DefaultGuard {
    let log = tracing_subscriber::fmt()
        .without_time()
        .with_target(false)
        .with_test_writer();
    subscriber::set_default(log.finish())
}

fn single_seed() -> Option<u64> {
    number_from_env("SIMULATION_SEED")
}

fn number_from_env(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(text.parse().expect(variable))
}
