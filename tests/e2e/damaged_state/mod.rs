//! A state that was lost, swapped or altered is never misread.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Host, Pebble, Process, certificate, command};

fn local_web(more: &str) -> Host {
    let host = Host::new();
    host.configure_local(&format!("{}{more}", certificate("web", &["web.test"])));
    host.renew();
    host
}

fn output(host: &Host) -> String {
    format!(
        "output = [{{ format = 'fullchain', path = {:?} }}]\n",
        host.path("site.pem")
    )
}

fn web_with_output(more: &str) -> Host {
    let host = Host::new();
    host.configure_local(&format!(
        "{}{more}{}",
        certificate("web", &["web.test"]),
        output(&host)
    ));
    host.renew();
    host
}

fn assert_output_follows(host: &Host) {
    host.force("web");
    assert_eq!(
        host.read("site.pem"),
        fs::read_to_string(host.file("web", "fullchain.pem")).unwrap()
    );
}

#[test]
fn a_store_lost_under_the_daemon_is_rebuilt_before_any_step() {
    let host = web_with_output("placeholder = true\n");
    let (_daemon, leaf) = (host.daemon(), host.read("site.pem"));
    host.wait_for_state("web", "ok");

    fs::remove_dir_all(host.state("store")).unwrap();
    host.renew();

    assert_eq!((host.revision("web"), host.read("site.pem")), (1, leaf));
    assert_output_follows(&host);
}

#[test]
fn an_output_that_equals_a_revision_is_ours_without_store_or_ledger() {
    let host = web_with_output("");
    fs::remove_dir_all(host.state("store")).unwrap();
    fs::write(host.state("certs/web/ledger.json"), "{").unwrap();

    host.renew();

    assert_output_follows(&host);
}

#[test]
fn a_dated_copy_among_the_revisions_is_left_alone() {
    let host = local_web("");
    fs::create_dir(host.state("certs/web/20261225")).unwrap();
    Process::run(
        command("cp")
            .arg("-a")
            .arg(host.state("certs/web/1"))
            .arg(host.state("certs/web/20261226")),
    )
    .expect_success();

    host.renew();
    assert_eq!(host.revision("web"), 1);
    (0..5).for_each(|_| drop(host.force("web")));

    assert_eq!(host.revision("web"), 6);
    assert!(
        host.state("certs/web/20261225").exists()
            && host.state("certs/web/20261226/cert.pem").exists()
    );
}

#[test]
fn an_altered_chain_in_meta_json_never_replaces_the_good_one() {
    let host = local_web("");
    let (meta, good) = (
        host.state("certs/web/1/meta.json"),
        fs::read(host.file("web", "fullchain.pem")).unwrap(),
    );
    let mut text = fs::read(&meta).unwrap();
    let end = text.windows(8).position(|it| it == b"-----END").unwrap();
    let letter = text[..end - 12]
        .iter_mut()
        .rev()
        .find(|it| it.is_ascii_uppercase())
        .unwrap();
    *letter = if *letter == b'A' { b'B' } else { b'A' };
    fs::write(&meta, text).unwrap();
    fs::remove_dir_all(host.state("store")).unwrap();

    host.renew();

    assert_eq!(
        (
            host.revision("web"),
            fs::read(host.file("web", "fullchain.pem")).unwrap()
        ),
        (1, good)
    );
}

#[test]
fn a_daemon_whose_state_directory_was_swapped_orders_nothing_beside_the_new_owner() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let mut first = host.daemon();
    host.wait_for_state("web", "ok");

    let swap = "cp -a state copy && rm -r state && mv copy state";
    Process::run(command("sh").args(["-c", swap]).current_dir(host.path(""))).expect_success();
    host.force("web");

    first.wait_for_log("starting again");
    host.wait_for_state("web", "ok");
    assert_eq!((ca.issued(), host.revision("web")), (2, 2));
}

