//! A running nginx or Apache whose config names a certificate's files is its service.

mod own_nginx;
mod stock_servers;

use serde_json::Value;

use crate::harness::*;

const NAME: &str = "example.test";

/// Declares the one certificate, from a local issuer. `more` are its further keys, and sections.
fn declare(host: &Host, name: &str, more: &str) {
    host.configure_local(&(certificate(name, &[NAME]) + more));
}

/// A host that has the first revision of `web`.
fn host_with(more: &str) -> Host {
    let host = Host::new();
    declare(&host, "web", more);
    host.renew();
    host
}

/// The names of the targets that were seen in a handshake.
fn seen(status: &Value) -> Vec<&str> {
    let targets = status["targets"].as_array().unwrap().iter();
    targets
        .filter(|target| target["evidence"] == "seen")
        .map(|target| target["name"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn assert_seen(status: &Value, port: u16) {
    let address = format!("127.0.0.1:{port}");
    assert!(seen(status).contains(&address.as_str()), "{status:#}");
}

fn serves_current(host: &Host, port: u16, name: &str) -> bool {
    served(port, NAME).is_ok_and(|served| served.serial == host.leaf(name).serial)
}
