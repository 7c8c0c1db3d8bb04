//! What an ACME CA sends.

use std::sync::Arc;

use super::scene::*;
use crate::delivery::scene::{DAYS, assert_error};
use crate::harness::*;

#[test]
fn extra_certificates_in_any_order_and_an_expired_cross_signature_are_left_out() {
    let pebble = Pebble::start();
    let host = Host::with_web(&pebble);
    let ca = PrivateCa::new();
    let sub = ca.sub_for(900);
    let before = ca.sub_for(-1) + &TestCa::generate().root_pem();
    let after = ca.root.by(&Party::ca("Old Root"), -1) + &sub;
    send(&pebble, move |real| {
        format!("{before}{}{after}", ca.sub.reissue(real))
    });

    host.renew();
    host.renew();

    assert_eq!(host.read(host.file("web", "chain.pem")), sub);
    assert_eq!(pebble.orders(), 1);
}

#[test]
fn a_leaf_alone_is_taken_as_signed_by_a_private_root() {
    let pebble = Pebble::start();
    let host = Host::with_web(&pebble);
    let root = Party::ca("Private Root");
    send(&pebble, move |real| root.reissue(real));

    host.renew();
    host.renew();

    host.assert_state("web", "ok");
    assert_eq!(pebble.orders(), 1);
}

#[test]
fn a_leaf_alone_keeps_the_intermediate_in_use_that_has_issued_it() {
    let pebble = Pebble::start();
    let host = Host::with_web(&pebble);
    host.renew();
    send(&pebble, |real| real.pem.clone());

    host.force("web").expect_success();

    assert_eq!(host.revision("web"), 2);
    Certificate::assert_chain(&host.file("web", "fullchain.pem"), &pebble.root());
}

#[test]
fn a_clock_that_is_behind_the_cas_delays_no_first_certificate() {
    let pebble = Pebble::start();
    for seconds in [-120, -DAYS] {
        let mut host = Host::with_web(&pebble);
        host.set_clock(seconds);
        let ca = PrivateCa::new();
        send(&pebble, move |real| ca.sub.reissue(real) + &ca.sub_for(900));

        host.renew();
    }
    assert_eq!(pebble.orders(), 2);
}

#[test]
fn an_expired_intermediate_is_not_installed_and_costs_no_second_order() {
    let pebble = Pebble::start();
    let host = Host::with_web(&pebble);
    let ca = PrivateCa::new();
    send(&pebble, move |real| ca.sub.reissue(real) + &ca.sub_for(-1));

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("Private Sub expired");
    pebble.proxy.clear();
    host.renew();

    host.assert_issued_by("web", &pebble);
    assert_eq!(pebble.orders(), 1);
}

#[test]
fn an_intermediate_that_ends_first_brings_the_renewal_forward_without_a_loop() {
    let pebble = Pebble::start();
    let mut host = Host::with_web(&pebble);
    let ca = Arc::new(PrivateCa::new());
    let send_with = |sub: String| {
        let ca = ca.clone();
        send(&pebble, move |real| ca.sub.reissue(real) + &sub);
    };
    send_with(ca.sub_for(40));

    // The day, the orders so far, and the state.
    for (day, orders, state) in [
        (0, 1, "ok"),
        (21, 2, "ok"),
        (21, 2, "ok"),
        (32, 3, "at-risk"),
        (39, 3, "at-risk"),
    ] {
        host.set_clock(day * DAYS);
        host.run(&["renew"]);
        host.assert_state("web", state);
        assert_eq!(pebble.orders(), orders, "day {day}");
    }

    host.set_clock(41 * DAYS);
    assert_error(&host.assert_state("web", "expired"), &["Private Sub"]);
    send_with(ca.sub_for(900));
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 4);
}
