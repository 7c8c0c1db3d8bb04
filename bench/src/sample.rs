//! What one run cost. Times are in seconds.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::resource::UsageWho;
use serde_json::{Value, json};

use crate::process::{Process, cpu_of};
use crate::proxy::Requests;

/// The client's side.
#[derive(Clone, Default)]
pub struct Cost {
    pub wall: f64,
    pub cpu: f64,
    pub peak_mib: Option<f64>,
}

impl Cost {
    /// Of running these one after the other, each from its start to its exit.
    pub fn of(commands: impl IntoIterator<Item = Command>, limit: Duration) -> Result<Self> {
        let (before, mut wall) = (cpu_of(UsageWho::RUSAGE_CHILDREN)?, Duration::ZERO);
        for mut command in commands {
            let started = Instant::now();
            wall += Process::start(&mut command)?.finish(limit)? - started;
        }
        Ok(Self {
            wall: wall.as_secs_f64(),
            cpu: cpu_of(UsageWho::RUSAGE_CHILDREN)? - before,
            peak_mib: None,
        })
    }

    /// The same, under GNU time. A child that we started ourselves would inherit our own peak.
    pub fn with_peak(commands: Vec<Command>, limit: Duration) -> Result<Self> {
        let folder = commands
            .first()
            .and_then(Command::get_current_dir)
            .context("nothing to run")?
            .to_owned();
        let timed = commands.iter().map(|inner| {
            let mut timed = crate::process::command("time", &folder);
            timed
                .args(["-f", "%M", "-a", "-o", "peaks"])
                .arg(inner.get_program())
                .args(inner.get_args());
            timed.envs(
                inner
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            );
            timed
        });
        let cost = Self::of(timed, limit)?;
        let kib = std::fs::read_to_string(folder.join("peaks"))?
            .lines()
            .filter_map(|it| it.parse::<u32>().ok())
            .max();
        Ok(Self {
            peak_mib: kib.map(|kib| f64::from(kib) / 1024.0),
            ..cost
        })
    }
}

/// Both sides.
#[derive(Clone)]
pub struct Sample {
    pub cost: Cost,
    pub issued: usize,
    pub pebble_cpu: f64,
    /// The whole harness, which does little else meanwhile.
    pub proxy_cpu: f64,
    pub requests: Requests,
    /// The machine's load average at its end.
    pub load: f64,
}

impl Sample {
    pub fn request_count(&self) -> f64 {
        self.requests.values().sum::<usize>() as f64
    }

    pub fn to_json(&self) -> Value {
        json!({
            "wall_s": self.cost.wall,
            "cpu_s": self.cost.cpu,
            "peak_mib": self.cost.peak_mib,
            "issued": self.issued,
            "pebble_cpu_s": self.pebble_cpu,
            "proxy_cpu_s": self.proxy_cpu,
            "load": self.load,
            "requests": self.requests,
        })
    }
}

/// The middle one by `key`; of two, the greater.
pub fn median<T: Clone>(items: &[T], key: impl Fn(&T) -> f64) -> Result<T> {
    let mut sorted = items.to_vec();
    sorted.sort_by(|a, b| key(a).total_cmp(&key(b)));
    sorted
        .into_iter()
        .nth(items.len() / 2)
        .context("there was no run")
}
