//! `check --plan`, and what the engine then does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::harness::*;

const SECTIONS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Sections trade names, outputs and services among each other.
fn random_config(rng: &mut fastrand::Rng, host: &Host) -> String {
    let mut paths = ["1", "2", "3", "4", "5"];
    rng.shuffle(&mut paths);
    let mut config = host.recording_service("x") + &host.recording_service("y");
    for (name, path) in SECTIONS.iter().zip(paths) {
        let output =
            format!("output = {{ path = 'out/{path}', format = 'cert', on_retire = 'delete' }}\n");
        let keys = format!(
            "services = '{}'\n{}",
            ["x", "y"][rng.usize(..2)],
            if rng.u8(..4) > 0 { &output } else { "" }
        );
        config.extend(
            (rng.u8(..3) > 0)
                .then(|| certificate(name, &[&format!("n{}.test", rng.u8(..3))]) + &keys),
        );
    }
    config
}

fn serials(host: &Host) -> BTreeMap<String, String> {
    let held = SECTIONS
        .iter()
        .filter(|name| host.file(name, "cert.pem").exists());
    held.map(|name| (name.to_string(), host.leaf(name).serial))
        .collect()
}

#[test]
fn for_random_edits_the_plan_is_what_then_happens() {
    for seed in 0..6 {
        let (mut rng, host) = (fastrand::Rng::with_seed(seed), Host::new());
        for _ in 0..4 {
            let config = random_config(&mut rng, &host);
            println!("seed {seed}:\n{config}");
            host.configure_local(&config);
            let plan = host
                .run(&["check", "--plan", "--json"])
                .expect_success()
                .json();
            let planned = |list: &str| -> BTreeSet<_> {
                plan[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|item| item["name"].as_str().unwrap().to_owned())
                    .collect()
            };
            let outputs = if host.path("out").exists() {
                files_under(&host.path("out"))
            } else {
                Vec::new()
            };
            let (before, reloads) = (
                serials(&host),
                ["x", "y"].map(|it| (it, host.reloads(it).len())),
            );
            host.run(&["renew"]);

            let is_new = |serial: &String| before.values().all(|old| old != serial);
            assert_eq!(
                planned("order"),
                serials(&host)
                    .into_iter()
                    .filter(|(_, it)| is_new(it))
                    .map(|it| it.0)
                    .collect()
            );
            assert_eq!(
                planned("delete"),
                outputs
                    .iter()
                    .filter(|it| !it.exists())
                    .map(|it| it.display().to_string())
                    .collect()
            );
            let reloaded = reloads
                .iter()
                .filter(|(it, count)| host.reloads(it).len() > *count);
            assert_eq!(
                planned("reload"),
                reloaded.map(|it| it.0.to_owned()).collect(),
                "{plan}"
            );
            planned("retire")
                .iter()
                .for_each(|name| _ = host.assert_state(name, "retired"));
        }
    }
}

#[test]
fn a_renamed_section_keeps_its_certificate_and_its_file_without_the_ca() {
    let (ca, host) = (Pebble::start(), Host::new());
    let section = |name| {
        certificate(name, &["a.test"])
            + "output = { path = 'site.pem', format = 'combined', on_retire = 'delete' }\n"
    };
    host.configure(&ca, &section("old"));
    host.run(&["check", "--plan"])
        .expect_text("order old: there is none yet");
    assert!(!host.state("").exists());
    let _daemon = host.daemon();
    host.wait_for_state("old", "ok");
    let served = host.read("site.pem");

    ca.proxy.go_down();
    host.write(
        "edited.toml",
        host.read("config.toml")
            .replace("certificate.old", "certificate.new"),
    );
    host.run(&["check", "--plan", "--candidate", "edited.toml"])
        .expect_text("plan: adopt 1, retire 1.");
    fs::rename(host.path("edited.toml"), host.path("config.toml")).unwrap();
    host.run(&["reload"]).expect_success();
    host.wait_for_state("new", "ok");
    host.run(&["remove", "old"]).expect_success();
    assert_eq!(host.read("site.pem"), served);
}

#[test]
fn a_vanished_folder_retires_nothing() {
    let host = Host::new();
    host.configure_local("");
    host.write(
        "conf.d/a.toml",
        certificate("a", &["a.test"])
            + "output = { path = '../a.pem', format = 'cert', on_retire = 'delete' }\n",
    );
    host.renew();
    fs::rename(host.path("conf.d"), host.path("conf.d.old")).unwrap();
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("has vanished");
    assert!(host.path("a.pem").exists());
    fs::create_dir(host.path("conf.d")).unwrap();
    host.run(&["renew"]);
    assert!(!host.path("a.pem").exists());
}

#[test]
fn orders_past_a_known_limit_are_named() {
    let host = Host::new();
    let sections: String = (0..51)
        .map(|it| certificate(&format!("c{it}"), &[&format!("c{it}.example.org")]))
        .collect();
    host.write(
        "config.toml",
        format!("state_dir = 'state'\n[issuer.letsencrypt]\naccept_terms = true\n{sections}"),
    );
    host.run(&["check", "--plan"])
        .expect_success()
        .expect_text("limit of 50 new certificates under example.org");
}
