//! A barred key is never certified or installed again, by any section.

use super::{WEB, is_revoked, issued};
use crate::harness::*;

fn make_key(host: &Host) {
    let words = "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out own.key";
    let mut openssl = command("openssl");
    Process::run(openssl.args(words.split(' ')).current_dir(host.path(""))).expect_success();
}

#[test]
fn a_key_file_has_to_be_replaced_for_every_section_that_names_it() {
    for has_daemon in [false, true] {
        let (ca, host) = (Pebble::start(), Host::new());
        make_key(&host);
        let api = certificate("api", &["api.test"]);
        host.configure(
            &ca,
            &format!("{WEB}key_file = 'own.key'\n{api}key_file = 'own.key'\n"),
        );
        host.renew();
        let _daemon = has_daemon.then(|| host.daemon());

        host.run(&["revoke", "web"])
            .expect_code(1)
            .expect_text("replace that file")
            .expect_text("certkeeper revoke api --revision 1");
        host.assert_state("web", "revoked");
        host.assert_state("api", "revoked");
        assert_eq!(ca.issued(), 2);

        make_key(&host);
        host.renew();
        for name in ["web", "api"] {
            assert!(host.leaf(name).matches_key(&host.read("own.key")));
            host.assert_state(name, "ok");
        }
    }
}

#[test]
fn every_certificate_of_a_reused_key_is_revoked() {
    let (ca, host) = issued("reuse_key = true\n");
    let first = host.leaf("web");
    host.force("web");

    host.run(&["revoke", "web"]).expect_success();

    assert!(is_revoked(&ca, &first));
    assert_ne!(host.leaf("web").public_key(), first.public_key());
}

#[test]
fn the_next_key_goes_with_the_one_that_it_lay_beside() {
    for reason in ["unspecified", "key-compromise"] {
        let (_ca, host) = issued("next_key = true\n");
        host.run(&["tlsa", "web"]).expect_success();
        let beside = host.read("state/certs/web/next-key.pem");

        host.run(&["revoke", "web", "--reason", reason])
            .expect_success();

        assert_eq!(host.revision("web"), 2);
        assert!(!host.leaf("web").matches_key(&beside), "{reason}");
    }
}

#[test]
fn a_compromised_key_is_given_up_even_if_the_ca_does_not_hear_of_it() {
    let (ca, host) = issued("reuse_key = true\n");
    let old = host.leaf("web");
    ca.proxy.on(Kind::Revoke, |_| {
        Answer::problem(403, "rejectedIdentifier", "not today")
    });

    host.run(&["revoke", "web", "--reason", "key-compromise"])
        .expect_code(1)
        .expect_text("revoke web --revision 1 --reason key-compromise");

    assert_ne!(host.leaf("web").public_key(), old.public_key());
}

#[test]
fn a_barred_key_does_not_come_back_as_given_files() {
    let (ca, host) = issued("");
    host.write("own.pem", host.read("state/certs/web/fullchain.pem"));
    host.write("own.key", host.read("state/certs/web/privkey.pem"));
    host.run(&["revoke", "web"]).expect_success();

    let given = "[issuer.bought]\nkind = 'files'\n\
                 [certificate.shop]\nissuer = 'bought'\ncert_file = 'own.pem'\nkey_file = 'own.key'\n";
    host.configure(&ca, given);

    host.run(&["renew"])
        .expect_code(1)
        .expect_text("replace that file");
    assert_eq!(host.revision("shop"), 0);
}

#[test]
fn a_key_that_the_ca_refuses_as_compromised_is_barred() {
    for (detail, is_barred) in [("public key is forbidden", true), ("no", false)] {
        let (ca, host) = issued("reuse_key = true\n");
        ca.proxy.once(Kind::Finalize, move |_| {
            Answer::problem(400, "badCSR", detail)
        });
        host.force("web");

        let rollback = host.run(&["rollback", "web"]);
        assert_eq!(rollback.status.success(), !is_barred, "{detail}");
    }
}
