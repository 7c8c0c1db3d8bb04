//! The certificates that certkeeper signs itself: a local issuer's root and leaves, and placeholders.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, ExtendedKeyUsagePurpose,
    IsCa, KeyUsagePurpose, PublicKeyData,
};

use super::signing::Signer;
use super::{Chain, Key, Leaf, Subject, bundle, leaf, signing};
use crate::model::{KeyType, Problem, Request, Timestamp, Usage};

/// Some servers refuse to start with an expired certificate, and a host can wait long for its DNS name.
const PLACEHOLDER_VALIDITY: Duration = Duration::from_secs(365 * 86_400);

/// A CA's certificate with its key: a root, or an intermediate with the certificates above it.
#[derive(Clone, Debug)]
pub struct Root {
    chain: Chain,
    key: Key,
}

impl Root {
    /// Each generation has the same subject, so that a leaf's issuer reads the same after a rollover.
    /// Verifiers tell the generations apart by their key ids.
    pub fn generate(
        issuer_name: &str,
        now: Timestamp,
        validity: Duration,
    ) -> Result<Self, Problem> {
        let key = Key::generate(KeyType::EcdsaP256)?;
        let mut params = signing::params(backdated(now, validity), end(now, validity))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let chain = self_signed(
            &params,
            &format!("certkeeper local root {issuer_name}"),
            &key,
        )?;
        Ok(Self { chain, key })
    }

    /// `cert` holds the certificate of `key`, and may hold those above it, in any order.
    pub fn from_pem(cert: &[u8], key: &[u8]) -> Result<Self, Problem> {
        let mut others =
            bundle(cert).map_err(|error| format!("the root's certificate is unusable: {error}"))?;
        let key =
            Key::from_pem(key).map_err(|error| format!("the root's key is unusable: {error}"))?;
        // A root that was extended is there twice, with one key.
        let own = others
            .extract_if(.., |certificate| certificate.matches(&key))
            .max_by_key(|own| own.not_after);
        let own = own
            .ok_or("the root's key does not match its certificate; give the two files of one CA")?;
        check_may_sign(&own)?;
        let mut path = vec![own];
        while let Some(top) = path.last().filter(|top| !top.is_issued_by(top))
            && let Some(above) = others.iter().position(|other| top.is_issued_by(other))
        {
            path.push(others.remove(above));
        }
        Ok(Self {
            chain: Chain::from_certificates(path)?,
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
        self.chain
            .certificates()
            .map(|certificate| certificate.not_after)
            .fold(Timestamp::MAX, Timestamp::min)
    }

    /// The new leaf and then `cert_pem()`. TLS lets a chain end in its root (RFC 8446, section 4.4.2), and
    /// servers refuse an empty `chain.pem`. Only the key is taken from the CSR.
    pub fn sign(
        &self,
        csr_der: &[u8],
        request: &Request,
        now: Timestamp,
        validity: Duration,
    ) -> Result<String, Problem> {
        let root = self.leaf();
        if self.not_after() <= now {
            return Err(Problem::from(format!(
                "the root \"{}\" expired at {}; give a new one",
                root.subject,
                self.not_after()
            )));
        }
        if now < root.not_before {
            return Err(Problem::from(format!(
                "the root \"{}\" is not valid until {}; check the clock",
                root.subject, root.not_before
            )));
        }
        if let Some((ca, name)) = self
            .certificates()
            .find_map(|ca| Some((ca, super::constraints::excluded(ca, &request.names)?)))
        {
            return Err(Problem::from(format!(
                "the name constraints of \"{}\" exclude {name}, so clients would refuse it; use another name or root",
                ca.subject
            )));
        }
        let csr = CertificateSigningRequestParams::from_der(&csr_der.into())
            .map_err(|error| format!("cannot read the CSR: {error}"))?;
        let dates = signing::params(
            backdated(now, validity).max(root.not_before),
            end(now, validity).min(self.not_after()),
        );
        let params = leaf_params(dates?, request, &csr.public_key)?;
        let parsed = leaf::parse(&root.der)?;
        let signer = Signer {
            key: &self.key,
            name: parsed.subject().as_raw(),
            key_id: root.subject_key_id.as_deref(),
        };
        Ok(
            signing::sign(&params, &subject(request)?, &csr.public_key, &signer)?.to_pem()
                + &self.cert_pem(),
        )
    }
}

const PLACEHOLDER_NAME: &str = "certkeeper placeholder (not yet issued)";

pub fn is_placeholder(leaf: &super::Leaf) -> bool {
    leaf.issuer.contains(PLACEHOLDER_NAME)
}

/// A self-signed stand-in with the declared names and key type, so that a server can start.
pub fn placeholder(request: &Request, now: Timestamp) -> Result<(Key, Chain), Problem> {
    let key = Key::generate(request.key_type)?;
    let dates = signing::params(
        backdated(now, PLACEHOLDER_VALIDITY),
        now + PLACEHOLDER_VALIDITY,
    )?;
    let chain = self_signed(
        &leaf_params(dates, request, key.pair())?,
        PLACEHOLDER_NAME,
        &key,
    )?;
    Ok((key, chain))
}

fn self_signed(params: &CertificateParams, common_name: &str, key: &Key) -> Result<Chain, Problem> {
    let subject = Subject::common_name(common_name);
    let signer = Signer {
        key,
        name: &subject.to_der(),
        key_id: None,
    };
    Chain::from_certificates(vec![signing::sign(params, &subject, key.pair(), &signer)?])
}

fn leaf_params(
    mut params: CertificateParams,
    request: &Request,
    key: &impl PublicKeyData,
) -> Result<CertificateParams, Problem> {
    params.subject_alt_names = super::key::alternative_names(&request.names)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if key.algorithm() == &rcgen::PKCS_RSA_SHA256 {
        params.key_usages.push(KeyUsagePurpose::KeyEncipherment);
    }
    if request.usages.is_empty() || request.usages.contains(&Usage::Server) {
        params
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    if request.usages.contains(&Usage::Client) {
        params
            .extended_key_usages
            .push(ExtendedKeyUsagePurpose::ClientAuth);
    }
    Ok(params)
}

fn subject(request: &Request) -> Result<Subject, Problem> {
    match (
        &request.subject,
        request.common_name(),
        request.names.first(),
    ) {
        (Some(subject), ..) => subject.parse(),
        (None, Some(name), _) => Ok(Subject::common_name(name)),
        (None, None, Some(name)) => Ok(Subject::common_name(&name.to_string())),
        (None, None, None) => {
            Err("the certificate names nobody; give it `names` or a `subject`".into())
        }
    }
}

fn check_may_sign(own: &Leaf) -> Result<(), Problem> {
    let certificate = leaf::parse(&own.der)?;
    let may_sign = certificate
        .key_usage()
        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()));
    if certificate.is_ca() && may_sign {
        return Ok(());
    }
    Err(Problem::from(format!(
        "\"{}\" is not a CA certificate; give one with basicConstraints CA:TRUE and the key usage keyCertSign",
        own.subject
    )))
}

/// A peer's clock may be a little behind. A short life is backdated less, since renewal goes by its dates.
fn backdated(now: Timestamp, validity: Duration) -> Timestamp {
    now - (validity / 20).min(Duration::from_secs(60))
}

/// Certificates count in whole seconds; rounding must not end one before it is made.
fn end(now: Timestamp, validity: Duration) -> Timestamp {
    now + validity.max(Duration::from_secs(1))
}
