//! The keys that concern the whole host.

use super::{WEB, acme_host, local_host};
use crate::fleet::etcd::{Etcd, Release, etcdctl};
use crate::harness::*;

#[test]
fn the_state_the_ca_and_the_listeners_are_where_the_config_says() {
    let ca = Pebble::start();
    let host = Host::new();
    let config = format!(
        "state_dir = 'elsewhere'
        preflight = false
        http01.listen = '{http}'
        tlsalpn01.listen = '{tls}'
        [issuer.own]
        directory = '{directory}'
        ca_file = {ca_file:?}
        accept_terms = true
        [certificate.http]
        names = 'http.test'
        [certificate.tls]
        names = 'tls.test'
        challenge = 'tls-alpn-01'",
        http = loopback(ca.http_port),
        tls = loopback(ca.tls_port),
        directory = ca.directory(),
        ca_file = ca.ca_file(),
    );
    host.write("config.toml", config);

    host.renew();

    for name in ["http", "tls"] {
        let chain = host.path(format!("elsewhere/certs/{name}/fullchain.pem"));
        Certificate::assert_chain(&chain, &ca.root());
        assert_eq!(Certificate::read(chain).names, [format!("{name}.test")]);
    }
}

#[test]
fn without_preflight_nothing_is_checked_between_renewals() {
    isolated(|| {
        let _resolver = MockDns::on_port(53);
        let ca = Pebble::start();
        let service = "services = 'app'\n[service.app]\ncommand = 'true'\ntest = 'echo >> tested'";

        for is_on in [true, false] {
            let mut host = Host::new();
            host.configure(&ca, &format!("preflight = {is_on}\n{WEB}{service}"));
            host.renew();
            let tests_at_first = host.lines("tested").len();

            host.set_clock(10 * DAY.as_secs() as i64);
            host.run(&["renew"]);

            assert_eq!(host.lines("tested").len() > tests_at_first, is_on);
        }
    });
}

#[test]
fn a_webhook_is_trusted_through_its_ca_file() {
    // Its proxy is an HTTPS server with a root of its own.
    let server = Pebble::start();
    server
        .proxy
        .on(Kind::Any, |_| Answer::new(200, "text/plain", "ok"));
    let alert = format!("[alert]\nwebhook = '{}'\n", server.directory());

    local_host(&alert).run(&["alert", "test"]).expect_code(1);
    assert_eq!(server.proxy.count(Kind::Any), 0);

    let trusting = local_host(&format!("{alert}ca_file = {:?}", server.ca_file()));
    trusting.run(&["alert", "test"]).expect_success();
    assert_eq!(server.proxy.count(Kind::Any), 1);
}

#[test]
fn an_alert_command_is_cut_off_at_its_timeout() {
    // It would succeed within the default.
    let host = local_host("[alert]\ncommand = 'sleep 25'\ntimeout = '1s'");
    host.run(&["alert", "test"])
        .expect_code(1)
        .expect_text("timed out");
}

#[test]
fn a_host_joins_the_named_fleet_under_its_name_and_with_its_lease() {
    let ca = Pebble::start();
    let etcd = Etcd::start(Release::Newer, 1);
    let fleet = format!(
        "[fleet]
        etcd = {:?}
        secret_file = 'fleet.secret'
        name = 'blue'
        host = 'castor'
        takeover_after = '77s'",
        etcd.urls()
    );
    let host = acme_host(&ca, &fleet);
    host.write("fleet.secret", "a secret of more than 32 characters");

    let mut daemon = host.daemon();
    daemon.wait_until("the fleet lists it by its name", |_| {
        host.run(&["fleet"]).text().contains("castor")
    });

    assert!(!etcd.under("/certkeeper/blue/").is_empty());
    assert!(etcd.under("/certkeeper/default/").is_empty());

    let lease = |words: &[&str]| Process::run(etcdctl(&etcd.urls()).arg("lease").args(words));
    let listed = lease(&["list"]).expect_success().stdout;
    let id = listed.lines().last().unwrap();
    lease(&["timetolive", id]).expect_text("granted with TTL(77s)");
}
