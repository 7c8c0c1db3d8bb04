//! A certificate with its issuers, and bundles of trusted roots.

use std::collections::BTreeSet;
use std::iter;

use pem::Pem;

use super::blocks::{self, PemError};
use super::key::Key;
use super::leaf::{self, Leaf, X509Error, covers};
use super::path::{Path, PathError};
use crate::model::text::{one_line, some_of};
use crate::model::{Fingerprint, Identifier, Problem, Request, Timestamp};

/// A leaf with a thousand of the longest names is 350 KiB of PEM.
const MAX_CHAIN_BYTES: usize = 1024 * 1024;
/// Real chains have up to five certificates; Java accepts ten.
pub(super) const MAX_CHAIN_LENGTH: usize = 16;
/// A distribution's whole trust store is about 220 KiB.
const MAX_BUNDLE_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    leaf: Leaf,
    issuers: Vec<Leaf>,
}

/// Why certificates cannot be read, or are not fit to install.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("block {number}: {cause}")]
    BadBlock { number: usize, cause: X509Error },
    #[error("it holds a \"{label}\" block, where only certificates belong")]
    ForeignBlock { label: String },
    #[error("it holds no certificate in PEM form")]
    Empty,
    #[error("it holds more than the limit of {MAX_CHAIN_LENGTH} certificates")]
    TooLong,
    #[error("the certificate does not match the private key")]
    WrongKey,
    #[error("the certificate does not cover {}", some_of(names, 5))]
    MissingNames { names: Vec<Identifier> },
    #[error("the certificate is never valid: it ends at {not_after}")]
    NeverValid { not_after: Timestamp },
    #[error(transparent)]
    NoPath(#[from] PathError),
}

impl From<ChainError> for Problem {
    fn from(error: ChainError) -> Self {
        Self::new(error)
    }
}

impl Chain {
    /// Anything but certificates is refused, so that a CA cannot slip a key into our files
    /// (RFC 8555, section 11.4).
    pub fn from_pem(text: &[u8]) -> Result<Self, ChainError> {
        let blocks = blocks::decode(text, MAX_CHAIN_BYTES)?;
        if let Some(foreign) = blocks.iter().find(|block| !is_certificate(block)) {
            return Err(ChainError::ForeignBlock {
                label: one_line(foreign.tag(), 40),
            });
        }

        Self::from_certificates(parse_certificates(&blocks)?)
    }

    /// The leaf comes first.
    pub fn from_certificates(certificates: Vec<Leaf>) -> Result<Self, ChainError> {
        if certificates.len() > MAX_CHAIN_LENGTH {
            return Err(ChainError::TooLong);
        }

        let mut certificates = certificates.into_iter();
        let leaf = certificates.next().ok_or(ChainError::Empty)?;
        Ok(Self {
            leaf,
            issuers: certificates.collect(),
        })
    }

    /// A leaf that stands alone.
    pub fn of(leaf: Leaf) -> Self {
        Self::with_issuers(leaf, Vec::new())
    }

    pub(super) fn with_issuers(leaf: Leaf, issuers: Vec<Leaf>) -> Self {
        Self { leaf, issuers }
    }

    /// The key's certificate and its longest-lasting issuers, from certificates in any order. The
    /// dates are not judged.
    pub fn of_key(mut certificates: Vec<Leaf>, key: &Key) -> Result<Self, ChainError> {
        let leaf = certificates
            .extract_if(.., |certificate| certificate.matches(key))
            .max_by_key(|certificate| certificate.not_after)
            .ok_or(ChainError::WrongKey)?;

        let path = Path::longest_lasting(&leaf, &certificates);
        path.check()?;
        Ok(path.into_chain())
    }

