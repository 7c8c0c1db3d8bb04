//! Hosts that share their certificates through etcd, behind a round-robin HAProxy.

use std::collections::BTreeSet;
use std::fs;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;

use crate::ca::HTTP_PORT;
use crate::client::Client;
use crate::clients::certkeeper;
use crate::etcd::{self, Etcd};
use crate::process::{PATIENCE, Process, command, wait_until};
use crate::report::{Bar, Report, Target, Unit};
use crate::sample::{Cost, median};
use crate::scene::{Scene, Site};

const CERTIFICATES: usize = 500;
const FIRST_PORT: usize = 5100;
const RENEWALS: usize = 9;
const MEBIBYTE: f64 = (1 << 20) as f64;

/// Sizes and traffic are in MiB, and times in seconds.
struct Figures {
    orders: f64,
    /// The orders that failed because Pebble could not look their name up.
    failed_lookups: f64,
    until_all_have_all: f64,
    /// From the first host's having a renewed certificate to the last one's.
    spreads: Vec<f64>,
    idle_traffic_per_minute: f64,
    traffic_per_renewal: f64,
    database: f64,
    private_memory: f64,
}

pub fn sharing(scene: &Scene, report: &mut Report) -> Result<()> {
    let tenth = CERTIFICATES / 10;
    let (small, large) = (measure(scene, tenth)?, measure(scene, CERTIFICATES)?);
    let work = format!("{} hosts, {CERTIFICATES} shared", scene.options.hosts);
    report.record(&work, "certkeeper", json!({ "spreads_s": large.spreads }));

    let mut judge = |what: &str, unit, figure, at_a_tenth: Option<f64>, target| {
        let base = at_a_tenth.map(|figure| Bar::new(format!("at {tenth}:"), figure));
        report.judge(
            &format!("{work}: {what}"),
            unit,
            figure,
            base.as_ref(),
            target,
        );
    };
    judge(
        "orders that Pebble's DNS failed",
        Unit::Count,
        large.failed_lookups,
        None,
        Target::Open,
    );
    judge(
        "orders",
        Unit::Count,
        large.orders,
        None,
        Target::AtMost(CERTIFICATES as f64 + large.failed_lookups),
    );
    judge(
        "until all have all",
        Unit::Seconds,
        large.until_all_have_all,
        Some(small.until_all_have_all),
        Target::Open,
    );
    judge(
        "first to last host, median",
        Unit::Seconds,
        median(&large.spreads, |it| *it)?,
        None,
        Target::Open,
    );
    let worst = large.spreads.iter().copied().fold(0.0, f64::max);
    judge(
        "first to last host, worst",
        Unit::Seconds,
        worst,
        None,
        Target::AtMost(1.0),
    );
    let each = |figure: fn(&Figures) -> f64| {
        (figure(&large) - figure(&small)) / (CERTIFICATES - tenth) as f64
    };
    let both = |figure: fn(&Figures) -> f64| (figure(&large), Some(figure(&small)));
    for (what, (figure, at_a_tenth), target) in [
        (
            "idle traffic in a minute",
            both(|it| it.idle_traffic_per_minute),
            Target::RatioAtMost(1.25),
        ),
        (
            "traffic for a renewal",
            both(|it| it.traffic_per_renewal),
            Target::Open,
        ),
        ("etcd's database", both(|it| it.database), Target::Open),
        (
            "of that, for each certificate",
            (each(|it| it.database), None),
            Target::Open,
        ),
        (
            "a host's private memory",
            both(|it| it.private_memory),
            Target::Open,
        ),
        (
            "of that, for each certificate",
            (each(|it| it.private_memory), None),
            Target::Open,
        ),
    ] {
        judge(what, Unit::Mebibytes, figure, at_a_tenth, target);
    }
    Ok(())
}

