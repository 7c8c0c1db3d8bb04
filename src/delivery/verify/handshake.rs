//! A TLS client that trusts nobody and sends nothing secret: it only wants to see the server's certificate.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureAlgorithm, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::model::text::one_line;
use crate::pki::Leaf;

/// The server's leaf, and the session if the server let us in. With `family`, only that kind of key is asked for.
pub async fn leaf(
    stream: TcpStream,
    name: ServerName<'static>,
    family: Option<SignatureAlgorithm>,
) -> Result<(Leaf, Option<TlsStream<TcpStream>>), String> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| family.is_none_or(|family| suite.usable_for_signature_algorithm(family)));
    let witness =
        Arc::new(Witness { algorithms: provider.signature_verification_algorithms, family, proven: OnceLock::new() });
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(witness.clone())
        .with_no_client_auth();
    config.resumption = Resumption::disabled();

    let session = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    // A server that demands a client certificate hangs up only after it has proved its own.
    match (witness.proven.get(), session) {
        (Some(der), session) => Ok((Leaf::from_der(der)?, session.ok())),
        (None, Err(error)) => Err(explain(&error)),
        (None, Ok(_)) => Err("it showed no certificate".into()),
    }
}

/// Accepts any certificate, and keeps it once the server has signed with its key.
#[derive(Debug)]
struct Witness {
    algorithms: WebPkiSupportedAlgorithms,
    family: Option<SignatureAlgorithm>,
    proven: OnceLock<Vec<u8>>,
}

impl Witness {
    /// With the bare key, since rustls's own check refuses a version 1 certificate, which an old default often is.
    fn prove(
        &self,
        message: &[u8],
        der: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
        let key = &certificate.public_key().subject_public_key.data;
        let for_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = for_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if !algorithms.any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok()) {
            return Err(CertificateError::BadSignature.into());
        }
        let _ = self.proven.set(der.to_vec());
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for Witness {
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
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.prove(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.prove(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        use SignatureScheme::*;
        let mut schemes = self.algorithms.supported_schemes();
        schemes.retain(|scheme| match self.family {
            None => true,
            Some(SignatureAlgorithm::RSA) => matches!(
                scheme,
                RSA_PSS_SHA256
                    | RSA_PSS_SHA384
                    | RSA_PSS_SHA512
                    | RSA_PKCS1_SHA256
                    | RSA_PKCS1_SHA384
                    | RSA_PKCS1_SHA512
            ),
            Some(_) => matches!(scheme, ECDSA_NISTP256_SHA256 | ECDSA_NISTP384_SHA384 | ECDSA_NISTP521_SHA512),
        });
        schemes
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidMessage(_)) => {
            "it does not answer in TLS; check the port, and for STARTTLS put smtp://, imap:// or postgres:// before the address"
                .into()
        }
        Some(Error::InvalidCertificate(CertificateError::BadSignature)) => {
            "its signature does not fit the certificate that it serves; check that it loads the key of that certificate".into()
        }
        None if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
            "it closed the connection; check that the port speaks TLS and expects no PROXY header, and for PostgreSQL put postgres:// before the address".into()
        }
        _ => format!("{}; see the server's log", one_line(&error.to_string(), 200)),
    }
}
