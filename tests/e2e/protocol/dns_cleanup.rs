//! A TXT record is withdrawn whatever happens, or else listed.

use std::fs;

use serde_json::Value;

use super::bind::Bind;
use super::crashes_at;
use super::dns01::{RECORD, WILDCARD_AND_APEX, by_dns, script_section};
use crate::harness::*;

#[test]
fn after_a_failed_validation() {
    isolated(|| {
        let bind = Bind::primary("");
        // This CA looks in its own DNS server, where the records never appear.
        let (ca, host, zone) = (Pebble::start(), Host::new(), bind.records());
        host.configure(&ca, &(bind.section() + &by_dns(&WILDCARD_AND_APEX)));
        host.run(&["renew"]).expect_code(1).expect_text("TXT");

        assert!(ca.failed_validations() > 0);
        assert_eq!((bind.records(), leftovers(&host)), (zone, vec![]));
    });
}

#[test]
fn after_kill_9_and_the_order_goes_on() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host, zone) = (bind.ca(), Host::new(), bind.records());
        kill_with_records_published(&host, &ca, &bind);

        host.renew();
        host.assert_issued_by("web", &ca);
        assert_eq!(
            (ca.orders(), ca.issued(), ca.failed_validations()),
            (1, 1, 0)
        );
        assert_eq!((bind.records(), leftovers(&host)), (zone, vec![]));
    });
}

#[test]
fn after_a_crash_at_any_step() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, zone) = (bind.ca(), bind.records());
        let mut crashes_with_a_record = 0;
        for step in 1.. {
            let host = Host::new();
            host.configure(&ca, &(bind.section() + &by_dns(&WILDCARD_AND_APEX)));
            if !crashes_at(&host, step, &["renew"]) {
                break;
            }
            crashes_with_a_record += usize::from(!bind.txt(RECORD).is_empty());
            host.renew();
            assert_eq!(
                (ca.issued(), &bind.records()),
                (step as usize, &zone),
                "after a crash at step {step}"
            );
        }
        assert!(crashes_with_a_record >= 2);
    });
}

#[test]
fn after_kill_9_when_the_certificate_its_issuer_and_the_dns_section_are_gone() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host, zone) = (bind.ca(), Host::new(), bind.records());
        kill_with_records_published(&host, &ca, &bind);
        ca.proxy.go_down();

        host.configure_local(&certificate("other", &["other.test"]));
        host.renew();
        assert_eq!((bind.records(), leftovers(&host)), (zone, vec![]));
    });
}

#[test]
fn after_kill_9_when_the_certificate_has_turned_to_http() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host, zone) = (bind.ca(), Host::new(), bind.records());
        kill_with_records_published(&host, &ca, &bind);

        host.configure(&ca, &super::web());
        host.renew();
        assert_eq!(host.assert_issued_by("web", &ca).names, ["example.test"]);
        assert_eq!(bind.records(), zone);
    });
}

#[test]
fn when_the_daemon_loses_the_section_in_mid_order() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host, zone) = (bind.ca(), Host::new(), bind.records());
        host.configure(
            &ca,
            &(bind.section() + "propagation_delay = '1h'\n" + &by_dns(&WILDCARD_AND_APEX)),
        );
        let mut daemon = host.daemon();
        daemon.wait_until("both values are published", |_| bind.txt(RECORD).len() == 2);

        host.configure(&ca, "");
        daemon.signal(Signal::SIGHUP);
        daemon.wait_until("the zone is as it was", |_| bind.records() == zone);
        daemon.stop().expect_success();
        assert_eq!(ca.issued(), 0);
    });
}

#[test]
fn a_withdrawal_that_fails_is_a_leftover_which_blocks_nothing() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host, zone) = (bind.ca(), Host::new(), bind.records());
        let broken = host.write("broken", "");
        host.configure(
            &ca,
            &(script_section(&host, &bind) + &by_dns(&["*.example.test"])),
        );
        host.run(&["renew"]).expect_text("on strike");
        host.assert_issued_by("web", &ca);
        host.assert_state("web", "ok");

        let [leftover] = &leftovers(&host)[..] else {
            panic!("expected one leftover: {:?}", leftovers(&host))
        };
        let field = |key: &str| leftover[key].as_str().unwrap();
        assert!(
            field("owner").contains("web") && field("error").contains("on strike"),
            "{leftover}"
        );
        assert!(
            field("what").contains(RECORD) && !field("fix").is_empty(),
            "{leftover}"
        );
        assert!(
            leftover.to_string().contains(&bind.txt(RECORD)[0]),
            "{leftover} does not say which value"
        );
        host.run(&["files"]).expect_text(RECORD);

        host.force("web");
        assert_eq!(host.revision("web"), 2);

        fs::remove_file(broken).unwrap();
        host.renew();
        assert_eq!(
            (bind.records(), leftovers(&host), ca.issued()),
            (zone, vec![], 2)
        );
    });
}

fn kill_with_records_published(host: &Host, ca: &Pebble, bind: &Bind) {
    host.configure(ca, &(bind.section() + &by_dns(&WILDCARD_AND_APEX)));
    ca.proxy.on(Kind::Challenge, |_| Reply::Hang);
    let mut renew = host.spawn(&["renew"]);
    renew.wait_until("a challenge is answered", |_| {
        ca.proxy.count(Kind::Challenge) > 0
    });
    renew.kill();
    ca.proxy.clear();
    assert_eq!(bind.txt(RECORD).len(), 2);
}

fn leftovers(host: &Host) -> Vec<Value> {
    host.run(&["files", "--json"]).json()["leftovers"]
        .as_array()
        .unwrap()
        .clone()
}
