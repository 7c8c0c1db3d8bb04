//! A certificate that is already due when it arrives must not be ordered again and again.

use std::time::SystemTime;

use serde_json::json;

use crate::harness::*;

#[test]
fn renew_before_longer_than_the_lifetime() {
    let ca = Pebble::start();
    assert_eq!(orders_placed(&Host::new(), &ca, "renew_before = '200d'"), 1);
}

#[test]
fn a_window_that_is_always_in_the_past() {
    let ca = Pebble::start();
    let now = SystemTime::now();
    let past = json!({
        "suggestedWindow": { "start": rfc3339(now - 2 * HOUR), "end": rfc3339(now - HOUR) }
    });
    ca.proxy.on(Kind::RenewalInfo, move |call| {
        call.forward().with_body(past.to_string())
    });
    ca.invite_ari_polls();

    let orders = orders_placed(&Host::new(), &ca, "");
    assert!((2..=3).contains(&orders), "{orders} orders");
}

#[test]
fn a_clock_that_is_far_ahead() {
    let ca = Pebble::start();
    let mut host = Host::new();
    host.set_clock(70 * 86_400);

    let orders = orders_placed(&host, &ca, "");
    assert!(orders <= 3, "{orders} orders");
    host.assert_issued_by("web", &ca);
}

#[test]
fn a_clock_that_is_past_the_certificates_end() {
    let ca = Pebble::start();
    let mut host = Host::new();
    host.set_clock(200 * 86_400);

    let orders = orders_placed(&host, &ca, "");
    assert!(orders <= 3, "{orders} orders");
    assert_eq!(host.status()["healthy"], false);
}

#[test]
fn a_clock_that_is_behind() {
    let ca = Pebble::start();
    let mut host = Host::new();
    host.set_clock(-3 * 3600);

    assert_eq!(orders_placed(&host, &ca, ""), 1);
    host.assert_issued_by("web", &ca);
}

/// Counts the orders for a certificate with these settings, under a daemon and then five `renew`s.
/// The daemon runs until it has twice renewed another, short-lived certificate: time enough for a
/// loop to show.
fn orders_placed(host: &Host, ca: &Pebble, settings: &str) -> usize {
    let config = format!(
        "{}issuer = 'pebble'\n{settings}\n{}issuer = 'local'\n\
         [issuer.local]\nkind = 'local'\nvalidity = '10s'",
        certificate("web", &["example.test"]),
        certificate("metronome", &["metronome.test"]),
    );
    host.configure(ca, &config);
    let mut daemon = host.daemon();
    daemon.wait_until("time has passed", |_| {
        host.revision("metronome") >= 3 && ca.orders() > 0
    });
    daemon.stop().expect_success();
    for _ in 0..5 {
        host.run(&["renew", "web"]);
    }
    ca.orders()
}
