//! What the config and the disk show to stand in the way of an imported certificate's renewal.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;

use super::dns::PLACEHOLDER;
use crate::config::{Certificate, Config, Method};
use crate::import::tree::{FoundCertificate, OldMethod};
use crate::model::text::some_of;
use crate::model::{Identifier, Problem};
use crate::os::safe_path::Dir;

pub fn find(config: &Config, certificate: &Certificate, found: &FoundCertificate) -> Vec<Problem> {
    let file = certificate.file.display();
    let to_do = certificate
        .to_do
        .renewal
        .iter()
        .chain(&certificate.to_do.delivery);
    let mut obstacles: Vec<_> = to_do
        .map(|item| Problem::new(format!("{item} (in {file})")))
        .collect();

    // Many names may share one obstacle.
    let mut of_names = BTreeSet::new();
    for name in &certificate.request.names {
        if let Err(problem) = check_challenge(config, certificate, found, name) {
            of_names.insert(problem);
        }
    }
    obstacles.extend(of_names);
    obstacles
}

fn check_challenge(
    config: &Config,
    certificate: &Certificate,
    found: &FoundCertificate,
    name: &Identifier,
) -> Result<(), Problem> {
    let file = certificate.file.display();
    match (
        certificate.challenge.method(name),
        found.settings.methods.get(name),
    ) {
        (Method::HttpListener, Some(OldMethod::Listener { port })) => {
            check_port(config, *port, "http01", &config.http01.listen)
        }
        (Method::TlsAlpnListener, Some(OldMethod::TlsAlpn { port })) => {
            check_port(config, *port, "tlsalpn01", &config.tlsalpn01.listen)
        }
        (Method::Webroot(folder), _) if certificate.challenge.route(name).is_none() => {
            // The cause's own advice stays, and ours follows it.
            check_webroot(folder)
                .map_err(|cause| Problem::new(cause).with_fix(format!("set `webroot` in {file}")))
        }
        (Method::Dns(dns), _)
            if dns.name == PLACEHOLDER && certificate.to_do.renewal.is_empty() =>
        {
            let fix = format!("declare a [dns.NAME] section, and set `dns` in {file}");
            Err(Problem::new("it has no DNS provider").with_fix(fix))
        }
        _ => Ok(()),
    }
}

fn check_port(
    config: &Config,
    port: u16,
    section: &str,
    listen: &[SocketAddr],
) -> Result<(), Problem> {
    if listen.iter().any(|address| address.port() == port) {
        return Ok(());
    }

    let ours = some_of(listen, 3);
    let what =
        format!("its challenges were answered on port {port}, but certkeeper listens on {ours}");
    let fix = format!(
        "set `listen` under [{section}] in {}",
        config.path.display()
    );
    Err(Problem::new(what).with_fix(fix))
}

fn check_webroot(folder: &Path) -> Result<(), Problem> {
    let Err(error) = Dir::open(folder) else {
        return Ok(());
    };
    if folder.exists() {
        return Err(error.into());
    }
    Err(Problem::new(format!(
        "the webroot {} does not exist on this host",
        folder.display()
    )))
}
