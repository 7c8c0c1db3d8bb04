//! A certificate request whose key is elsewhere (RFC 2986).

use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::ParsedExtension;
use x509_parser::prelude::FromDer;

use super::{blocks, leaf};
use crate::model::{Fingerprint, Identifier, KeyType, Problem};

pub const LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Csr {
    pub der: Vec<u8>,
    /// Its common name first, if that is a name.
    pub names: Vec<Identifier>,
    pub key: Fingerprint,
    pub key_type: Option<KeyType>,
}

impl Csr {
    /// PEM or DER.
    pub fn read(bytes: &[u8]) -> Result<Self, Problem> {
        let block = blocks::decode(bytes, LIMIT)?
            .into_iter()
            .find(|block| block.tag().ends_with("CERTIFICATE REQUEST"));
        let der = block.map_or_else(|| bytes.to_vec(), pem::Pem::into_contents);
        let (_, request) = X509CertificationRequest::from_der(&der)
            .map_err(|_| "it holds no certificate request")?;
        request
            .verify_signature()
            .map_err(|_| "its signature does not fit its key and content")?;
        let info = &request.certification_request_info;
        let listed = request
            .requested_extensions()
            .into_iter()
            .flatten()
            .flat_map(|extension| match extension {
                ParsedExtension::SubjectAlternativeName(list) => list.general_names.as_slice(),
                _ => &[],
            });
        let listed: Option<Vec<_>> = listed.map(leaf::identifier).collect();
        let listed =
            listed.ok_or("it asks for a name that is neither a DNS name nor an IP address")?;
        let common = info
            .subject
            .iter_common_name()
            .filter_map(|name| name.as_str().ok()?.parse().ok());
        let mut names: Vec<Identifier> = common
            .filter(|name| listed.is_empty() || listed.contains(name))
            .collect();
        listed
            .into_iter()
            .for_each(|name| names.extend(Some(name).filter(|name| !names.contains(name))));
        let (key, key_type) = (
            Fingerprint::of(&info.subject_pki.subject_public_key.data),
            super::public_key::key_type(&info.subject_pki),
        );
        Ok(Self {
            der: der.clone(),
            names,
            key,
            key_type,
        })
    }
}