#[test]
fn a_second_config_cannot_use_the_same_state_directory() {
    let host = web_with_output("");
    let config = host
        .read("config.toml")
        .replace("web", "other")
        .replace("site.pem", "other.pem");
    let other = host.write("other.toml", config);

    let mut renew = command(env!("CARGO_BIN_EXE_certkeeper"));
    let refused = Process::run(renew.arg("--config").arg(&other).arg("renew"));

    assert!(!refused.status.success());
    refused.expect_text("config.toml");
    assert!(host.path("site.pem").exists());
    fs::remove_file(host.path("config.toml")).unwrap();
    Process::run(&mut renew).expect_success();
}

#[test]
fn an_emptied_local_root_is_repaired_and_its_key_kept() {
    let host = local_web("");
    let root = host.state("ca/local/root-1.pem");
    let files = || {
        crate::harness::files_under(&host.state("ca"))
            .into_iter()
            .map(|it| fs::read(it).unwrap())
    };
    let before: Vec<_> = files().collect();
    assert!(root.exists());
    fs::write(&root, "").unwrap();

    host.force("web");

    assert_eq!(files().collect::<Vec<_>>(), before);
}

#[test]
fn one_run_with_a_clock_years_ahead_destroys_no_root_key() {
    let mut host = local_web("");
    let files = |host: &Host| {
        crate::harness::files_under(&host.state("ca"))
            .into_iter()
            .map(fs::read_to_string)
    };
    let keys: Vec<_> = files(&host)
        .flatten()
        .filter(|text| text.contains("PRIVATE KEY"))
        .collect();
    assert!(!keys.is_empty());

    host.set_clock(11 * 366 * 86400);
    host.renew();
    host.set_clock(0);
    host.renew();

    let after: Vec<_> = files(&host).flatten().collect();
    assert!(keys.iter().all(|key| after.contains(key)));
    host.assert_state("web", "ok");
}

#[test]
fn a_key_that_was_revoked_as_compromised_is_never_used_again() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(
        &ca,
        &format!(
            "{}reuse_key = true\n",
            certificate("web", &["example.test"])
        ),
    );
    host.renew();
    host.force("web");
    let key = || fs::read(host.file("web", "privkey.pem")).unwrap();
    let leaked = key();

    host.run(&["revoke", "web", "--reason", "key-compromise"])
        .expect_success();
    assert!(!host.run(&["rollback", "web"]).status.success());
    host.force("web");

    assert_ne!(key(), leaked);
}

#[test]
fn a_directory_in_the_place_of_a_file_is_moved_aside() {
    let host = local_web("");
    let fullchain = host.file("web", "fullchain.pem");
    fs::remove_file(&fullchain).unwrap();
    fs::create_dir(&fullchain).unwrap();
    fs::write(fullchain.join("note"), "mine").unwrap();

    host.renew();

    host.assert_matching_pair("web");
    assert!(
        crate::harness::files_under(&host.state(""))
            .iter()
            .any(|it| it.ends_with("note"))
    );
}

#[test]
fn the_access_that_a_hook_gave_the_key_stays() {
    let host = local_web("deploy_hook = 'chmod 640 \"$RENEWED_LINEAGE/privkey.pem\"'\n");

    host.renew();

    assert_eq!(
        fs::metadata(host.file("web", "privkey.pem"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o640
    );
}

#[test]
fn keys_that_were_made_readable_are_closed_again() {
    let host = local_web("");
    Process::run(command("chmod").args(["-R", "a+rX"]).arg(host.state(""))).expect_success();
    host.run(&["doctor"])
        .expect_code(1)
        .expect_text("too much access");

    host.renew();

    for file in crate::harness::files_under(&host.state("")) {
        if fs::read_to_string(&file).is_ok_and(|text| text.contains("PRIVATE KEY")) {
            assert_eq!(
                fs::metadata(&file).unwrap().permissions().mode() & 0o077,
                0,
                "{file:?}"
            );
        }
    }
}

#[test]
fn nagios_gives_the_verdict_of_status_when_nothing_has_run_for_long() {
    let mut host = local_web("");
    host.force("web");
    for days in [1, 20, 45, 70, 100] {
        host.set_clock(days * 86400);
        assert_eq!(
            host.run(&["status", "--nagios"]).status.success(),
            host.run(&["status"]).status.success()
        );
    }
    assert!(!host.run(&["status"]).status.success());
}
