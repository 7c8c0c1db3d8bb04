//! BIND and pebble-challtestsrv for one test, and the `[dns.*]` sections that use them.

use std::fs;
use std::net::SocketAddr;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::{TempDir, tempdir};

use super::{DEADLINE, exchange, free_address, programs};
use crate::model::dns::{DnsProvider, DnsSettings, Tsig};
use crate::model::{Command, Program, Secret};
use crate::net::dns::Resolver;

const KEY: &str = "c2VjcmV0IG9mIGEgdGVzdCwgMzIgYnl0ZXMgbG9uZy4=";

pub struct Bind {
    pub address: SocketAddr,
    pub folder: TempDir,
    _server: Server,
}

impl Bind {
    /// The primary of `example.test`, which holds `records`, and of `acme.test`.
    pub async fn start(records: &str) -> Self {
        let (address, folder) = (free_address(), tempdir().unwrap());
        let mut config = format!(
            r#"options {{
                directory "{}"; pid-file none; session-keyfile none;
                listen-on port {} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }};
                recursion no; notify no; dnssec-validation no;
            }};
            controls {{ }};
            key acme {{ algorithm hmac-sha256; secret "{KEY}"; }};"#,
            folder.path().display(),
            address.port()
        );
        for (zone, records) in [("example.test", records), ("acme.test", "")] {
            config += &format!(
                r#"zone {zone} {{ type primary; file "{zone}"; update-policy {{ grant acme zonesub TXT; }}; }};"#
            );
            let head = "$TTL 60\n@ SOA ns1 root 1 60 60 600 3600\n@ NS ns1\nns1 A 127.0.0.1";
            fs::write(folder.path().join(zone), format!("{head}\n{records}\n")).unwrap();
        }
        fs::write(folder.path().join("named.conf"), config).unwrap();
        fs::write(folder.path().join("key"), KEY).unwrap();
        let log = folder.path().join("log");
        let mut named = programs::command("named");
        named
            .args(["-g", "-n", "1", "-c"])
            .arg(folder.path().join("named.conf"))
            .stderr(fs::File::create(&log).unwrap());
        let mut server = Server(named.spawn().unwrap());
        let read_log = || fs::read_to_string(&log).unwrap();
        server
            .wait_until(
                async || read_log().lines().any(|line| line.ends_with(" running")),
                read_log,
            )
            .await;
        Self {
            address,
            folder,
            _server: server,
        }
    }

    pub fn section(&self) -> DnsSettings {
        let secret = Secret::File(self.folder.path().join("key"));
        let tsig = Some(Tsig {
            name: "acme".into(),
            algorithm: "hmac-sha256".into(),
            secret,
        });
        section(
            DnsProvider::Rfc2136 {
                server: self.address.to_string(),
                tsig,
            },
            self.address,
        )
    }

    pub async fn txt(&self, name: &str) -> Vec<String> {
        let mut values = Resolver::new(&[self.address])
            .await
            .txt(name)
            .await
            .unwrap();
        values.sort();
        values
    }
}

pub struct Challtestsrv {
    pub address: SocketAddr,
    management: SocketAddr,
    _server: Server,
}

impl Challtestsrv {
    pub async fn start() -> Self {
        let (address, management) = (free_address(), free_address());
        let mut command = programs::command("pebble-challtestsrv");
        command.args([
            "-dnsserver",
            &address.to_string(),
            "-management",
            &management.to_string(),
        ]);
        command.args([
            "-http01=",
            "-https01=",
            "-tlsalpn01=",
            "-doh=",
            "-defaultIPv6=",
        ]);
        let mut server = Server(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        let resolver = Resolver::new(&[address]).await;
        let is_up = async || {
            super::ports::is_listening(management.port()) && resolver.txt("a.test").await.is_ok()
        };
        server.wait_until(is_up, String::new).await;
        Self {
            address,
            management,
            _server: server,
        }
    }

    pub async fn post(&self, path: &str, body: serde_json::Value) {
        let body = body.to_string();
        let request = format!(
            "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        assert!(exchange(self.management, &request).await.contains("200 OK"));
    }
}

pub fn section(provider: DnsProvider, resolver: SocketAddr) -> DnsSettings {
    DnsSettings {
        name: "office".into(),
        provider,
        resolvers: vec![resolver],
        propagation_timeout: DEADLINE,
        propagation_delay: Duration::ZERO,
        zone: None,
        follow_cname: true,
        sequential: false,
        ttl: None,
        timeout: DEADLINE,
    }
}

pub fn script(line: &str, folder: &TempDir) -> DnsProvider {
    DnsProvider::Command(Command {
        program: Program::Shell(line.into()),
        directory: folder.path().into(),
    })
}

/// For a wait that is meant to fail.
pub fn impatient(dns: &DnsSettings) -> Arc<DnsSettings> {
    Arc::new(DnsSettings {
        propagation_timeout: Duration::from_millis(200),
        ..dns.clone()
    })
}

struct Server(Child);

impl Server {
    async fn wait_until(&mut self, is_up: impl AsyncFn() -> bool, log: impl Fn() -> String) {
        let started = Instant::now();
        while !is_up().await {
            assert!(
                self.0.try_wait().unwrap().is_none() && started.elapsed() < DEADLINE,
                "it did not start: {}",
                log()
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
