//! Encrypting each value with the fleet's secret, bound to its key.
//!
//! A sealed value is the secret's ID (8 bytes), a random nonce (12), and the AES-256-GCM ciphertext
//! with its tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use aws_lc_rs::{hmac, rand};

use crate::config;
use crate::model::{Problem, Secret};
use crate::os::secret;

/// HKDF does not stretch a secret, so it must be too long to guess.
const SHORTEST_SECRET: usize = 32;

/// Tells a value under another secret from one that was altered.
pub type SecretId = [u8; 8];

/// The keys from `secret`, and then from `old_secret`.
#[derive(Clone, PartialEq)]
pub struct Secrets(Vec<DerivedKey>);

#[derive(Clone, PartialEq)]
struct DerivedKey {
    id: SecretId,
    bytes: [u8; 32],
}

impl Secrets {
    /// It blocks.
    pub fn read(settings: &config::Fleet) -> Result<Self, Problem> {
        let mut keys = vec![DerivedKey::read("secret", &settings.secret)?];
        if let Some(old_secret) = &settings.old_secret {
            keys.push(DerivedKey::read("old_secret", old_secret)?);
        }
        Ok(Self(keys))
    }

    #[cfg(test)]
    pub(super) fn of(secret: &str) -> Self {
        Self(vec![DerivedKey::of(secret).unwrap()])
    }

    /// The one that the fleet is meant to use.
    pub(super) fn preferred(&self) -> SecretId {
        self.0.first().map(|key| key.id).unwrap_or_default()
    }

    pub(super) fn has(&self, id: SecretId) -> bool {
        self.0.iter().any(|key| key.id == id)
    }

    pub(super) fn seal(&self, id: SecretId, key: &str, plain: &[u8]) -> Result<Vec<u8>, Problem> {
        let failed = |_: Unspecified| Problem::new("a value could not be encrypted");
        let cipher = self.cipher(id).map_err(failed)?;
        let mut nonce = [0; NONCE_LEN];
        rand::fill(&mut nonce).map_err(failed)?;

        let mut text = plain.to_vec();
        cipher
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(key),
                &mut text,
            )
            .map_err(failed)?;
        Ok([&id[..], &nonce, &text].concat())
    }

    /// `None` if it was altered, moved from another key, or sealed with another secret.
    pub(super) fn open(&self, key: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (id, rest) = sealed.split_first_chunk()?;
        let (nonce, text) = rest.split_first_chunk()?;
        let cipher = self.cipher(*id).ok()?;

        let nonce = Nonce::assume_unique_for_key(*nonce);
        let mut text = text.to_vec();
        let length = cipher
            .open_in_place(nonce, Aad::from(key), &mut text)
            .ok()?
            .len();
        text.truncate(length);
        Some(text)
    }

    fn cipher(&self, id: SecretId) -> Result<LessSafeKey, Unspecified> {
        let key = self.0.iter().find(|key| key.id == id).ok_or(Unspecified)?;
        UnboundKey::new(&AES_256_GCM, &key.bytes).map(LessSafeKey::new)
    }
}

impl DerivedKey {
    /// `setting` is the config key that names the secret.
    fn read(setting: &str, source: &Secret) -> Result<Self, Problem> {
        let secret = secret::read(source)
            .map_err(|error| Problem::from(error).context(format!("`{setting}`")))?;
        if secret.len() < SHORTEST_SECRET {
            let what = format!("`{setting}` has fewer than {SHORTEST_SECRET} characters");
            return Err(Problem::new(what).with_fix("make one with `openssl rand -base64 32`"));
        }

        Self::of(&secret).map_err(|_| Problem::new(format!("`{setting}` gives no key")))
    }

    fn of(secret: &str) -> Result<Self, Unspecified> {
        let material = Salt::new(HKDF_SHA256, b"certkeeper fleet").extract(secret.as_bytes());

        let mut bytes = [0; 32];
        material
            .expand(&[b"values"], &AES_256_GCM)?
            .fill(&mut bytes)?;

        let naming_key = hmac::Key::from(material.expand(&[b"id"], hmac::HMAC_SHA256)?);
        let id = secret_id(hmac::sign(&naming_key, b"").as_ref());
        Ok(Self { id, bytes })
    }
}

pub(super) fn secret_id(sealed: &[u8]) -> SecretId {
    sealed.first_chunk().copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_unaltered_under_its_own_key_and_secret() {
        let ours = Secrets::of("ours");
        let sealed = ours.seal(ours.preferred(), "/a", b"private").unwrap();

        assert_eq!(ours.open("/a", &sealed).unwrap(), b"private");
        assert_eq!(ours.open("/b", &sealed), None);
        assert_eq!(Secrets::of("theirs").open("/a", &sealed), None);

        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert_eq!(ours.open("/a", &altered), None, "byte {index} altered");
            assert_eq!(
                ours.open("/a", &sealed[..index]),
                None,
                "cut at byte {index}"
            );
        }
    }
}
