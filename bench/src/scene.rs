//! What all rows share: the options, the folders, the CA, and the certificates that earlier rows issued.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::ca::{Ca, Ports, start_dns};
use crate::client::Client;
use crate::options::Options;
use crate::process::{Process, command, load, output};

pub struct Scene {
    pub options: Options,
    pub ca: Ca,
    /// This run's results.
    pub folder: PathBuf,
    /// This run's configs, states and logs.
    pub work: PathBuf,
    /// Sites that hold their certificates, by client and number.
    pub stocked: RefCell<HashMap<(Client, usize), Site>>,
    /// The names for each of Caddy's accounts in the next run.
    pub caddy_names: Cell<usize>,
    sites: Cell<usize>,
    _dns: Process,
}

/// One client's folder, and the names that it wants a certificate each for.
#[derive(Clone)]
pub struct Site {
    pub folder: PathBuf,
    pub names: Vec<String>,
}

impl Scene {
    pub fn set_up(mut options: Options) -> Result<Self> {
        let runs =
            env::var_os("CERTKEEPER_BENCH_DIR").context("start the harness with bench/run")?;
        let folder = std::path::absolute(runs)?
            .join(SystemTime::UNIX_EPOCH.elapsed()?.as_millis().to_string());
        let work = folder.join("work");
        fs::create_dir_all(&work)?;
        // A copy, so that a build during the run changes nothing.
        let binary = work.join("certkeeper");
        fs::copy(&options.binary, &binary)
            .with_context(|| format!("cannot copy {}", options.binary.display()))?;
        options.binary = binary;
        let dns = start_dns(&work.join("dns"))?;
        let ca = Ca::start(&work.join("ca"), Ports::SHARED)?;
        let caddy_names = Cell::new(options.caddy_names[0]);
        Ok(Self {
            options,
            caddy_names,
            ca,
            folder,
            work,
            stocked: RefCell::default(),
            sites: Cell::new(0),
            _dns: dns,
        })
    }

    /// Its names are new to Pebble, which now and then reuses an authorization even when told not to.
    pub fn new_site(&self, client: Client, certificates: usize) -> Result<Site> {
        let number = self.sites.replace(self.sites.get() + 1);
        let folder = self
            .work
            .join(format!("{number:03}-{}-{certificates}", client.program()));
        fs::create_dir(&folder)?;
        Ok(Site {
            folder,
            names: (0..certificates)
                .map(|n| format!("host{n}.site{number}.example.test"))
                .collect(),
        })
    }

    /// The machine, and the programs' versions.
    pub fn description(&self) -> Result<Value> {
        let field = |file: &str, name: &str| {
            let text = fs::read_to_string(file).ok()?;
            text.lines().find_map(|line| {
                Some(
                    line.strip_prefix(name)?
                        .split_once(':')?
                        .1
                        .trim()
                        .to_owned(),
                )
            })
        };
        let mut versions = serde_json::Map::new();
        for client in self.options.clients(&Client::PEERS) {
            let text = output(command(self.options.path_of(client), &self.work).arg("--version"))?;
            versions.insert(client.name().into(), text.lines().last().into());
        }
        let file_system = output(command("df", &self.work).args(["--output=fstype", "."]))?;
        Ok(json!({
            "cpu": field("/proc/cpuinfo", "model name"),
            "cores": thread::available_parallelism()?.get(),
            "memory": field("/proc/meminfo", "MemTotal"),
            "kernel": fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
            "load_at_start": load()?,
            "file_system": file_system.lines().last(),
            "versions": versions,
            "caddy_names": self.options.caddy_names,
            "issuer_lines": self.options.issuer_lines,
        }))
    }
}
