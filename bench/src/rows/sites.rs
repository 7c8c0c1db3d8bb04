//! Giving HTTPS to the sites of an nginx, with the CA at a distance.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::issuance::LATENCY;
use crate::ca::{Ca, Ports};
use crate::client::{Client, Tool};
use crate::clients::certkeeper;
use crate::hosting::Hosting;
use crate::process::PATIENCE;
use crate::report::{Bar, Report, Target, Unit, grouped};
use crate::sample::{Cost, Sample};
use crate::scene::{Scene, Site};

const TIMES_AS_FAST: Target = Target::TimesLess(4.0);
/// For one site's share of the time, beside its share with a tenth of the sites.
const LINEAR: Target = Target::RatioAtMost(1.25);
const FEW_RELOADS: Target = Target::AtMost(3.0);

#[derive(Clone, Copy)]
enum Job {
    /// `certkeeper add NAME --nginx`
    AddOne,
    /// `certkeeper add --nginx --all`, on this many sites
    AddAll(usize),
    /// `certbot --nginx`, on one site
    Certbot,
}

struct Run {
    sample: Sample,
    reloads: usize,
}

pub fn on_nginx(scene: &Scene, report: &mut Report) -> Result<()> {
    let ca = Ca::start(&scene.work.join("ca-for-sites"), Ports::FOR_SITES)?;
    ca.proxy.set_latency(LATENCY);

    one_site(scene, &ca, report)?;
    all_sites(scene, &ca, report)
}

fn one_site(scene: &Scene, ca: &Ca, report: &mut Report) -> Result<()> {
    let work = title("One nginx site");

    // The clients take turns, so that whatever else the machine does falls on both.
    let mut ours = Vec::new();
    let mut certbot_runs: Vec<Result<Run>> = Vec::new();
    for _ in 0..scene.options.runs(5) {
        ours.push(Job::AddOne.run(scene, ca)?);
        if scene.options.has_peer("certbot") && certbot_runs.iter().all(Result::is_ok) {
            certbot_runs.push(Job::Certbot.run(scene, ca));
        }
    }

    let median = record(report, &work, Client::Certkeeper, &ours)?;
    let mut bars = vec![Bar::new(Client::Certkeeper.name(), median.cost.wall)];

    let certbot_runs: Result<Vec<Run>> = certbot_runs.into_iter().collect();
    let certbot_runs = report.tolerate(&work, Client::CERTBOT, certbot_runs)?;
    if let Some(runs) = certbot_runs.filter(|runs| !runs.is_empty()) {
        let median = record(report, &work, Client::CERTBOT, &runs)?;
        bars.push(Bar::new(Client::CERTBOT.name(), median.cost.wall));
    }

    report.compare(&work, Unit::Seconds, bars, TIMES_AS_FAST);
    Ok(())
}

fn all_sites(scene: &Scene, ca: &Ca, report: &mut Report) -> Result<()> {
    let count = scene.options.sites;
    let tenth = count / 10;
    let small = add_all(scene, ca, report, tenth)?;
    let large = add_all(scene, ca, report, count)?;

    let mut judge_each = |what: &str, of_small: f64, of_large: f64| {
        let work = format!("{}: {what} for each", title_of_all(count));
        let base = Bar::new(format!("at {}:", grouped(tenth)), of_small / tenth as f64);
        let each = of_large / count as f64;
        report.judge(&work, Unit::Seconds, each, Some(&base), LINEAR);
    };
    judge_each("time", small.cost.wall, large.cost.wall);
    // Waiting for the CA could hide work that grows faster than the number of sites.
    judge_each("CPU time", small.cost.cpu, large.cost.cpu);
    Ok(())
}

/// Returns the median run.
fn add_all(scene: &Scene, ca: &Ca, report: &mut Report, count: usize) -> Result<Sample> {
    let work = title_of_all(count);
    let mut runs = Vec::new();
    for _ in 0..scene.options.runs(3) {
        runs.push(Job::AddAll(count).run(scene, ca)?);
    }

    let median = record(report, &work, Client::Certkeeper, &runs)?;
    report.judge(&work, Unit::Seconds, median.cost.wall, None, Target::Open);

    let reloads = runs.iter().map(|run| run.reloads).max().unwrap_or(0);
    let work = format!("{work}: reloads");
    report.judge(&work, Unit::Count, reloads as f64, None, FEW_RELOADS);
    Ok(median)
}

