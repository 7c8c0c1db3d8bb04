//! What it costs to keep looking at many certificates that one nginx serves.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::client::Client;
use crate::clients::certkeeper;
use crate::clock::Clock;
use crate::nginx::Nginx;
use crate::process::{PATIENCE, Process, wait_until};
use crate::report::{Report, Target, Unit, grouped};
use crate::sample::Cost;
use crate::scene::{Scene, Site};

const TLS_PORT: u16 = 443;
/// How often a certificate of 90 days is looked at.
const PERIOD: Duration = Duration::from_secs(600);
/// An hour's worth. One round in each hour also stores when the certificates were seen.
const ROUNDS: u32 = 6;
/// In this time the early warning comes due once, and the renewal information twice.
const HALF_A_DAY: Duration = Duration::from_secs(12 * 3600);
/// The daemon writes its snapshot a while after the last change.
const QUIET_SECONDS: usize = 3;
/// What nginx logs for a client that leaves after the handshake.
const HANDSHAKE: &str = "client closed connection while waiting for request";

/// An nginx with a site for each certificate. Each site has a log, which only gets the connections
/// that have asked for its name.
struct Sites {
    nginx: Nginx,
    logs: Vec<PathBuf>,
    /// In each log, at the last count.
    handshakes: Vec<usize>,
}

/// The daemon, on a clock that skips its rests.
struct Daemon {
    process: Process,
    clock: Clock,
}

struct Round {
    cpu: f64,
    handshakes: usize,
}

pub fn at_nginx(scene: &Scene, report: &mut Report) -> Result<()> {
    let count = scene.options.many;
    let work = format!("{} certificates on one nginx", grouped(count));
    let site = Client::Certkeeper.stocked(scene, count)?;
    let time = |report: &mut Report, what: &str, verb: &str, runs: usize| {
        let work = format!("{work}: {what}");
        let cost = || Cost::of([certkeeper::command(scene, &site, verb)], 5 * PATIENCE);
        let run = || scene.ca.observe(0, cost);
        let sample = report.repeat(&work, Client::Certkeeper, runs, run)?;
        report.judge(&work, Unit::Seconds, sample.cost.wall, None, Target::Open);
        anyhow::Ok(())
    };

    let mut sites = Sites::start(&site)?;
    time(report, "the `renew` that finds it", "renew", 1)?;
    sites.count_new_handshakes()?;
    time(report, "`status`", "status", scene.options.runs(3))?;

    let mut daemon = Daemon::start(scene, &site)?;
    daemon.finish_round(&mut sites)?;
    let runs = scene.options.runs(3);
    time(report, "`status` under the daemon", "status", runs)?;

    scene.ca.observe(0, || {
        watch(scene, report, &work, &mut daemon, &mut sites)?;
        Ok(Cost::default())
    })?;

    // A daemon that has found fault with the sites may have had less to do.
    let mut status = certkeeper::command(scene, &site, "status");
    daemon.clock.attach(&mut status);
    Cost::of([status], PATIENCE)?;

    daemon.process.stop()?;
    sites.nginx.stop()
}

fn watch(
    scene: &Scene,
    report: &mut Report,
    work: &str,
    daemon: &mut Daemon,
    sites: &mut Sites,
) -> Result<()> {
    let at_rest = daemon.share_at_rest(scene.options.window)?;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(daemon.round_after(PERIOD, sites)?);
    }
    let rare = daemon.round_after(HALF_A_DAY, sites)?;

    let cpu: Vec<_> = rounds.iter().map(|round| round.cpu).collect();
    let handshakes: Vec<_> = rounds.iter().map(|round| round.handshakes).collect();
    let per_round = cpu.iter().sum::<f64>() / f64::from(ROUNDS);
    // The last round is counted twice, for the renewal information.
    let share =
        at_rest + per_round / PERIOD.as_secs_f64() + 2.0 * rare.cpu / HALF_A_DAY.as_secs_f64();
    let looks = sites.logs.len() * rounds.len();
    let per_look = handshakes.iter().sum::<usize>() as f64 / looks as f64;
    let resident = daemon.process.resident_mib()?;

    let raw = json!({
        "cpu_percent": share * 100.0,
        "cpu_percent_at_rest": at_rest * 100.0,
        "cpu_s_of_rounds": cpu,
        "cpu_s_after_half_a_day": rare.cpu,
        "handshakes_of_rounds": handshakes,
        "resident_mib": resident,
        "peak_mib": daemon.process.peak_mib()?,
    });
    report.record(work, Client::Certkeeper.name(), raw);

    let mut judge = |what: &str, unit, figure, target| {
        report.judge(&format!("{work}: {what}"), unit, figure, None, target);
    };
    judge(
        "idle daemon, share of a core",
        Unit::Percent,
        share * 100.0,
        Target::AtMost(1.0),
    );
    let open = Target::Open;
    judge("CPU time of a round", Unit::Seconds, per_round, open);
    judge("handshakes for a look", Unit::Count, per_look, open);
    judge("resident", Unit::Mebibytes, resident, open);
    Ok(())
}

