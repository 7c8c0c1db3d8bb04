//! Which TLS servers certkeeper trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

use crate::model::Problem;
use crate::os::file::{self, FileError};

/// A distribution's whole trust store is about 220 KiB.
const MAX_CA_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("`ca_file`: {0}")]
    Unreadable(#[from] FileError),
    #[error("`ca_file` {} is not valid PEM", path.display())]
    NotPem { path: PathBuf },
    #[error("`ca_file` {} holds no certificate in PEM format", path.display())]
    NoCertificate { path: PathBuf },
    #[error(transparent)]
    Tls(#[from] Error),
}

impl From<TrustError> for Problem {
    fn from(error: TrustError) -> Self {
        match error {
            TrustError::Unreadable(cause) => Self::from(cause).context("`ca_file`"),
            other => Self::new(other),
        }
    }
}

/// Trusts the certificates in `ca_file`, or else the system's roots. It reads files, so it blocks.
pub fn client(
    ca_file: Option<&Path>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, TrustError> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;

    let Some(path) = ca_file else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        return Ok(builder.with_root_certificates(roots));
    };

    let verifier = CaFileVerifier::load(path, provider)?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Accepts a chain up to one of the listed certificates. Also accepts a server that presents one
/// of them itself, even if that is marked as a CA.
#[derive(Debug)]
struct CaFileVerifier {
    listed: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

impl CaFileVerifier {
    fn load(path: &Path, provider: Arc<CryptoProvider>) -> Result<Self, TrustError> {
        let listed = read_certificates(path)?;

        let mut roots = RootCertStore::empty();
        let (_, unreadable) = roots.add_parsable_certificates(listed.iter().cloned());
        if unreadable > 0 {
            tracing::warn!(
                "`ca_file` {} holds {unreadable} certificates that cannot be read, \
                 and are not trusted",
                path.display()
            );
        }

        let by_chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .map_err(|_| TrustError::NoCertificate { path: path.into() })?;
        Ok(Self { listed, by_chain })
    }
}

impl ServerCertVerifier for CaFileVerifier {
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

        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        verify_dates(leaf, now)?;
        Ok(ServerCertVerified::assertion())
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

fn verify_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate)
        .map_err(|_| CertificateError::BadEncoding)?;
    let validity = certificate.validity();
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);

    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TrustError> {
    // As bytes: the comments between the blocks may be in any encoding.
    let bytes = file::read(path, MAX_CA_FILE_BYTES)?;
    let blocks = pem::parse_many(bytes).map_err(|_| TrustError::NotPem { path: path.into() })?;

    Ok(blocks
        .iter()
        .filter(|block| block.tag().ends_with("CERTIFICATE"))
        .map(|block| without_trust_settings(block.contents()))
        .collect())
}

/// OpenSSL's `TRUSTED CERTIFICATE` has its trust settings after the certificate.
fn without_trust_settings(der: &[u8]) -> CertificateDer<'static> {
    let settings = x509_parser::parse_x509_certificate(der).map_or(0, |(rest, _)| rest.len());
    der[..der.len() - settings].to_vec().into()
}
