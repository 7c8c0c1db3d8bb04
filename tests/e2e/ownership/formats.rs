//! The states and backups of every released format open whole, and an upgrade does nothing that
//! shows. `tests/fixtures/format-writer` writes the fixtures.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::scene::{listed, snapshot};
use crate::harness::{Host, MockDns, Process, command, files_under, isolated};

/// The format that this release writes.
const FORMAT: u32 = 2;

/// Where the hosts of the fixtures were, as their stored paths say.
const PLACE: &str = "/mnt";

/// Their certificates whose last attempt is open or has failed. The others need nothing.
const UNFINISHED: [&str; 3] = ["failing", "open", "slow"];

#[test]
fn the_state_of_the_first_build_opens_whole() {
    let host = Host::new();
    unpack(&fixture("format-1/state.tar.gz"), &host.path("state"));
    configure_as_the_first_build(&host);
    assert_first_build_is_whole(&host);
}

#[test]
fn the_backup_of_the_first_build_opens_whole() {
    let host = Host::new();
    configure_as_the_first_build(&host);
    restore(&host, "format-1-aa65103");
    assert_first_build_is_whole(&host);
}

#[test]
fn a_host_of_format_1_is_upgraded_with_no_order_reload_or_rewrite() {
    isolated(|| assert_state_opens("format-1-d26359a"));
}

#[test]
fn a_backup_of_format_1_is_restored_with_no_order_or_rewrite() {
    isolated(|| assert_backup_opens("format-1-d26359a"));
}

#[test]
fn a_host_of_format_2_goes_on_with_no_order_reload_or_rewrite() {
    isolated(|| assert_state_opens("format-2"));
}

#[test]
fn a_backup_of_format_2_is_restored_with_no_order_or_rewrite() {
    isolated(|| assert_backup_opens("format-2"));
}

#[test]
fn an_upgrade_that_is_killed_at_any_step_is_finished_by_the_next_start() {
    for step in 1.. {
        let host = Host::new();
        unpack(&fixture("format-1/state.tar.gz"), &host.path("state"));
        configure_as_the_first_build(&host);

        let mut upgrade = host.command(&["history", "owed"]);
        let output = Process::run(upgrade.env("CERTKEEPER_CRASH_AT", step.to_string()));

        assert_first_build_is_whole(&host);
        assert_eq!(read_json(&host.state("store-format-1.json"))["format"], 1);
        if !output.was_killed() {
            assert!(step > 4, "the upgrade had only {step} durable steps");
            break;
        }
    }
}

fn configure_as_the_first_build(host: &Host) {
    let directory = &read_json(&fixture("format-1/state.json"))["directory"];
    let service = host.recording_service("web");
    // The CA is long gone, so nothing may ask its old port for anything.
    let config = format!(
        "state_dir = 'state'\n\
         [issuer.local]\nkind = 'local'\nvalidity = '15000d'\nroot_validity = '36000d'\n\
         [issuer.pebble]\ndirectory = {directory}\naccept_terms = true\n\
         {service}\
         [certificate.owed]\nnames = 'owed.test'\nissuer = 'local'\nservices = 'web'\n\
         [certificate.ordered]\nnames = 'ordered.test'\nissuer = 'pebble'\n"
    );
    host.write("config.toml", config);
}

