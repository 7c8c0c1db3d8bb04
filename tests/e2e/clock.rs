//! The wall clock jumps, or the machine sleeps. These tests watch files rather than ask for
//! `status`, since a request would wake the daemon.

use std::time::SystemTime;

use crate::harness::*;

const MONTH: i64 = 30 * 86_400;

#[test]
fn after_a_months_sleep_what_is_due_is_renewed() {
    let ca = Pebble::short_lived(40 * DAY.as_secs());
    let mut host = Host::with_web(&ca);
    host.set_clock(0);
    host.renew();
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);

    // The CA's clock cannot be moved, so its deadlines are.
    for kind in [
        Kind::NewOrder,
        Kind::Order,
        Kind::Authorization,
        Kind::Finalize,
    ] {
        let expires = rfc3339(SystemTime::now() + 31 * DAY);
        ca.proxy.on(kind, move |call| {
            call.forward()
                .edit_json(|body| body["expires"] = expires.clone().into())
        });
    }
    host.set_clock(MONTH);
    daemon.wait_until("it has renewed", |_| host.revision("web") >= 2);
    host.assert_issued_by("web", &ca);
}

#[test]
fn after_a_jump_forward_an_expired_certificate_is_renewed_once() {
    let (mut host, mut daemon) = local_daemon_at(0);
    host.set_clock(MONTH);
    daemon.wait_until("it has renewed", |_| host.revision("web") >= 2);

    assert_eq!(host.wait_for_revision("web", 2)["revision"], 2);
    assert_valid_at(&host, SystemTime::now() + 30 * DAY);
}

#[test]
fn after_a_jump_back_a_certificate_from_the_future_is_replaced() {
    let (mut host, mut daemon) = local_daemon_at(MONTH);
    host.set_clock(0);
    daemon.wait_until("it has renewed", |_| host.revision("web") >= 2);

    assert_valid_at(&host, SystemTime::now());
}

#[test]
fn after_a_jump_back_no_back_off_is_left_in_the_far_future() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    host.set_clock(MONTH);
    ca.proxy.go_down();
    host.run(&["renew"]).expect_code(1);
    let mut daemon = host.daemon();
    host.assert_state("web", "failing");

    host.set_clock(0);
    ca.proxy.come_back();
    daemon.wait_until("it has tried again", |_| host.revision("web") == 1);
}

#[test]
fn with_nothing_running_status_still_follows_the_clock() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    host.renew();

    for (days, state, severity) in [
        (50, "ok", "ok"),
        (70, "failing", "warning"),
        (91, "expired", "critical"),
    ] {
        host.set_clock(days * 86_400);
        assert_eq!(
            host.assert_state("web", state)["severity"],
            severity,
            "on day {days}"
        );
    }
}

/// A daemon at rest, with a 24-hour certificate from the local issuer, whose clock is the host's.
fn local_daemon_at(seconds_from_now: i64) -> (Host, Process) {
    let mut host = Host::new();
    host.configure_local(
        &(certificate("web", &["example.test"]) + "[issuer.local]\nvalidity = '24h'"),
    );
    host.set_clock(seconds_from_now);
    let daemon = host.daemon();
    host.wait_for_revision("web", 1);
    (host, daemon)
}

fn assert_valid_at(host: &Host, time: SystemTime) {
    let leaf = host.assert_matching_pair("web");
    assert!(
        (leaf.not_before..leaf.not_after).contains(&time),
        "{leaf:?}"
    );
}
