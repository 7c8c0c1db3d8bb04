//! The checks that the daemon and `renew` run by themselves, long before a renewal.

mod causes;
mod false_alarms;
mod validations;

use crate::harness::*;

const ON_PORT_80: &str = "[http01]\nlisten = ['0.0.0.0:80']\n";

/// Validates on port 80, as a public CA does. For tests that are [`isolated`].
pub fn ca(lifetime: u64, dns_server: Option<std::net::SocketAddr>) -> Pebble {
    let lifetime = std::time::Duration::from_secs(lifetime);
    Pebble::with(PebbleOptions {
        lifetime,
        http_port: Some(80),
        dns_server,
        ..Default::default()
    })
}

fn web() -> String {
    certificate("web", &["example.test"])
}

/// nginx on port 80, serving `www`.
pub fn web_server(host: &Host) -> Process {
    std::fs::create_dir_all(host.path("www")).unwrap();
    let www = host.path("www");
    crate::doctor::scene::nginx(
        host,
        &format!(
            "server {{ listen 80; root {www:?}; if (-f {:?}) {{ return 404; }} }}",
            www.join("moved")
        ),
    )
}
