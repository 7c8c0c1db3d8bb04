//! A certificate with its issuers, and bundles of trusted roots.

use super::{Key, Leaf, blocks, covers, leaf};
use crate::model::text::{one_line, some_of};
use crate::model::{Problem, Request};

/// A leaf with a thousand of the longest names is 350 KiB of PEM.
const CHAIN_BYTES: usize = 1024 * 1024;
/// Real chains have up to five certificates; Java accepts ten.
const CHAIN_LENGTH: usize = 16;
/// A distribution's whole trust store is about 220 KiB.
const BUNDLE_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    leaf: Leaf,
    issuers: Vec<Leaf>,
}

impl Chain {
    /// Anything but certificates is refused, so that a CA cannot slip a key into our files (RFC 8555, section 11.4).
    pub fn from_pem(text: &[u8]) -> Result<Self, Problem> {
        let blocks = blocks::decode(text, CHAIN_BYTES)?;
        if let Some(other) = blocks
            .iter()
            .find(|block| block.tag() != blocks::CERTIFICATE)
        {
            return Err(Problem::from(format!(
                "it holds a \"{}\" block, where only certificates belong",
                one_line(other.tag(), 40)
            )));
        }
        Self::from_certificates(certificates(&blocks)?)
    }

    pub fn from_certificates(certificates: Vec<Leaf>) -> Result<Self, Problem> {
        if certificates.len() > CHAIN_LENGTH {
            return Err(Problem::from(format!(
                "it holds more than the limit of {CHAIN_LENGTH} certificates"
            )));
        }
        let mut certificates = certificates.into_iter();
        let leaf = certificates.next().ok_or(NO_CERTIFICATE)?;
        Ok(Self {
            leaf,
            issuers: certificates.collect(),
        })
    }

    pub fn of(leaf: Leaf) -> Self {
        Self {
            leaf,
            issuers: Vec::new(),
        }
    }

    /// The key's certificate, then its issuers among the others.
    pub fn of_key(mut others: Vec<Leaf>, key: &Key) -> Result<Self, Problem> {
        let own = others
            .iter()
            .position(|it| it.matches(key))
            .ok_or("the certificate does not match the private key")?;
        let mut path = vec![others.remove(own)];
        others.retain(|other| !path.contains(other));
        while let Some(above) = path
            .last()
            .and_then(|top| others.iter().position(|other| top.is_issued_by(other)))
        {
            path.push(others.remove(above));
        }
        if path.len() == 1 && !others.is_empty() {
            return Err("none of the other certificates in it has issued the key's".into());
        }
        Self::from_certificates(path)
    }

    /// `None` if it does not end in a root, and none of `roots` has signed its top.
    pub fn with_root(&self, roots: &[Leaf]) -> Option<Self> {
        let top = self.issuers.last().unwrap_or(&self.leaf);
        if top.is_issued_by(top) || roots.contains(top) {
            return Some(self.clone());
        }
        let root = roots.iter().find(|root| top.is_issued_by(root))?;
        Some(Self {
            leaf: self.leaf.clone(),
            issuers: self.issuers.iter().chain([root]).cloned().collect(),
        })
    }

    pub fn leaf(&self) -> &Leaf {
        &self.leaf
    }

    /// The leaf first.
    pub fn certificates(&self) -> impl Iterator<Item = &Leaf> {
        std::iter::once(&self.leaf).chain(&self.issuers)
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
        let top = leaf::parse(&self.issuers.last().unwrap_or(&self.leaf).der).ok()?;
        top.issuer()
            .iter_common_name()
            .last()?
            .as_str()
            .ok()
            .map(|name| one_line(name, 200))
    }

    /// Whether it is fit to install for this key and request.
    pub fn check(&self, key: &Key, request: &Request) -> Result<(), Problem> {
        self.check_for(key.fingerprint(), request)
    }

    pub fn check_for(
        &self,
        key: crate::model::Fingerprint,
        request: &Request,
    ) -> Result<(), Problem> {
        if self.leaf.key_fingerprint() != key {
            return Err("the certificate does not match the private key".into());
        }
        let mut missing = request
            .names
            .iter()
            .filter(|name| !covers(&self.leaf.names, name))
            .peekable();
        if missing.peek().is_some() {
            return Err(Problem::from(format!(
                "the certificate does not cover {}",
                some_of(missing, 5)
            )));
        }
        if self.leaf.not_after <= self.leaf.not_before {
            return Err(Problem::from(format!(
                "the certificate is never valid: it ends at {}",
                self.leaf.not_after
            )));
        }
        match self.broken_link() {
            Some(index) => Err(Problem::from(format!(
                "certificate {} of the chain was not issued by the one after it",
                index + 1
            ))),
            None => Ok(()),
        }
    }

    /// The index of the first certificate that the one after it did not sign.
    pub fn broken_link(&self) -> Option<usize> {
        self.certificates()
            .zip(&self.issuers)
            .position(|(below, above)| !below.is_issued_by(above))
    }
}

/// The certificates of a trust bundle: at least one. Other blocks, such as CRLs, are skipped.
pub fn bundle(pem: &[u8]) -> Result<Vec<Leaf>, Problem> {
    let roots = certificates(&blocks::decode(pem, BUNDLE_BYTES)?)?;
    if roots.is_empty() {
        Err(NO_CERTIFICATE.into())
    } else {
        Ok(roots)
    }
}

const NO_CERTIFICATE: &str = "it holds no certificate in PEM form";

fn certificates(blocks: &[pem::Pem]) -> Result<Vec<Leaf>, Problem> {
    let numbered = blocks
        .iter()
        .zip(1..)
        .filter(|(block, _)| block.tag() == blocks::CERTIFICATE);
    numbered
        .map(|(block, n)| {
            Leaf::from_der(block.contents()).map_err(|error| error.context(format!("block {n}")))
        })
        .collect()
}
