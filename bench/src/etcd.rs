//! One member of etcd, and its own counts of traffic and size.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::process::{Process, command, output};

pub const URL: &str = "http://127.0.0.1:2379";

pub struct Etcd {
    folder: PathBuf,
    _process: Process,
}

impl Etcd {
    pub fn start(folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        let mut etcd = command("etcd", folder);
        let mut process = Process::start(etcd.args([
            "--listen-client-urls",
            URL,
            "--advertise-client-urls",
            URL,
        ]))?;
        process.wait_until("it has a leader", || {
            Ok(etcdctl(folder, &["get", "any"]).is_ok())
        })?;
        Ok(Self {
            folder: folder.into(),
            _process: process,
        })
    }

    /// The bytes of gRPC messages so far, in both directions. Those of HTTP/2 and TCP are not counted.
    pub fn traffic(&self) -> Result<f64> {
        let count =
            |direction| self.metric(&format!("etcd_network_client_grpc_{direction}_bytes_total"));
        Ok(count("received")? + count("sent")?)
    }

    /// The database's bytes, without its history.
    pub fn compacted_size(&self) -> Result<f64> {
        let revision = self.metric("etcd_debugging_mvcc_current_revision")?;
        etcdctl(
            &self.folder,
            &["compaction", "--physical", &revision.to_string()],
        )?;
        etcdctl(&self.folder, &["defrag"])?;
        self.metric("etcd_mvcc_db_total_size_in_use_in_bytes")
    }

    fn metric(&self, name: &str) -> Result<f64> {
        let page = output(command("curl", &self.folder).args(["-fsS", &format!("{URL}/metrics")]))?;
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        Ok(value
            .with_context(|| format!("etcd has no metric {name}"))?
            .parse()?)
    }
}

fn etcdctl(folder: &Path, arguments: &[&str]) -> Result<String> {
    output(
        command("etcdctl", folder)
            .args(["--command-timeout=60s", "--endpoints", URL])
            .args(arguments),
    )
}
