//! What the public half of a key says, in a certificate, a request or a key pair.

use aws_lc_rs::digest::{SHA256, digest};
use x509_parser::oid_registry::{OID_EC_P256, OID_NIST_EC_P384};
use x509_parser::prelude::SubjectPublicKeyInfo;
use x509_parser::public_key::PublicKey;

use crate::model::text::hex;
use crate::model::{Fingerprint, KeyType};

/// `None` for a kind that certkeeper does not make.
pub(super) fn key_type(key: &SubjectPublicKeyInfo<'_>) -> Option<KeyType> {
    match key.parsed().ok()? {
        PublicKey::RSA(rsa) => rsa_key_type(rsa.modulus),
        PublicKey::EC(_) => ecdsa_key_type(key),
        _ => None,
    }
}

/// The same as `Key::fingerprint` of its private key.
pub(super) fn fingerprint(key: &SubjectPublicKeyInfo<'_>) -> Fingerprint {
    Fingerprint::of(&key.subject_public_key.data)
}

pub(super) fn tlsa_digest(public_key_info: &[u8]) -> String {
    hex(digest(&SHA256, public_key_info).as_ref())
}

fn rsa_key_type(modulus: &[u8]) -> Option<KeyType> {
    let significant_bytes = modulus.iter().skip_while(|byte| **byte == 0).count();
    match significant_bytes * 8 {
        2048 => Some(KeyType::Rsa2048),
        3072 => Some(KeyType::Rsa3072),
        4096 => Some(KeyType::Rsa4096),
        _ => None,
    }
}

fn ecdsa_key_type(key: &SubjectPublicKeyInfo<'_>) -> Option<KeyType> {
    let curve = key.algorithm.parameters.as_ref()?.as_oid().ok()?;
    if curve == OID_EC_P256 {
        Some(KeyType::EcdsaP256)
    } else if curve == OID_NIST_EC_P384 {
        Some(KeyType::EcdsaP384)
    } else {
        None
    }
}
