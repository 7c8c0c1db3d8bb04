//! A TLS client that only wants to see what a server serves. It checks no chain, so it must send
//! nothing secret.

use std::sync::{Arc, OnceLock};

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, Error, NamedGroup,
    SignatureAlgorithm, SignatureScheme,
};

const RSA_SCHEMES: [SignatureScheme; 6] = [
    SignatureScheme::RSA_PSS_SHA256,
    SignatureScheme::RSA_PSS_SHA384,
    SignatureScheme::RSA_PSS_SHA512,
    SignatureScheme::RSA_PKCS1_SHA256,
    SignatureScheme::RSA_PKCS1_SHA384,
    SignatureScheme::RSA_PKCS1_SHA512,
];
const ECDSA_SCHEMES: [SignatureScheme; 3] = [
    SignatureScheme::ECDSA_NISTP256_SHA256,
    SignatureScheme::ECDSA_NISTP384_SHA384,
    SignatureScheme::ECDSA_NISTP521_SHA512,
];

/// Which types of key a client takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyChoice {
    Any,
    /// All, with this one first. A server may go by its own order.
    Prefer(SignatureAlgorithm),
    Only(SignatureAlgorithm),
}

impl KeyChoice {
    fn apply<T>(self, offers: &mut Vec<T>, is_for: impl Fn(&T, SignatureAlgorithm) -> bool) {
        match self {
            Self::Any => {}
            Self::Prefer(family) => offers.sort_by_key(|offer| !is_for(offer, family)),
            Self::Only(family) => offers.retain(|offer| is_for(offer, family)),
        }
    }
}

/// Accepts any certificate, and keeps it once the server has signed with its key.
#[derive(Debug)]
pub struct CapturingVerifier {
    algorithms: WebPkiSupportedAlgorithms,
    keys: KeyChoice,
    proven: OnceLock<Vec<u8>>,
}

impl CapturingVerifier {
    /// A client's config, and the verifier in it.
    pub fn client(keys: KeyChoice) -> Result<(ClientConfig, Arc<Self>), Error> {
        let mut provider = aws_lc_rs::default_provider();
        // As browsers do. Most processors have instructions for SHA-256, and none for SHA-384.
        provider
            .cipher_suites
            .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        keys.apply(&mut provider.cipher_suites, |suite, family| {
            suite.usable_for_signature_algorithm(family)
        });
        // rustls would send a share for P-384, which costs both sides more than all the rest of a
        // handshake. In a browser's order, that for X25519 comes free with the post-quantum one.
        provider
            .kx_groups
            .sort_by_key(|group| group.name() == NamedGroup::secp384r1);

        let verifier = Arc::new(Self {
            algorithms: provider.signature_verification_algorithms,
            keys,
            proven: OnceLock::new(),
        });

        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_no_client_auth();
        // A resumed session shows no certificate.
        config.resumption = Resumption::disabled();
        Ok((config, verifier))
    }

    /// The server's leaf as DER, once the server has proved that it has the key.
    pub fn proven(&self) -> Option<&[u8]> {
        self.proven.get().map(Vec::as_slice)
    }

    /// Checks the signature with the bare key. rustls's own check refuses a version 1 certificate,
    /// which a server's old default often is.
    fn verify_and_capture(
        &self,
        message: &[u8],
        der: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
        let key = &certificate.public_key().subject_public_key.data;
        if !self.is_signed_by(key, message, signed) {
            return Err(CertificateError::BadSignature.into());
        }

        self.proven.get_or_init(|| der.to_vec());
        Ok(HandshakeSignatureValid::assertion())
    }

    fn is_signed_by(&self, key: &[u8], message: &[u8], signed: &DigitallySignedStruct) -> bool {
        let signature = signed.signature();
        self.algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| algorithm.verify_signature(key, message, signature).is_ok())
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
        self.verify_and_capture(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_and_capture(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        self.keys
            .apply(&mut schemes, |scheme, family| match family {
                SignatureAlgorithm::RSA => RSA_SCHEMES.contains(scheme),
                _ => ECDSA_SCHEMES.contains(scheme),
            });
        schemes
    }
}
