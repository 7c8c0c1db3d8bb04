//! Certificate revocation lists (RFC 5280, section 5).

use std::collections::HashSet;

use x509_parser::extensions::{DistributionPointName, GeneralName, ParsedExtension};
use x509_parser::x509::ReasonCode;

use super::leaf;
use super::leaf::Leaf;
use crate::model::Problem;

/// The serial numbers that are revoked.
pub struct Crl(HashSet<Box<[u8]>>);

impl Crl {
    /// DER or PEM. It came over plain HTTP, so only `issuer`'s signature makes it true.
    pub fn read(bytes: &[u8], issuer: &Leaf) -> Result<Self, Problem> {
        let block = pem::parse(bytes).ok();
        let der = block.as_ref().map_or(bytes, pem::Pem::contents);
        let (_, crl) = x509_parser::parse_x509_crl(der).map_err(|_| "the CRL cannot be read")?;
        crl.verify_signature(leaf::parse(&issuer.der)?.public_key())
            .map_err(|_| "the CRL is not signed by the issuer")?;
        let revoked = crl.iter_revoked_certificates();
        let revoked = revoked.filter(|it| {
            it.reason_code()
                .is_none_or(|(_, reason)| reason != ReasonCode::RemoveFromCRL)
        });
        Ok(Self(
            revoked.map(|it| it.serial().to_bytes_be().into()).collect(),
        ))
    }

    pub fn lists(&self, certificate: &Leaf) -> bool {
        leaf::parse(&certificate.der).is_ok_and(|it| self.0.contains(&*it.serial.to_bytes_be()))
    }
}

impl Leaf {
    /// Its first distribution point on the web.
    pub fn crl_url(&self) -> Option<String> {
        let certificate = leaf::parse(&self.der).ok()?;
        let points = certificate.extensions().iter().find_map(|extension| {
            match extension.parsed_extension() {
                ParsedExtension::CRLDistributionPoints(points) => Some(points),
                _ => None,
            }
        })?;
        let names = points
            .iter()
            .filter_map(|point| match &point.distribution_point {
                Some(DistributionPointName::FullName(names)) => Some(names),
                _ => None,
            });
        names.flatten().find_map(|name| match name {
            GeneralName::URI(url) if url.starts_with("http://") || url.starts_with("https://") => {
                Some(url.to_string())
            }
            _ => None,
        })
    }
}
