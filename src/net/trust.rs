//! Which TLS servers certkeeper trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme,
};

use crate::model::Problem;
use crate::os::file;

/// Trusts the certificates in `ca_file`, or else the system's roots. It blocks.
pub fn client(
    ca_file: Option<&Path>,
) -> Result<ConfigBuilder<ClientConfig, rustls::client::WantsClientCert>, Problem> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let (builder, mut roots) = (
        builder.map_err(|error| error.to_string())?,
        rustls::RootCertStore::empty(),
    );
    let Some(path) = ca_file else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(builder.with_root_certificates(roots));
    };
    let listed = certificates(path)?;
    let (_, unread) = roots.add_parsable_certificates(listed.iter().cloned());
    if unread > 0 {
        tracing::warn!(
            "`ca_file` {} holds {unread} certificates that cannot be read, and are not trusted",
            path.display()
        );
    }
    let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
    let by_chain = by_chain.map_err(|_| {
        format!(
            "`ca_file` {} holds no certificate in PEM format",
            path.display()
        )
    })?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Listed { listed, by_chain })))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let text = file::read(path, 4 << 20).map_err(|error| format!("`ca_file`: {error}"))?;
    let blocks = pem::parse_many(text)
        .map_err(|_| format!("`ca_file` {} is not valid PEM", path.display()))?;
    let blocks = blocks
        .iter()
        .filter(|block| block.tag().ends_with("CERTIFICATE"))
        .map(pem::Pem::contents);
    // OpenSSL's TRUSTED CERTIFICATE has its trust settings after the certificate.
    let length = |der: &[u8]| {
        der.len() - x509_parser::parse_x509_certificate(der).map_or(0, |(rest, _)| rest.len())
    };
    Ok(blocks
        .map(|der| {
            der.iter()
                .copied()
                .take(length(der))
                .collect::<Vec<_>>()
                .into()
        })
        .collect())
}

/// Also accepts a server that presents one of the listed certificates itself, even if that is marked as a CA.
#[derive(Debug)]
struct Listed {
    listed: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Listed {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.listed.iter().any(|listed| listed == leaf) {
            return self
                .by_chain
                .verify_server_cert(leaf, issuers, name, ocsp, now);
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
            now if now < parsed.validity().not_before.timestamp() => {
                Err(CertificateError::NotValidYet.into())
            }
            now if now > parsed.validity().not_after.timestamp() => {
                Err(CertificateError::Expired.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_chain
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}
