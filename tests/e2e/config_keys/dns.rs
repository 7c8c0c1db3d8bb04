//! The keys of `[dns.*]`.

use std::time::{Duration, Instant};

use super::{WEB, acme_host};
use crate::harness::*;
use crate::protocol::bind::{Bind, TSIG_SECRET};

const RECORD: &str = "_acme-challenge.example.test";

/// The settings of an RFC 2136 section that `Bind::primary` accepts.
const RFC2136: &str = "\
    provider = 'rfc2136'
    server = '127.0.0.1'
    zone = 'example.test'
    tsig = { name = 'acme', algorithm = 'hmac-sha256', secret_file = 'right' }\n";

fn host_with_dns(ca: &Pebble, settings: &str) -> Host {
    let host = acme_host(
        ca,
        &format!("{WEB}dns = 'office'\n[dns.office]\n{settings}"),
    );
    host.write("right", TSIG_SECRET);
    host.write("wrong", "bm90IHRoZSBrZXkgdGhhdCBzaWducyB0aGUgdXBkYXRlcy4=");
    host
}

#[test]
fn an_update_fails_if_any_one_of_its_settings_is_wrong() {
    isolated(|| {
        let bind = Bind::primary("");
        let ca = bind.ca();

        for (right, wrong, cause) in [
            ("'127.0.0.1'", "'127.0.0.1:54'", "127.0.0.1:54"),
            ("'example.test'", "'acme.test'", "acme.test"),
            ("'acme'", "'another'", "BADKEY"),
            ("'hmac-sha256'", "'hmac-sha512'", "BADKEY"),
            ("'right'", "'wrong'", "BADSIG"),
        ] {
            let host = host_with_dns(&ca, &RFC2136.replace(right, wrong));
            host.run(&["renew"]).expect_code(1).expect_text(cause);
        }

        host_with_dns(&ca, RFC2136).renew();
    });
}

#[test]
fn the_record_has_the_declared_ttl() {
    isolated(|| {
        let bind = Bind::primary("");
        let ca = bind.ca();
        let host = host_with_dns(&ca, &format!("{RFC2136}ttl = 7"));

        let gate = ca.proxy.hold(Kind::Challenge);
        let _renew = host.spawn(&["renew"]);
        gate.wait_for_arrival();

        let records = bind.records();
        let record = records.iter().find(|record| record.starts_with(RECORD));
        assert_eq!(record.unwrap().split_whitespace().nth(1), Some("7"));
    });
}

#[test]
fn without_follow_cname_the_provider_gets_the_name_of_the_alias() {
    isolated(|| {
        let bind = Bind::primary("_acme-challenge CNAME elsewhere.acme.test.");
        let ca = bind.ca();

        for (follows, published) in [(true, "elsewhere.acme.test"), (false, RECORD)] {
            let settings = format!(
                "provider = 'command'
                command = ['./hook']
                propagation_timeout = '0s'
                follow_cname = {follows}"
            );
            let host = host_with_dns(&ca, &settings);
            host.script("hook", "echo $2 >> names");

            host.run(&["renew"]);

            assert_eq!(host.lines("names")[0], format!("{published}."));
        }
    });
}

#[test]
fn the_ca_is_not_told_before_the_propagation_delay_is_over() {
    isolated(|| {
        let bind = Bind::primary("");
        let ca = bind.ca();
        let host = host_with_dns(&ca, &format!("{RFC2136}propagation_delay = '5s'"));

        let gate = ca.proxy.hold(Kind::Challenge);
        let started = Instant::now();
        let _renew = host.spawn(&["renew"]);
        gate.wait_for_arrival();

        // A busy machine can only make it later.
        assert!(started.elapsed() >= Duration::from_secs(5));
    });
}

#[test]
fn a_call_to_the_provider_is_cut_off_at_its_timeout() {
    let ca = Pebble::start();
    let host = host_with_dns(
        &ca,
        "provider = 'command'
        command = ['./hook']
        follow_cname = false
        propagation_timeout = '0s'
        timeout = '1s'",
    );
    // It would succeed within the default.
    host.script("hook", "[ $1 = cleanup ] || sleep 45");

    host.run(&["renew"]).expect_code(1).expect_text("timed out");
}
