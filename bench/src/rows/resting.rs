//! What having nothing to do costs.

use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::client::Client;
use crate::clients::{caddy, certkeeper};
use crate::process::PATIENCE;
use crate::report::{Bar, Report, Target, Unit, grouped};
use crate::sample::{Cost, Sample};
use crate::scene::Scene;

pub fn renew(scene: &Scene, report: &mut Report) -> Result<()> {
    let (work, mut bars, mut requests) = (title("renew", scene.options.few), Vec::new(), 0.0);
    for client in scene
        .options
        .clients(&[Client::CERTBOT, Client::LEGO, Client::ACME_SH])
    {
        let result = idle_command(scene, report, client, "renew", scene.options.few);
        let Some((sample, most_requests)) = report.tolerate(&work, client, result)? else {
            continue;
        };
        bars.push(Bar::new(client.name(), sample.cost.wall));
        if client == Client::Certkeeper {
            requests = most_requests;
        }
    }
    if let [ours, peers @ ..] = &bars[..] {
        let certbot = peers.iter().find(|bar| bar.name == Client::CERTBOT.name());
        report.judge(
            &work,
            Unit::Seconds,
            ours.value,
            certbot,
            Target::TimesLess(50.0),
        );
    }
    report.compare(&work, Unit::Seconds, bars, Target::Open);
    report.judge(
        &format!("{work}: requests"),
        Unit::Count,
        requests,
        None,
        Target::AtMost(0.0),
    );
    Ok(())
}

/// The daemons start on certificates that they already hold, and are watched side by side.
pub fn daemon(scene: &Scene, report: &mut Report) -> Result<()> {
    let work = format!("Idle daemon, {} certificates", grouped(scene.options.few));
    let mut daemons = Vec::new();
    for client in scene.options.clients(&[Client::Caddy]) {
        let daemon = client
            .stocked(scene, scene.options.few)
            .and_then(|site| match client {
                Client::Caddy => caddy::start_daemon(&site),
                _ => certkeeper::start_daemon(scene, &site),
            });
        daemons.extend(
            report
                .tolerate(&work, client, daemon)?
                .map(|daemon| (client, daemon)),
        );
    }

    let before = daemons
        .iter()
        .map(|(_, daemon)| daemon.cpu())
        .collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let window = scene.ca.observe(0, || {
        thread::sleep(scene.options.window);
        Ok(Cost {
            wall: started.elapsed().as_secs_f64(),
            ..Cost::default()
        })
    })?;

    let (mut memory, mut anonymous, mut load) = (Vec::new(), Vec::new(), Vec::new());
    for ((client, daemon), before) in daemons.into_iter().zip(before) {
        let (resident, percent) = (
            daemon.resident_mib()?,
            (daemon.cpu()? - before) / window.cost.wall * 100.0,
        );
        let raw = json!({
            "resident_mib": resident,
            "peak_mib": daemon.peak_mib()?,
            "cpu_percent": percent,
            "window_s": window.cost.wall,
            "requests_of_all_daemons": window.requests,
        });
        report.record(&work, client.name(), raw);
        memory.push(Bar::new(client.name(), resident));
        anonymous.push(Bar::new(client.name(), daemon.anonymous_mib()?));
        load.push(Bar::new(client.name(), percent));
        daemon.stop()?;
    }
    report.compare(
        &format!("{work}: resident"),
        Unit::Mebibytes,
        memory,
        Target::Open,
    );
    for (what, unit, bars, target) in [
        (
            "of that, not file pages",
            Unit::Mebibytes,
            anonymous,
            Target::AtMost(2.25),
        ),
        ("share of a core", Unit::Percent, load, Target::AtMost(0.1)),
    ] {
        if let [ours, peers @ ..] = &bars[..] {
            report.judge(
                &format!("{work}: {what}"),
                unit,
                ours.value,
                peers.first(),
                target,
            );
        }
    }
    Ok(())
}

/// The median run, and the most requests that any run made. A first run is recorded apart: it fills
/// the page cache, and fetches any renewal information that issuance left for later.
fn idle_command(
    scene: &Scene,
    report: &mut Report,
    client: Client,
    verb: &str,
    count: usize,
) -> Result<(Sample, f64)> {
    let (work, site) = (title(verb, count), client.stocked(scene, count)?);
    let commands = || -> Vec<Command> {
        match client {
            Client::OneByOne(tool) => tool.renew(scene, &site),
            _ => vec![certkeeper::command(scene, &site, verb)],
        }
    };
    let run = || scene.ca.observe(0, || Cost::of(commands(), PATIENCE));
    report.repeat(&format!("{work}, first run"), client, 1, run)?;
    let runs = match client {
        Client::Certkeeper => 15,
        Client::ACME_SH => 1,
        _ => 3,
    };
    let mut most_requests = 0.0_f64;
    let middle = report.repeat(&work, client, scene.options.runs(runs), || {
        run().inspect(|sample| most_requests = most_requests.max(sample.request_count()))
    })?;
    Ok((middle, most_requests))
}

fn title(verb: &str, count: usize) -> String {
    format!("`{verb}` with nothing due, {} certificates", grouped(count))
}
