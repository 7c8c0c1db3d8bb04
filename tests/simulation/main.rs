//! Years of renewals under random faults: the real planner, steps, store operations and files, over a
//! fake clock, CA, server and database. Single-threaded and seeded, so a failure repeats with its seed.
//!
//! `SIMULATION_SEEDS=500` runs longer; `SIMULATION_SEED=N` runs that one seed, and logs its story.

mod ca;
mod checks;
mod host;
mod world;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use certkeeper::plan::Urges;
use certkeeper::steps::{self, Control};
use certkeeper::store::Sled;

use crate::host::Host;
use crate::world::World;

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[tokio::test]
async fn certificates_that_live_24_hours() {
    simulate(DAY, YEAR, 1).await;
}

#[tokio::test]
async fn certificates_that_live_6_days() {
    simulate(6 * DAY, 2 * YEAR, 2).await;
}

#[tokio::test]
async fn certificates_that_live_90_days() {
    simulate(90 * DAY, 4 * YEAR, 6).await;
}

#[tokio::test]
async fn ten_thousand_renewals_take_no_more_room_than_a_hundred() {
    let world = World::new(0, DAY);
    let mut host = Host::new(world, 1, |state| Arc::new(Sled::at(&state.join("store")).unwrap())).await;
    host.run_to_revision(100).await;
    let early = size(host.state());
    let mut largest = 0;
    for revision in (500..=10_000).step_by(500) {
        host.run_to_revision(revision).await;
        largest = largest.max(size(host.state()));
    }
    println!("{early} bytes after 100 renewals, and at most {largest} up to 10,000");
    assert!(largest <= 3 * early, "the state grew from {early} to {largest} bytes");
}

#[tokio::test]
async fn an_installation_does_not_hide_a_revision_that_the_store_missed() {
    let world = World::new(0, DAY);
    let mut host = Host::new(world.clone(), 1, |_| world.database()).await;
    let (managed, control) = (host.certificates[0].managed.clone(), Control::new(Urges::default()));
    host.run_to_revision(1).await;
    let not_installed = host.cx.store.record(&managed.name);
    host.run_to_revision(2).await;
    let (cx, name) = (&host.cx, &managed.name);
    cx.store.reconcile(name, &cx.store.record(name), &not_installed, &[]).await.unwrap();

    steps::install::files(cx, &managed, &control).await.unwrap();
    steps::issuance::issue(cx, &managed, &control).await.unwrap();

    assert_eq!((cx.store.record(name).counter.0, world.tally()["issuance"]), (2, 2));
}

async fn simulate(lifetime: Duration, span: Duration, seeds: u64) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = number("SIMULATION_SEED").map_or(1..=number("SIMULATION_SEEDS").unwrap_or(seeds), |seed| seed..=seed);
    let story = tracing_subscriber::fmt().without_time().with_target(false).with_test_writer().finish();
    let _story = number("SIMULATION_SEED").map(|_| tracing::subscriber::set_default(story));
    for seed in seeds {
        // Shown only if the test fails, and then the last of these is the seed that did.
        println!("SIMULATION_SEED={seed}");
        let world = World::new(seed, lifetime);
        let mut host = Host::new(world.clone(), 2, |_| world.database()).await;

        world.set_faulty(true);
        host.run_for(span).await;
        world.set_faulty(false);
        // The longest back-off and the longest `Retry-After` end well within this.
        host.run_for(3 * DAY + lifetime).await;

        host.assert_converged().await;
        let tally = world.tally();
        println!("{tally:?}");
        for fault in ["crash", "store error", "uncertain write", "lost answer", "outage", "edit", "stale plan"] {
            assert!(tally.contains_key(fault), "no {fault} happened, so this run proves too little");
        }
        // Two certificates, renewed at half their life; any other issuance needs one of these causes.
        let routine = 2 * (span + 3 * DAY + lifetime).as_secs() / (lifetime.as_secs() / 2);
        let causes = ["edit", "wrong certificate", "CA forgets", "window in the past", "suspend"];
        let allowed = routine + 2 + 2 * causes.iter().filter_map(|cause| tally.get(cause)).sum::<u64>();
        assert!((routine / 4..=allowed).contains(&tally["issuance"]), "about {routine} issuances were to be expected");
    }
}

fn size(folder: &Path) -> u64 {
    certkeeper::state::walk(folder)
        .unwrap()
        .iter()
        .filter_map(|path| path.symlink_metadata().ok())
        .map(|it| it.len())
        .sum()
}
