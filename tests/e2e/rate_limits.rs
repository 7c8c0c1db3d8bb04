//! The CA's limits, and our own back-off.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use crate::harness::*;

const LIMITED: &str = "too many certificates (5) already issued for this exact set of identifiers";

#[test]
fn retry_after_in_seconds_is_obeyed() {
    obeys_for_two_hours(
        Answer::problem(429, "rateLimited", LIMITED).with_header("Retry-After", 7200),
    );
}

#[test]
fn retry_after_as_a_date_is_obeyed() {
    let date = httpdate::fmt_http_date(SystemTime::now() + 2 * HOUR);
    obeys_for_two_hours(
        Answer::problem(429, "rateLimited", LIMITED).with_header("Retry-After", date),
    );
}

#[test]
fn retry_after_on_a_503_is_obeyed() {
    obeys_for_two_hours(
        Answer::new(503, "text/html", "<h1>Maintenance</h1>").with_header("Retry-After", 7200),
    );
}

#[test]
fn a_limit_on_one_set_of_names_binds_no_other_certificate() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.once(Kind::NewOrder, |_| {
        Answer::problem(429, "rateLimited", LIMITED).with_header("Retry-After", 7200)
    });
    host.run(&["renew"]).expect_code(1).expect_text(LIMITED);

    host.write("conf.d/other.toml", certificate("other", &["other.test"]));
    host.run(&["renew"]).expect_code(1);
    host.assert_issued_by("other", &ca);
    assert_eq!(ca.proxy.orders_for("example.test"), 1);
}

#[test]
fn a_rate_limit_is_no_reason_to_drop_replaces() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    host.renew();
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(429, "rateLimited", LIMITED).with_header("Retry-After", 7200)
    });

    host.force("web").expect_code(1);
    assert_eq!(ca.proxy.count(Kind::NewOrder), 2);
}

#[test]
fn back_off_grows_is_stored_and_is_cleared_by_an_edit() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    refuse_orders(&ca);
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("forbidden by policy");
    let enough = (4 * delay(&host, SystemTime::now())).max(5 * MINUTE);
    let grew = (0..15).any(|_| {
        host.run(&["renew"]).expect_code(1);
        delay(&host, SystemTime::now()) > enough
    });
    assert!(grew, "{}", host.status_of("web"));
    let before = host.status_of("web");
    let orders = ca.proxy.orders_for("example.test");

    // A daemon that has got another certificate has also had its chance to try this one.
    ca.proxy.clear();
    host.write("conf.d/other.toml", certificate("other", &["other.test"]));
    let mut daemon = host.daemon();
    host.wait_for_revision("other", 1);
    let after = host.assert_state("web", "failing");
    assert_eq!(
        (&after["failures"], &after["next_attempt"]),
        (&before["failures"], &before["next_attempt"])
    );
    assert_eq!(ca.proxy.orders_for("example.test"), orders);

    host.configure(
        &ca,
        &certificate("web", &["example.test", "www.example.test"]),
    );
    daemon.signal(Signal::SIGHUP);
    assert_eq!(host.wait_for_revision("web", 1)["failures"], 0);
}

#[test]
fn back_off_is_jittered() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(
        &ca,
        &numbered("site", 12)
            .iter()
            .map(|name| certificate(name, &[name]))
            .collect::<String>(),
    );
    refuse_orders(&ca);
    for _ in 0..8 {
        host.run(&["renew", "--quiet"]).expect_code(1);
    }

    let status = host.status();
    let entries = status["certificates"].as_array().unwrap();
    let moments: BTreeSet<_> = entries
        .iter()
        .map(|entry| parse_time(&entry["next_attempt"]))
        .collect();
    assert!(moments.len() >= 4, "{status:#}");
}

#[test]
fn back_off_leaves_a_24_hour_certificate_many_tries() {
    let ca = Pebble::short_lived(DAY.as_secs());
    let mut host = Host::with_web(&ca);
    host.renew();
    refuse_orders(&ca);
    host.set_clock(14 * 3600);

    for _ in 0..15 {
        host.run(&["renew"]).expect_code(1);
    }
    assert!(
        delay(&host, SystemTime::now() + 14 * HOUR) < 2 * HOUR,
        "{}",
        host.status_of("web")
    );
}

#[test]
fn twenty_renews_of_a_broken_name_stay_under_five_failed_validations() {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    ca.dns.servfail("example.test");
    for _ in 0..20 {
        host.run(&["renew"]).expect_code(1);
    }
    host.force("web")
        .expect_code(1)
        .expect_text("--ignore-budget");
    assert_eq!((ca.failed_validations(), ca.orders()), (4, 4));

    host.run(&["renew", "--ignore-budget"]).expect_code(1);
    assert_eq!(ca.failed_validations(), 5);

    ca.dns.repair("example.test");
    host.set_clock(65 * 60);
    host.renew();
}

