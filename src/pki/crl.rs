//! Certificate revocation lists (RFC 5280, section 5).

use std::collections::HashSet;

use pem::Pem;
use x509_parser::extensions::{DistributionPointName, GeneralName, ParsedExtension};
use x509_parser::revocation_list::RevokedCertificate;
use x509_parser::x509::ReasonCode;

use super::leaf::{self, Leaf, X509Error};
use crate::model::Problem;

pub struct Crl {
    revoked_serials: HashSet<Box<[u8]>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CrlError {
    #[error("the CRL cannot be read")]
    Malformed,
    #[error("the CRL is not signed by the issuer")]
    BadSignature,
    #[error(transparent)]
    Issuer(#[from] X509Error),
}

impl From<CrlError> for Problem {
    fn from(error: CrlError) -> Self {
        Self::new(error)
    }
}

impl Crl {
    /// Reads DER or PEM. A list comes over plain HTTP, so only `issuer`'s signature vouches for it.
    pub fn read(bytes: &[u8], issuer: &Leaf) -> Result<Self, CrlError> {
        let block = pem::parse(bytes).ok();
        let der = block.as_ref().map_or(bytes, Pem::contents);
        let (_, list) = x509_parser::parse_x509_crl(der).map_err(|_| CrlError::Malformed)?;

        let issuer = leaf::parse(&issuer.der)?;
        list.verify_signature(issuer.public_key())
            .map_err(|_| CrlError::BadSignature)?;

        let revoked_serials = list
            .iter_revoked_certificates()
            .filter(|entry| !is_reinstated(entry))
            .map(|entry| entry.serial().to_bytes_be().into())
            .collect();
        Ok(Self { revoked_serials })
    }

    pub fn lists(&self, certificate: &Leaf) -> bool {
        let Ok(certificate) = leaf::parse(&certificate.der) else {
            return false;
        };
        let serial = certificate.serial.to_bytes_be();
        self.revoked_serials.contains(serial.as_slice())
    }

    /// The certificate's first distribution point on the web.
    pub fn url_for(certificate: &Leaf) -> Option<String> {
        let certificate = leaf::parse(&certificate.der).ok()?;
        let points = certificate.extensions().iter().find_map(|extension| {
            match extension.parsed_extension() {
                ParsedExtension::CRLDistributionPoints(points) => Some(points),
                _ => None,
            }
        })?;

        for point in points.iter() {
            if let Some(DistributionPointName::FullName(names)) = &point.distribution_point
                && let Some(url) = names.iter().find_map(web_url)
            {
                return Some(url.to_owned());
            }
        }
        None
    }
}

fn is_reinstated(entry: &RevokedCertificate<'_>) -> bool {
    entry
        .reason_code()
        .is_some_and(|(_, reason)| reason == ReasonCode::RemoveFromCRL)
}

fn web_url<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    match name {
        GeneralName::URI(url) if url.starts_with("http://") || url.starts_with("https://") => {
            Some(url)
        }
        _ => None,
    }
}
