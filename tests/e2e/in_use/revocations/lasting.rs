//! The list outlives the store, its own file, a restore and an upgrade.

use std::fs;

use serde_json::{Value, json};

use super::{is_revoked, issued, refuse_orders};
use crate::harness::*;

#[test]
fn an_older_backup_brings_back_no_revoked_certificate() {
    let (ca, host) = issued("reuse_key = true\n");
    let leaked = host.leaf("web");
    host.run(&["backup", "old.tar"]).expect_success();
    // The state no longer keeps the backup's revision when the key is barred.
    for _ in 0..3 {
        host.force("web");
    }
    host.run(&["revoke", "web"]).expect_success();

    host.run(&["restore", "--force", "old.tar"])
        .expect_success();

    assert_eq!(host.leaf("web"), leaked);
    host.assert_state("web", "revoked");
    host.renew();
    assert_ne!(
        host.assert_issued_by("web", &ca).public_key(),
        leaked.public_key()
    );
}

#[test]
fn a_backup_takes_the_list_to_a_new_host() {
    let (ca, host) = issued("");
    refuse_orders(&ca);
    host.run(&["revoke", "web"]).expect_code(1);
    host.run(&["backup", "new.tar"]).expect_success();

    fs::remove_dir_all(host.state("")).unwrap();
    host.run(&["restore", "new.tar"]).expect_success();
    fs::remove_dir_all(host.state("store")).unwrap();

    host.assert_state("web", "revoked");
}

#[test]
fn the_file_and_the_store_each_make_up_for_the_other() {
    let (ca, host) = issued("");
    refuse_orders(&ca);
    host.run(&["revoke", "web"]).expect_code(1);
    let list = host.read("state/revocations.json");

    host.write("state/revocations.json", &list[..list.len() / 2]);
    host.assert_state("web", "revoked");
    assert_eq!(host.read("state/revocations.json"), list);

    fs::remove_dir_all(host.state("store")).unwrap();
    host.assert_state("web", "revoked");
}

#[test]
fn another_user_needs_only_the_file() {
    let (ca, host) = issued("");
    let healthy = host.read("state/status.json");
    refuse_orders(&ca);
    host.run(&["revoke", "web"]).expect_code(1);
    host.write("state/status.json", healthy);

    let binary = host.path("certkeeper");
    fs::copy(env!("CARGO_BIN_EXE_certkeeper"), &binary).unwrap();
    Process::run(command("chmod").arg("a+rx").arg(host.path(""))).expect_success();
    let mut nobody = command("setpriv");
    nobody
        .args(["--reuid=65534", "--regid=65534", "--clear-groups"])
        .arg(binary)
        .args(["status", "--json"])
        .env("CERTKEEPER_CONFIG", host.path("config.toml"));

    let status = Process::run(&mut nobody).json();
    assert_eq!(status["certificates"][0]["state"], json!("revoked"));
}

/// In that fixture, `revoked` had its key barred, and the current revision of `open` is revoked.
#[test]
fn what_format_1_kept_for_each_section_is_taken_in() {
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1-d26359a/host.tar.gz"
    );
    for has_store in [true, false] {
        let host = Host::new();
        let mut tar = command("tar");
        tar.args([
            "--no-same-owner",
            "-xpzf",
            fixture,
            "--wildcards",
            "*state/*",
        ]);
        Process::run(tar.current_dir(host.path(""))).expect_success();
        if !has_store {
            fs::remove_dir_all(host.state("store")).unwrap();
        }
        host.configure_local("");

        host.run(&["history"]).expect_success();

        let read = |path: &str| serde_json::from_str::<Value>(&host.read(path)).unwrap();
        let list = read("state/revocations.json");
        let names_in = |map: &Value| map.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let barred = names_in(&read("state/certs/revoked/compromised.json"));
        assert_eq!((names_in(&list["keys"]), barred.len()), (barred.clone(), 1));

        let mut revoked = ["revoked", "open"].map(|name| {
            let meta = read(&format!("state/certs/{name}/1/meta.json"));
            meta["fingerprint"].as_str().unwrap().to_owned()
        });
        revoked.sort();
        assert_eq!(names_in(&list["certificates"]), revoked);
    }
}

#[test]
fn a_crash_while_the_ca_answers_hides_no_revocation() {
    let (ca, host) = issued("");
    let answers = ca.proxy.hold_answers(Kind::Revoke);
    let mut revoke = host.spawn(&["revoke", "web"]);
    answers.wait_for_arrival();
    wait_until("the CA has revoked it", || {
        is_revoked(&ca, &host.leaf("web"))
    });
    revoke.kill();
    answers.open();

    host.assert_state("web", "revoked");
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
}
