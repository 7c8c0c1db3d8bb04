//! `rollback` goes back to the previous valid revision, and stays there.

use super::scene::*;
use crate::harness::*;

#[test]
fn the_previous_revision_is_made_current_delivered_and_verified() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let port = free_port();
    host.renew();
    let first = host.leaf("web");
    let nginx = Nginx::serve(&host, port, "web");
    let copy = output("copy.pem", "cert");
    let service = nginx.service_section("nginx");
    let delivery =
        format!("services = 'nginx'\nverify = '127.0.0.1:{port}'\nverify_timeout = '60s'");
    let hook = "deploy_hook = 'cp $RENEWED_LINEAGE/cert.pem hook.pem'";
    host.configure(&ca, &web(&format!("{delivery}\n{hook}\n{copy}{service}")));
    host.force("web").expect_success();
    let _daemon = host.daemon();

    host.run(&["rollback", "web"]).expect_success();

    assert_eq!(host.assert_matching_pair("web"), first);
    assert_loaded(&host, "copy");
    assert_loaded(&host, "hook");
    let entry = host.assert_state("web", "ok");
    assert!(
        entry["revision"] == 1 && entry["verified"] == true,
        "{entry:#}"
    );
    wait_until("nginx serves it", || served(port, NAME).unwrap() == first);
    host.run(&["history", "web"]).expect_text("rolled back");
    assert_eq!(ca.orders(), 2);
}

#[test]
fn it_holds_until_force_and_the_counter_only_rises() {
    let host = rolled_back();
    host.renew();
    assert_eq!(host.revision("web"), 1);

    host.force("web").expect_success();
    assert_eq!(host.assert_state("web", "ok")["revision"], 3);
}

#[test]
fn it_holds_until_the_last_tenth_of_its_life() {
    let mut host = rolled_back();
    for (day, code, state) in [(22, 0, "ok"), (26, 1, "failing")] {
        host.set_clock(day * DAYS);
        host.run(&["renew"]).expect_code(code);
        assert_eq!(host.assert_state("web", state)["revision"], 1);
    }

    host.set_clock(28 * DAYS);
    host.renew();
    assert_eq!(host.revision("web"), 3);
}

#[test]
fn it_undoes_an_edit_until_the_next_edit() {
    let host = issued_web("");
    declare_web(&host, "key_type = 'ecdsa-p384'");
    host.renew();

    host.run(&["rollback", "web"]);
    host.run(&["renew"]);
    assert_eq!(host.revision("web"), 1);

    host.configure_local(&certificate("web", &[NAME, "www.example.test"]));
    host.renew();
    assert_eq!((host.revision("web"), host.leaf("web").names.len()), (3, 2));
}

#[test]
fn it_survives_the_loss_of_the_store() {
    let host = rolled_back();
    std::fs::remove_dir_all(host.state("store")).unwrap();
    host.renew();
    assert_eq!(host.revision("web"), 1);

    host.force("web").expect_success();
    assert_eq!(host.revision("web"), 3);
}

#[test]
fn it_is_refused_without_an_earlier_revision_or_when_that_has_expired() {
    let mut host = issued_web("");
    host.run(&["rollback", "web"])
        .expect_code(1)
        .expect_text("web");

    host.set_clock(31 * DAYS);
    host.renew();
    host.run(&["rollback", "web"]).expect_code(1);
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
}

#[test]
fn a_revoked_revision_is_passed_over() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    host.force("web").expect_success();
    host.run(&["revoke", "web"]).expect_success();
    assert_eq!(host.revision("web"), 3);

    host.run(&["rollback", "web"]).expect_success();
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

/// Back at revision 1 of 2, each of which lives for 30 days.
fn rolled_back() -> Host {
    let host = issued_web("");
    host.force("web").expect_success();
    host.run(&["rollback", "web"]).expect_success();
    assert_eq!(host.revision("web"), 1);
    host
}
