//! Revocation belongs to the certificate and the key, whichever section or host has them.

mod fleet;
mod keys;
mod lasting;
mod reasons;

use std::time::{SystemTime, UNIX_EPOCH};

use crate::harness::*;

const WEB: &str = "[certificate.web]\nnames = ['example.test']\n";

/// `more` goes on in the section of `web`.
fn issued(more: &str) -> (Pebble, Host) {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure(&ca, &format!("{WEB}{more}"));
    host.renew();
    (ca, host)
}

fn is_revoked(ca: &Pebble, leaf: &Certificate) -> bool {
    ca.certificate_status(leaf)["Status"] == "Revoked"
}

fn refuse_orders(ca: &Pebble) {
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(403, "rejectedIdentifier", "not today")
    });
}

/// The section of a service `db`, whose window opens in five to six hours by UTC.
fn service_outside_its_window(host: &mut Host) -> String {
    host.launcher.env.push(("TZ".into(), "UTC0".into()));
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let opens = now.as_secs() / 3600 + 6;

    let section = host.recording_service("db");
    format!(
        "{section}window = '{}:00-{}:00'\n",
        opens % 24,
        (opens + 2) % 24
    )
}

#[test]
fn what_a_service_still_holds_is_revoked_too() {
    for reason in ["unspecified", "superseded"] {
        let (ca, mut host) = (Pebble::start(), Host::new());
        let service = service_outside_its_window(&mut host);
        host.configure(&ca, &format!("{WEB}services = 'db'\n{service}"));
        host.renew();
        let served = host.leaf("web");
        host.force("web");
        let on_disk = host.leaf("web");
        assert_eq!(host.reloads("db").len(), 1);

        host.run(&["revoke", "web", "--reason", reason])
            .expect_success()
            .expect_text("revoked revision 1")
            .expect_text("revoked revision 2");

        assert!(is_revoked(&ca, &served) && is_revoked(&ca, &on_disk));
        assert_eq!((ca.issued(), host.reloads("db").len()), (3, 2), "{reason}");
        host.assert_state("web", "ok");
    }
}

#[test]
fn a_kept_revision_is_revoked_by_its_number() {
    let (ca, host) = issued("");
    let first = host.leaf("web");
    host.force("web");

    host.run(&["revoke", "web", "--revision", "7"])
        .expect_code(1)
        .expect_text("revision 7 is not kept");
    for _ in 0..2 {
        host.run(&["revoke", "web", "--revision", "1"])
            .expect_success();
    }

    assert!(is_revoked(&ca, &first) && !is_revoked(&ca, &host.leaf("web")));
    assert_eq!(ca.issued(), 2);
    host.run(&["history", "web"])
        .expect_text("revoked revision 1");
    host.run(&["rollback", "web"]).expect_code(1);
}

#[test]
fn after_a_rollback_the_replacement_takes_one_request() {
    let (ca, host) = issued("");
    host.force("web");
    host.run(&["rollback", "web"]).expect_success();

    host.run(&["revoke", "web"]).expect_success();

    assert_eq!((ca.proxy.count(Kind::NewOrder), ca.issued()), (3, 3));
}

#[test]
fn a_renamed_certificate_is_not_revoked_behind_its_back() {
    let (ca, host) = issued("");
    let leaf = host.leaf("web");
    host.configure(&ca, &certificate("new", &["example.test"]));
    host.renew();

    host.run(&["remove", "web", "--revoke"])
        .expect_code(1)
        .expect_text("new uses the same certificate");
    assert!(!is_revoked(&ca, &leaf));

    host.run(&["revoke", "web"]).expect_success();
    assert!(is_revoked(&ca, &leaf));
    assert!(!is_revoked(&ca, &host.leaf("new")));
    host.assert_state("new", "ok");
    assert_eq!(ca.issued(), 2);
}
