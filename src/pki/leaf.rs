//! One certificate, and the facts that are read from it.

use std::fmt;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::public_key::{key_type, tlsa_digest};
use super::{Key, blocks, subject};
use crate::model::text::one_line;
use crate::model::{
    Fingerprint, Identifier, Issued, KeyType, Problem, Request, Revision, Timestamp,
};

#[derive(Clone, PartialEq, Eq)]
pub struct Leaf {
    pub der: Vec<u8>,
    /// Lower-case hex, in whole bytes.
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// Its DNS names and addresses. The common name does not count (RFC 9525, section 1.3).
    pub names: Vec<Identifier>,
    /// As in RFC 4514, and safe to print; so is `issuer`.
    pub subject: String,
    pub issuer: String,
    pub key_type: Option<KeyType>,
    /// What names it to the CA's renewal information (RFC 9773, section 4.1).
    pub ari_id: Option<String>,
    pub authority_key_id: Option<Vec<u8>>,
    pub subject_key_id: Option<Vec<u8>>,
    /// Of `der`.
    pub fingerprint: Fingerprint,
}

impl Leaf {
    pub fn from_der(der: &[u8]) -> Result<Self, Problem> {
        let certificate = parse(der)?;
        let (mut names, mut authority_key_id, mut subject_key_id) = (Vec::new(), None, None);
        for extension in certificate.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(list) => {
                    names.extend(list.general_names.iter().filter_map(identifier));
                }
                ParsedExtension::AuthorityKeyIdentifier(authority) => {
                    authority_key_id = authority.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                ParsedExtension::SubjectKeyIdentifier(id) => subject_key_id = Some(id.0.to_vec()),
                _ => {}
            }
        }
        let serial = URL_SAFE_NO_PAD.encode(certificate.raw_serial());
        Ok(Self {
            der: der.to_vec(),
            serial: crate::model::text::hex(&certificate.serial.to_bytes_be()),
            not_before: Timestamp::from_seconds(certificate.validity().not_before.timestamp()),
            not_after: Timestamp::from_seconds(certificate.validity().not_after.timestamp()),
            names,
            subject: subject::spell(certificate.subject()),
            issuer: subject::spell(certificate.issuer()),
            key_type: key_type(certificate.public_key()),
            ari_id: authority_key_id
                .as_ref()
                .map(|id| format!("{}.{serial}", URL_SAFE_NO_PAD.encode(id))),
            authority_key_id,
            subject_key_id,
            fingerprint: Fingerprint::of(der),
        })
    }

    /// Its record as a revision.
    pub fn issued(
        &self,
        revision: Revision,
        request: Request,
        issuer: String,
        directory: String,
        obtained_at: Timestamp,
    ) -> Issued {
        let Self {
            serial,
            not_before,
            not_after,
            fingerprint,
            ari_id,
            ..
        } = self.clone();
        Issued {
            revision,
            request,
            issuer,
            directory,
            serial,
            not_before,
            not_after,
            obtained_at,
            fingerprint,
            ari_id,
            early: 0,
            adopted: false,
            ranks_at: None,
        }
    }

    /// The same as `Key::fingerprint` of its key.
    pub fn key_fingerprint(&self) -> Fingerprint {
        parse(&self.der)
            .map(|own| Fingerprint::of(&own.public_key().subject_public_key.data))
            .unwrap_or_default()
    }

    /// As a `3 1 1` TLSA record has it.
    pub fn tlsa_digest(&self) -> String {
        parse(&self.der)
            .map(|own| tlsa_digest(own.public_key().raw))
            .unwrap_or_default()
    }

    /// Whether it certifies this key.
    pub fn matches(&self, key: &Key) -> bool {
        parse(&self.der).is_ok_and(|own| {
            *own.public_key().subject_public_key.data == *key.pair().public_key_raw()
        })
    }

    pub fn to_pem(&self) -> String {
        blocks::encode(blocks::CERTIFICATE, &self.der)
    }

    /// By the signature; by the names alone where its algorithm is one that we cannot check.
    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let (Ok(own), Ok(other)) = (parse(&self.der), parse(&issuer.der)) else {
            return false;
        };
        match own.verify_signature(Some(other.public_key())) {
            Err(x509_parser::error::X509Error::SignatureUnsupportedAlgorithm) => {
                self.issuer == issuer.subject
            }
            checked => checked.is_ok(),
        }
    }
}

impl fmt::Debug for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Leaf");
        fields
            .field("serial", &self.serial)
            .field("subject", &self.subject)
            .field("names", &self.names);
        fields.finish_non_exhaustive()
    }
}

/// Whether a certificate for `names` is valid for `name`. A wildcard stands for exactly one label.
pub fn covers(names: &[Identifier], name: &Identifier) -> bool {
    let wildcard = match name {
        Identifier::Dns(name) => name
            .split_once('.')
            .map(|(_, parent)| Identifier::Dns(format!("*.{parent}"))),
        Identifier::Ip(_) => None,
    };
    names.contains(name) || wildcard.is_some_and(|wildcard| names.contains(&wildcard))
}

pub(super) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, Problem> {
    match X509Certificate::from_der(der) {
        Ok(([], certificate)) => Ok(certificate),
        Ok(_) => Err("it is not an X.509 certificate: more data follows its end".into()),
        Err(error) => Err(Problem::from(format!(
            "it is not an X.509 certificate: {}",
            one_line(&error.to_string(), 120)
        ))),
    }
}

pub(super) fn identifier(name: &GeneralName<'_>) -> Option<Identifier> {
    match name {
        GeneralName::DNSName(name) => name
            .parse()
            .ok()
            .filter(|name| matches!(name, Identifier::Dns(_))),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(*octets).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*octets).map(IpAddr::from))
                .ok()
                .map(Identifier::Ip)
        }
        _ => None,
    }
}
