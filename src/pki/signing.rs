//! Turns a description into a signed certificate.

use rcgen::{CertificateParams, Issuer, KeyIdMethod, PublicKeyData, SerialNumber, SigningKey};
use time::OffsetDateTime;

use super::{Key, Leaf, Subject};
use crate::model::{Problem, Timestamp};

/// Who signs.
pub struct Signer<'a> {
    pub key: &'a Key,
    /// As DER.
    pub name: &'a [u8],
    pub key_id: Option<&'a [u8]>,
}

/// What every certificate of ours has: its dates and a random serial number.
pub fn params(not_before: Timestamp, not_after: Timestamp) -> Result<CertificateParams, Problem> {
    let date =
        |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.seconds()).map_err(failed);
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(failed)?;
    // Positive (RFC 5280, section 4.1.2.2), and always of the same length.
    serial[0] = serial[0] & 0x3f | 0x40;
    let mut params = CertificateParams::default();
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.not_before = date(not_before)?;
    params.not_after = date(not_after)?;
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// rcgen keeps a name in a map, which drops a second `DC` or `OU`. So it makes a draft, and the draft
/// gets the exact names and a new signature.
pub fn sign(
    params: &CertificateParams,
    subject: &Subject,
    public_key: &impl PublicKeyData,
    signer: &Signer<'_>,
) -> Result<Leaf, Problem> {
    let mut issuer = CertificateParams::default();
    if let Some(id) = signer.key_id {
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.to_vec());
    }
    let draft = params
        .signed_by(public_key, &Issuer::new(issuer, signer.key.pair()))
        .map_err(failed)?;

    // The layout is that of RFC 5280, section 4.1.
    let [body, algorithm, _] =
        <[_; 3]>::try_from(split(draft.der())?).map_err(|_| failed("a malformed draft"))?;
    let mut fields = split(&body)?;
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
        return Err(Problem::from(failed("a malformed draft")));
    };
    *issuer_field = signer.name.to_vec();
    *subject_field = subject.to_der();
    let body = join(&fields);
    let signature = signer.key.pair().sign(&body).map_err(failed)?;
    let signature =
        yasna::construct_der(|writer| writer.write_bitvec_bytes(&signature, signature.len() * 8));
    Leaf::from_der(&join(&[body, algorithm, signature]))
}

fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>, Problem> {
    yasna::parse_der(sequence, |reader| {
        reader.collect_sequence_of(|item| item.read_der())
    })
    .map_err(failed)
    .map_err(Problem::from)
}

fn join(items: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|list| items.iter().for_each(|der| list.next().write_der(der)))
    })
}

fn failed(error: impl std::fmt::Display) -> String {
    format!("cannot make the certificate: {error}")
}
