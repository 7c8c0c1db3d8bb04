//! Getting certificates from nothing.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::clients::certkeeper;
use crate::report::{Bar, Report, Target, Unit, grouped};
use crate::sample::Sample;
use crate::scene::Scene;

pub const LATENCY: Duration = Duration::from_millis(100);
/// Those that must follow each other: TCP, TLS, the directory, the account, the order, its authorizations, their
/// challenges, the CSR, the download, and the renewal information.
const ROUND_TRIPS: u32 = 10;
const MANY_NAMES: usize = 100;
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
    let (_, bars) = race(scene, report, work, 1, &Client::PEERS, runs)?;
    report.compare(work, Unit::Seconds, bars, Target::Open);
    Ok(())
}

pub fn batch(scene: &Scene, report: &mut Report) -> Result<()> {
    let count = scene.options.batch;
    let work = format!("{} certificates", grouped(count));
    let runs = |client| {
        if matches!(client, Client::OneByOne(_)) {
            1
        } else {
            3
        }
    };
    let (ours, bars) = race(scene, report, &work, count, &Client::PEERS, runs)?;
    report.compare(&work, Unit::Seconds, bars, Target::TimesLess(2.5));
    let requests = ours.request_count() / count as f64;
    report.judge(
        &format!("{work}: requests each"),
        Unit::Count,
        requests,
        None,
        Target::Open,
    );
    let pebble = Bar::new("Pebble", ours.pebble_cpu);
    report.judge(
        &format!("{work}: CPU time"),
        Unit::Seconds,
        ours.cost.cpu,
        Some(&pebble),
        Target::Open,
    );
    Ok(())
}

pub fn with_latency(scene: &Scene, report: &mut Report) -> Result<()> {
    scene.ca.proxy.set_latency(LATENCY);
    let measured = at_a_distance(scene, report);
    scene.ca.proxy.set_latency(Duration::ZERO);
    measured
}

fn at_a_distance(scene: &Scene, report: &mut Report) -> Result<()> {
    let title = |what: &str| format!("{what}, CA {} ms away", LATENCY.as_millis());
    let floor = Bar::new("the floor:", (LATENCY * ROUND_TRIPS).as_secs_f64());

    let work = title("One certificate");
    let runs = |client| {
        if [Client::Certkeeper, Client::LEGO, Client::Caddy].contains(&client) {
            5
        } else {
            1
        }
    };
    let (one, bars) = race(scene, report, &work, 1, &Client::PEERS, runs)?;
    report.compare(&work, Unit::Seconds, bars, Target::TimesLess(1.1));
    report.judge(
        &work,
        Unit::Seconds,
        one.cost.wall,
        Some(&floor),
        Target::Open,
    );

    let work = title(&format!("{} certificates", grouped(scene.options.batch)));
    let (batch, bars) = race(
        scene,
        report,
        &work,
        scene.options.batch,
        &[Client::Caddy],
        |_| 3,
    )?;
    report.compare(&work, Unit::Seconds, bars, Target::TimesLess(1.25));
    report.judge(
        &work,
        Unit::Seconds,
        batch.cost.wall,
        Some(&floor),
        Target::Open,
    );

    let work = title(&format!("One certificate of {MANY_NAMES} names"));
    let run = || certkeeper::issue_as_one(scene, &scene.new_site(Client::Certkeeper, MANY_NAMES)?);
    let many = report.repeat(&work, Client::Certkeeper, scene.options.runs(3), run)?;
    let base = Bar::new("one name:", one.cost.wall);
    report.judge(
        &work,
        Unit::Seconds,
        many.cost.wall,
        Some(&base),
        Target::RatioAtMost(2.5),
    );
    Ok(())
}

