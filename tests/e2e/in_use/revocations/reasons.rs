//! A reason changes when the CA is told, and never whether.

use super::{WEB, is_revoked, issued, refuse_orders};
use crate::harness::*;

#[test]
fn a_name_that_has_ceased_needs_no_replacement() {
    let (ca, host) = issued("");
    refuse_orders(&ca);

    host.run(&["revoke", "web", "--reason", "cessation-of-operation"])
        .expect_code(1)
        .expect_text("revoked revision 1");

    assert_eq!(ca.certificate_status(&host.leaf("web"))["Reason"], 5);
    host.assert_state("web", "revoked");
}

#[test]
fn a_reason_that_the_ca_refuses_is_left_out() {
    let (ca, host) = issued("");
    let old = host.leaf("web");
    ca.proxy.on(Kind::Revoke, |call| {
        if call.request.payload()["reason"] == 3 {
            return Answer::problem(400, "badRevocationReason", "unsupported reason code");
        }
        call.forward()
    });

    host.run(&["revoke", "web", "--reason", "affiliation-changed"])
        .expect_success();

    assert!(is_revoked(&ca, &old) && !is_revoked(&ca, &host.leaf("web")));
    assert_eq!(ca.issued(), 2);
}

#[test]
fn the_advice_after_a_failure_revokes_the_old_one() {
    let (ca, host) = issued("");
    let old = host.leaf("web");
    ca.proxy.on(Kind::Revoke, |_| {
        Answer::problem(403, "rejectedIdentifier", "not today")
    });
    let advice = "revoke web --revision 1 --reason superseded";
    host.run(&["revoke", "web", "--reason", "superseded"])
        .expect_code(1)
        .expect_text(&format!("`certkeeper {advice}`"));

    ca.proxy.clear();
    host.run(&advice.split(' ').collect::<Vec<_>>())
        .expect_success();

    assert!(is_revoked(&ca, &old) && !is_revoked(&ca, &host.leaf("web")));
    assert_eq!(ca.issued(), 2);
}

#[test]
fn what_the_ca_has_revoked_already_is_replaced() {
    let (ca, host) = issued("");
    ca.proxy.on(Kind::Revoke, |_| {
        Answer::problem(400, "alreadyRevoked", "it is revoked")
    });

    host.run(&["revoke", "web"]).expect_success();

    assert_eq!(host.revision("web"), 2);
    host.run(&["rollback", "web"]).expect_code(1);
}

#[test]
fn a_local_issuer_is_not_said_to_have_revoked() {
    let host = Host::new();
    host.configure_local(WEB);
    host.renew();

    for reason in ["superseded", "key-compromise"] {
        let output = host
            .run(&["revoke", "web", "--reason", reason])
            .expect_success()
            .expect_text("peers accept it until it expires");
        assert!(!output.stdout.contains("revoked"), "{}", output.stdout);
    }
    assert_eq!(host.revision("web"), 3);
    host.run(&["rollback", "web"]).expect_code(1);
}
