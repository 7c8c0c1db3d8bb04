//! A list of issuers: the next is tried when one is down or refuses.

use super::{beside, web};
use crate::harness::*;

#[test]
fn is_left_alone_while_the_first_works() {
    let (first, second, host) = two_cas();
    host.renew();

    host.assert_issued_by("web", &first);
    assert_eq!(second.proxy.count(Kind::Any), 0);
}

#[test]
fn steps_in_at_once_without_a_certificate_and_the_first_is_tried_at_the_next_renewal() {
    let (first, second, host) = two_cas();
    first.proxy.go_down();
    host.renew();
    host.assert_issued_by("web", &second);
    assert_eq!(host.assert_state("web", "ok")["issuer"], "second");

    first.proxy.come_back();
    host.renew();
    assert_eq!(
        first.orders(),
        0,
        "the fallback's certificate is as declared"
    );

    host.force("web").expect_success();
    host.assert_issued_by("web", &first);
    assert_eq!(
        (host.revision("web"), first.issued(), second.issued()),
        (2, 1, 1)
    );
    assert!(
        first
            .proxy
            .requests(Kind::NewOrder)
            .iter()
            .all(|order| order.payload()["replaces"].is_null())
    );
}

#[test]
fn steps_in_when_the_first_rate_limits_the_daemon() {
    let (first, second, host) = two_cas();
    first.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(429, "rateLimited", "too many").with_header("Retry-After", 86400)
    });
    let _daemon = host.daemon();

    host.wait_for_revision("web", 1);
    host.assert_issued_by("web", &second);
    assert_eq!((first.proxy.count(Kind::NewOrder), second.issued()), (1, 1));
}

#[test]
fn waits_for_half_of_the_remaining_time_while_the_certificate_is_valid() {
    let (first, second, mut host) = two_cas();
    host.renew();
    first.proxy.go_down();

    // The first failure is on day 64 of 90, so the fallback is due on day 77.
    for day in [64, 72] {
        host.set_clock(day * 86400);
        host.run(&["renew"]).expect_code(1);
        assert_eq!(
            (host.revision("web"), second.orders()),
            (1, 0),
            "on day {day}"
        );
    }
    host.set_clock(78 * 86400);
    host.renew();
    host.assert_issued_by("web", &second);
    assert_eq!((host.revision("web"), second.issued()), (2, 1));
}

#[test]
fn an_order_left_at_the_first_is_closed_and_never_installed() {
    let (first, second, host) = two_cas();
    first.proxy.on(Kind::Certificate, |_| {
        Answer::problem(500, "serverInternal", "the store is down")
    });
    host.renew();
    let leaf = host.assert_issued_by("web", &second);
    assert_eq!(first.issued(), 1);

    first.proxy.clear();
    let downloads = first.proxy.count(Kind::Certificate);
    host.renew();
    assert_eq!((host.revision("web"), host.leaf("web")), (1, leaf));
    assert_eq!(first.proxy.count(Kind::Certificate), downloads);
}

#[test]
fn renewal_information_and_revocation_go_to_the_ca_that_issued() {
    let (first, second, host) = two_cas();
    second.invite_ari_polls();
    first.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(500, "serverInternal", "out of order")
    });
    let mut daemon = host.daemon();
    host.wait_for_revision("web", 1);
    let leaf = host.assert_issued_by("web", &second);
    let asked = |ca: &Pebble| {
        ca.proxy
            .requests(Kind::RenewalInfo)
            .iter()
            .any(|asked| asked.path.contains(&leaf.ari_id()))
    };
    daemon.wait_until("the issuing CA is asked for its window", |_| asked(&second));

    first.proxy.clear();
    host.run(&["revoke", "web"]).expect_success();
    assert_eq!(second.certificate_status(&leaf)["Status"], "Revoked");
    assert_eq!((first.proxy.count(Kind::Revoke), asked(&first)), (0, false));
}

#[test]
fn renew_ends_when_all_are_down_and_recovers() {
    let (first, second, host) = two_cas();
    first.proxy.go_down();
    second.proxy.go_down();
    host.run(&["renew"]).expect_code(1);
    host.assert_state("web", "failing");

    first.proxy.come_back();
    host.renew();
    host.assert_issued_by("web", &first);
}

/// The second CA's certificates live long enough not to be due on a clock that was moved.
fn two_cas() -> (Pebble, Pebble, Host) {
    let first = Pebble::start();
    let host = Host::new();
    let second = beside(
        &first,
        PebbleOptions {
            lifetime: 365 * DAY,
            ..Default::default()
        },
    );
    host.configure(
        &first,
        &(web() + "issuer = ['pebble', 'second']\n" + &second.issuer_section("second")),
    );
    (first, second, host)
}
