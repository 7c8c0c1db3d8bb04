//! `revoke`.

use super::web;
use crate::harness::*;

#[test]
fn sends_the_reason_and_replaces_the_certificate_with_a_new_key() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &(web() + "reuse_key = true\nservices = 'app'\n" + &host.recording_service("app")),
    );
    host.renew();

    // The codes are those of RFC 5280, section 5.3.1.
    let reasons = [
        ("keycompromise", 1),
        ("affiliationChanged", 3),
        ("SUPERSEDED", 4),
        ("cessation-of-operation", 5),
    ];
    for (reason, code) in reasons {
        let old = host.leaf("web");
        host.run(&["revoke", "web", "--reason", reason])
            .expect_success();

        let status = ca.certificate_status(&old);
        assert!(
            status["Status"] == "Revoked" && status["Reason"] == code,
            "{reason}: {status}"
        );
        let new = host.assert_issued_by("web", &ca);
        assert_ne!(new.public_key(), old.public_key());
        assert_eq!(ca.certificate_status(&new)["Status"], "Valid");
    }
    host.assert_state("web", "ok");
    assert_eq!((ca.issued(), host.reloads("app").len()), (5, 5));
}

#[test]
fn a_mistaken_reason_or_name_revokes_nothing() {
    let (ca, host) = issued();
    host.run(&["revoke", "web", "--reason", "boredom"])
        .expect_code(2)
        .expect_text("superseded");
    assert!(
        !host
            .run(&["revoke", "wbe"])
            .expect_text("wbe")
            .status
            .success()
    );

    assert_eq!(ca.proxy.count(Kind::Revoke), 0);
}

#[test]
fn is_critical_until_the_replacement_comes_and_cannot_be_rolled_back_to() {
    let (ca, host) = issued();
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(403, "unauthorized", "not today")
    });
    host.run(&["revoke", "web"])
        .expect_code(1)
        .expect_text("not today");
    assert_eq!(host.assert_state("web", "revoked")["severity"], "critical");

    ca.proxy.clear();
    host.renew();
    host.assert_state("web", "ok");
    host.run(&["rollback", "web"]).expect_code(1);
    assert_eq!(host.revision("web"), 2);
}

#[test]
fn a_refusal_leaves_the_certificate_as_it_is() {
    let (ca, host) = issued();
    ca.proxy.on(Kind::Revoke, |_| {
        Answer::problem(400, "badRevocationReason", "not for that reason")
    });
    host.run(&["revoke", "web"])
        .expect_code(1)
        .expect_text("not for that reason");

    assert_ne!(host.status_of("web")["state"], "revoked");
    assert_eq!(ca.issued(), 1);
}

#[test]
fn a_lost_answer_still_revokes_and_replaces_once() {
    let (ca, host) = issued();
    let old = host.leaf("web");
    ca.proxy.once(Kind::Revoke, Call::lose_answer);
    host.run(&["revoke", "web"]).expect_success();

    assert_eq!(ca.certificate_status(&old)["Status"], "Revoked");
    assert_eq!((host.revision("web"), ca.issued()), (2, 2));
}

#[test]
fn a_retired_certificate_is_not_replaced() {
    let (ca, host) = issued();
    host.configure(&ca, "");
    host.run(&["revoke", "web"]).expect_success();

    assert_eq!(
        ca.certificate_status(&host.leaf("web"))["Status"],
        "Revoked"
    );
    assert_eq!(ca.issued(), 1);
}

fn issued() -> (Pebble, Host) {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    (ca, host)
}
