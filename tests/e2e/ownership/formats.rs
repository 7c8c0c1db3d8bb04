//! Every released format opens whole. `WRITE_FIXTURES=1` writes the fixtures of the present one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command as Program;

use serde_json::{Value, json};

use crate::harness::{Host, Kind, Pebble, Process};

/// The format that this release writes.
const FORMAT: u32 = 1;

/// So long that no fixture expires.
const LOCAL: &str =
    "[issuer.local]\nkind = 'local'\nvalidity = '15000d'\nroot_validity = '36000d'\n";
const OWED: &str = "[certificate.owed]\nnames = 'owed.test'\nissuer = 'local'\nservices = 'web'\n";
const RETIRED: &str = "[certificate.retired]\nnames = 'retired.test'\nissuer = 'local'\n";
const ORDERED: &str = "[certificate.ordered]\nnames = 'ordered.test'\nissuer = 'pebble'\n";

#[test]
fn the_state_of_every_format_opens_whole() {
    if is_writing() {
        write_state_fixture();
    }
    for format in 1..=FORMAT {
        let host = Host::new();
        fs::create_dir(host.path("state")).unwrap();
        let archive = fixture(format, "state.tar.gz");
        Process::run(
            Program::new("tar")
                .arg("--no-same-owner")
                .arg("-xpzf")
                .arg(archive)
                .current_dir(host.path("state")),
        )
        .expect_success();
        let expected: Value =
            serde_json::from_slice(&fs::read(fixture(format, "state.json")).unwrap()).unwrap();
        // The CA is long gone, so nothing may ask its old port for anything.
        let issuer = format!(
            "[issuer.pebble]\ndirectory = {}\naccept_terms = true\n",
            expected["directory"]
        );
        let service = host.recording_service("web");
        host.write(
            "config.toml",
            format!("state_dir = 'state'\n{LOCAL}{issuer}{service}{OWED}{ORDERED}"),
        );

        for (name, state) in [("owed", "undelivered"), ("retired", "retired")] {
            let found = host.assert_state(name, state);
            assert_eq!(
                (&found["serial"], &found["revision"]),
                (&expected[name]["serial"], &expected[name]["revision"])
            );
            // Only the store has the history, so this shows that it was opened and not rebuilt.
            let history = host
                .run(&["history", name, "--json"])
                .expect_success()
                .json();
            assert!(
                history["events"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|event| event["kind"] == "issued"),
                "{history}"
            );
        }
        host.run(&["backup", host.path("backup.tar").to_str().unwrap()])
            .expect_success();
        let store = Process::run(
            Program::new("tar")
                .args(["-xOf", "backup.tar", "store.json"])
                .current_dir(host.path("")),
        )
        .json();
        assert_eq!(
            store["certificate/ordered"]["attempt"]["order"]["url"],
            expected["order"]
        );
        assert!(host.state("certs/ordered/.next/privkey.pem").exists());

        host.run(&["renew", "owed"]).expect_success();
        assert_eq!(host.reloads("web"), ["owed"]);
        assert_eq!(
            host.assert_state("owed", "ok")["serial"],
            expected["owed"]["serial"]
        );
        assert_eq!(host.read("state/format"), format!("{FORMAT}\n"));
        assert!(!host.state("store.damaged").exists());
    }
}

fn write_state_fixture() {
    let (ca, host) = (Pebble::start(), Host::new());
    let service = "[service.web]\ncommand = ['false']\n";
    host.configure(&ca, &[LOCAL, service, OWED, RETIRED].concat());
    host.run(&["renew"]).expect_code(1);
    host.run(&["renew", "--force", "owed"]).expect_code(1);
    host.configure(&ca, &[LOCAL, service, OWED, ORDERED].concat());
    let _finalize = ca.proxy.hold(Kind::Finalize);
    let mut renew = host.spawn(&["renew", "ordered"]);
    renew.wait_until("the order is being finalized", |_| {
        ca.proxy.count(Kind::Finalize) == 1
    });
    renew.kill();

    let attempt: Value =
        serde_json::from_str(&host.read("state/certs/ordered/.next/order.json")).unwrap();
    let facts = |name| json!({ "serial": host.status_of(name)["serial"], "revision": host.status_of(name)["revision"] });
    let expected = json!({ "directory": ca.directory(), "order": attempt["order"]["url"], "owed": facts("owed"), "retired": facts("retired") });
    fs::create_dir_all(fixture(FORMAT, "")).unwrap();
    fs::write(fixture(FORMAT, "state.json"), format!("{expected:#}\n")).unwrap();
    let mut tar = Program::new("tar");
    tar.args(["--exclude=control.sock", "--numeric-owner", "-czf"])
        .arg(fixture(FORMAT, "state.tar.gz"))
        .arg(".");
    Process::run(tar.current_dir(host.path("state"))).expect_success();
}

fn fixture(format: u32, file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(format!("tests/fixtures/format-{format}"))
        .join(file)
}

fn is_writing() -> bool {
    std::env::var_os("WRITE_FIXTURES").is_some()
}
