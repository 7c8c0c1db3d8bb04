//! A TLS client that trusts nobody, and so must send nothing secret: it only wants to see what a server serves.

use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureAlgorithm,
    SignatureScheme,
};

/// Accepts any certificate, and keeps it once the server has signed with its key.
#[derive(Debug)]
pub struct CapturingVerifier {
    algorithms: WebPkiSupportedAlgorithms,
    family: Option<SignatureAlgorithm>,
    proven: OnceLock<Vec<u8>>,
}

impl CapturingVerifier {
    /// A client's config, and its witness. With `family`, only that kind of key is asked for.
    pub fn client(family: Option<SignatureAlgorithm>) -> Result<(ClientConfig, Arc<Self>), Error> {
        let mut provider = aws_lc_rs::default_provider();
        provider.cipher_suites.retain(|suite| {
            family.is_none_or(|family| suite.usable_for_signature_algorithm(family))
        });
        let witness = Arc::new(Self {
            algorithms: provider.signature_verification_algorithms,
            family,
            proven: OnceLock::new(),
        });
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(witness.clone())
            .with_no_client_auth();
        config.resumption = Resumption::disabled();
        Ok((config, witness))
    }

    /// The server's leaf, in DER.
    pub fn proven(&self) -> Option<&[u8]> {
        self.proven.get().map(Vec::as_slice)
    }

    /// With the bare key, since rustls's own check refuses a version 1 certificate, which an old default often is.
    fn prove(
        &self,
        message: &[u8],
        der: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
        let key = &certificate.public_key().subject_public_key.data;
        let for_scheme = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = for_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if !algorithms.any(|algorithm| {
            algorithm
                .verify_signature(key, message, signed.signature())
                .is_ok()
        }) {
            return Err(CertificateError::BadSignature.into());
        }
        let _ = self.proven.set(der.to_vec());
        Ok(HandshakeSignatureValid::assertion())
    }
}

impl ServerCertVerifier for CapturingVerifier {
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
            Some(_) => matches!(
                scheme,
                ECDSA_NISTP256_SHA256 | ECDSA_NISTP384_SHA384 | ECDSA_NISTP521_SHA512
            ),
        });
        schemes
    }
}
