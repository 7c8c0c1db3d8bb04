use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::FutureExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::parse_x509_certificate;
use x509_parser::prelude::GeneralName;

use super::{free_address, locate_and_publish, solvers};
use crate::challenge::{Lease, Port, Solver, Solvers};
use crate::config::{Http01, Method, TlsAlpn01};
use crate::model::ChallengeResponse;

const ACME_TLS: &str = "acme-tls/1";

struct Server {
    solvers: Solvers,
    address: SocketAddr,
    _lease: Lease,
}

impl Server {
    async fn start() -> Self {
        let solvers = solvers();
        let address = free_address();
        let config = TlsAlpn01 {
            listen: vec![address],
        };
        solvers.configure(&Http01::default(), &config);

        Self {
            _lease: solvers.listen(Port::TlsAlpn).await.unwrap(),
            solvers,
            address,
        }
    }

    async fn publish(&self, name: &str, token: &str) -> ChallengeResponse {
        locate_and_publish(&self.solvers, Method::TlsAlpnListener, name, token).await
    }

    /// The certificate that a client is shown, if the handshake succeeds.
    async fn certificate_for(&self, name: &str, protocol: &str) -> Option<Vec<u8>> {
        let mut config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AcceptAll))
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];

        let name = ServerName::try_from(name.to_owned()).unwrap();
        let tcp = TcpStream::connect(self.address).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config));
        let stream = connector.connect(name, tcp).await.ok()?;

        let (_, connection) = stream.get_ref();
        assert_eq!(connection.alpn_protocol(), Some(ACME_TLS.as_bytes()));
        Some(connection.peer_certificates()?[0].to_vec())
    }
}

/// rustls's own checks cannot read a certificate with the critical extension of RFC 8737.
#[derive(Debug)]
struct AcceptAll;

impl ServerCertVerifier for AcceptAll {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = default_provider().signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}

fn proves(der: &[u8], key_authorization: &str) -> bool {
    const ACME_IDENTIFIER: &str = "1.3.6.1.5.5.7.1.31";
    const OCTET_STRING_OF_32: &[u8] = &[4, 32];

    let hash = digest(&SHA256, key_authorization.as_bytes());
    let proof = [OCTET_STRING_OF_32, hash.as_ref()].concat();

    let (_, certificate) = parse_x509_certificate(der).unwrap();
    certificate.extensions().iter().any(|extension| {
        extension.oid.to_id_string() == ACME_IDENTIFIER
            && extension.critical
            && extension.value == proof
    })
}

#[tokio::test]
async fn names_and_addresses_get_their_certificate_and_nothing_else_does() {
    let server = Server::start().await;
    let v6_reverse = format!("b.a.{}ip6.arpa", "0.".repeat(30));
    let v6_bytes = 0xab_u128.to_be_bytes();

    for (identifier, server_name, alternative_name) in [
        ("a.test", "A.test", GeneralName::DNSName("a.test")),
        (
            "192.0.2.7",
            "7.2.0.192.in-addr.arpa",
            GeneralName::IPAddress(&[192, 0, 2, 7]),
        ),
        ("::ab", &v6_reverse, GeneralName::IPAddress(&v6_bytes)),
    ] {
        let response = server.publish(identifier, "tok").await;
        let der = server.certificate_for(server_name, ACME_TLS).await.unwrap();
        assert!(proves(&der, "tok.thumb"));

        let (_, certificate) = parse_x509_certificate(&der).unwrap();
        let names = certificate.subject_alternative_name().unwrap().unwrap();
        assert_eq!(names.value.general_names, [alternative_name]);

        assert_eq!(server.certificate_for(server_name, "h2").await, None);

        server.solvers.withdraw(&response).await.unwrap();
        assert_eq!(server.certificate_for(server_name, ACME_TLS).await, None);
    }
}

#[tokio::test]
async fn two_orders_for_one_name_take_turns() {
    let server = Server::start().await;
    let shown = async || server.certificate_for("a.test", ACME_TLS).await.unwrap();
    let late = [server.publish("a.test", "late").await];
    let early = [server.publish("a.test", "early").await];

    server.solvers.await_visible(&early).await.unwrap();
    let mut waiting = pin!(server.solvers.await_visible(&late));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(proves(&shown().await, "early.thumb"));

    server.solvers.withdraw(&early[0]).await.unwrap();
    waiting.await.unwrap();
    assert!(proves(&shown().await, "late.thumb"));
}
