//! Encrypting each value with the fleet's secret, bound to its key.
//!
//! A sealed value is the secret's ID (8 bytes), a random nonce (12), and the AES-256-GCM ciphertext with its tag.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use aws_lc_rs::hmac;

use crate::config;
use crate::model::{Problem, Secret};
use crate::os::secret;

const SHORTEST_SECRET: usize = 32;

/// Tells a value under another secret from one that was altered.
pub type SecretId = [u8; 8];

/// The keys from `secret`, and then from `old_secret`.
#[derive(Clone, PartialEq)]
pub struct Secrets(Vec<(SecretId, [u8; 32])>);

impl Secrets {
    /// It blocks.
    pub fn read(settings: &config::Fleet) -> Result<Self, Problem> {
        let derive = |(key, place): (&str, &Secret)| match secret::read(place)
            .map_err(|it| format!("`{key}`: {it}"))?
        {
            text if text.len() < SHORTEST_SECRET => Err(format!(
                "`{key}` has fewer than {SHORTEST_SECRET} characters; make one with `openssl rand -base64 32`"
            )),
            text => derive(&text).map_err(|_| format!("`{key}` gives no key")),
        };
        let old = settings
            .old_secret
            .iter()
            .map(|place| ("old_secret", place));
        ([("secret", &settings.secret)]
            .into_iter()
            .chain(old)
            .map(derive)
            .collect::<Result<_, _>>()
            .map(Self))
        .map_err(Problem::from)
    }

    #[cfg(test)]
    pub(super) fn of(secret: &str) -> Self {
        Self(vec![derive(secret).unwrap()])
    }

    /// The one that the fleet is meant to use.
    pub(super) fn preferred(&self) -> SecretId {
        self.0.first().map(|(id, _)| *id).unwrap_or_default()
    }

    pub(super) fn has(&self, id: SecretId) -> bool {
        self.cipher(id).is_some()
    }

    pub(super) fn seal(&self, id: SecretId, key: &str, plain: &[u8]) -> Result<Vec<u8>, Problem> {
        let (mut nonce, mut text) = ([0; NONCE_LEN], plain.to_vec());
        let sealed = self.cipher(id).and_then(|cipher| {
            aws_lc_rs::rand::fill(&mut nonce).ok()?;
            cipher
                .seal_in_place_append_tag(
                    Nonce::assume_unique_for_key(nonce),
                    Aad::from(key),
                    &mut text,
                )
                .ok()
        });
        sealed
            .map(|()| [&id[..], &nonce, &text].concat())
            .ok_or_else(|| "a value could not be encrypted".into())
    }

    /// `None` if it was altered, moved from another key, or sealed with another secret.
    pub(super) fn open(&self, key: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (id, rest) = sealed.split_first_chunk()?;
        let (nonce, text) = rest.split_first_chunk()?;
        let (nonce, mut text) = (Nonce::assume_unique_for_key(*nonce), text.to_vec());
        let length = self
            .cipher(*id)?
            .open_in_place(nonce, Aad::from(key), &mut text)
            .ok()?
            .len();
        text.truncate(length);
        Some(text)
    }

    fn cipher(&self, id: SecretId) -> Option<LessSafeKey> {
        let (_, key) = self.0.iter().find(|(known, _)| *known == id)?;
        UnboundKey::new(&AES_256_GCM, key)
            .ok()
            .map(LessSafeKey::new)
    }
}

pub(super) fn secret_id(sealed: &[u8]) -> SecretId {
    sealed.first_chunk().copied().unwrap_or_default()
}

fn derive(secret: &str) -> Result<(SecretId, [u8; 32]), aws_lc_rs::error::Unspecified> {
    let mut key = [0; 32];
    let material = Salt::new(HKDF_SHA256, b"certkeeper fleet").extract(secret.as_bytes());
    material
        .expand(&[b"values"], &AES_256_GCM)?
        .fill(&mut key)?;
    let naming = hmac::Key::from(material.expand(&[b"id"], hmac::HMAC_SHA256)?);
    Ok((secret_id(hmac::sign(&naming, b"").as_ref()), key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_unaltered_under_its_own_key_and_secret() {
        let ours = Secrets::of("ours");
        let theirs = Secrets::of("theirs");
        let sealed = ours.seal(ours.preferred(), "/a", b"private").unwrap();

        assert_eq!(ours.open("/a", &sealed).as_deref(), Some(&b"private"[..]));
        assert_eq!(
            (ours.open("/b", &sealed), theirs.open("/a", &sealed)),
            (None, None)
        );
        for index in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[index] ^= 1;
            assert_eq!(
                (ours.open("/a", &altered), ours.open("/a", &sealed[..index])),
                (None, None),
                "byte {index}"
            );
        }
    }
}
