//! Reading and making certificates, independently of the code under test.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
    SubjectPublicKeyInfo,
};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

use super::{Process, command};

/// The facts of one certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Lower-case hex, without leading zeros.
    pub serial: String,
    /// DNS names and IP addresses, sorted.
    pub names: Vec<String>,
    pub subject: String,
    pub issuer: String,
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    pub pem: String,
}

impl Certificate {
    /// The first certificate of a PEM file.
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        match std::fs::read_to_string(path) {
            Ok(text) => Self::from_pem(&text),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// The first certificate of a PEM text.
    #[track_caller]
    pub fn from_pem(text: &str) -> Self {
        Self::all_from_pem(text)
            .into_iter()
            .next()
            .expect("no certificate in the PEM text")
    }

    #[track_caller]
    pub fn all_from_pem(text: &str) -> Vec<Self> {
        let blocks = pem::parse_many(text).expect("not PEM");
        let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE");
        certificates
            .map(|block| Self::from_der(block.contents()))
            .collect()
    }

    #[track_caller]
    pub fn from_der(der: &[u8]) -> Self {
        let (_, parsed) = X509Certificate::from_der(der).expect("not a certificate");
        let alternative_names = parsed.subject_alternative_name().unwrap();
        let mut names: Vec<_> = alternative_names
            .iter()
            .flat_map(|found| &found.value.general_names)
            .map(name_text)
            .collect();
        names.sort();
        let unix_lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Self {
            serial: parsed.serial.to_str_radix(16),
            names,
            subject: parsed.subject().to_string(),
            issuer: parsed.issuer().to_string(),
            not_before: parsed.validity().not_before.to_datetime().into(),
            not_after: parsed.validity().not_after.to_datetime().into(),
            pem: pem::encode_config(&pem::Pem::new("CERTIFICATE", der), unix_lines),
        }
    }

    /// The DER of its SubjectPublicKeyInfo.
    pub fn public_key(&self) -> Vec<u8> {
        self.inspect(|parsed| parsed.public_key().raw.to_vec())
    }

    pub fn matches_key(&self, key_pem: &str) -> bool {
        KeyPair::from_pem(key_pem)
            .is_ok_and(|key| key.subject_public_key_info() == self.public_key())
    }

    /// How `replaces` and the ARI URL name it (RFC 9773, section 4.1).
    pub fn ari_id(&self) -> String {
        use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
        self.inspect(|parsed| {
            let authority = parsed.extensions().iter().find_map(|extension| {
                match extension.parsed_extension() {
                    ParsedExtension::AuthorityKeyIdentifier(id) => id.key_identifier.as_ref(),
                    _ => None,
                }
            });
            format!(
                "{}.{}",
                BASE64.encode(authority.unwrap().0),
                BASE64.encode(parsed.raw_serial())
            )
        })
    }

    /// Has OpenSSL verify the first certificate of a file, through the others in it, up to `roots`.
    #[track_caller]
    pub fn assert_chain(fullchain: &Path, roots_pem: &str) {
        let roots = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&roots, roots_pem).unwrap();
        let mut verify = command("openssl");
        verify
            .args(["verify", "-no-CApath", "-no-CAstore", "-CAfile"])
            .arg(roots.path());
        Process::run(verify.arg("-untrusted").args([fullchain, fullchain])).expect_success();
    }

    /// For whatever the fields above leave out.
    pub fn inspect<T>(&self, look: impl FnOnce(&X509Certificate) -> T) -> T {
        let block = pem::parse(&self.pem).unwrap();
        look(&X509Certificate::from_der(block.contents()).unwrap().1)
    }
}

/// A throw-away CA, for the servers' own TLS and for certificates that are wrong on purpose.
pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, "certkeeper test CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn root_pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key, in PEM, valid at any time that a faked clock may show.
    pub fn issue(&self, names: &[&str]) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (
            leaf_params(names).signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }

    /// A chain in PEM for somebody else's key, given as from [`Certificate::public_key`].
    pub fn chain_for(
        &self,
        public_key: &[u8],
        names: &[&str],
        not_before: SystemTime,
        lifetime: Duration,
    ) -> String {
        let mut params = leaf_params(names);
        params.not_before = not_before.into();
        params.not_after = (not_before + lifetime).into();
        let key = SubjectPublicKeyInfo::from_der(public_key).unwrap();
        params.signed_by(&key, &self.0).unwrap().pem() + &self.root_pem()
    }
}

/// A time as ACME and `status --json` write it, in whole seconds.
pub fn rfc3339(time: SystemTime) -> String {
    OffsetDateTime::from(time)
        .replace_nanosecond(0)
        .unwrap()
        .format(&Rfc3339)
        .unwrap()
}

/// Reads a time from `status --json`.
#[track_caller]
pub fn parse_time(value: &serde_json::Value) -> SystemTime {
    match value
        .as_str()
        .map(|text| OffsetDateTime::parse(text, &Rfc3339))
    {
        Some(Ok(time)) => time.into(),
        _ => panic!("{value} is not a time"),
    }
}

fn leaf_params(names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.use_authority_key_identifier_extension = true;
    params
}

fn name_text(name: &GeneralName) -> String {
    match name {
        GeneralName::DNSName(name) => name.to_string(),
        GeneralName::IPAddress(bytes) => match <[u8; 4]>::try_from(*bytes) {
            Ok(v4) => IpAddr::from(v4).to_string(),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(*bytes).unwrap()).to_string(),
        },
        other => other.to_string(),
    }
}
