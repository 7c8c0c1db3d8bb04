//! Private keys, and the requests that they sign.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature;
use aws_lc_rs::signature::{EcdsaKeyPair, RsaKeyPair};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, KeyPair, PublicKeyData, RsaKeySize, SanType,
};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::blocks;
use super::public_key::{key_type, tlsa_digest};
use crate::model::{Fingerprint, Identifier, KeyType, Problem, Request};

/// Leaves room for a file that holds a chain as well.
const LIMIT: usize = 1024 * 1024;

/// Always held as PKCS#8, the one form that every server reads, Java too.
#[derive(Clone)]
pub struct Key(Arc<KeyPair>);

impl Key {
    /// An RSA key can take seconds, so keep this off the async workers.
    pub fn generate(key_type: KeyType) -> Result<Self, Problem> {
        let rsa = |size| KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, size);
        let pair = match key_type {
            KeyType::EcdsaP256 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256),
            KeyType::EcdsaP384 => KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384),
            KeyType::Rsa2048 => rsa(RsaKeySize::_2048),
            KeyType::Rsa3072 => rsa(RsaKeySize::_3072),
            KeyType::Rsa4096 => rsa(RsaKeySize::_4096),
        };
        pair.map(|pair| Self(pair.into()))
            .map_err(|error| format!("cannot make an {} key: {error}", key_type.name()))
            .map_err(Problem::from)
    }

    /// The first private key in the text: PKCS#8, SEC1 or PKCS#1. Other blocks are skipped.
    pub fn from_pem(text: &[u8]) -> Result<Self, Problem> {
        let blocks = blocks::decode(text, LIMIT)?;
        let block = blocks
            .iter()
            .find(|block| block.tag().ends_with("PRIVATE KEY"));
        let block = block.ok_or("it holds no private key in PEM form")?;
        if block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() {
            return Err(
                "the key is encrypted; write a plain copy with `openssl pkey -in KEY -out PLAIN`"
                    .into(),
            );
        }
        let pair = to_pkcs8(block.contents()).and_then(|der| KeyPair::try_from(der).ok());
        pair.map(|pair| Self(pair.into())).ok_or_else(|| "the key is damaged, or of an unsupported kind; use ECDSA P-256, P-384 or P-521, or RSA of 2048 bits or more".into())
    }

    pub fn to_pem(&self) -> String {
        blocks::encode("PRIVATE KEY", self.pkcs8_der())
    }

    pub fn pkcs8_der(&self) -> &[u8] {
        self.0.serialized_der()
    }

    /// `None` for a kind that certkeeper can read but does not make.
    pub fn key_type(&self) -> Option<KeyType> {
        key_type(
            &SubjectPublicKeyInfo::from_der(&self.0.subject_public_key_info())
                .ok()?
                .1,
        )
    }

    /// A PKCS#10 request for the names, as DER.
    pub fn csr(&self, request: &Request) -> Result<Vec<u8>, Problem> {
        let mut params = CertificateParams::default();
        params.subject_alt_names = alternative_names(&request.names)?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(name) = request.common_name() {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        let csr = params
            .serialize_request(self.pair())
            .map_err(|error| format!("cannot make the CSR: {error}"))?;
        Ok(csr.der().to_vec())
    }

    pub fn tlsa_digest(&self) -> String {
        tlsa_digest(&self.0.subject_public_key_info())
    }

    /// Of the public key.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.public_key_raw())
    }

    pub(super) fn pair(&self) -> &KeyPair {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Key").field(&self.key_type()).finish()
    }
}

/// Goes by the content, since some clients put the wrong label on a key.
fn to_pkcs8(der: &[u8]) -> Option<Vec<u8>> {
    let curves = [
        &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
        &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
        &signature::ECDSA_P521_SHA512_ASN1_SIGNING,
    ];
    if let Some(pair) = curves
        .into_iter()
        .find_map(|curve| EcdsaKeyPair::from_private_key_der(curve, der).ok())
    {
        return Some(pair.to_pkcs8v1().ok()?.as_ref().to_vec());
    }
    match RsaKeyPair::from_der(der) {
        Ok(pair) => Some(pair.as_der().ok()?.as_ref().to_vec()),
        Err(_) => Some(der.to_vec()),
    }
}

pub fn alternative_names(names: &[Identifier]) -> Result<Vec<SanType>, Problem> {
    let convert = |name: &Identifier| match name {
        Identifier::Dns(name) => name
            .as_str()
            .try_into()
            .map(SanType::DnsName)
            .map_err(Problem::new),
        Identifier::Ip(address) => Ok(SanType::IpAddress(*address)),
    };
    names.iter().map(convert).collect()
}
