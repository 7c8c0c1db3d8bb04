//! Seeded configs on the real servers. After `add`, either all answers are as intended, or every
//! byte is as before.
//!
//! `WEB_SERVER_SEEDS` is a seed or a range. `WEB_SERVER_REPORT` is the absolute path of a file,
//! outside `/run` and `/var`, which gets a line for each seed. A test has a deadline, so run many
//! seeds in pieces:
//!
//! ```sh
//! for first in $(seq 1 25 1000); do
//!     WEB_SERVER_SEEDS=$first-$((first + 24)) WEB_SERVER_REPORT=/tmp/report \
//!         tests/run --test e2e web_servers::generated
//! done
//! ```

mod apache;
mod apache_parts;
mod case;
mod client;
mod intent;
mod nginx;
mod nginx_parts;
mod runner;

use std::env;
use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::Path;

use super::stock::{Server, with_stock};
use runner::{Outcome, Runner};

const DEFAULT_SEEDS: RangeInclusive<u64> = 1..=24;

#[test]
fn nginx_with_odd_seeds() {
    check(Server::Nginx, |seed| !seed.is_multiple_of(2));
}

#[test]
fn nginx_with_even_seeds() {
    check(Server::Nginx, |seed| seed.is_multiple_of(2));
}

#[test]
fn apache_with_odd_seeds() {
    check(Server::Apache, |seed| !seed.is_multiple_of(2));
}

#[test]
fn apache_with_even_seeds() {
    check(Server::Apache, |seed| seed.is_multiple_of(2));
}

fn check(server: Server, is_included: fn(u64) -> bool) {
    with_stock(server, |stock| {
        let runner = Runner::new(stock);
        let mut failed = Vec::new();
        for seed in seeds().filter(|seed| is_included(*seed)) {
            let outcome = runner.run(seed);
            report(&format!("{} {seed} {outcome}\n", stock.name()));
            if matches!(outcome, Outcome::Failed(_)) {
                failed.push(seed);
            }
        }

        // A panic would make the CA print its log, which is about the last seed only.
        drop(runner);
        assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    });
}

fn seeds() -> RangeInclusive<u64> {
    let Ok(text) = env::var("WEB_SERVER_SEEDS") else {
        return DEFAULT_SEEDS;
    };

    let text = text.trim();
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let parse = |seed: &str| -> u64 { seed.parse().expect("WEB_SERVER_SEEDS is like 7 or 1-25") };
    let seeds = parse(first)..=parse(last);
    assert!(!seeds.is_empty(), "WEB_SERVER_SEEDS is an empty range");
    seeds
}

fn report(line: &str) {
    print!("{line}");
    let Some(path) = env::var_os("WEB_SERVER_REPORT") else {
        return;
    };

    // In its namespaces the test runs in a temporary folder.
    let path = Path::new(&path);
    assert!(path.is_absolute(), "WEB_SERVER_REPORT must be absolute");
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    file.write_all(line.as_bytes()).unwrap();
}
