//! pebble-challtestsrv: the DNS server in which Pebble looks names up.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Process, Request, command, free_port, loopback};

/// Answers 127.0.0.1, and no IPv6 address, for every name that was not set otherwise.
pub struct MockDns {
    /// Where it answers queries, over UDP and TCP.
    pub address: SocketAddr,
    /// Its HTTP API, for a DNS hook script to call.
    pub management: SocketAddr,
    _process: Process,
}

impl MockDns {
    pub fn start() -> Self {
        Self::on_port(free_port())
    }

    pub fn on_port(port: u16) -> Self {
        let (address, management) = (loopback(port), loopback(free_port()));
        let mut server = command("pebble-challtestsrv");
        server.args([
            "-dnsserver",
            &address.to_string(),
            "-management",
            &management.to_string(),
        ]);
        // Left at their defaults, these would listen on every interface.
        for option in ["-http01", "-https01", "-tlsalpn01", "-doh", "-defaultIPv6"] {
            server.args([option, ""]);
        }
        let mut process = Process::spawn(&mut server);
        process.wait_for_port(address.port());
        process.wait_for_port(management.port());
        Self {
            address,
            management,
            _process: process,
        }
    }

    /// Makes every validation of `name` fail, until [`Self::repair`].
    pub fn servfail(&self, name: &str) {
        self.post("/set-servfail", &json!({ "host": absolute(name) }));
    }

    pub fn repair(&self, name: &str) {
        self.post("/clear-servfail", &json!({ "host": absolute(name) }));
    }

    /// Gives `name` the address `::1`, which Pebble then prefers.
    pub fn use_ipv6(&self, name: &str) {
        self.post(
            "/add-aaaa",
            &json!({ "host": absolute(name), "addresses": ["::1"] }),
        );
    }

    pub fn add_txt(&self, name: &str, value: &str) {
        self.post(
            "/set-txt",
            &json!({ "host": absolute(name), "value": value }),
        );
    }

    pub fn clear_txt(&self, name: &str) {
        self.post("/clear-txt", &json!({ "host": absolute(name) }));
    }

    pub fn set_cname(&self, name: &str, target: &str) {
        self.post(
            "/set-cname",
            &json!({ "host": absolute(name), "target": absolute(target) }),
        );
    }

    /// Any other call of its API, such as `/add-a` or `/add-caa`.
    pub fn post(&self, path: &str, body: &Value) {
        let answer = Request::new("POST", path, self.management)
            .with_json(body)
            .send_to(self.management)
            .unwrap();
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
    }
}

fn absolute(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.'))
}