/// Records every run with its reloads, and returns the one of median wall time.
fn record(report: &mut Report, work: &str, client: Client, runs: &[Run]) -> Result<Sample> {
    let reloads: Vec<usize> = runs.iter().map(|run| run.reloads).collect();
    report.record(&format!("{work}: reloads"), client.name(), json!(reloads));

    let mut samples: Vec<Sample> = runs.iter().map(|run| run.sample.clone()).collect();
    report.repeat(work, client, runs.len(), || Ok(samples.remove(0)))
}

fn title(what: &str) -> String {
    format!("{what}, CA {} ms away", LATENCY.as_millis())
}

fn title_of_all(count: usize) -> String {
    title(&format!("`add --all` on {} nginx sites", grouped(count)))
}

impl Job {
    /// On a new nginx, with no account and no state.
    fn run(self, scene: &Scene, ca: &Ca) -> Result<Run> {
        let site = match self {
            Self::AddOne => scene.new_site(Client::Certkeeper, 1)?,
            Self::AddAll(count) => scene.new_site(Client::Certkeeper, count)?,
            Self::Certbot => scene.new_site(Client::CERTBOT, 1)?,
        };

        let nginx = Hosting::start(&site)?;
        let run = self.measure(scene, ca, &site, &nginx);
        let stopped = nginx.stop();
        run.and_then(|run| stopped.map(|()| run))
    }

    fn measure(self, scene: &Scene, ca: &Ca, site: &Site, nginx: &Hosting) -> Result<Run> {
        let command = self.prepare(scene, ca, site, nginx)?;
        // What is still unwritten must not slow the client's syncs.
        nix::unistd::syncfs(File::open(&site.folder)?)?;

        let cost = || Cost::with_peak(vec![command], 5 * PATIENCE);
        let sample = ca.observe(site.names.len(), cost)?;

        for name in &site.names {
            nginx.check_https(name, &self.chain_file(site, name))?;
        }
        let reloads = nginx.reloads()?;
        Ok(Run { sample, reloads })
    }

    fn prepare(self, scene: &Scene, ca: &Ca, site: &Site, nginx: &Hosting) -> Result<Command> {
        let first = site.names[0].as_str();
        let selection = match self {
            Self::AddOne => first,
            Self::AddAll(_) => "--all",
            Self::Certbot => {
                let mut certbot = Tool::Certbot.command(scene, ca, &site.folder);
                certbot.args(["--nginx", "--no-redirect", "-d", first]);
                certbot.arg("--nginx-server-root").arg(&nginx.folder);
                return Ok(certbot);
            }
        };

        configure(scene, ca, site, nginx)?;
        let mut add = certkeeper::command(scene, site, "add");
        add.args([selection, "--nginx"]);
        Ok(add)
    }

    fn chain_file(self, site: &Site, name: &str) -> PathBuf {
        match self {
            Self::AddOne | Self::AddAll(_) => certkeeper::chain_file(site, name),
            Self::Certbot => site.folder.join(format!("state/live/{name}/fullchain.pem")),
        }
    }
}

/// certkeeper's config: the CA and the nginx, but no certificate.
fn configure(scene: &Scene, ca: &Ca, site: &Site, nginx: &Hosting) -> Result<()> {
    let config = format!(
        r#"state_dir = "state"

[service.nginx]
pid_file = {pid_file:?}
test = ["nginx", "-t", "-c", {nginx_config:?}]

[issuer.pebble]
directory = {directory:?}
ca_file = {root:?}
accept_terms = true
{issuer_lines}
"#,
        pid_file = nginx.pid_file,
        nginx_config = nginx.config,
        directory = ca.directory,
        root = ca.root,
        issuer_lines = scene.options.issuer_lines.join("\n"),
    );
    fs::create_dir_all(site.folder.join("conf.d"))?;
    Ok(fs::write(site.folder.join("config.toml"), config)?)
}
