//! What the public half of a key says, in a certificate, a request or a key pair.

use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384};
use x509_parser::prelude::SubjectPublicKeyInfo;
use x509_parser::public_key::PublicKey;

use crate::model::KeyType;

pub(super) fn key_type(key: &SubjectPublicKeyInfo<'_>) -> Option<KeyType> {
    match key.parsed().ok()? {
        PublicKey::RSA(rsa) => {
            match rsa.modulus.iter().skip_while(|byte| **byte == 0).count() * 8 {
                2048 => Some(KeyType::Rsa2048),
                3072 => Some(KeyType::Rsa3072),
                4096 => Some(KeyType::Rsa4096),
                _ => None,
            }
        }
        PublicKey::EC(_) => match key.algorithm.parameters.as_ref()?.as_oid().ok()? {
            curve if curve == OID_EC_P256 => Some(KeyType::EcdsaP256),
            curve if curve == OID_NIST_EC_P384 => Some(KeyType::EcdsaP384),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn tlsa_digest(public_key_info: &[u8]) -> String {
    crate::model::text::hex(
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, public_key_info).as_ref(),
    )
}
