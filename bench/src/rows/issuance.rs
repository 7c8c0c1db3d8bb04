//! Getting certificates from nothing.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::clients::Client;
use crate::report::{Bar, Report, Target, Unit, grouped};
use crate::sample::Sample;
use crate::scene::Scene;

const LATENCY: Duration = Duration::from_millis(100);
/// The peers that start once for each certificate would need minutes for a batch, so they get only this many.
const SHORT_BATCH: usize = 2;

pub fn one(scene: &Scene, report: &mut Report) -> Result<()> {
    let work = "One certificate";
    let runs = |client| match client {
        Client::Certkeeper => 9,
        Client::Caddy => 5,
        Client::ACME_SH => 1,
        Client::OneByOne(_) => 3,
    };
    let (ours, bars) = race(scene, report, work, 1, &Client::PEERS, runs)?;
    report.compare(work, Unit::Seconds, bars, Target::TimesLess(5.0));
    report.judge(&format!("{work}: requests"), Unit::Count, ours.request_count(), None, Target::AtMost(11.0));
    Ok(())
}

pub fn batch(scene: &Scene, report: &mut Report) -> Result<()> {
    let count = scene.options.batch;
    let work = format!("{} certificates", grouped(count));
    let runs = |client| if matches!(client, Client::OneByOne(_)) { 1 } else { 3 };
    let (ours, bars) = race(scene, report, &work, count, &Client::PEERS, runs)?;
    report.compare(&work, Unit::Seconds, bars, Target::TimesLess(2.5));
    let requests = ours.request_count() / count as f64;
    report.judge(&format!("{work}: requests each"), Unit::Count, requests, None, Target::AtMost(8.5));
    let pebble = Bar::new("Pebble", ours.pebble_cpu);
    report.judge(&format!("{work}: CPU time"), Unit::Seconds, ours.cost.cpu, Some(&pebble), Target::RatioAtMost(0.5));
    Ok(())
}

/// Most of these times is waiting, which varies little, so one run is enough.
pub fn with_latency(scene: &Scene, report: &mut Report) -> Result<()> {
    let batch = (format!("{} certificates", grouped(scene.options.batch)), scene.options.batch, &[Client::Caddy][..]);
    scene.ca.proxy.set_latency(LATENCY);
    let measured = [("One certificate".into(), 1, &Client::PEERS[..]), batch].iter().try_for_each(|row| {
        let (work, count, peers) = row;
        let work = format!("{work}, CA {} ms away", LATENCY.as_millis());
        let (_, bars) = race(scene, report, &work, *count, peers, |_| 1)?;
        report.compare(&work, Unit::Seconds, bars, Target::Open);
        Ok(())
    });
    scene.ca.proxy.set_latency(Duration::ZERO);
    measured
}

pub fn fleet(scene: &Scene, report: &mut Report) -> Result<()> {
    let (ours, count, tenth) = (Client::Certkeeper, scene.options.fleet, scene.options.fleet / 10);
    let title = |count| format!("{} certificates", grouped(count));
    let small = report.repeat(&format!("Fleet of {}", title(tenth)), ours, 1, || ours.issue(scene, tenth))?;
    let large = report.repeat(&format!("Fleet of {}", title(count)), ours, 1, || ours.issue(scene, count))?;

    let work = title(count);
    report.judge(&format!("{work}, all issued"), Unit::Seconds, large.cost.wall, None, Target::Open);
    let mut each = |what: &str, figure: fn(&Sample) -> f64, target| {
        let base = Bar::new(format!("at {}:", grouped(tenth)), figure(&small) / tenth as f64);
        report.judge(&format!("{work}: {what}"), Unit::Seconds, figure(&large) / count as f64, Some(&base), target);
    };
    each("time for each", |sample| sample.cost.wall, Target::RatioAtMost(1.25));
    // These two tell whose time has grown.
    each("CPU time for each", |sample| sample.cost.cpu, Target::Open);
    each("Pebble's CPU time for each", |sample| sample.pebble_cpu, Target::Open);
    let peak = large.cost.peak_mib.context("GNU time reported no peak")?;
    report.judge(&format!("{work}: peak resident"), Unit::Mebibytes, peak, None, Target::AtMost(100.0));
    Ok(())
}

/// certkeeper's median run, and everyone's time for `count` certificates.
fn race(
    scene: &Scene,
    report: &mut Report,
    work: &str,
    count: usize,
    peers: &[Client],
    runs: impl Fn(Client) -> usize,
) -> Result<(Sample, Vec<Bar>)> {
    let (mut ours, mut bars) = (None, Vec::new());
    for client in scene.options.clients(peers) {
        let share = if matches!(client, Client::OneByOne(_)) { count.min(SHORT_BATCH) } else { count };
        let is_estimate = share < count;
        let work = if is_estimate { format!("{share} of {work}") } else { work.to_owned() };
        let result = report.repeat(&work, client, scene.options.runs(runs(client)), || client.issue(scene, share));
        let Some(sample) = report.tolerate(&work, client, result)? else { continue };
        bars.push(Bar { is_estimate, ..Bar::new(client.name(), sample.cost.wall * count as f64 / share as f64) });
        if client == Client::Certkeeper {
            ours = Some(sample);
        }
    }
    Ok((ours.context("certkeeper did not run")?, bars))
}
