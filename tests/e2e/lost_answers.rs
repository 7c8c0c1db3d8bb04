//! The CA has acted, but its answer is lost or late. Nothing may be assumed to have failed.

use crate::harness::*;

#[test]
fn to_new_account() {
    assert_eq!(survives(Kind::NewAccount, Call::lose_answer).orders(), 1);
}

#[test]
fn to_new_order_which_is_then_abandoned_unused() {
    assert_eq!(survives(Kind::NewOrder, Call::lose_answer).orders(), 2);
}

#[test]
fn to_a_challenge() {
    assert_eq!(survives(Kind::Challenge, Call::lose_answer).orders(), 1);
}

#[test]
fn to_finalize() {
    let ca = survives(Kind::Finalize, Call::lose_answer);
    assert_eq!((ca.orders(), ca.proxy.count(Kind::Finalize)), (1, 1));
}

#[test]
fn to_the_download() {
    assert_eq!(survives(Kind::Certificate, Call::lose_answer).orders(), 1);
}

#[test]
fn late_to_a_challenge() {
    assert_eq!(survives(Kind::Challenge, never_in_time).orders(), 1);
}

#[test]
fn late_to_finalize() {
    assert_eq!(survives(Kind::Finalize, never_in_time).orders(), 1);
}

#[test]
fn late_to_the_download() {
    assert_eq!(survives(Kind::Certificate, never_in_time).orders(), 1);
}

#[test]
fn a_gateway_error_in_the_place_of_the_answer_to_finalize() {
    let ca = survives(Kind::Finalize, |call| {
        call.forward();
        Answer::new(504, "text/html", "<h1>Gateway Time-out</h1>").into()
    });
    assert_eq!(ca.orders(), 1);
}

#[test]
fn a_finalize_that_never_arrived_is_sent_again() {
    let ca = survives(Kind::Finalize, |_| Reply::Reset);
    assert_eq!((ca.orders(), ca.proxy.count(Kind::Finalize)), (1, 2));
}

#[test]
fn a_challenge_that_never_arrived_is_sent_again() {
    let ca = survives(Kind::Challenge, |_| Reply::Reset);
    assert_eq!((ca.orders(), ca.proxy.count(Kind::Challenge)), (1, 2));
}

#[test]
fn an_outage_after_finalize_leaves_the_order_for_the_next_run() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let gate = ca.proxy.hold_answers(Kind::Finalize);
    let mut renew = host.spawn(&["renew"]);
    gate.wait_for_arrival();
    ca.proxy.go_down();
    gate.open();
    renew.wait().expect_code(1);
    host.run(&["renew"]).expect_code(1);
    host.assert_state("web", "failing");

    ca.proxy.come_back();
    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.issued()), (1, 1));
}

fn never_in_time(call: &Call) -> Reply {
    call.forward();
    Reply::Hang
}

/// One `renew` gets through this fault with one account and one issuance.
fn survives(kind: Kind, fault: fn(&Call) -> Reply) -> Pebble {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "[issuer.pebble]\ntimeout = '4s'"),
    );
    ca.proxy.once(kind, fault);
    host.renew();

    host.assert_issued_by("web", &ca);
    host.assert_state("web", "ok");
    assert_eq!((ca.accounts(), ca.issued()), (1, 1));
    ca
}
