//! A local issuer's CA certificate, and the leaves that it signs.

use std::time::Duration;

use rcgen::CertificateSigningRequestParams;

use super::chain::{Chain, ChainError, bundle};
use super::constraints;
use super::key::{Key, KeyError};
use super::leaf::{self, Leaf, X509Error};
use super::path::Path;
use super::signing::{self, Signer, SigningError, Validity};
use super::subject::{Subject, SubjectError};
use crate::model::{Identifier, KeyType, Problem, Request, Timestamp};

/// A CA's certificate with its key: a root, or an intermediate with the certificates above it.
#[derive(Clone, Debug)]
pub struct Root {
    chain: Chain,
    key: Key,
}

/// Why a root cannot be read or made, or will not sign.
#[derive(Debug, thiserror::Error)]
#[error("{}", self.to_problem())]
pub enum RootError {
    UnusableCertificate(ChainError),
    UnusableKey(KeyError),
    WrongKey,
    NotACa { subject: String },
    Expired { subject: String, at: Timestamp },
    NotYetValid { subject: String, until: Timestamp },
    ExcludedName { subject: String, name: Identifier },
    BadCsr(rcgen::Error),
    BadSubject(#[from] SubjectError),
    NoSubject,
    X509(#[from] X509Error),
    Signing(#[from] SigningError),
}

impl Root {
    /// Each generation has the same subject, so that a leaf's issuer reads the same after a
    /// rollover. Verifiers tell the generations apart by their key ids.
    pub fn generate(
        issuer_name: &str,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<Self, SigningError> {
        let key = Key::generate(KeyType::EcdsaP256)?;
        let params = signing::root_params(Validity::starting(now, lifetime))?;
        let common_name = format!("certkeeper local root {issuer_name}");
        let certificate = signing::self_sign(&params, &common_name, &key)?;

        Ok(Self {
            chain: Chain::of(certificate),
            key,
        })
    }

    /// `cert` holds the certificate of `key`, and may hold those above it, in any order.
    pub fn from_pem(cert: &[u8], key: &[u8]) -> Result<Self, RootError> {
        let mut candidates = bundle(cert).map_err(RootError::UnusableCertificate)?;
        let key = Key::from_pem(key).map_err(RootError::UnusableKey)?;

        // A root that was extended is there twice, with one key.
        let certificate = candidates
            .extract_if(.., |candidate| candidate.matches(&key))
            .max_by_key(|candidate| candidate.not_after)
            .ok_or(RootError::WrongKey)?;
        if !constraints::may_sign(&certificate) {
            return Err(RootError::NotACa {
                subject: certificate.subject,
            });
        }

        Ok(Self {
            chain: Path::longest_lasting(&certificate, &candidates).into_chain(),
            key,
        })
    }

    /// The signing certificate, then those above it.
    pub fn cert_pem(&self) -> String {
        self.chain.fullchain_pem()
    }

    pub fn certificates(&self) -> impl Iterator<Item = &Leaf> {
        self.chain.certificates()
    }

    pub fn key_pem(&self) -> String {
        self.key.to_pem()
    }

    /// The signing certificate.
    pub fn leaf(&self) -> &Leaf {
        self.chain.leaf()
    }

    /// When the first of its certificates ends. No leaf lasts longer.
    pub fn not_after(&self) -> Timestamp {
        self.certificates()
            .map(|certificate| certificate.not_after)
            .fold(self.leaf().not_after, Timestamp::min)
    }

    /// Returns the new leaf and then `cert_pem()`: TLS lets a chain end in its root (RFC 8446,
    /// section 4.4.2), and servers refuse an empty `chain.pem`. Only the key is taken from the CSR.
    pub fn sign(
        &self,
        csr_der: &[u8],
        request: &Request,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<String, RootError> {
        self.check_valid_at(now)?;
        self.check_name_constraints(&request.names)?;
        let csr = CertificateSigningRequestParams::from_der(&csr_der.into())
            .map_err(RootError::BadCsr)?;

        let wanted = Validity::starting(now, lifetime);
        let validity = Validity {
            not_before: wanted.not_before.max(self.leaf().not_before),
            not_after: wanted.not_after.min(self.not_after()),
        };
        let params = signing::leaf_params(validity, request, &csr.public_key)?;

        let certificate = leaf::parse(&self.leaf().der)?;
        let signer = Signer {
            key: &self.key,
            name_der: certificate.subject().as_raw(),
            key_id: self.leaf().subject_key_id.as_deref(),
        };
        let leaf = signer.sign(&params, &subject_for(request)?, &csr.public_key)?;
        Ok(leaf.to_pem() + &self.cert_pem())
    }

    fn check_valid_at(&self, now: Timestamp) -> Result<(), RootError> {
        let certificate = self.leaf();
        if self.not_after() <= now {
            return Err(RootError::Expired {
                subject: certificate.subject.clone(),
                at: self.not_after(),
            });
        }
        if now < certificate.not_before {
            return Err(RootError::NotYetValid {
                subject: certificate.subject.clone(),
                until: certificate.not_before,
            });
        }
        Ok(())
    }

    fn check_name_constraints(&self, names: &[Identifier]) -> Result<(), RootError> {
        for ca in self.certificates() {
            if let Some(name) = constraints::first_excluded(ca, names) {
                return Err(RootError::ExcludedName {
                    subject: ca.subject.clone(),
                    name: name.clone(),
                });
            }
        }
        Ok(())
    }
}

fn subject_for(request: &Request) -> Result<Subject, RootError> {
    if let Some(subject) = &request.subject {
        return Ok(subject.parse()?);
    }
    if let Some(name) = request.common_name() {
        return Ok(Subject::common_name(name));
    }

    let name = request.names.first().ok_or(RootError::NoSubject)?;
    Ok(Subject::common_name(&name.to_string()))
}

impl RootError {
    fn to_problem(&self) -> Problem {
        match self {
            Self::UnusableCertificate(cause) => {
                Problem::new(cause).context("the root's certificate is unusable")
            }
            Self::UnusableKey(cause) => cause.to_problem().context("the root's key is unusable"),
            Self::WrongKey => Problem::new("the root's key does not match its certificate")
                .with_fix("give the two files of one CA"),
            Self::NotACa { subject } => Problem::new(format!(
                "\"{subject}\" is not a CA certificate"
            ))
            .with_fix("give one with basicConstraints CA:TRUE and the key usage keyCertSign"),
            Self::Expired { subject, at } => {
                Problem::new(format!("the root \"{subject}\" expired at {at}"))
                    .with_fix("give a new one")
            }
            Self::NotYetValid { subject, until } => {
                Problem::new(format!("the root \"{subject}\" is not valid until {until}"))
                    .with_fix("check the clock")
            }
            Self::ExcludedName { subject, name } => Problem::new(format!(
                "the name constraints of \"{subject}\" exclude {name}, so clients would refuse it"
            ))
            .with_fix("use another name or root"),
            Self::BadCsr(cause) => Problem::new(cause).context("cannot read the CSR"),
            Self::BadSubject(cause) => cause.clone().into(),
            Self::NoSubject => Problem::new("the certificate names nobody")
                .with_fix("give it `names` or a `subject`"),
            Self::X509(cause) => Problem::new(cause),
            Self::Signing(cause) => Problem::new(cause),
        }
    }
}

impl From<RootError> for Problem {
    fn from(error: RootError) -> Self {
        error.to_problem()
    }
}
