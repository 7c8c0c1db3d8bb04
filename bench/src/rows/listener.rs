//! The held HTTP-01 listener against nginx with a static file.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::ca::HTTP_PORT;
use crate::client::Client;
use crate::clients::certkeeper;
use crate::nginx::{CHALLENGES, Nginx};
use crate::process::{command, output};
use crate::report::{Bar, Report, Target, Unit};
use crate::sample::median;
use crate::scene::Scene;

/// As long as a CA's.
const TOKEN: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFG";
const KEPT: &str = "HTTP-01 listener";
/// This is how a CA asks.
const FRESH: &str = "HTTP-01 listener, a connection for each request";

pub fn requests_per_second(scene: &Scene, report: &mut Report) -> Result<()> {
    let site = scene.new_site(Client::Certkeeper, 1)?;
    certkeeper::issue(scene, &site)?;
    certkeeper::configure(scene, &site, "stateless = true")?;
    let mut daemon = certkeeper::start_daemon(scene, &site)?;
    daemon.wait_for_port(HTTP_PORT)?;
    let answer = fetch(scene)?;
    ensure!(
        answer.starts_with(&format!("{TOKEN}.")),
        "the listener answered {answer:?}"
    );
    let (kept, fresh) = load(scene, report, Client::Certkeeper.name())?;
    daemon.stop()?;

    let (mut bars, mut rival) = (vec![kept], None);
    if scene.options.has_peer("nginx") {
        let nginx = Nginx::start(&site.folder)?;
        fs::write(nginx.webroot.join(CHALLENGES).join(TOKEN), &answer)?;
        ensure!(
            fetch(scene)? == answer,
            "nginx does not serve the same answer"
        );
        let (kept, fresh) = load(scene, report, "nginx")?;
        nginx.stop()?;
        bars.push(kept);
        rival = Some(fresh);
    }
    report.compare(KEPT, Unit::PerSecond, bars, Target::RatioAtLeast(0.5));
    report.judge(
        FRESH,
        Unit::PerSecond,
        fresh.value,
        rival.as_ref(),
        Target::Open,
    );
    Ok(())
}

/// With connections kept open, and without.
fn load(scene: &Scene, report: &mut Report, server: &str) -> Result<(Bar, Bar)> {
    let mut measure = |work, runs, arguments: &[&str]| -> Result<Bar> {
        let rates = (0..scene.options.runs(runs))
            .map(|_| wrk(scene, arguments))
            .collect::<Result<Vec<_>>>()?;
        report.record(work, server, json!({ "requests_per_second": rates }));
        Ok(Bar::new(server, median(&rates, |&rate| rate)?))
    };
    Ok((
        measure(KEPT, 3, &[])?,
        measure(FRESH, 1, &["-H", "Connection: close"])?,
    ))
}

fn wrk(scene: &Scene, arguments: &[&str]) -> Result<f64> {
    let text = output(
        command("wrk", &scene.work)
            .args(["-t1", "-c32", "-d2s"])
            .args(arguments)
            .arg(url()),
    )?;
    ensure!(
        !text.contains("Non-2xx") && !text.contains("Socket errors"),
        "some requests failed:\n{text}"
    );
    let rate = text
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .context("wrk printed no rate")?;
    Ok(rate.trim().parse()?)
}

fn fetch(scene: &Scene) -> Result<String> {
    output(
        command("curl", &scene.work)
            .args(["--fail", "--silent", "--show-error", "--max-time", "10"])
            .arg(url()),
    )
}

fn url() -> String {
    format!("http://127.0.0.1:{HTTP_PORT}/{CHALLENGES}/{TOKEN}")
}
