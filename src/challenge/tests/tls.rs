use std::net::SocketAddr;
use std::pin::pin;
use std::process::Stdio;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::FutureExt;
use x509_parser::prelude::GeneralName;

use super::{free_address, place, programs, solvers};
use crate::challenge::{Lease, Port, Solver, Solvers};
use crate::config::{Http01, Method, TlsAlpn01};

async fn start() -> (Solvers, SocketAddr, Lease) {
    let (solvers, address) = (solvers(), free_address());
    solvers.configure(
        &Http01::default(),
        &TlsAlpn01 {
            listen: vec![address],
        },
    );
    let lease = solvers.listen(Port::TlsAlpn).await.unwrap();
    (solvers, address, lease)
}

/// The certificate that OpenSSL is shown.
async fn shown(address: SocketAddr, name: &str, protocol: &str) -> Option<Vec<u8>> {
    let mut client = tokio::process::Command::from(programs::command("openssl"));
    client.args([
        "s_client",
        "-connect",
        &address.to_string(),
        "-servername",
        name,
        "-alpn",
        protocol,
    ]);
    let output = client.stdin(Stdio::null()).output().await.unwrap().stdout;
    let certificate = pem::parse(&output).ok()?.into_contents();
    assert!(String::from_utf8_lossy(&output).contains("ALPN protocol: acme-tls/1"));
    Some(certificate)
}

fn proves(der: &[u8], key_authorization: &str) -> bool {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).unwrap();
    let proof = [
        &[4, 32],
        digest(&SHA256, key_authorization.as_bytes()).as_ref(),
    ]
    .concat();
    let mut extensions = certificate.extensions().iter();
    extensions.any(|found| {
        found.oid.to_id_string() == "1.3.6.1.5.5.7.1.31" && found.critical && found.value == proof
    })
}

#[tokio::test]
async fn names_and_addresses_get_their_certificate_and_nothing_else_does() {
    let (solvers, address, _lease) = start().await;
    let reverse = format!("b.a.{}ip6.arpa", "0.".repeat(30));
    for (identifier, server_name, alternative_name) in [
        ("a.test", "A.test", GeneralName::DNSName("a.test")),
        (
            "192.0.2.7",
            "7.2.0.192.in-addr.arpa",
            GeneralName::IPAddress(&[192, 0, 2, 7]),
        ),
        (
            "::ab",
            &reverse,
            GeneralName::IPAddress(&0xab_u128.to_be_bytes()),
        ),
    ] {
        let response = place(&solvers, Method::TlsAlpnListener, identifier, "tok").await;
        let der = shown(address, server_name, "acme-tls/1").await.unwrap();
        assert!(proves(&der, "tok.thumb"));
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).unwrap();
        assert_eq!(
            certificate
                .subject_alternative_name()
                .unwrap()
                .unwrap()
                .value
                .general_names,
            [alternative_name]
        );

        assert_eq!(shown(address, server_name, "h2").await, None);
        solvers.withdraw(&response).await.unwrap();
        assert_eq!(shown(address, server_name, "acme-tls/1").await, None);
    }
}

#[tokio::test]
async fn two_orders_for_one_name_take_turns() {
    let (solvers, address, _lease) = start().await;
    let late = [place(&solvers, Method::TlsAlpnListener, "a.test", "late").await];
    let early = [place(&solvers, Method::TlsAlpnListener, "a.test", "early").await];
    solvers.await_visible(&early).await.unwrap();
    let mut waiting = pin!(solvers.await_visible(&late));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(proves(
        &shown(address, "a.test", "acme-tls/1").await.unwrap(),
        "early.thumb"
    ));

    solvers.withdraw(&early[0]).await.unwrap();
    waiting.await.unwrap();
    assert!(proves(
        &shown(address, "a.test", "acme-tls/1").await.unwrap(),
        "late.thumb"
    ));
}
