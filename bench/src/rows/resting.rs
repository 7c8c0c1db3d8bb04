//! What having nothing to do costs.

use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use crate::clients::{Client, caddy, certkeeper};
use crate::process::PATIENCE;
use crate::report::{Bar, Report, Target, Unit, grouped};
use crate::sample::{Cost, Sample};
use crate::scene::Scene;

pub fn renew(scene: &Scene, report: &mut Report) -> Result<()> {
    let (work, mut bars, mut requests) = (title("renew", scene.options.few), Vec::new(), 0.0);
    for client in scene.options.clients(&[Client::CERTBOT, Client::LEGO, Client::ACME_SH]) {
        let result = idle_command(scene, report, client, "renew", scene.options.few);
        let Some((sample, most_requests)) = report.tolerate(&work, client, result)? else { continue };
        bars.push(Bar::new(client.name(), sample.cost.wall));
        if client == Client::Certkeeper {
            requests = most_requests;
        }
    }
    report.compare(&work, Unit::Seconds, bars, Target::TimesLess(50.0));
    report.judge(&format!("{work}: requests"), Unit::Count, requests, None, Target::AtMost(0.0));
    Ok(())
}

pub fn at_scale(scene: &Scene, report: &mut Report) -> Result<()> {
    let (count, tenth) = (scene.options.fleet, scene.options.fleet / 10);
    let certbot = certbot_renew(scene, report)?.map(|it| Bar::new(format!("certbot at {}:", scene.options.few), it));
    for verb in ["renew", "status"] {
        let (small, _) = idle_command(scene, report, Client::Certkeeper, verb, tenth)?;
        let (large, requests) = idle_command(scene, report, Client::Certkeeper, verb, count)?;
        let (work, base) = (title(verb, count), Bar::new(format!("at {}:", grouped(tenth)), small.cost.wall));
        report.judge(&work, Unit::Seconds, large.cost.wall, Some(&base), Target::RatioAtMost(12.0));
        report.judge(&work, Unit::Seconds, large.cost.wall, certbot.as_ref(), Target::RatioAtMost(1.0));
        report.judge(&format!("{work}: requests"), Unit::Count, requests, None, Target::AtMost(0.0));
    }
    Ok(())
}

/// The daemons start on certificates that they already hold, and are watched side by side.
pub fn daemon(scene: &Scene, report: &mut Report) -> Result<()> {
    let work = format!("Idle daemon, {} certificates", grouped(scene.options.few));
    let mut daemons = Vec::new();
    for client in scene.options.clients(&[Client::Caddy]) {
        let daemon = client.stocked(scene, scene.options.few).and_then(|site| match client {
            Client::Caddy => caddy::start_daemon(&site),
            _ => certkeeper::start_daemon(scene, &site),
        });
        daemons.extend(report.tolerate(&work, client, daemon)?.map(|daemon| (client, daemon)));
    }

    let before = daemons.iter().map(|(_, daemon)| daemon.cpu()).collect::<Result<Vec<_>>>()?;
    let started = Instant::now();
    let window = scene.ca.observe(0, || {
        thread::sleep(scene.options.window);
        Ok(Cost { wall: started.elapsed().as_secs_f64(), ..Cost::default() })
    })?;

    let (mut memory, mut anonymous, mut load) = (Vec::new(), Vec::new(), Vec::new());
    for ((client, daemon), before) in daemons.into_iter().zip(before) {
        let (resident, percent) = (daemon.resident_mib()?, (daemon.cpu()? - before) / window.cost.wall * 100.0);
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
    report.compare(&format!("{work}: resident"), Unit::Mebibytes, memory, Target::TimesLess(4.0));
    for (what, unit, bars, target) in [
        ("of that, not file pages", Unit::Mebibytes, anonymous, Target::Open),
        ("share of a core", Unit::Percent, load, Target::AtMost(0.1)),
    ] {
        if let [ours, peers @ ..] = &bars[..] {
            report.judge(&format!("{work}: {what}"), unit, ours.value, peers.first(), target);
        }
    }
    Ok(())
}

/// The median run, and the most requests that any run made. A first run is recorded apart: it fills
/// the page cache, and fetches any renewal information that issuance left for later.
fn idle_command(scene: &Scene, report: &mut Report, client: Client, verb: &str, count: usize) -> Result<(Sample, f64)> {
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
        Client::Certkeeper if count < 1000 => 15,
        Client::Certkeeper => 5,
        Client::ACME_SH => 1,
        _ => 3,
    };
    let mut most_requests = 0.0_f64;
    let middle = report.repeat(&work, client, scene.options.runs(runs), || {
        run().inspect(|sample| most_requests = most_requests.max(sample.request_count()))
    })?;
    Ok((middle, most_requests))
}

/// certbot's time in the `renew` row, which is measured now if that row was left out.
fn certbot_renew(scene: &Scene, report: &mut Report) -> Result<Option<f64>> {
    let (work, certbot) = (title("renew", scene.options.few), Client::CERTBOT);
    if scene.options.wants("renew") || !scene.options.has_peer(certbot.program()) {
        let mut bars = report.panels.iter().filter(|panel| panel.title == work).flat_map(|panel| &panel.bars);
        return Ok(bars.find(|bar| bar.name == certbot.name()).map(|bar| bar.value));
    }
    let result = idle_command(scene, report, certbot, "renew", scene.options.few);
    Ok(report.tolerate(&work, certbot, result)?.map(|(sample, _)| sample.cost.wall))
}

fn title(verb: &str, count: usize) -> String {
    format!("`{verb}` with nothing due, {} certificates", grouped(count))
}
