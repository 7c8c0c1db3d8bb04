//! What these tests share.

use std::fs;
use std::net::SocketAddr;

use serde_json::Value;

use crate::harness::*;

/// An `[alert]` section whose events can be read with [`alerts`]. Its command fails while `pager-down` exists.
pub const ALERT: &str =
    "[alert]\ncommand = 'echo >> tries; test ! -e pager-down && cat >> alerts'\n";

/// A day-long certificate from the local issuer, whose service fails to reload while `broken` exists.
pub fn web(more: &str) -> String {
    let service =
        "[service.app]\ncommand = 'if [ -e broken ]; then echo out of order; exit 1; fi'\n";
    format!(
        "issuer.local.validity = '24h'\n{}services = 'app'\n{service}{more}",
        certificate("web", &["example.test"])
    )
}

pub fn host_with(config: &str) -> Host {
    let host = Host::new();
    host.configure_local(config);
    host
}

pub fn delete(host: &Host, file: &str) {
    fs::remove_file(host.path(file)).unwrap();
}

pub fn alerts(host: &Host) -> Vec<Value> {
    host.lines("alerts")
        .iter()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

pub fn events(alerts: &[Value]) -> Vec<&str> {
    alerts
        .iter()
        .map(|alert| alert["event"].as_str().unwrap())
        .collect()
}

#[track_caller]
pub fn wait_for_alert(host: &Host, event: &str) -> Value {
    wait_for(&format!("the {event} alert is sent"), || {
        alerts(host)
            .into_iter()
            .find(|alert| alert["event"] == event)
    })
}

pub fn listen(address: SocketAddr) -> String {
    format!("[metrics]\nlisten = '{address}'\n")
}

pub fn scrape(address: SocketAddr) -> String {
    http::get(address, "/metrics")
        .map(|answer| answer.text())
        .unwrap_or_default()
}

/// The value of `certkeeper_SERIES`.
pub fn metric(page: &str, series: &str) -> Option<u64> {
    page.lines().find_map(|line| {
        line.strip_prefix(&format!("certkeeper_{series} "))?
            .parse()
            .ok()
    })
}

/// The value of `certkeeper_certificate_NAME` for `web`.
pub fn web_metric(page: &str, name: &str) -> Option<u64> {
    metric(page, &format!("certificate_{name}{{certificate=\"web\"}}"))
}

#[track_caller]
pub fn assert_promtool_accepts(host: &Host, page: &str) {
    let (file, promtool) = (host.write("page", page), program("promtool"));
    let mut check = command("sh");
    Process::run(
        check
            .args(["-c", "\"$0\" check metrics < \"$1\""])
            .arg(promtool)
            .arg(file),
    )
    .expect_success();
}

/// Starts certkeeper on a pseudo-terminal, which echoes both of its streams to standard output.
pub fn on_terminal(host: &Host, env: &str, args: &str) -> Process {
    let certkeeper = env!("CARGO_BIN_EXE_certkeeper");
    let line =
        format!("exec env -u NO_COLOR TERM=xterm {env} '{certkeeper}' --config config.toml {args}");
    Process::spawn(
        command("script")
            .args(["-qec", &line, "/dev/null"])
            .env("SHELL", "/bin/sh")
            .current_dir(host.path("")),
    )
}
