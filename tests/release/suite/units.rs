//! The unit files, as `systemd-analyze` judges them.

use std::fs;

use super::source;
use crate::harness::*;

const UNITS: [&str; 4] = [
    "certkeeper.service",
    "certkeeper-renew.service",
    "certkeeper-renew.timer",
    "certkeeper-wait@.service",
];

#[test]
fn systemd_accepts_the_units_without_a_warning() {
    for unprivileged in [false, true] {
        let host = install(unprivileged);
        let units = UNITS.map(|unit| host.path(unit.replace('@', "@my-site.org")));
        let verified = Process::run(
            command("systemd-analyze")
                .args(["verify", "--man=no"])
                .args(units),
        );
        // It also reads this machine's own units, and may dislike those.
        assert!(!verified.text().contains("certkeeper"), "{verified}");
        verified.expect_success();
    }
}

#[test]
fn the_exposure_is_no_higher_than_documented() {
    let docs = fs::read_to_string(source("docs/systemd.md")).unwrap();
    for (unprivileged, row, limit) in [
        (false, "| As shipped, as root | ", 4.5),
        (true, "| Unprivileged | ", 2.0),
    ] {
        let documented: f64 = docs
            .split_once(row)
            .unwrap()
            .1
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(documented <= limit);
        let host = install(unprivileged);
        for unit in &UNITS[..2] {
            let threshold = format!("--threshold={:.0}", documented * 10.0);
            let mut analyze = command("systemd-analyze");
            Process::run(
                analyze
                    .args(["security", "--offline=true", &threshold])
                    .arg(host.path(unit)),
            )
            .expect_text("Overall exposure level")
            .expect_success();
        }
    }
}

#[test]
fn the_daemon_and_the_one_shot_share_one_sandbox() {
    let sandbox = |unit: &str| {
        let text = fs::read_to_string(source("systemd").join(unit)).unwrap();
        let shared = text.split_once("# From here on").unwrap().1;
        shared.split("[Install]").next().unwrap().trim().to_owned()
    };
    assert_eq!(sandbox(UNITS[0]), sandbox(UNITS[1]));
}

/// The units in a folder of their own, pointed at the binary under test.
fn install(unprivileged: bool) -> Host {
    let host = Host::new();
    for unit in UNITS {
        let text = fs::read_to_string(source("systemd").join(unit)).unwrap();
        host.write(
            unit,
            text.replace("/usr/bin/certkeeper", env!("CARGO_BIN_EXE_certkeeper")),
        );
    }
    for unit in UNITS[..2].iter().filter(|_| unprivileged) {
        host.write(
            format!("{unit}.d/10.conf"),
            fs::read(source("systemd/unprivileged/unprivileged.conf")).unwrap(),
        );
    }
    host
}
