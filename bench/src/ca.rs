//! The one Pebble of a run, with its DNS server and the proxy.

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use nix::sys::resource::UsageWho;
use serde_json::json;

use crate::process::{LogCount, Process, command, cpu_of, load, output};
use crate::proxy::Proxy;
use crate::sample::{Cost, Sample};

pub const DIRECTORY: &str = "https://127.0.0.1:14000/dir";
/// Where Pebble validates HTTP-01. The run has a network of its own, so the ports are fixed.
pub const HTTP_PORT: u16 = 5002;
const PROXY_PORT: u16 = 14000;
const PEBBLE_PORT: u16 = 14001;
pub const DNS_ADDRESS: &str = "127.0.0.1:8053";
const DNS_MANAGEMENT_PORT: u16 = 8055;

pub struct Ca {
    pub proxy: Arc<Proxy>,
    /// Trust for the directory's TLS.
    pub root: PathBuf,
    pebble: Process,
    issued: RefCell<LogCount>,
    _dns: Process,
}

impl Ca {
    pub fn start(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder.join("dns"))?;
        make_tls_files(folder)?;

        let mut dns = command("pebble-challtestsrv", &folder.join("dns"));
        dns.args([
            "-dnsserver",
            DNS_ADDRESS,
            "-management",
            &format!("127.0.0.1:{DNS_MANAGEMENT_PORT}"),
        ]);
        for unused in ["-http01", "-https01", "-tlsalpn01", "-doh", "-defaultIPv6"] {
            dns.args([unused, ""]);
        }
        let mut dns = Process::start(&mut dns)?;
        dns.wait_for_port(DNS_MANAGEMENT_PORT)?;

        let config = json!({ "pebble": {
            "listenAddress": format!("127.0.0.1:{PEBBLE_PORT}"),
            "certificate": "tls.pem",
            "privateKey": "tls.key",
            "httpPort": HTTP_PORT,
            "tlsPort": 5001,
            "keyAlgorithm": "ecdsa",
            "retryAfter": { "authz": 0, "order": 0 },
            "profiles": { "default": { "description": "90 days", "validityPeriod": 90 * 86_400 } },
        }});
        fs::write(folder.join("pebble.json"), config.to_string())?;
        let mut pebble = command("pebble", folder);
        pebble.args(["-config", "pebble.json", "-dnsserver", DNS_ADDRESS]);
        pebble.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        let mut pebble = Process::start(&mut pebble)?;
        pebble.wait_for_port(PEBBLE_PORT)?;

        Ok(Self {
            proxy: Proxy::start(PROXY_PORT, PEBBLE_PORT, folder)?,
            root: folder.join("root.pem"),
            issued: pebble.count_in_log("Issued certificate serial")?.into(),
            pebble,
            _dns: dns,
        })
    }

    /// Adds the CA's side to what `work` cost a client, and fails unless exactly `expected` certificates were issued.
    pub fn observe(&self, expected: usize, work: impl FnOnce() -> Result<Cost>) -> Result<Sample> {
        self.proxy.take_requests();
        let (issued, pebble_cpu) = (self.issued.borrow_mut().now()?, self.pebble.cpu()?);
        let own_cpu = cpu_of(UsageWho::RUSAGE_SELF)?;
        let cost = work()?;
        let (pebble_cpu, proxy_cpu) = (
            self.pebble.cpu()? - pebble_cpu,
            cpu_of(UsageWho::RUSAGE_SELF)? - own_cpu,
        );
        let issued = self.issued.borrow_mut().now()? - issued;
        ensure!(
            issued == expected,
            "Pebble issued {issued} certificates instead of {expected}"
        );
        Ok(Sample {
            cost,
            issued,
            pebble_cpu,
            proxy_cpu,
            requests: self.proxy.take_requests(),
            load: load()?,
        })
    }
}

fn make_tls_files(folder: &Path) -> Result<()> {
    let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let root =
        "-subj /CN=bench-root -keyout root.key -out root.pem -addext keyUsage=critical,keyCertSign";
    let leaf = "-subj /CN=localhost -keyout tls.key -out tls.pem -CA root.pem -CAkey root.key \
                -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    for arguments in [root, leaf] {
        output(
            command("openssl", folder)
                .args(common.split(' '))
                .args(arguments.split(' ')),
        )?;
    }
    Ok(())
}
