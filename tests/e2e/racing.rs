//! Many commands at once.

// Only a debug build has crash points.
#[cfg(debug_assertions)]
mod killed_commands;

use crate::harness::*;

#[test]
fn twenty_renews_give_one_order() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    all_succeed(start_twenty(&host));
    assert_one_order(&host, &ca);
}

#[test]
fn twenty_renews_and_a_daemon_give_one_order() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold(Kind::NewOrder);
    let mut daemon = host.daemon();
    let renews = start_twenty(&host);
    gate.open();

    all_succeed(renews);
    assert_one_order(&host, &ca);
    daemon.stop().expect_success();
}

#[test]
fn the_others_finish_what_a_killed_daemon_began() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    let renews = start_twenty(&host);
    host.status();
    daemon.kill();
    gate.open();

    all_succeed(renews);
    assert_one_order(&host, &ca);
}

#[test]
fn a_forced_renewal_joins_the_attempt_that_is_open() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut first = host.spawn(&["renew", "--force", "web"]);
    gate.wait_for_arrival();
    first.kill();
    gate.open();

    host.force("web").expect_success();
    assert_eq!((ca.orders(), ca.issued(), host.revision("web")), (2, 2, 2));
}

fn start_twenty(host: &Host) -> Vec<Process> {
    (0..20).map(|_| host.spawn(&["renew"])).collect()
}

fn all_succeed(renews: Vec<Process>) {
    for mut renew in renews {
        renew.wait().expect_success();
    }
}

fn assert_one_order(host: &Host, ca: &Pebble) {
    host.assert_issued_by("web", ca);
    assert_eq!(
        (
            ca.accounts(),
            ca.orders(),
            ca.issued(),
            host.revision("web")
        ),
        (1, 1, 1, 1)
    );
}
