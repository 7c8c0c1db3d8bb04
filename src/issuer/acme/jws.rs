//! Signing (RFC 7515), for the requests that instant-acme cannot make:
//!
//! - A new account, and a key change: the library would make the key itself, and hand it over
//!   only after the CA has taken it. A crash in between would lose the account.
//! - Finding a key's account: the library drops the status and the contacts from the answer.
//! - Authorizations and challenges: the library takes them one after another.
//! - An alternate chain, and a revocation by the certificate's own key: it has no call for these.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents,
};
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::model::{KeyType, Problem};
use crate::pki::Key;

pub struct Signer<'a> {
    key: &'a Key,
    /// The account's URL. Without it, the public key is sent.
    account: Option<&'a str>,
}

impl<'a> Signer<'a> {
    pub fn by_key(key: &'a Key) -> Self {
        Self { key, account: None }
    }

    pub fn by_account(key: &'a Key, url: &'a str) -> Self {
        Self {
            key,
            account: Some(url),
        }
    }

    pub fn sign(
        &self,
        url: &str,
        nonce: Option<&str>,
        payload: Option<&Value>,
    ) -> Result<Value, Problem> {
        let key = SigningKey::new(self.key)?;

        let mut header = json!({ "alg": key.algorithm(), "url": url });
        match self.account {
            Some(account) => header["kid"] = account.into(),
            None => header["jwk"] = key.jwk(),
        }
        if let Some(nonce) = nonce {
            header["nonce"] = nonce.into();
        }

        flattened_jws(&header, payload, |message| key.sign(message))
    }
}

/// The public key, with only the members that a thumbprint takes, and in its order.
pub fn jwk(key: &Key) -> Result<Value, Problem> {
    Ok(SigningKey::new(key)?.jwk())
}

/// RFC 7638.
pub fn thumbprint(key: &Key) -> Result<String, Problem> {
    let jwk = jwk(key)?.to_string();
    Ok(base64url(digest::digest(&digest::SHA256, jwk.as_bytes())))
}

/// RFC 8555, section 7.3.4.
pub fn external_binding(
    key_id: &str,
    secret: &str,
    account_key: &Key,
    url: &str,
) -> Result<Value, Problem> {
    // CAs hand the secret out in base64url, but operators meet plain base64 too.
    let secret = secret
        .trim_end_matches('=')
        .replace('+', "-")
        .replace('/', "_");
    let secret = URL_SAFE_NO_PAD.decode(secret).map_err(|_| {
        Problem::new("the EAB's HMAC key is not base64url").with_fix("give it as the CA showed it")
    })?;

    let hmac_key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
    let header = json!({ "alg": "HS256", "kid": key_id, "url": url });
    flattened_jws(&header, Some(&jwk(account_key)?), |message| {
        Ok(hmac::sign(&hmac_key, message).as_ref().to_vec())
    })
}

pub fn base64url(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

fn flattened_jws(
    header: &Value,
    payload: Option<&Value>,
    sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, Problem>,
) -> Result<Value, Problem> {
    let protected = base64url(header.to_string());
    let payload = base64url(payload.map(Value::to_string).unwrap_or_default());
    let signature = base64url(sign(format!("{protected}.{payload}").as_bytes())?);

    Ok(json!({ "protected": protected, "payload": payload, "signature": signature }))
}

enum SigningKey {
    P256(EcdsaKeyPair),
    P384(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    fn new(key: &Key) -> Result<Self, Problem> {
        let der = key.pkcs8_der();
        let parsed = match key.key_type() {
            Some(KeyType::EcdsaP256) => {
                EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der).map(Self::P256)
            }
            Some(KeyType::EcdsaP384) => {
                EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, der).map(Self::P384)
            }
            _ => RsaKeyPair::from_pkcs8(der).map(Self::Rsa),
        };
        parsed.map_err(|error| Problem::new(error).context("this key cannot sign a request"))
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::P256(_) => "ES256",
            Self::P384(_) => "ES384",
            Self::Rsa(_) => "RS256",
        }
    }

    fn jwk(&self) -> Value {
        match self {
            Self::P256(pair) => ecdsa_jwk(pair, "P-256"),
            Self::P384(pair) => ecdsa_jwk(pair, "P-384"),
            Self::Rsa(pair) => {
                let public = RsaPublicKeyComponents::<Vec<u8>>::from(pair.public_key());
                json!({ "e": base64url(public.e), "kty": "RSA", "n": base64url(public.n) })
            }
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Problem> {
        let random = SystemRandom::new();
        let failed = |_| Problem::new("signing a request failed");

        match self {
            Self::P256(pair) | Self::P384(pair) => {
                let signature = pair.sign(&random, message).map_err(failed)?;
                Ok(signature.as_ref().to_vec())
            }
            Self::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature)
                    .map_err(failed)?;
                Ok(signature)
            }
        }
    }
}

fn ecdsa_jwk(pair: &EcdsaKeyPair, curve: &str) -> Value {
    // The first byte only says that the point is not compressed.
    let point = pair.public_key().as_ref().get(1..).unwrap_or_default();
    let (x, y) = point.split_at(point.len() / 2);
    json!({ "crv": curve, "kty": "EC", "x": base64url(x), "y": base64url(y) })
}