impl Daemon {
    fn start(scene: &Scene, site: &Site) -> Result<Self> {
        let clock = Clock::new(&site.folder)?;
        let mut command = certkeeper::command(scene, site, "run");
        clock.attach(&mut command);
        let process = Process::start(&mut command)?;
        Ok(Self { process, clock })
    }

    /// Of one core.
    fn share_at_rest(&mut self, window: Duration) -> Result<f64> {
        self.wait_until_at_rest()?;
        let before = self.process.cpu()?;
        let started = Instant::now();
        thread::sleep(window);
        Ok((self.process.cpu()? - before) / started.elapsed().as_secs_f64())
    }

    /// All that the daemon does once so much time has passed.
    fn round_after(&mut self, span: Duration, sites: &mut Sites) -> Result<Round> {
        let before = self.process.cpu()?;
        self.clock.advance(span)?;
        let handshakes = self.finish_round(sites)?;
        let cpu = self.process.cpu()? - before;

        let time = Unit::Seconds.show(cpu);
        eprintln!("        {} handshakes, {time}", grouped(handshakes));
        Ok(Round { cpu, handshakes })
    }

    /// Returns the number of handshakes.
    fn finish_round(&mut self, sites: &mut Sites) -> Result<usize> {
        sites.wait_for_a_look_at_each()?;
        self.wait_until_at_rest()?;
        sites.count_new_handshakes()
    }

    fn wait_until_at_rest(&mut self) -> Result<()> {
        let mut quiet_seconds = 0;
        wait_until("the daemon rests", || {
            let before = self.process.cpu()?;
            thread::sleep(Duration::from_secs(1));
            if self.process.cpu()? - before < 0.01 {
                quiet_seconds += 1;
            } else {
                quiet_seconds = 0;
            }
            Ok(quiet_seconds == QUIET_SECONDS)
        })
    }
}

impl Sites {
    fn start(site: &Site) -> Result<Self> {
        let folder = site.folder.join("nginx/sites");
        let log_folder = site.folder.join("nginx/logs");
        fs::create_dir_all(&folder)?;
        fs::create_dir_all(&log_folder)?;

        let mut logs = Vec::new();
        for name in &site.names {
            let chain = certkeeper::chain_file(site, name);
            let key = chain.with_file_name("privkey.pem");
            let log = log_folder.join(name);
            let server = format!(
                "server {{
                     listen {TLS_PORT} ssl;
                     server_name {name};
                     ssl_certificate {chain:?};
                     ssl_certificate_key {key:?};
                     error_log {log:?} info;
                 }}\n"
            );
            fs::write(folder.join(name), server)?;
            logs.push(log);
        }

        let servers = format!(
            "server_names_hash_max_size {}; server_names_hash_bucket_size 256;
             ssl_protocols TLSv1.2 TLSv1.3;
             server {{ listen {TLS_PORT} ssl default_server; ssl_reject_handshake on; }}
             include sites/*;",
            4 * logs.len()
        );
        Ok(Self {
            nginx: Nginx::with_servers(&site.folder, &servers, TLS_PORT)?,
            handshakes: vec![0; logs.len()],
            logs,
        })
    }

    fn wait_for_a_look_at_each(&self) -> Result<()> {
        for (log, before) in self.logs.iter().zip(&self.handshakes) {
            let what = format!("{} shows a handshake", log.display());
            wait_until(&what, || Ok(handshakes_in(log)? > *before))?;
        }
        Ok(())
    }

    /// Since the last count. It fails if a site has had none.
    fn count_new_handshakes(&mut self) -> Result<usize> {
        let mut new = 0;
        for (log, before) in self.logs.iter().zip(&mut self.handshakes) {
            let now = handshakes_in(log)?;
            ensure!(now > *before, "{} shows no new handshake", log.display());
            new += now - *before;
            *before = now;
        }
        Ok(new)
    }
}

fn handshakes_in(log: &Path) -> Result<usize> {
    Ok(fs::read_to_string(log)?.matches(HANDSHAKE).count())
}
