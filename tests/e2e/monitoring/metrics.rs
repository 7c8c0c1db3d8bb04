//! `/metrics`, `/healthz`, `/livez` and the alert rules.

use std::net::{TcpListener, TcpStream};
use std::time::{Duration, UNIX_EPOCH};

use super::scene::*;
use crate::harness::*;

#[test]
fn the_metrics_agree_with_status_and_pass_promtool() {
    let address = loopback(free_port());
    let host = host_with(&web(&certificate("old", &["old.test"])));
    host.renew();
    host.configure_local(&web(&listen(address)));
    let mut daemon = host.daemon();
    daemon.wait_for_port(address.port());

    let (status, page) = (host.assert_state("web", "ok"), scrape(address));
    assert_promtool_accepts(&host, &page);
    for (name, field) in [("not_after", "not_after"), ("renewal", "renew_at")] {
        let seconds = web_metric(&page, &format!("{name}_timestamp_seconds")).unwrap();
        assert_eq!(
            UNIX_EPOCH + Duration::from_secs(seconds),
            parse_time(&status[field])
        );
    }
    let values = ["healthy", "severity", "revision", "failures_total"]
        .map(|name| web_metric(&page, name).unwrap());
    assert_eq!(
        (values, metric(&page, "config_valid")),
        ([1, 0, 1, 0], Some(1))
    );
    assert!(
        !page.contains("\"old\"") && metric(&page, "certificates{state=\"retired\"}") == Some(1),
        "{page}"
    );
    let codes =
        ["/healthz", "/livez?probe", "/"].map(|path| http::get(address, path).unwrap().status);
    assert_eq!(codes, [200, 200, 404]);
    assert_eq!(
        Request::new("POST", "/metrics", address)
            .send_to(address)
            .unwrap()
            .status,
        405
    );

    let rules = include_str!("../../../config/prometheus/rules.yml");
    let words = rules.split(|c: char| c != '_' && !c.is_alphanumeric());
    for name in words.filter(|word| word.starts_with("certkeeper_")) {
        assert!(
            page.contains(&format!("# TYPE {name} ")),
            "the rules use {name}, which is not served"
        );
    }
}

#[test]
fn the_rules_pass_their_tests() {
    let tests = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/config/prometheus/rules.test.yml"
    );
    Process::run(command("promtool").args(["test", "rules", tests])).expect_success();
}

#[test]
fn a_rejected_config_moves_the_metrics() {
    let address = loopback(free_port());
    let host = host_with(&web(&listen(address)));
    let mut daemon = host.daemon();
    host.wait_for_state("web", "ok");

    host.configure_local(&web(&format!("{}misspelt = true", listen(address))));
    daemon.signal(Signal::SIGHUP);
    wait_until("it is rejected", || {
        metric(&scrape(address), "config_valid") == Some(0)
    });
    assert_eq!(
        (
            metric(&scrape(address), "errors"),
            http::get(address, "/healthz").unwrap().status
        ),
        (Some(1), 503)
    );

    host.configure_local(&web(&listen(address)));
    daemon.signal(Signal::SIGHUP);
    wait_until("it is healthy", || {
        metric(&scrape(address), "healthy") == Some(1)
    });
}

#[test]
fn the_listener_follows_the_config_and_waits_for_a_taken_port() {
    let (first, second) = (loopback(free_port()), loopback(free_port()));
    let host = host_with(&web(&listen(first)));
    let mut daemon = host.daemon();
    daemon.wait_for_port(first.port());

    let holder = TcpListener::bind(second).unwrap();
    host.configure_local(&web(&listen(second)));
    daemon.signal(Signal::SIGHUP);
    daemon.wait_for_log("the port is in use by");
    assert!(!is_listening(first.port()));
    host.wait_for_state("web", "ok");
    host.run(&["status"])
        .expect_success()
        .expect_text("cannot serve metrics");

    drop(holder);
    wait_until("it serves, with no warning", || {
        metric(&scrape(second), "warnings") == Some(0)
    });
}

#[test]
fn idle_connections_and_large_headers_keep_no_scraper_out() {
    let address = loopback(free_port());
    let host = host_with(&web(&listen(address)));
    let mut daemon = host.daemon();
    daemon.wait_for_port(address.port());

    let _idle: Vec<_> = (0..200)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    let mut large = Request::new("GET", "/metrics", address);
    large.headers.set("Cookie", "x".repeat(100_000));
    assert!(
        large
            .send_to(address)
            .ok()
            .is_none_or(|answer| answer.status == 431)
    );
    assert_eq!(metric(&scrape(address), "config_valid"), Some(1));
    assert!(
        std::fs::read_dir(format!("/proc/{}/fd", daemon.id()))
            .unwrap()
            .count()
            < 150
    );
}
