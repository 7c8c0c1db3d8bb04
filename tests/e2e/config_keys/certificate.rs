//! The keys of `[certificate.*]` that say what is issued, when, and how it is validated.

use std::fs;

use super::{WEB, acme_host, local_host};
use crate::harness::*;

const DAY_SECONDS: i64 = 86_400;

#[test]
fn a_template_gives_the_keys_that_a_certificate_lacks() {
    let host = local_host(
        "[template.site]
        names = ['{name}.test', 'www.{name}.test']
        [certificate.shop]
        template = 'site'",
    );

    host.renew();

    assert_eq!(host.leaf("shop").names, ["shop.test", "www.shop.test"]);
}

#[test]
fn the_next_key_is_known_before_the_renewal_that_uses_it() {
    let host = local_host(&format!("{WEB}next_key = true"));
    let tlsa_digests = || -> Vec<String> {
        let records = host.run(&["tlsa", "web"]).expect_success().stdout;
        let digests = records.split_whitespace().filter(|word| word.len() == 64);
        digests.map(String::from).collect()
    };

    host.renew();
    let announced = tlsa_digests();
    assert_eq!(announced.len(), 2, "the current key and the next");

    host.force("web").expect_success();
    assert_eq!(tlsa_digests()[0], announced[1]);
}

#[test]
fn renew_before_brings_the_renewal_forward() {
    let mut host = local_host(&format!(
        "{WEB}
        [certificate.early]
        names = 'early.test'
        renew_before = '14d'"
    ));
    host.renew();

    host.set_clock(17 * DAY_SECONDS);
    host.renew();

    assert_eq!(host.revision("web"), 1);
    assert_eq!(host.revision("early"), 2);
}

#[test]
fn critical_before_brings_the_alarm_forward() {
    let mut host = local_host(&format!(
        "{WEB}
        services = 'app'
        [certificate.early]
        names = 'early.test'
        services = 'app'
        critical_before = '9d'
        [service.app]
        command = 'test ! -e broken'"
    ));
    host.renew();

    host.write("broken", "");
    host.set_clock(22 * DAY_SECONDS);
    host.run(&["renew"]).expect_code(1);

    assert_eq!(host.status_of("web")["severity"], "warning");
    assert_eq!(host.status_of("early")["severity"], "critical");
}

#[test]
fn a_name_with_a_webroot_of_its_own_is_answered_there() {
    let ca = Pebble::start();
    let host = acme_host(
        &ca,
        "[certificate.web]
        names = ['a.test', 'b.test']
        webroot = 'www/a.test'
        webroots = { 'b.test' = 'www/b.test' }",
    );
    for name in ["a.test", "b.test"] {
        fs::create_dir_all(host.path("www").join(name)).unwrap();
    }
    let root = host.path("www/$host");
    let site = format!(
        "server {{ listen {}; root {root:?}; }}",
        loopback(ca.http_port)
    );
    let _nginx = Nginx::start(&host, ca.http_port, &site);

    host.renew();

    assert_eq!(
        host.assert_issued_by("web", &ca).names,
        ["a.test", "b.test"]
    );
}

#[test]
fn a_certificates_own_commands_free_the_port_and_give_it_back() {
    let ca = Pebble::start();
    let host = acme_host(
        &ca,
        &format!("{WEB}before = './stop'\nafter = 'echo after >> log'"),
    );
    host.script(
        "stop",
        "echo before >> log
        kill $(cat nginx/nginx.pid)
        while [ -e nginx/nginx.pid ]; do sleep 0.05; done",
    );
    let site = format!(
        "server {{ listen {}; return 404; }}",
        loopback(ca.http_port)
    );
    let _nginx = Nginx::start(&host, ca.http_port, &site);

    host.renew();

    assert_eq!(host.lines("log"), ["before", "after"]);
}

#[test]
fn each_command_in_the_lists_around_an_order_runs() {
    let ca = Pebble::start();
    let config = format!(
        "{WEB}
        before_orders = ['echo before 1 >> log', 'echo before 2 >> log']
        after_orders = ['echo after 1 >> log', 'echo after 2 >> log']"
    );
    let host = acme_host(&ca, &config);

    host.renew();

    let mut log = host.lines("log");
    assert_eq!(log[..2], ["before 1", "before 2"]);
    log[2..].sort();
    assert_eq!(log[2..], ["after 1", "after 2"]);
}