#[test]
fn twenty_daemon_starts_with_a_broken_name_stay_under_five_failed_validations() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.dns.servfail("example.test");
    for _ in 0..20 {
        let mut daemon = host.daemon();
        host.run(&["renew"]).expect_code(1);
        daemon.kill();
    }
    assert!(
        (1..5).contains(&ca.failed_validations()),
        "{}",
        ca.failed_validations()
    );
}

#[test]
fn the_budget_belongs_to_the_name_not_to_the_certificate() {
    let ca = Pebble::start();
    let host = Host::new();
    ca.dns.servfail("broken.test");
    let sections = numbered("site", 8)
        .into_iter()
        .map(|name| certificate(&name, &[&name, "broken.test"]));
    host.configure(&ca, &sections.collect::<String>());
    for _ in 0..3 {
        host.run(&["renew"]).expect_code(1);
    }
    // Pebble makes three requests for one validation.
    let failed = ca
        .log()
        .matches("Attempting to validate w/ HTTP: http://broken.test")
        .count()
        / 3;
    assert!((1..5).contains(&failed), "{failed} failed validations");
}

#[test]
fn an_edit_earns_one_try_beyond_the_budget() {
    let ca = Pebble::start();
    let host = Host::new();
    let budget = "[issuer.pebble]\nfailed_validations_per_hour = 3\n";
    host.configure(
        &ca,
        &(budget.to_owned() + &certificate("web", &["example.test"])),
    );
    ca.dns.servfail("example.test");
    for _ in 0..4 {
        host.run(&["renew"]).expect_code(1);
    }
    assert_eq!(ca.failed_validations(), 2);

    ca.dns.repair("example.test");
    host.configure(
        &ca,
        &(budget.to_owned() + &certificate("web", &["example.test", "www.example.test"])),
    );
    host.renew();
}

/// Let's Encrypt allows an account 300 new orders in three hours.
#[test]
fn twenty_broken_certificates_among_400_leave_orders_for_the_healthy() {
    let ca = Pebble::start();
    let mut host = Host::new();
    let healthy = numbered("site", 380);
    let broken = numbered("broken", 20);
    for name in &broken {
        ca.dns.servfail(name);
    }
    host.configure(
        &ca,
        &broken
            .iter()
            .chain(&healthy)
            .map(|name| certificate(name, &[name]))
            .collect::<String>(),
    );
    let mut renew = host.spawn(&["renew", "--quiet"]);
    for milestone in (20..=380).step_by(20) {
        renew.wait_until("more certificates are issued", |_| {
            ca.proxy.count(Kind::Certificate) >= milestone
        });
    }
    renew.wait().expect_code(1);

    // A timer that fires far too often.
    for minutes in (10..180).step_by(10) {
        host.set_clock(minutes * 60);
        host.spawn(&["renew", "--quiet"]).wait().expect_code(1);
    }

    assert_eq!(ca.issued(), 380);
    assert!(
        ca.orders() - 380 <= 250,
        "the broken ones placed {} orders",
        ca.orders() - 380
    );
    host.force(&healthy[0]).expect_success();
}

fn obeys_for_two_hours(refusal: Answer) {
    let ca = Pebble::start();
    let mut host = Host::with_web(&ca);
    ca.proxy.once(Kind::NewOrder, move |_| refusal.clone());

    host.run(&["renew"]).expect_code(1);
    assert!(
        (100 * MINUTE..3 * HOUR).contains(&delay(&host, SystemTime::now())),
        "{}",
        host.status_of("web")
    );
    host.run(&["renew"]).expect_code(1);
    host.run(&["renew", "--force", "--ignore-budget", "web"])
        .expect_code(1);
    // An edit clears our own back-off, but not the CA's.
    host.configure(
        &ca,
        &(certificate("web", &["example.test"]) + "renew_before = '20d'"),
    );
    let mut daemon = host.daemon();
    host.run(&["renew"]).expect_code(1);
    daemon.stop().expect_success();
    assert_eq!(ca.proxy.count(Kind::NewOrder), 1);

    host.set_clock(3 * 3600);
    host.renew();
    assert_eq!(ca.issued(), 1);
}

fn refuse_orders(ca: &Pebble) {
    ca.proxy.on(Kind::NewOrder, |_| {
        Answer::problem(400, "rejectedIdentifier", "forbidden by policy")
    });
}

/// How long `web` is going to wait, when its host's clock shows `now`.
fn delay(host: &Host, now: SystemTime) -> Duration {
    parse_time(&host.assert_state("web", "failing")["next_attempt"])
        .duration_since(now)
        .unwrap_or_default()
}

fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{stem}{n}.test")).collect()
}
