//! Describes the certificates that certkeeper makes itself, and signs them.

use std::time::Duration;

use aws_lc_rs::error::Unspecified;
use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod,
    KeyUsagePurpose, PublicKeyData, SerialNumber, SigningKey,
};
use time::OffsetDateTime;
use time::error::ComponentRange;

use super::key::{self, Key, KeyError};
use super::leaf::{Leaf, X509Error};
use super::subject::Subject;
use crate::model::{Problem, Request, Timestamp, Usage};

/// How far a peer's clock may be behind ours.
const MAX_BACKDATING: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("cannot make the certificate: {0}")]
    Date(#[from] ComponentRange),
    #[error("cannot make the certificate: {0}")]
    Random(#[from] Unspecified),
    #[error("cannot make the certificate: {0}")]
    Library(#[from] rcgen::Error),
    #[error("cannot make the certificate: a malformed draft")]
    MalformedDraft,
    #[error(transparent)]
    Unreadable(#[from] X509Error),
}

impl From<SigningError> for Problem {
    fn from(error: SigningError) -> Self {
        Self::new(error)
    }
}

#[derive(Clone, Copy)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    pub fn starting(now: Timestamp, lifetime: Duration) -> Self {
        Self {
            // A short life is backdated less, since renewal goes by its dates.
            not_before: now - (lifetime / 20).min(MAX_BACKDATING),
            // Certificates count in whole seconds; rounding must not end one before it is made.
            not_after: now + lifetime.max(Duration::from_secs(1)),
        }
    }
}

pub fn root_params(validity: Validity) -> Result<CertificateParams, SigningError> {
    let mut params = common_params(validity)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

pub fn leaf_params(
    validity: Validity,
    request: &Request,
    public_key: &impl PublicKeyData,
) -> Result<CertificateParams, SigningError> {
    let mut params = common_params(validity)?;
    params.subject_alt_names = key::alternative_names(&request.names)?;
    params.is_ca = IsCa::ExplicitNoCa;

    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if public_key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }

    let purposes = &mut params.extended_key_usages;
    if request.usages.is_empty() || request.usages.contains(&Usage::Server) {
        purposes.push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    if request.usages.contains(&Usage::Client) {
        purposes.push(ExtendedKeyUsagePurpose::ClientAuth);
    }
    Ok(params)
}

pub fn self_sign(
    params: &CertificateParams,
    common_name: &str,
    key: &Key,
) -> Result<Leaf, SigningError> {
    let subject = Subject::common_name(common_name);
    let signer = Signer {
        key,
        name_der: &subject.to_der(),
        key_id: None,
    };
    signer.sign(params, &subject, key.pair())
}

/// The issuer of a new certificate.
pub struct Signer<'a> {
    pub key: &'a Key,
    pub name_der: &'a [u8],
    pub key_id: Option<&'a [u8]>,
}

impl Signer<'_> {
    /// rcgen keeps a name in a map, which drops a second `DC` or `OU`. So it makes a draft, and
    /// the draft gets the exact names and a new signature.
    pub fn sign(
        &self,
        params: &CertificateParams,
        subject: &Subject,
        public_key: &impl PublicKeyData,
    ) -> Result<Leaf, SigningError> {
        let mut issuer = CertificateParams::default();
        if let Some(key_id) = self.key_id {
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(key_id.to_vec());
        }
        let draft = params.signed_by(public_key, &Issuer::new(issuer, self.key.pair()))?;

        // The layout is that of RFC 5280, section 4.1.
        let [body, algorithm, _signature] = <[_; 3]>::try_from(split_sequence(draft.der())?)
            .map_err(|_| SigningError::MalformedDraft)?;
        let body = with_names(&body, self.name_der, subject)?;

        let signature = self.key.pair().sign(&body)?;
        let signature = yasna::construct_der(|writer| {
            writer.write_bitvec_bytes(&signature, signature.len() * 8);
        });
        let der = join_sequence(&[body, algorithm, signature]);
        Ok(Leaf::from_der(&der)?)
    }
}

/// What every certificate of ours has: its dates and a random serial number.
fn common_params(validity: Validity) -> Result<CertificateParams, SigningError> {
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial)?;
    // Positive (RFC 5280, section 4.1.2.2), and always of the same length.
    serial[0] = serial[0] & 0x3f | 0x40;

    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = OffsetDateTime::from_unix_timestamp(validity.not_before.seconds())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(validity.not_after.seconds())?;
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Replaces the two names in the part of a certificate that is signed.
fn with_names(body: &[u8], issuer_der: &[u8], subject: &Subject) -> Result<Vec<u8>, SigningError> {
    let mut fields = split_sequence(body)?;
    let [
        _version,
        _serial,
        _algorithm,
        issuer_field,
        _validity,
        subject_field,
        ..,
    ] = fields.as_mut_slice()
    else {
        return Err(SigningError::MalformedDraft);
    };

    *issuer_field = issuer_der.to_vec();
    *subject_field = subject.to_der();
    Ok(join_sequence(&fields))
}

fn split_sequence(der: &[u8]) -> Result<Vec<Vec<u8>>, SigningError> {
    yasna::parse_der(der, |reader| {
        reader.collect_sequence_of(|item| item.read_der())
    })
    .map_err(|_| SigningError::MalformedDraft)
}

fn join_sequence(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| {
            for item in items {
                sequence.next().write_der(item);
            }
        });
    })
}
