//! Clean-up that fails is listed, is retried for a bounded time, and blocks nothing.

use std::fs;

use super::scene::*;
use crate::harness::*;

const RECORD: &str = "_acme-challenge.example.test";

#[test]
fn a_record_that_cannot_be_deleted_is_listed_with_what_to_do_until_remove_force() {
    let ca = Pebble::start();
    let host = host_with_stuck_record(&ca, "");
    host.assert_state("web", "ok");

    host.configure(&ca, "");
    host.run(&["remove", "web"])
        .expect_code(1)
        .expect_text(RECORD);
    lose_store(&host);

    let found = leftovers(&host);
    let [leftover] = &found[..] else {
        panic!("leftovers: {found:#?}")
    };
    assert_eq!(leftover["owner"], "certificate.web");
    assert!(
        leftover["what"].as_str().unwrap().contains(RECORD),
        "{leftover:#}"
    );
    assert_error(leftover, &["the provider is down"]);
    assert!(!leftover["fix"].as_str().unwrap().is_empty());
    host.run(&["files"]).expect_text(RECORD);
    assert!(
        !host.file("web", "privkey.pem").exists(),
        "the leftover held up the removal of the files"
    );

    host.run(&["remove", "--force", "web"]).expect_success();
    assert!(leftovers(&host).is_empty());
    assert_gone(&host, "web");
}

#[test]
fn the_daemon_deletes_it_once_it_can_although_its_sections_are_gone() {
    let ca = Pebble::start();
    let host = host_with_stuck_record(&ca, "");
    host.configure_local("");
    let tries = host.lines("cleanups").len();
    let _daemon = host.daemon();
    wait_until("it has tried again", || {
        host.lines("cleanups").len() > tries
    });

    delete(&host, "dns.broken");

    wait_until("the record is deleted", || {
        dns_records(&host) == 0 && leftovers(&host).is_empty()
    });
}

#[test]
fn it_does_not_hold_up_the_next_renewal() {
    let ca = Pebble::start();
    let host = host_with_stuck_record(&ca, "");
    host.force("web");
    assert_eq!(host.assert_state("web", "ok")["revision"], 2);
}

#[test]
fn the_daemon_gives_up_after_a_bounded_time_and_keeps_it_listed() {
    let ca = Pebble::start();
    // This one is renewed after each jump of the clock, which shows that the daemon has seen the jump.
    let hourly = "[issuer.local]\nkind = 'local'\nvalidity = '1h'\n[certificate.tick]\nissuer = 'local'\nnames = 't.test'\n";
    let mut host = host_with_stuck_record(&ca, hourly);
    host.configure_local(hourly);

    let mut tries = Vec::new();
    for jump in 1..=20 {
        host.set_clock(jump * DAYS);
        let revision = host.revision("tick");
        let mut daemon = host.daemon();
        host.wait_for_revision("tick", revision + 1);
        daemon.stop().expect_success();
        tries.push(host.lines("cleanups").len());
    }

    assert!(
        tries[0] < tries[15] && tries[15] == tries[19],
        "tries after each day: {tries:?}"
    );
    assert_eq!(leftovers(&host).len(), 1);
}

#[test]
fn a_webroot_that_is_gone_is_not_waited_for() {
    let ca = Pebble::start();
    let host = Host::new();
    fs::create_dir(host.path("www")).unwrap();
    host.configure(&ca, &web("webroot = 'www'"));
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    daemon.kill();

    fs::remove_dir_all(host.path("www")).unwrap();
    host.configure(&ca, "");
    host.run(&["remove", "web"]).expect_success();

    assert!(leftovers(&host).is_empty() && !exists(&host, "www"));
    assert_gone(&host, "web");
}

/// `web` was issued by DNS-01, and the record could not be deleted.
fn host_with_stuck_record(ca: &Pebble, more: &str) -> Host {
    let host = Host::new();
    host.configure(
        ca,
        &web(&format!(
            "issuer = 'pebble'\ndns = 'hook'\n{}{more}",
            dns_section(&host, ca)
        )),
    );
    host.write("dns.broken", "");
    host.run(&["renew"]);
    host.assert_issued_by("web", ca);
    assert_eq!((dns_records(&host), leftovers(&host).len()), (1, 1));
    host
}