pub fn many(scene: &Scene, report: &mut Report) -> Result<()> {
    let (ours, count, tenth) = (
        Client::Certkeeper,
        scene.options.many,
        scene.options.many / 10,
    );
    let title = |count| format!("{} certificates", grouped(count));
    let small = report.repeat(&title(tenth), ours, 1, || ours.issue(scene, tenth))?;
    let large = report.repeat(&title(count), ours, 1, || ours.issue(scene, count))?;

    let work = title(count);
    report.judge(
        &format!("{work}, all issued"),
        Unit::Seconds,
        large.cost.wall,
        None,
        Target::Open,
    );
    let mut each = |what: &str, figure: fn(&Sample) -> f64, target| {
        let base = Bar::new(
            format!("at {}:", grouped(tenth)),
            figure(&small) / tenth as f64,
        );
        report.judge(
            &format!("{work}: {what}"),
            Unit::Seconds,
            figure(&large) / count as f64,
            Some(&base),
            target,
        );
    };
    each(
        "time for each",
        |sample| sample.cost.wall,
        Target::RatioAtMost(1.25),
    );
    // These two tell whose time has grown.
    each("CPU time for each", |sample| sample.cost.cpu, Target::Open);
    each(
        "Pebble's CPU time for each",
        |sample| sample.pebble_cpu,
        Target::Open,
    );
    let peak = large.cost.peak_mib.context("GNU time reported no peak")?;
    report.judge(
        &format!("{work}: peak resident"),
        Unit::Mebibytes,
        peak,
        None,
        Target::AtMost(100.0),
    );
    Ok(())
}

/// One client in one setting, and its runs so far.
struct Runner {
    client: Client,
    /// For Caddy: the names for each of its accounts.
    caddy_names: Option<usize>,
    /// How many certificates it really gets.
    share: usize,
    samples: Vec<Result<Sample>>,
}

/// certkeeper's median run, and everyone's best median for `count` certificates. The clients take turns, so that
/// whatever else the machine does falls on all of them.
fn race(
    scene: &Scene,
    report: &mut Report,
    work: &str,
    count: usize,
    peers: &[Client],
    runs: impl Fn(Client) -> usize,
) -> Result<(Sample, Vec<Bar>)> {
    let mut runners = Vec::new();
    for client in scene.options.clients(peers) {
        let share = if matches!(client, Client::OneByOne(_)) {
            count.min(SHORT_BATCH)
        } else {
            count
        };
        let settings = match client {
            Client::Caddy if count > 1 => scene
                .options
                .caddy_names
                .iter()
                .copied()
                .map(Some)
                .collect(),
            _ => vec![None],
        };
        runners.extend(settings.into_iter().map(|caddy_names| Runner {
            client,
            caddy_names,
            share,
            samples: Vec::new(),
        }));
    }
    let is_due = |runner: &Runner| {
        runner.samples.len() < scene.options.runs(runs(runner.client))
            && runner.samples.iter().all(Result::is_ok)
    };
    while runners.iter().any(is_due) {
        for runner in runners.iter_mut().filter(|runner| is_due(runner)) {
            runner
                .caddy_names
                .inspect(|names| scene.caddy_names.set(*names));
            runner
                .samples
                .push(runner.client.issue(scene, runner.share));
        }
    }

    let (mut ours, mut bars) = (None, Vec::<Bar>::new());
    for Runner {
        client,
        caddy_names,
        share,
        mut samples,
    } in runners
    {
        let is_estimate = share < count;
        let work = match caddy_names {
            Some(names) => format!("{work}, {names} to an account"),
            None if is_estimate => format!("{share} of {work}"),
            None => work.to_owned(),
        };
        let result = report.repeat(&work, client, samples.len(), || samples.remove(0));
        let Some(sample) = report.tolerate(&work, client, result)? else {
            continue;
        };
        let value = sample.cost.wall * count as f64 / share as f64;
        match bars.iter_mut().find(|bar| bar.name == client.name()) {
            Some(bar) => bar.value = bar.value.min(value),
            None => bars.push(Bar {
                is_estimate,
                ..Bar::new(client.name(), value)
            }),
        }
        if client == Client::Certkeeper {
            ours = Some(sample);
        }
    }
    Ok((ours.context("certkeeper did not run")?, bars))
}
