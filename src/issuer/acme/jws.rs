//! Signing (RFC 7515) for the requests that instant-acme cannot make with a key that is already saved.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use aws_lc_rs::{digest, hmac, signature};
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

enum Pair {
    Ecdsa {
        pair: EcdsaKeyPair,
        algorithm: &'static str,
        curve: &'static str,
    },
    Rsa(RsaKeyPair),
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
        let pair = Pair::of(self.key)?;
        let mut header = json!({ "alg": pair.algorithm(), "url": url });
        match self.account {
            Some(account) => header["kid"] = account.into(),
            None => header["jwk"] = pair.jwk(),
        }
        if let Some(nonce) = nonce {
            header["nonce"] = nonce.into();
        }
        flattened(&header, payload, |message| pair.sign(message))
    }
}

pub fn jwk(key: &Key) -> Result<Value, Problem> {
    Pair::of(key).map(|pair| pair.jwk())
}

/// RFC 7638. `jwk` has only the required members, in the required order.
pub fn thumbprint(key: &Key) -> Result<String, Problem> {
    Ok(base64(digest::digest(
        &digest::SHA256,
        jwk(key)?.to_string().as_bytes(),
    )))
}

/// RFC 8555, section 7.3.4. CAs hand the secret out in base64url, but operators meet plain base64 too.
pub fn external_binding(
    key_id: &str,
    secret: &str,
    account_key: &Key,
    url: &str,
) -> Result<Value, Problem> {
    let secret = URL_SAFE_NO_PAD.decode(
        secret
            .trim_end_matches('=')
            .replace('+', "-")
            .replace('/', "_"),
    );
    let secret =
        secret.map_err(|_| "the EAB's HMAC key is not base64url; give it as the CA showed it")?;
    let header = json!({ "alg": "HS256", "kid": key_id, "url": url });
    let mac = hmac::Key::new(hmac::HMAC_SHA256, &secret);
    flattened(&header, Some(&jwk(account_key)?), |message| {
        Ok(hmac::sign(&mac, message).as_ref().to_vec())
    })
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

fn flattened(
    header: &Value,
    payload: Option<&Value>,
    sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, Problem>,
) -> Result<Value, Problem> {
    let protected = base64(header.to_string());
    let payload = payload
        .map(|payload| base64(payload.to_string()))
        .unwrap_or_default();
    let signature = base64(sign(format!("{protected}.{payload}").as_bytes())?);
    Ok(json!({ "protected": protected, "payload": payload, "signature": signature }))
}

impl Pair {
    fn of(key: &Key) -> Result<Self, Problem> {
        let ecdsa = |parameters, algorithm, curve| {
            EcdsaKeyPair::from_pkcs8(parameters, key.pkcs8_der()).map(|pair| Self::Ecdsa {
                pair,
                algorithm,
                curve,
            })
        };
        (match key.key_type() {
            Some(KeyType::EcdsaP256) => ecdsa(
                &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
                "ES256",
                "P-256",
            ),
            Some(KeyType::EcdsaP384) => ecdsa(
                &signature::ECDSA_P384_SHA384_FIXED_SIGNING,
                "ES384",
                "P-384",
            ),
            _ => RsaKeyPair::from_pkcs8(key.pkcs8_der()).map(Self::Rsa),
        }
        .map_err(|error| format!("this key cannot sign a request: {error}")))
        .map_err(Problem::from)
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Ecdsa { algorithm, .. } => algorithm,
            Self::Rsa(_) => "RS256",
        }
    }

    fn jwk(&self) -> Value {
        match self {
            Self::Ecdsa { pair, curve, .. } => {
                let point = pair.public_key().as_ref().get(1..).unwrap_or_default();
                let (x, y) = point.split_at(point.len() / 2);
                json!({ "crv": curve, "kty": "EC", "x": base64(x), "y": base64(y) })
            }
            Self::Rsa(pair) => {
                let RsaPublicKeyComponents { n, e } =
                    RsaPublicKeyComponents::<Vec<u8>>::from(pair.public_key());
                json!({ "e": base64(e), "kty": "RSA", "n": base64(n) })
            }
        }
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Problem> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa { pair, .. } => pair
                .sign(&random, message)
                .map(|signature| signature.as_ref().to_vec()),
            Self::Rsa(pair) => {
                let mut bytes = vec![0; pair.public_modulus_len()];
                pair.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut bytes)
                    .map(|()| bytes)
            }
        }
        .map_err(|_| "signing a request failed".into())
    }
}
