//! A 60-second certificate whose CA goes away, and comes back.

use std::time::SystemTime;

use super::scene::*;
use crate::harness::*;

#[test]
fn everything_turns_bad_before_the_end_and_good_again_by_itself() {
    let (ca, host, address) = (Pebble::short_lived(60), Host::new(), loopback(free_port()));
    let monitoring = format!("{}textfile = 'web.prom'\n{ALERT}", listen(address));
    host.configure(&ca, &(certificate("web", &["example.test"]) + &monitoring));
    let healthz = || http::get(address, "/healthz").unwrap().status;
    let in_textfile = |name| web_metric(&host.lines("web.prom").join("\n"), name);
    let _daemon = host.daemon();
    let end = parse_time(&host.wait_for_revision("web", 1)["not_after"]);
    ca.proxy.go_down();
    assert_eq!(
        (healthz(), web_metric(&scrape(address), "healthy")),
        (200, Some(1))
    );

    host.wait_for_state("web", "failing");
    host.run(&["status"])
        .expect_code(1)
        .expect_text("cannot connect");
    let page = scrape(address);
    assert_eq!((healthz(), web_metric(&page, "healthy")), (503, Some(0)));
    assert!(web_metric(&page, "failures_total") > Some(0), "{page}");
    assert_eq!(http::get(address, "/livez").unwrap().status, 200);
    wait_until("the textfile says so", || in_textfile("healthy") == Some(0));
    wait_for_alert(&host, "problem");

    let critical = wait_for_alert(&host, "critical");
    assert!(parse_time(&critical["time"]) < end, "{critical:#}");
    assert_eq!(web_metric(&scrape(address), "severity"), Some(2));
    host.run(&["status", "--nagios"])
        .expect_code(2)
        .expect_text("CRITICAL");

    ca.proxy.come_back();
    let recovered = wait_for_alert(&host, "recovered");
    assert!(parse_time(&recovered["not_after"]) > SystemTime::now());
    host.run(&["status"]).expect_success();
    let page = scrape(address);
    assert_eq!(
        (
            healthz(),
            web_metric(&page, "healthy"),
            web_metric(&page, "revision")
        ),
        (200, Some(1), Some(2))
    );
    wait_until("the textfile says so", || in_textfile("healthy") == Some(1));
    assert_eq!(events(&alerts(&host)), ["problem", "critical", "recovered"]);
    let hostname = nix::unistd::gethostname().unwrap().into_string().unwrap();
    for alert in alerts(&host) {
        let text = alert["text"].as_str().unwrap();
        assert!(
            [&hostname, "web", "expires in", "`certkeeper "]
                .iter()
                .all(|part| text.contains(part)),
            "{text}"
        );
    }
    host.run(&["history", "web"])
        .expect_text("cannot connect")
        .expect_text("revision 2 (current)");
    assert_eq!(ca.issued(), 2);
}
