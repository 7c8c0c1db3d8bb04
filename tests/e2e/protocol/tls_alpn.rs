//! TLS-ALPN-01 (RFC 8737).

use std::net::TcpListener;

use super::{watch_challenges, web};
use crate::harness::*;

const BY_TLS: &str = "challenge = 'tls-alpn-01'\n";

#[test]
fn proves_names_and_addresses_and_holds_its_port_only_meanwhile() {
    let (ca, host) = (Pebble::start(), Host::new());
    let names = ["127.0.0.1", "example.test", "www.example.test"];
    host.configure(&ca, &(certificate("web", &names) + BY_TLS));
    let answered = watch_challenges(&ca);
    let gate = ca.proxy.hold(Kind::Challenge);
    let mut daemon = host.daemon();
    gate.wait_for_arrival();
    assert!(is_listening(ca.tls_port) && !is_listening(ca.http_port));
    assert!(
        served(ca.tls_port, "example.test").is_err(),
        "a client without acme-tls/1 got the certificate"
    );
    gate.open();

    host.wait_for_revision("web", 1);
    assert_eq!(host.assert_issued_by("web", &ca).names, names);
    assert_eq!(answered(), ["tls-alpn-01"; 3]);
    daemon.wait_until("the port is free again", |_| !is_listening(ca.tls_port));
}

#[test]
fn certificates_that_share_a_name_all_validate() {
    let (ca, host) = (Pebble::start(), Host::new());
    let names = ["a", "b", "c"];
    let sections =
        names.map(|name| certificate(name, &["shared.test", &format!("{name}.test")]) + BY_TLS);
    host.configure(&ca, &sections.concat());
    host.renew();

    for name in names {
        host.assert_issued_by(name, &ca);
    }
    assert_eq!((ca.orders(), ca.failed_validations()), (3, 0));
}

#[test]
fn a_taken_port_costs_no_order() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &(web() + BY_TLS));
    let _holder = TcpListener::bind(loopback(ca.tls_port)).unwrap();

    host.run(&["renew"])
        .expect_code(1)
        .expect_text(&loopback(ca.tls_port).to_string());
    assert_eq!(ca.orders(), 0);
}

#[test]
fn the_answer_is_served_again_after_kill_9() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &(web() + BY_TLS));
    ca.proxy.on(Kind::Challenge, |_| Reply::Hang);
    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("the challenge is answered", |_| {
        ca.proxy.count(Kind::Challenge) > 0
    });
    renew.kill();
    ca.proxy.clear();

    host.renew();
    host.assert_issued_by("web", &ca);
    assert_eq!((ca.orders(), ca.failed_validations()), (1, 0));
}
