//! Names that come and go. The host and the CA ask the same DNS server.

use serde_json::json;

use crate::harness::*;

const ALERT: &str = "[alert]\ncommand = 'echo sent >> alerts'\n";

fn scene(test: impl FnOnce(&mut Host, &Pebble, &MockDns)) {
    isolated(|| {
        let mut host = Host::new();
        let dns = MockDns::on_port(53);
        let options = PebbleOptions {
            dns_server: Some(dns.address),
            authorization_reuse_percent: 0,
            ..Default::default()
        };
        let ca = Pebble::with(options);
        ca.proxy.on(Kind::RenewalInfo, |_| {
            Answer::problem(404, "malformed", "none")
        });
        host.configure(
            &ca,
            &format!(
                "{}optional = true\n{ALERT}",
                certificate("web", &["a.test", "b.test", "c.test"])
            ),
        );
        test(&mut host, &ca, &dns);
    });
}

#[test]
fn a_name_is_dropped_late_with_one_alert_and_taken_back_by_itself() {
    scene(|host, ca, dns| {
        host.renew();
        dns.servfail("b.test");
        host.set_clock(65 * 86_400);
        host.renew();
        assert_eq!(
            (
                host.assert_state("web", "ok")["notes"][0]
                    .as_str()
                    .unwrap()
                    .contains("b.test will be dropped"),
                ca.orders()
            ),
            (true, 1)
        );

        host.run(&["renew", "--force", "web"]).expect_code(1);
        host.run(&["renew", "--cancel", "web"]).expect_success();
        host.renew();
        host.assert_state("web", "ok");
        let orders = ca.orders();
        let alerts = host.lines("alerts").len();

        // Pebble's clock stays, so the new certificate is as old as the first.
        host.set_clock(77 * 86_400);
        (0..3).for_each(|_| _ = host.renew());
        assert_eq!(
            host.assert_state("web", "partial")["missing_names"],
            json!(["b.test"])
        );
        assert_eq!(
            (
                host.leaf("web").names.len(),
                ca.orders(),
                host.lines("alerts").len()
            ),
            (2, orders + 1, alerts + 1)
        );

        host.set_clock(0);
        let _daemon = host.daemon();
        dns.repair("b.test");
        host.renew();
        host.wait_for_state("web", "ok");
        assert_eq!((host.leaf("web").names.len(), ca.orders()), (3, orders + 2));
    });
}

#[test]
fn a_customer_whose_dns_has_not_arrived_waits_at_no_cost() {
    scene(|host, ca, dns| {
        ["a.test", "b.test", "c.test"]
            .iter()
            .for_each(|name| dns.servfail(name));
        let _daemon = host.daemon();
        host.wait_for_state("web", "waiting");
        host.run(&["status"]).expect_success();
        assert_eq!(ca.orders(), 0);
        dns.repair("c.test");
        assert_eq!(
            host.wait_for_state("web", "partial")["missing_names"],
            json!(["a.test", "b.test"])
        );
        assert_eq!(
            (
                ca.orders(),
                ca.failed_validations(),
                host.lines("alerts").len()
            ),
            (1, 0, 0)
        );
    });
}

#[test]
fn the_cas_word_leaves_a_name_out_and_an_outage_does_not() {
    let ca = Pebble::start();
    let host = Host::new();
    let config = format!(
        "preflight = false\n{}optional = 'b.test'\n",
        certificate("web", &["a.test", "b.test"])
    );
    host.configure(&ca, &format!("{config}http_command = 'true'\n"));
    host.run(&["renew"]).expect_code(1);
    assert_eq!(ca.orders(), 1);
    host.configure(&ca, &config);
    ca.dns.servfail("b.test");
    (0..2).for_each(|_| _ = host.renew());
    assert_eq!(
        (host.leaf("web").names, ca.orders()),
        (vec!["a.test".to_owned()], 3)
    );
}
