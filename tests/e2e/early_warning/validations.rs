//! What follows a validation that has failed at the CA.

use serde_json::json;

use super::{ca, web, web_server};
use crate::doctor::scene::doctor_with;
use crate::harness::*;
use crate::monitoring::scene::delete;

const LIFETIME: u64 = 90 * 86_400;

#[test]
fn none_is_spent_while_our_own_test_fails_and_the_first_renew_after_the_fix_succeeds() {
    isolated(|| {
        let (mut host, dns) = (Host::new(), MockDns::on_port(53));
        let (_nginx, ca) = (web_server(&host), ca(LIFETIME, Some(dns.address)));
        host.configure(&ca, &(web() + "webroot = 'www'\n"));
        host.write("www/moved", "");
        host.run(&["renew"]).expect_code(1);
        for _ in 0..3 {
            host.run(&["renew"])
                .expect_code(1)
                .expect_text("our own test fails");
        }
        assert_eq!(ca.failed_validations(), 1);

        host.set_clock(1800);
        host.run(&["renew"]).expect_code(1);
        assert_eq!(
            ca.failed_validations(),
            2,
            "the CA gets to try now and then"
        );

        delete(&host, "www/moved");
        host.renew();
    });
}

#[test]
fn doctor_points_to_the_firewall_when_only_the_ca_cannot_connect() {
    isolated(|| {
        let (host, _dns) = (Host::new(), MockDns::on_port(53));
        let (_nginx, ca) = (web_server(&host), ca(LIFETIME, None));
        ca.dns.post(
            "/add-a",
            &json!({ "host": "example.test.", "addresses": ["192.0.2.1"] }),
        );
        host.configure(&ca, &(web() + "webroot = 'www'\n"));
        host.run(&["renew"]).expect_code(1);
        doctor_with(&host, &[]).expect(
            "web",
            "last-error",
            "error",
            &["works from this host", "firewall"],
        );
    });
}
