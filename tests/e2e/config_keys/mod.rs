//! Every key in the manual has a test that fails if the key is ignored.
//!
//! `table` names that test for each key, and `coverage` holds the table against the manual. The
//! other modules have the tests of the keys that no other topic pins down.

mod certificate;
mod coverage;
mod delivery;
mod dns;
mod host;
mod issuer;
mod providers;
mod table;

use std::time::Duration;

use crate::harness::{Certificate, Host, Pebble};

/// More keys may be appended.
const WEB: &str = "[certificate.web]\nnames = 'example.test'\n";

/// A host that gets its certificates from `ca`, with no checks between renewals.
fn acme_host(ca: &Pebble, toml: &str) -> Host {
    let host = Host::new();
    host.configure(ca, &format!("preflight = false\n{toml}"));
    host
}

/// A host that gets its certificates from `[issuer.local]`.
fn local_host(toml: &str) -> Host {
    let host = Host::new();
    host.configure_local(toml);
    host
}

fn lifetime(certificate: &Certificate) -> Duration {
    certificate
        .not_after
        .duration_since(certificate.not_before)
        .unwrap()
}