fn measure(scene: &Scene, certificates: usize) -> Result<Figures> {
    let common = scene.new_site(Client::Certkeeper, certificates)?;
    let etcd = Etcd::start(&common.folder.join("etcd"))?;
    let _balancer = start_haproxy(&common, scene.options.hosts)?;
    let hosts = (0..scene.options.hosts)
        .map(|number| join(scene, &common, number))
        .collect::<Result<Vec<_>>>()?;

    let mut daemons = Vec::new();
    let issuance = scene.ca.observe(certificates, || {
        let started = Instant::now();
        for host in &hosts {
            daemons.push(Process::start(&mut certkeeper::command(
                scene, host, "run",
            ))?);
        }
        for (host, daemon) in hosts.iter().zip(&mut daemons) {
            for name in &host.names {
                daemon.wait_until("it has every certificate", || {
                    Ok(certkeeper::chain_file(host, name).is_file())
                })?;
            }
        }
        Ok(Cost {
            wall: started.elapsed().as_secs_f64(),
            ..Cost::default()
        })
    })?;
    daemons.iter_mut().try_for_each(Process::wait_until_quiet)?;
    let logs = daemons
        .iter()
        .map(Process::read_log)
        .collect::<Result<Vec<_>>>()?;

    let before = etcd.traffic()?;
    scene.ca.observe(0, || {
        thread::sleep(scene.options.window);
        Ok(Cost::default())
    })?;
    let after_rest = etcd.traffic()?;
    let spreads = common
        .names
        .iter()
        .take(RENEWALS)
        .map(|name| spread(scene, &hosts, name))
        .collect::<Result<_>>()?;
    let figures = Figures {
        orders: issuance.requests.get("new order").copied().unwrap_or(0) as f64,
        failed_lookups: failed_lookups(&logs.concat()) as f64,
        until_all_have_all: issuance.cost.wall,
        spreads,
        idle_traffic_per_minute: (after_rest - before) / MEBIBYTE * 60.0
            / scene.options.window.as_secs_f64(),
        traffic_per_renewal: (etcd.traffic()? - after_rest) / MEBIBYTE / RENEWALS as f64,
        database: etcd.compacted_size()? / MEBIBYTE,
        private_memory: median(
            &daemons
                .iter()
                .map(Process::anonymous_mib)
                .collect::<Result<Vec<_>>>()?,
            |it| *it,
        )?,
    };
    daemons.into_iter().try_for_each(Process::stop)?;
    Ok(figures)
}

/// Pebble gives its DNS server two seconds and one try, which a loaded machine can miss. Every host
/// may log such a failure, so it is counted by its challenge's token.
fn failed_lookups(logs: &str) -> usize {
    let tokens: BTreeSet<_> = logs
        .lines()
        .filter(|line| line.contains("error occurred while resolving URL"))
        .filter_map(|line| line.split_once("/acme-challenge/"))
        .filter_map(|(_, rest)| rest.split(['"', '\\']).next())
        .collect();
    tokens.len()
}

/// Renews one certificate, and watches each host's files.
fn spread(scene: &Scene, hosts: &[Site], name: &str) -> Result<f64> {
    let revision = |host| fs::canonicalize(certkeeper::chain_file(host, name)).ok();
    let mut behind: Vec<_> = hosts.iter().map(|host| (host, revision(host))).collect();
    let sample = scene.ca.observe(1, || {
        let renewal =
            Process::start(certkeeper::command(scene, &hosts[0], "renew").args(["--force", name]))?;
        let mut first = None;
        wait_until("every host has the new certificate", || {
            behind.retain(|(host, old)| revision(host) == *old);
            if behind.len() < hosts.len() {
                first.get_or_insert_with(Instant::now);
            }
            Ok(behind.is_empty())
        })?;
        let wall = first.context("there is no host")?.elapsed().as_secs_f64();
        renewal.finish(PATIENCE)?;
        Ok(Cost {
            wall,
            ..Cost::default()
        })
    })?;
    Ok(sample.cost.wall)
}

fn join(scene: &Scene, common: &Site, number: usize) -> Result<Site> {
    let host = Site {
        folder: common.folder.join(format!("host{number}")),
        names: common.names.clone(),
    };
    certkeeper::configure(scene, &host, "")?;
    fs::write(
        host.folder.join("secret"),
        "the benchmark's secret, which guards nothing",
    )?;
    let file = host.folder.join("config.toml");
    let listen = |port: usize| format!("listen = \"127.0.0.1:{port}\"");
    let config =
        fs::read_to_string(&file)?.replace(&listen(HTTP_PORT.into()), &listen(FIRST_PORT + number));
    let fleet = format!(
        "[fleet]\netcd = [{:?}]\nsecret_file = 'secret'\nhost = 'host{number}'\n",
        etcd::URL
    );
    fs::write(file, config + &fleet)?;
    Ok(host)
}

fn start_haproxy(common: &Site, hosts: usize) -> Result<Process> {
    let servers: String = (0..hosts)
        .map(|n| format!("server host{n} 127.0.0.1:{}\n", FIRST_PORT + n))
        .collect();
    let config = format!(
        "global\nmaxconn 2000\nlisten challenges\nmode http\nbind 127.0.0.1:{HTTP_PORT}\nbalance roundrobin\n\
         option redispatch 1\ntimeout connect 5s\ntimeout client 30s\ntimeout server 30s\n{servers}"
    );
    fs::write(common.folder.join("haproxy.cfg"), config)?;
    let mut haproxy =
        Process::start(command("haproxy", &common.folder).args(["-db", "-f", "haproxy.cfg"]))?;
    haproxy.wait_for_port(HTTP_PORT)?;
    Ok(haproxy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_counts_once_and_no_other_failure_does() {
        let failure = |token: &str, cause: &str| {
            let url = format!("http://a.test:5002/.well-known/acme-challenge/{token}");
            format!("a.test failed validation: Get {url:?}: {cause}\n")
        };
        let lookup = "error occurred while resolving URL";
        let logs = [
            failure("one", lookup),
            failure("one", lookup),
            failure("two", lookup),
            failure("three", "EOF"),
        ];

        assert_eq!(failed_lookups(&logs.concat()), 2);
    }
}
