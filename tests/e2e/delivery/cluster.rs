//! One service with three short-lived certificates and mutual TLS, through renewals and a root
//! rollover.

use std::error::Error;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::scene::*;
use crate::harness::*;

const CERTIFICATES: [&str; 3] = ["admin", "http", "transport"];

#[test]
fn a_client_that_connects_all_the_time_sees_no_failed_handshake() {
    let host = Host::new();
    let ports = [free_port(), free_port()];
    host.configure_local(&config(None, ""));
    host.renew();
    let first_root = Certificate::from_pem(&trust_bundle(&host));
    let server = |port: u16, name: &str| {
        let demand = format!(
            "ssl_verify_client on; ssl_client_certificate {:?}; return",
            host.path("tls/ca.pem")
        );
        Nginx::tls_server(&host, port, name).replace("return", &demand)
    };
    let nginx = Nginx::start(
        &host,
        ports[0],
        &(server(ports[0], "http") + &server(ports[1], "transport")),
    );
    let reload = format!(
        "echo $CERTKEEPER_CERTIFICATES >> search.reloads; kill -HUP {}",
        nginx.process.id()
    );
    host.configure_local(&config(
        Some(ports),
        &format!("[service.search]\ncommand = {reload:?}\n"),
    ));
    let mut daemon = host.daemon();

    let mut served = [Vec::new(), Vec::new()];
    while trust_bundle(&host).contains(&first_root.pem)
        || CERTIFICATES.iter().any(|name| host.revision(name) < 4)
    {
        assert!(
            daemon.is_running() && std::time::SystemTime::now() < first_root.not_after + PATIENCE
        );
        for (port, serials) in ports.iter().zip(&mut served) {
            let leaf = request(&host, *port)
                .unwrap_or_else(|error| panic!("a request to port {port} failed: {error}"));
            if !serials.contains(&leaf.serial) {
                serials.push(leaf.serial);
            }
        }
        // The client's pace, which leaves the CPU to other tests.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }

    for name in CERTIFICATES {
        host.wait_for_revision(name, 4);
    }
    assert!(
        served.iter().all(|serials| serials.len() >= 3),
        "{served:?}"
    );
    let reloads = host.reloads("search");
    let deliveries: usize = reloads.iter().map(|names| names.split(' ').count()).sum();
    assert!(
        2 * reloads.len() <= deliveries,
        "the reloads were not batched: {reloads:#?}"
    );
}

/// `ports` are those of `http` and `transport`, once the service runs.
fn config(ports: Option<[u16; 2]>, service: &str) -> String {
    let services = if ports.is_some() {
        "services = 'search'"
    } else {
        ""
    };
    let verify = |index: usize| {
        ports
            .map(|ports| format!("verify = '127.0.0.1:{}'", ports[index]))
            .unwrap_or_default()
    };
    format!(
        "[issuer.local]\nvalidity = '20s'\nroot_validity = '40s'\n\
         [certificate.http]\nnames = '{NAME}'\n{services}\n{}\n\
         output = [{{ path = 'tls/ca.pem', format = 'ca' }}]\n\
         [certificate.transport]\nnames = '{NAME}'\nusages = ['server', 'client']\n{services}\n{}\n\
         [certificate.admin]\nsubject = 'CN=admin,O=Example'\nusages = 'client'\n{services}\n\
         output = [{{ path = 'client/admin.pem', format = 'combined' }}, \
         {{ path = 'client/ca.pem', format = 'ca' }}]\n\
         {service}",
        verify(0),
        verify(1)
    )
}

/// One request with the administrator's present files, in which each side checks the other. Returns
/// the server's leaf.
fn request(host: &Host, port: u16) -> Result<Certificate, Box<dyn Error>> {
    let identity = host.read("client/admin.pem");
    let trusted = host.read("client/ca.pem");
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(trusted.as_bytes()).flatten());
    let chain = CertificateDer::pem_slice_iter(identity.as_bytes()).collect::<Result<_, _>>()?;
    let config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_root_certificates(roots)
    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(identity.as_bytes())?)?;

    let socket = TcpStream::connect(loopback(port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut stream = StreamOwned::new(
        ClientConnection::new(Arc::new(config), NAME.try_into()?)?,
        socket,
    );
    // nginx finishes the handshake with any client, and refuses the request.
    let answer = Request::new("GET", "/", NAME).send_over(&mut stream)?;
    if answer.status != 200 {
        return Err(answer.text().into());
    }
    Ok(Certificate::from_der(
        &stream.conn.peer_certificates().ok_or("no certificate")?[0],
    ))
}