/// That state has a pending reload, a retired certificate and an open order.
fn assert_first_build_is_whole(host: &Host) {
    let expected = read_json(&fixture("format-1/state.json"));
    for (name, state) in [("owed", "undelivered"), ("retired", "retired")] {
        let found = host.assert_state(name, state);
        assert_eq!(found["serial"], expected[name]["serial"]);
        assert_eq!(found["revision"], expected[name]["revision"]);

        // Only the store has the history, so this shows that it was opened and not rebuilt.
        let history = host
            .run(&["history", name, "--json"])
            .expect_success()
            .json();
        let events = history["events"].as_array().unwrap();
        assert!(
            events.iter().any(|event| event["kind"] == "issued"),
            "{history}"
        );
    }

    let store = export(host);
    let order = &store["certificate/ordered"]["attempt"]["order"];
    assert_eq!(order["url"], expected["order"]);
    assert_eq!(store["format"], FORMAT);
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

fn assert_state_opens(folder: &str) {
    let host = unpack_host(folder);
    assert_eq!(states(&host.status()), states_when_written(&host));

    let mut upgraded = read_json(&fixture(folder).join("store.json"));
    upgraded["format"] = FORMAT.into();
    assert_eq!(export(&host), upgraded);
    assert_goes_on_untouched(&host, folder);
    assert_eq!(host.lines("actions"), [""; 0], "hooks or reloads ran");
}

fn assert_backup_opens(folder: &str) {
    let host = unpack_host(folder);
    fs::remove_dir_all(host.path("state")).unwrap();
    restore(&host, folder);

    // These have hooks or services, which may hold anything on this host.
    let mut expected = states_when_written(&host);
    for name in ["web", "rolled-back", "imported.test"] {
        let state = expected.get_mut(name).unwrap();
        *state = state.replace("ok", "undelivered");
    }
    assert_eq!(states(&host.status()), expected);

    let mut upgraded = read_json(&fixture(folder).join("store.json"));
    upgraded["format"] = FORMAT.into();
    assert_eq!(
        without_deliveries(export(&host)),
        without_deliveries(upgraded)
    );
    assert_goes_on_untouched(&host, folder);

    let actions = host.lines("actions");
    let count = |kind: &str| actions.iter().filter(|action| *action == kind).count();
    assert_eq!(count("hook"), 3);
    // One reload of `web` may serve both of its certificates.
    assert!(matches!(count("reload"), 2 | 3), "{actions:?}");
}

/// The store, less what a restore starts over.
fn without_deliveries(mut store: Value) -> Value {
    let entries = store.as_object_mut().unwrap().values_mut();
    for record in entries.filter_map(Value::as_object_mut) {
        record.remove("deliveries");
        record.remove("ignores_import");
    }
    store
}

/// The fixture's host at its own path, and at the time when it was written. Its CA is gone.
fn unpack_host(folder: &str) -> Host {
    let mut host = Host::new();
    unpack(&fixture(folder).join("host.tar.gz"), &host.path(""));
    Process::run(command("mount").arg("--bind").arg(host.path("")).arg(PLACE)).expect_success();

    let written_at: i64 = host.read("written-at").trim().parse().unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    host.set_clock(written_at + 1 - now.as_secs() as i64);
    host.launcher.env.extend([
        (
            "CERTKEEPER_CONFIG".into(),
            format!("{PLACE}/config.toml").into(),
        ),
        ("STORE_PASSWORD".into(), "secret".into()),
    ]);
    host
}

fn assert_goes_on_untouched(host: &Host, folder: &str) {
    let _dns = serve_dns();
    let mut server = serve_web(host);
    server.wait_for_port(8443);
    let store_before = read_json(&fixture(folder).join("store.json"));
    let files_before = delivered_files(host);
    let accounts_before = snapshot(&host.state("accounts"));

    assert!(listed(host, &[]).contains_key(&Path::new(PLACE).join("conf.d/imported.test.toml")));

    host.run(&["renew"]).expect_code(1);
    let mut daemon = host.daemon();
    // This answer comes only once the daemon has inspected the certificate and done all its work.
    for name in ["web", "rolled-back", "imported.test"] {
        host.run(&["renew", name]).expect_success();
    }
    daemon.stop().expect_success();

    assert_eq!(delivered_files(host), files_before);
    assert_eq!(snapshot(&host.state("accounts")), accounts_before);
    assert!(
        !host.lines("alerts").concat().contains("bought"),
        "an alert was sent again"
    );
    host.assert_state("paused", "paused");
    host.assert_state("retired", "retired");
    assert_eq!(host.revision("rolled-back"), 1);

    let store = export(host);
    for name in states_when_written(host).keys() {
        let key = format!("certificate/{name}");
        assert_same_work(name, &store_before[&key], &store[&key]);
    }
    assert_eq!(host.read("state/format"), format!("{FORMAT}\n"));
}

fn assert_same_work(name: &str, before: &Value, after: &Value) {
    let mut fields = vec!["/counter", "/current", "/attempt/order", "/processing"];
    fields.extend([
        "/ledger/rollback",
        "/ledger/pause",
        "/ledger/revoked",
        "/ledger/outputs",
    ]);
    if !UNFINISHED.contains(&name) {
        fields.extend(["/attempts", "/forced", "/trust", "/next_key/digest"]);
    }
    for field in fields {
        assert_eq!(
            after.pointer(field),
            before.pointer(field),
            "{field} of {name}"
        );
    }

    for (target, delivery) in before["deliveries"].as_object().unwrap() {
        let done = &after["deliveries"][target]["done"];
        assert_eq!(*done, delivery["done"], "{target} of {name}");
    }
}

/// What the `verify` addresses of `web` expect.
fn serve_web(host: &Host) -> Process {
    let mut server = command("openssl");
    server.args(["s_server", "-quiet", "-www", "-accept", "127.0.0.1:8443"]);
    server.arg("-cert").arg(host.file("web", "cert.pem"));
    server.arg("-key").arg(host.file("web", "privkey.pem"));
    Process::spawn(&mut server)
}

/// These names led elsewhere when the fixture was written. Otherwise an order would add the first.
fn serve_dns() -> MockDns {
    let dns = MockDns::on_port(53);
    for name in ["gone.test", "at-risk.test", "failing.test"] {
        dns.post(
            "/add-a",
            &json!({ "host": name, "addresses": ["127.0.0.2"] }),
        );
    }
    dns
}

fn states_when_written(host: &Host) -> BTreeMap<String, String> {
    states(&read_json(&host.path("status.json")))
}

/// Each certificate's state and serial, from `status --json`.
fn states(status: &Value) -> BTreeMap<String, String> {
    let describe = |entry: &Value| {
        let name = entry["name"].as_str().unwrap().to_owned();
        (name, format!("{} {}", entry["state"], entry["serial"]))
    };
    status["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

/// The outputs, keys and certificates, each with the time of its last change.
fn delivered_files(host: &Host) -> BTreeMap<PathBuf, [i64; 2]> {
    let mut paths = files_under(&host.state("certs"));
    paths.retain(|path| path.extension() == Some(OsStr::new("pem")));
    paths.retain(|path| !path.starts_with(host.state("certs/failing")));
    paths.extend(files_under(&host.path("out")));
    paths.extend(files_under(&host.path("letsencrypt")));

    let with_time = |path: PathBuf| {
        let found = path.symlink_metadata().unwrap();
        (path, [found.mtime(), found.mtime_nsec()])
    };
    paths.into_iter().map(with_time).collect()
}

/// The store, as a backup has it.
fn export(host: &Host) -> Value {
    let backup = host.path("export.tar");
    host.run(&["backup", backup.to_str().unwrap()])
        .expect_success();
    Process::run(command("tar").arg("-xOf").arg(backup).arg("store.json")).json()
}

fn restore(host: &Host, folder: &str) {
    let packed = host.path("backup.tar.gz");
    fs::copy(fixture(folder).join("backup.tar.gz"), &packed).unwrap();
    Process::run(command("gzip").arg("-d").arg(packed)).expect_success();
    host.run(&["restore", "backup.tar"]).expect_success();
}

fn unpack(archive: &Path, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    let mut tar = command("tar");
    tar.args(["--no-same-owner", "-xpzf"]).arg(archive);
    Process::run(tar.current_dir(folder)).expect_success();
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(path)
}
