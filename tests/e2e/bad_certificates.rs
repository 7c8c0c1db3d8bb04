//! A good certificate is never replaced by a bad one.

use std::time::SystemTime;

use crate::harness::*;

#[test]
fn for_another_key() {
    is_refused(|_| {
        let forger = TestCa::generate();
        let other_key = Certificate::from_pem(&forger.issue(&["example.test"]).0).public_key();
        forger.chain_for(&other_key, &NAMES, SystemTime::now(), 90 * DAY)
    });
}

#[test]
fn for_other_names() {
    is_refused(|real| {
        TestCa::generate().chain_for(
            &real.public_key(),
            &["other.test"],
            real.not_before,
            90 * DAY,
        )
    });
}

#[test]
fn that_lacks_one_name() {
    is_refused(|real| {
        TestCa::generate().chain_for(&real.public_key(), &NAMES[..1], real.not_before, 90 * DAY)
    });
}

#[test]
fn that_has_expired() {
    is_refused(|real| {
        TestCa::generate().chain_for(
            &real.public_key(),
            &NAMES,
            real.not_before - 90 * DAY,
            30 * DAY,
        )
    });
}

#[test]
fn whose_chain_does_not_parse() {
    is_refused(|real| {
        real.pem.clone() + &pem::encode(&pem::Pem::new("CERTIFICATE", "not a certificate"))
    });
}

#[test]
fn that_is_empty() {
    is_refused(|_| String::new());
}

const NAMES: [&str; 2] = ["example.test", "www.example.test"];

/// `forge` gets the certificate that the CA issued, and returns what is downloaded in its place.
fn is_refused(forge: fn(&Certificate) -> String) {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &(certificate("web", &NAMES) + "services = 'app'\n" + &host.recording_service("app")),
    );
    host.renew();
    let good = host.leaf("web");
    ca.proxy.on(Kind::Certificate, move |call| {
        let answer = call.forward();
        let forged = forge(&Certificate::from_pem(&answer.text()));
        answer.with_body(forged)
    });

    host.force("web").expect_code(1);
    assert_eq!(host.assert_issued_by("web", &ca), good);
    assert_eq!(host.assert_state("web", "failing")["revision"], 1);
    assert_eq!((host.reloads("app").len(), ca.issued()), (1, 2));

    ca.proxy.clear();
    host.renew();
    assert_ne!(host.assert_issued_by("web", &ca), good);
    assert_eq!(host.reloads("app").len(), 2);
}