    /// The chain up to and including its root. `None` if it does not end in a root, and none of
    /// `roots` has signed its top.
    pub fn with_root(&self, roots: &[Leaf]) -> Option<Self> {
        let top = self.top();
        if top.is_self_signed() || roots.contains(top) {
            return Some(self.clone());
        }

        let root = roots.iter().find(|root| top.is_issued_by(root))?;
        let mut chain = self.clone();
        chain.issuers.push(root.clone());
        Some(chain)
    }

    pub fn leaf(&self) -> &Leaf {
        &self.leaf
    }

    pub fn issuers(&self) -> &[Leaf] {
        &self.issuers
    }

    /// The leaf first.
    pub fn certificates(&self) -> impl Iterator<Item = &Leaf> {
        iter::once(&self.leaf).chain(&self.issuers)
    }

    pub fn ders(&self) -> impl Iterator<Item = &[u8]> {
        self.certificates()
            .map(|certificate| certificate.der.as_slice())
    }

    pub fn cert_pem(&self) -> String {
        self.leaf.to_pem()
    }

    /// Empty if the leaf stands alone.
    pub fn chain_pem(&self) -> String {
        self.issuers.iter().map(Leaf::to_pem).collect()
    }

    pub fn fullchain_pem(&self) -> String {
        self.certificates().map(Leaf::to_pem).collect()
    }

    /// The common name of the topmost certificate's issuer: what `preferred_chain` names.
    pub fn top_issuer(&self) -> Option<String> {
        let top = leaf::parse(&self.top().der).ok()?;
        let common_name = top.issuer().iter_common_name().last()?.as_str().ok()?;
        Some(one_line(common_name, 200))
    }

    /// Checks that the leaf is for this key and request. [`Path`] checks the issuers.
    pub fn check(&self, key: &Key, request: &Request) -> Result<(), ChainError> {
        self.check_for(key.fingerprint(), request)
    }

    /// As [`Self::check`], where only the public key is known.
    pub fn check_for(&self, key: Fingerprint, request: &Request) -> Result<(), ChainError> {
        if self.leaf.key_fingerprint() != key {
            return Err(ChainError::WrongKey);
        }

        let missing: Vec<Identifier> = request
            .names
            .iter()
            .filter(|name| !covers(&self.leaf.names, name))
            .cloned()
            .collect();
        if !missing.is_empty() {
            return Err(ChainError::MissingNames { names: missing });
        }

        let not_after = self.leaf.not_after;
        if not_after <= self.leaf.not_before {
            return Err(ChainError::NeverValid { not_after });
        }
        Ok(())
    }

    fn top(&self) -> &Leaf {
        self.issuers.last().unwrap_or(&self.leaf)
    }
}

/// Stands for the issuers that are not roots, in any order. It is stored, so it must not change.
pub fn intermediates_digest(issuers: &[Leaf]) -> Fingerprint {
    let intermediates = issuers.iter().filter(|issuer| !issuer.is_self_signed());
    let sorted: BTreeSet<_> = intermediates.map(|issuer| issuer.fingerprint).collect();
    sorted
        .into_iter()
        .fold(Fingerprint::default(), Fingerprint::and)
}

/// The certificates of a trust bundle: at least one. Other blocks, such as CRLs, are skipped.
pub fn bundle(pem: &[u8]) -> Result<Vec<Leaf>, ChainError> {
    let blocks = blocks::decode(pem, MAX_BUNDLE_BYTES)?;
    let certificates = parse_certificates(&blocks)?;
    if certificates.is_empty() {
        return Err(ChainError::Empty);
    }
    Ok(certificates)
}

fn parse_certificates(blocks: &[Pem]) -> Result<Vec<Leaf>, ChainError> {
    let mut certificates = Vec::new();
    for (number, block) in (1..).zip(blocks) {
        if is_certificate(block) {
            let certificate = Leaf::from_der(block.contents())
                .map_err(|cause| ChainError::BadBlock { number, cause })?;
            certificates.push(certificate);
        }
    }
    Ok(certificates)
}

fn is_certificate(block: &Pem) -> bool {
    block.tag() == blocks::CERTIFICATE
}
