//! The Grafana dashboard, on a real Prometheus.

use serde_json::Value;

use super::scene::*;
use crate::harness::*;

#[test]
fn every_panel_has_data() {
    let (daemon, prometheus) = (loopback(free_port()), loopback(free_port()));
    let host = host_with(&web(&listen(daemon)));
    let _daemon = host.daemon();
    let job = format!(
        "{{ job_name: certkeeper, scrape_interval: 1s, static_configs: [{{ targets: ['{daemon}'] }}] }}"
    );
    let mut server = command("prometheus");
    server
        .arg("--config.file")
        .arg(host.write("prometheus.yml", format!("scrape_configs: [{job}]\n")));
    server
        .arg("--storage.tsdb.path")
        .arg(host.path("series"))
        .arg(format!("--web.listen-address={prometheus}"));
    Process::spawn(&mut server).wait_until("every panel's query has a result", {
        let dashboard: Value =
            serde_json::from_str(include_str!("../../../config/grafana/dashboard.json")).unwrap();
        let targets = dashboard["panels"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|panel| panel["targets"].as_array().unwrap());
        let mut queries: Vec<_> = targets
            .map(|it| it["expr"].as_str().unwrap().replace("$instance", ".*"))
            .collect();
        assert!(queries.len() > 5);
        move |_| {
            queries.retain(|query| {
                let query = percent_encoding::utf8_percent_encode(
                    query,
                    percent_encoding::NON_ALPHANUMERIC,
                );
                let Ok(answer) = http::get(prometheus, &format!("/api/v1/query?query={query}"))
                else {
                    return true;
                };
                assert_ne!(answer.status, 400, "{}", answer.text());
                answer.status != 200 || answer.json()["data"]["result"][0].is_null()
            });
            queries.is_empty()
        }
    });
}
