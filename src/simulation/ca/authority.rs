//! The CA's keys: a root that no host is given, and an intermediate that servers must send.

use std::ops::Range;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose, SerialNumber,
};
use time::OffsetDateTime;

use crate::model::{Identifier, Request, Timestamp};
use crate::pki::{Chain, Key, Leaf};
use crate::simulation::DAY;

/// The subject of the intermediate, as `Leaf::issuer` spells it.
pub(in crate::simulation) const INTERMEDIATE: &str = "CN=simulated intermediate";
const CENTURY: Duration = DAY.saturating_mul(36_500);

pub(in crate::simulation) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    intermediate: Leaf,
    /// A copy of the intermediate that has ended.
    pub expired_intermediate: Leaf,
    last_serial: u64,
}

impl Authority {
    pub fn new(now: Timestamp) -> Self {
        let began = now - 1000 * DAY;
        let root = ca_params("simulated root", began..now + CENTURY);
        let root = Issuer::new(root, KeyPair::generate().unwrap());

        let key = KeyPair::generate().unwrap();
        let common_name = INTERMEDIATE.trim_start_matches("CN=");
        let valid = ca_params(common_name, began..now + CENTURY);
        let expired = ca_params(common_name, began..now - DAY);
        let certify = |params: &CertificateParams| leaf_of(&params.signed_by(&key, &root).unwrap());

        Self {
            intermediate: certify(&valid),
            expired_intermediate: certify(&expired),
            issuer: Issuer::new(valid, key),
            last_serial: 0,
        }
    }

    /// Takes only the key from the CSR.
    pub fn sign(&mut self, csr: &[u8], names: &[Identifier], life: Range<Timestamp>) -> Chain {
        let csr = CertificateSigningRequestParams::from_der(&csr.into()).unwrap();
        self.last_serial += 1;

        let mut params = leaf_params(names, life);
        params.serial_number = Some(SerialNumber::from(self.last_serial));
        params.use_authority_key_identifier_extension = true;

        let leaf = leaf_of(&params.signed_by(&csr.public_key, &self.issuer).unwrap());
        Chain::from_certificates(vec![leaf, self.intermediate.clone()]).unwrap()
    }

    /// A certificate for a key at hand.
    pub fn certify(&mut self, key: &Key, names: &[Identifier], life: Range<Timestamp>) -> Chain {
        self.sign(&csr_for(key, names), names, life)
    }
}

pub(in crate::simulation) fn csr_for(key: &Key, names: &[Identifier]) -> Vec<u8> {
    let request = Request {
        names: names.to_vec(),
        ..Request::default()
    };
    key.csr(&request).unwrap()
}

/// What an appliance has when it leaves the factory.
pub(in crate::simulation) fn factory_certificate(now: Timestamp) -> Chain {
    let names = ["appliance.invalid".parse().unwrap()];
    let params = leaf_params(&names, now - DAY..now + CENTURY);
    let certificate = params.self_signed(&KeyPair::generate().unwrap());
    Chain::of(leaf_of(&certificate.unwrap()))
}

fn leaf_params(names: &[Identifier], life: Range<Timestamp>) -> CertificateParams {
    let texts: Vec<_> = names.iter().map(Identifier::to_string).collect();
    let mut params = common_params(&texts[0], life);
    params.subject_alt_names = CertificateParams::new(texts).unwrap().subject_alt_names;
    params.is_ca = IsCa::ExplicitNoCa;
    params
}

fn ca_params(common_name: &str, life: Range<Timestamp>) -> CertificateParams {
    let mut params = common_params(common_name, life);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn common_params(common_name: &str, life: Range<Timestamp>) -> CertificateParams {
    let date = |time: Timestamp| OffsetDateTime::from_unix_timestamp(time.seconds()).unwrap();

    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = date(life.start);
    params.not_after = date(life.end);
    params
}

fn leaf_of(certificate: &rcgen::Certificate) -> Leaf {
    Leaf::from_der(certificate.der()).unwrap()
}
