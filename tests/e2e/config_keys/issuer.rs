//! The keys of `[issuer.*]`.

use super::{WEB, acme_host, lifetime, local_host};
use crate::harness::*;

#[test]
fn an_issuer_that_is_no_default_serves_only_those_that_name_it() {
    let host = local_host(&format!(
        "{WEB}
        [certificate.peer]
        names = 'peer.test'
        issuer = 'second'
        [issuer.second]
        kind = 'local'
        default = false"
    ));

    host.renew();

    assert_eq!(host.assert_state("web", "ok")["issuer"], "local");
    assert_eq!(host.assert_state("peer", "ok")["issuer"], "second");
}

#[test]
fn a_dry_run_is_bound_to_the_staging_account() {
    const HMAC_KEY: &str = "YSBzZWNyZXQgdGhhdCB0aGUgQ0EgaGFuZGVkIG91dCB0byB1cw";
    let production = Pebble::start();
    let staging = Pebble::with(PebbleOptions {
        eab: Some(("staging-17", HMAC_KEY)),
        http_port: Some(production.http_port),
        ..Default::default()
    });
    let config = format!(
        "{WEB}
        [issuer.pebble]
        ca_file = 'both.pem'
        staging_directory = '{}'
        staging_eab = {{ key_id = 'staging-17', hmac_key_file = 'hmac' }}",
        staging.directory()
    );
    let host = acme_host(&production, &config);
    host.write("hmac", HMAC_KEY);
    host.write(
        "both.pem",
        host.read(production.ca_file()) + &host.read(staging.ca_file()),
    );

    host.run(&["renew", "--dry-run"]).expect_success();

    assert_eq!(staging.accounts(), 1);
}

#[test]
fn an_order_asks_for_the_certificates_profile_or_else_the_issuers() {
    let ca = Pebble::with(PebbleOptions {
        profiles: vec![("short", 6 * DAY), ("medium", 45 * DAY)],
        ..Default::default()
    });

    for (own, expected) in [("", "short"), ("profile = 'medium'", "medium")] {
        acme_host(
            &ca,
            &format!("{WEB}{own}\n[issuer.pebble]\nprofile = 'short'"),
        )
        .renew();

        let order = ca.proxy.requests(Kind::NewOrder).pop().unwrap();
        assert_eq!(order.payload()["profile"], expected);
    }
}

#[test]
fn with_a_concurrency_of_one_each_order_ends_before_the_next_begins() {
    let ca = Pebble::start();
    let mut config = String::from("issuer.pebble.concurrency = 1\n");
    for name in ["a", "b", "c", "d"] {
        config += &certificate(name, &[&format!("{name}.test")]);
    }

    acme_host(&ca, &config).renew();

    let mut steps = Vec::new();
    for request in ca.proxy.requests(Kind::Any) {
        if Kind::NewOrder.matches(&request) {
            steps.push("begin");
        } else if Kind::Certificate.matches(&request) {
            steps.push("end");
        }
    }
    assert_eq!(steps, ["begin", "end"].repeat(4));
}

#[test]
fn a_request_is_given_up_at_the_issuers_timeout() {
    let ca = Pebble::start();
    ca.proxy.on(Kind::Any, |_| Reply::Hang);
    let host = acme_host(&ca, &format!("{WEB}[issuer.pebble]\ntimeout = '1s'"));

    host.run(&["renew"]).expect_code(1).expect_text("within 1s");
}

#[test]
fn a_local_issuer_gives_the_declared_lifetimes() {
    let host = local_host(&format!(
        "{WEB}
        output = {{ path = 'root.pem', format = 'ca' }}
        [issuer.local]
        validity = '3d'
        root_validity = '20d'"
    ));

    host.renew();

    // A certificate starts a little early, for clients whose clock is behind.
    let whole_days = |certificate| (lifetime(&certificate) + HOUR).as_secs() / DAY.as_secs();
    assert_eq!(whole_days(host.leaf("web")), 3);
    assert_eq!(whole_days(Certificate::read(host.path("root.pem"))), 20);
}
