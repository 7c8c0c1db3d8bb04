//! A private CA with an intermediate, and a host that is given its certificates as files.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SubjectPublicKeyInfo,
};
use time::{Duration, OffsetDateTime};

use crate::delivery::scene::{NAME, assert_error};
use crate::harness::*;

/// A name with its key, which may have several certificates.
pub struct Party {
    params: CertificateParams,
    key: KeyPair,
}

impl Party {
    pub fn site(names: &[&str]) -> Self {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        Self { params, key }
    }

    pub fn ca(name: &str) -> Self {
        let mut party = Self::site(&[]);
        let params = &mut party.params;
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        party
    }

    pub fn key(&self) -> String {
        self.key.serialize_pem()
    }

    /// Its certificate from `issuer`, which ends so many days from now.
    pub fn by(&self, issuer: &Self, days: i64) -> String {
        issuer.sign(&self.params, &self.key, days)
    }

    /// A certificate for 90 days, with the key of one that another CA has issued.
    pub fn reissue(&self, real: &Certificate) -> String {
        let key = SubjectPublicKeyInfo::from_der(&real.public_key()).unwrap();
        self.sign(&Self::site(&[NAME]).params, &key, 90)
    }

    fn sign(&self, params: &CertificateParams, key: &impl PublicKeyData, days: i64) -> String {
        let now = OffsetDateTime::now_utc();
        let mut params = params.clone();
        params.not_before = now + Duration::days(days.min(0)) - Duration::minutes(1);
        params.not_after = now + Duration::days(days);

        let issuer = Issuer::from_params(&self.params, &self.key);
        params.signed_by(key, &issuer).unwrap().pem()
    }
}

/// No host knows its root.
pub struct PrivateCa {
    pub root: Party,
    pub sub: Party,
}

impl PrivateCa {
    pub fn new() -> Self {
        Self {
            root: Party::ca("Private Root"),
            sub: Party::ca("Private Sub"),
        }
    }

    pub fn root_pem(&self) -> String {
        self.root.by(&self.root, 900)
    }

    /// A copy of the intermediate that ends so many days from now.
    pub fn sub_for(&self, days: i64) -> String {
        self.sub.by(&self.root, days)
    }

    /// A new certificate for 90 days, and its key.
    pub fn issue(&self, names: &[&str]) -> (String, String) {
        let site = Party::site(names);
        (site.by(&self.sub, 90), site.key())
    }

    /// Gives the host a new certificate with a good chain, and returns that full chain.
    pub fn give(&self, host: &Host) -> String {
        let (leaf, key) = self.issue(&[NAME]);
        let chain = leaf + &self.sub_for(900);
        give(host, &chain, &key);
        chain
    }
}

/// A host whose certificate `web` comes as files.
pub fn buyer() -> Host {
    let host = Host::new();
    declare_bought(&host, "");
    host
}

/// `more` goes on in the certificate's section.
pub fn declare_bought(host: &Host, more: &str) {
    let config = format!(
        "state_dir = 'state'\n[issuer.bought]\nkind = 'files'\n{}[certificate.web]\n\
         cert_file = 'bought.pem'\nkey_file = 'bought.key'\nservices = 'app'\n{more}",
        host.recording_service("app")
    );
    host.write("config.toml", config);
}

pub fn give(host: &Host, chain: &str, key: &str) {
    host.write("bought.pem", chain);
    host.write("bought.key", key);
}

pub fn installed(host: &Host) -> String {
    host.read(host.file("web", "fullchain.pem"))
}

/// The pair in the host's files replaces nothing, and `status` gives this cause.
#[track_caller]
pub fn assert_refused(host: &Host, cause: &[&str]) {
    let before = installed(host);
    host.run(&["renew"]).expect_code(1);
    assert_error(&host.assert_state("web", "at-risk"), cause);
    assert_eq!(installed(host), before);
}

/// `forge` gets the certificate that Pebble has issued, and returns what is downloaded instead.
pub fn send(pebble: &Pebble, forge: impl Fn(&Certificate) -> String + Send + Sync + 'static) {
    pebble.proxy.clear();
    pebble.proxy.on(Kind::Certificate, move |call| {
        let answer = call.forward();
        let forged = forge(&Certificate::from_pem(&answer.text()));
        answer.with_body(forged)
    });
}
