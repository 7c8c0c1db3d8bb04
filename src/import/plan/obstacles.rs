//! What the config and the disk show to stand in the way of an imported certificate's renewal.

use std::collections::BTreeSet;
use std::path::Path;

use super::dns::UNSET;
use crate::config::{Certificate, Config, Method as Ours};
use crate::import::tree::{Found, Method};
use crate::model::text::some_of;
use crate::os::safe_path::Dir;

/// Each with what to do.
pub fn find(config: &Config, certificate: &Certificate, found: &Found) -> Vec<String> {
    let file = certificate.file.display();
    let mut obstacles = BTreeSet::new();
    for name in &certificate.request.names {
        let (port, section, listen) = match (
            certificate.challenge.method(name),
            found.settings.methods.get(name),
        ) {
            (Ours::HttpListener, Some(Method::Listener { port })) => {
                (port, "http01", &config.http01.listen)
            }
            (Ours::TlsAlpnListener, Some(Method::TlsAlpn { port })) => {
                (port, "tlsalpn01", &config.tlsalpn01.listen)
            }
            (Ours::Webroot(folder), _) if certificate.challenge.route(name).is_none() => {
                obstacles.extend(
                    webroot(folder).map(|trouble| format!("{trouble}; set `webroot` in {file}")),
                );
                continue;
            }
            (Ours::Dns(dns), _) if dns.name == UNSET && certificate.to_do.renewal.is_empty() => {
                obstacles.insert(format!(
                    "it has no DNS provider; declare a [dns.NAME] section, and set `dns` in {file}"
                ));
                continue;
            }
            _ => continue,
        };
        if !listen.iter().any(|address| address.port() == *port) {
            obstacles.insert(format!("its challenges were answered on port {port}, but certkeeper listens on {}; set `listen` under [{section}] in {}", some_of(listen, 3), config.path.display()));
        }
    }
    certificate
        .to_do
        .renewal
        .iter()
        .chain(&certificate.to_do.delivery)
        .map(|item| format!("{item} (in {file})"))
        .chain(obstacles)
        .collect()
}

fn webroot(folder: &Path) -> Option<String> {
    match Dir::open(folder) {
        Ok(_) => None,
        Err(_) if !folder.exists() => Some(format!(
            "the webroot {} does not exist on this host",
            folder.display()
        )),
        Err(error) => Some(error.to_string()),
    }
}
