use rcgen::{
    BasicConstraints, CertificateParams, DnType, GeneralSubtree, IsCa, Issuer, KeyPair,
    NameConstraints,
};
use time::OffsetDateTime;

use super::*;
use crate::pki::tests::DAY;

/// The tests take place on day 100.
pub fn day(number: u32) -> Timestamp {
    Timestamp::from_seconds(1_800_000_000) + number * DAY
}

/// A name with its key, which may have several certificates.
pub struct Party {
    params: CertificateParams,
    key: KeyPair,
}

impl Party {
    pub fn leaf(names: &[&str]) -> Self {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        Self { params, key }
    }

    pub fn ca(name: &str) -> Self {
        let mut party = Self::leaf(&[]);
        let params = &mut party.params;
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        party
    }

    /// Its certificate from `issuer`, from one day to another.
    pub fn by(&self, issuer: &Self, from: u32, to: u32) -> Leaf {
        self.certificate(issuer, day(from), day(to), |_| {})
    }

    fn certificate(
        &self,
        issuer: &Self,
        from: Timestamp,
        to: Timestamp,
        change: impl FnOnce(&mut CertificateParams),
    ) -> Leaf {
        let mut params = self.params.clone();
        params.not_before = OffsetDateTime::from_unix_timestamp(from.seconds()).unwrap();
        params.not_after = OffsetDateTime::from_unix_timestamp(to.seconds()).unwrap();
        change(&mut params);

        let issuer = Issuer::from_params(&issuer.params, &issuer.key);
        Leaf::from_der(params.signed_by(&self.key, &issuer).unwrap().der()).unwrap()
    }
}

/// Certificates by name. `leaf` is issued by `sub`, `sub` by `root`, and `cross` is `root` as
/// `old-root` has signed it.
struct Certificates(Vec<(&'static str, Leaf)>);

impl Certificates {
    fn new() -> Self {
        let [old, root, sub, other] = ["old", "root", "sub", "other"].map(Party::ca);
        let site = Party::leaf(&["a.test"]);
        let changed = |party: &Party, change: fn(&mut CertificateParams)| {
            party.certificate(&root, day(0), day(900), change)
        };
        let a_minute_ahead = day(100) + DAY / 1440;

        Self(vec![
            ("leaf", site.by(&sub, 90, 180)),
            ("sub", sub.by(&root, 0, 900)),
            ("sub-expired", sub.by(&root, 0, 99)),
            ("sub-short", sub.by(&root, 0, 120)),
            ("sub-future", sub.by(&root, 110, 900)),
            (
                "sub-new",
                sub.certificate(&root, a_minute_ahead, day(900), |_| {}),
            ),
            ("sub-by-other", sub.by(&other, 0, 900)),
            ("sub-as-root", sub.by(&sub, 0, 900)),
            ("sub-no-ca", changed(&sub, |ca| ca.is_ca = IsCa::NoCa)),
            ("sub-elsewhere", changed(&sub, only_for_b_test)),
            ("namesake", Party::ca("sub").by(&root, 0, 900)),
            ("root", root.by(&root, 0, 900)),
            ("root-expired", root.by(&root, 0, 99)),
            ("root-shallow", changed(&root, for_leaves_only)),
            ("cross", root.by(&old, 0, 900)),
            ("cross-short", root.by(&old, 0, 120)),
            ("cross-expired", root.by(&old, 0, 99)),
            ("old-root", old.by(&old, 0, 900)),
            ("circle", old.by(&root, 0, 900)),
            ("other", other.by(&other, 0, 900)),
        ])
    }

    fn get(&self, names: &str) -> Vec<Leaf> {
        let one = |name| self.0.iter().find(|(known, _)| *known == name).unwrap();
        let names = names.split_whitespace();
        names.map(|name| one(name).1.clone()).collect()
    }

    fn name(&self, leaf: &Leaf) -> &str {
        self.0.iter().find(|(_, known)| known == leaf).unwrap().0
    }

    fn find(&self, given: &str, roots: &str, today: u32) -> Path {
        let leaf = &self.get("leaf")[0];
        Path::find(leaf, &self.get(given), day(today), || self.get(roots))
    }

    /// The issuers to install and what ends early, or the error.
    fn describe(&self, path: Result<Path, PathError>) -> String {
        let path = match path.and_then(|path| path.check().map(|()| path)) {
            Ok(path) => path,
            Err(PathError::MissingIssuer { subject }) => return format!("missing {subject}"),
            Err(PathError::Expired { subject, .. }) => return format!("expired {subject}"),
            Err(PathError::NotYetValid { subject, .. }) => return format!("early {subject}"),
            Err(PathError::NotACa { subject }) => return format!("no CA {subject}"),
            Err(PathError::TooDeep { subject }) => return format!("too deep {subject}"),
            Err(PathError::ExcludedName { name, .. }) => return format!("excluded {name}"),
        };

        let issuers = path.chain().issuers().iter();
        let mut words: Vec<_> = issuers.map(|issuer| self.name(issuer)).collect();
        if path.is_bare() {
            words.push("bare");
        }
        if let Some(issuer) = path.ends_early() {
            words.extend(["until", self.name(issuer)]);
        }
        words.join(" ")
    }
}

fn for_leaves_only(ca: &mut CertificateParams) {
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
}

fn only_for_b_test(ca: &mut CertificateParams) {
    ca.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("b.test".into())],
        excluded_subtrees: Vec::new(),
    });
}

#[test]
fn a_chain_is_good_if_a_path_that_is_valid_now_can_be_built_from_it() {
    let all = Certificates::new();
    // What is given with the leaf, the known roots, and the result.
    let cases = [
        ("sub", "", "sub"),
        ("root other sub sub leaf", "", "sub root"),
        ("", "", "bare"),
        ("", "root", "bare"),
        ("", "sub-as-root", ""),
        ("other", "sub-as-root", ""),
        ("root", "", "missing CN=sub"),
        ("namesake root", "", "missing CN=sub"),
        ("namesake sub", "", "sub"),
        ("sub-expired root", "root", "expired CN=sub"),
        ("sub-expired sub", "", "sub"),
        ("sub-expired sub-by-other root", "", "sub-by-other"),
        ("sub-short", "root", "sub-short until sub-short"),
        ("sub-short sub", "", "sub"),
        ("sub-future", "", "early CN=sub"),
        ("sub-future sub-short", "", "sub-short until sub-short"),
        ("sub-new", "", "sub-new"),
        ("sub-no-ca", "", "no CA CN=sub"),
        ("sub-elsewhere", "", "excluded a.test"),
        ("sub root-shallow", "", "too deep CN=root"),
        ("sub root-expired", "", "expired CN=root"),
        ("sub root-expired", "root", "sub"),
        ("sub cross", "root", "sub cross"),
        ("sub cross root", "", "sub cross"),
        ("sub cross-short", "root", "sub cross-short"),
        ("sub cross-short", "", "sub cross-short until cross-short"),
        ("sub cross-expired", "root", "sub"),
        ("sub cross-expired root", "", "sub root"),
        ("sub cross-expired", "old-root", "expired CN=root"),
        ("sub cross-expired", "", "expired CN=root"),
        ("circle cross sub", "", "sub cross circle"),
    ];

    for (given, roots, expected) in cases {
        let found = all.describe(Ok(all.find(given, roots, 100)));
        assert_eq!(found, expected, "given {given:?}, with the roots {roots:?}");
    }
}

#[test]
fn a_good_chain_needs_no_roots() {
    let all = Certificates::new();
    let leaf = &all.get("leaf")[0];

    let path = Path::find(leaf, &all.get("sub cross"), day(100), || unreachable!());

    assert_eq!(path.check(), Ok(()));
}

#[test]
fn a_clock_that_is_outside_the_leafs_life_is_not_held_against_its_issuers() {
    let all = Certificates::new();
    for today in [1, 950] {
        let path = all.find("sub-expired sub-future", "", today);
        assert_eq!(all.describe(Ok(path)), "sub-future", "day {today}");
    }
}

#[test]
fn a_ca_may_send_an_expired_cross_signature_of_an_unknown_root() {
    let all = Certificates::new();
    for (given, roots, sent_on, expected) in [
        ("sub cross-expired", "", 100, "sub"),
        ("sub-expired cross-expired sub", "", 100, "sub"),
        ("sub cross-expired", "", 90, "expired CN=root"),
        ("sub cross-expired", "old-root", 100, "expired CN=root"),
        ("sub-expired cross", "", 100, "expired CN=sub"),
    ] {
        let path = all.find(given, roots, 100);
        let path = path.without_lapsed_cross_signature(day(sent_on));
        assert_eq!(all.describe(Ok(path)), expected, "{given} with {roots:?}");
    }
}

#[test]
fn a_server_may_send_any_valid_chain_that_lacks_none_of_our_intermediates() {
    let all = Certificates::new();
    // Our issuers, those that were sent, the known roots, and the result.
    let cases = [
        ("sub root", "sub", "", "sub"),
        ("sub root", "", "root", "missing CN=sub"),
        ("sub", "root other", "", "missing CN=sub"),
        ("sub", "namesake", "", "missing CN=sub"),
        ("sub", "other sub-by-other", "", "sub-by-other other"),
        ("sub", "sub-expired", "root", "expired CN=sub"),
        ("sub", "sub-short", "", "sub-short until sub-short"),
        ("sub cross", "sub", "root", "sub"),
        ("sub cross", "sub root", "", "sub root"),
        ("sub cross", "sub cross-expired", "root", "sub"),
        ("sub cross", "sub", "", "missing CN=root"),
        ("sub-as-root", "other", "", "bare"),
    ];

    for (ours, sent, roots, expected) in cases {
        let chain = Chain::from_certificates(all.get(&format!("leaf {ours}"))).unwrap();
        let path = Path::presented(&chain, &all.get(sent), &all.get(roots), day(100));
        assert_eq!(all.describe(path), expected, "{sent:?} for {ours:?}");
    }
}

#[test]
fn certificates_that_have_all_signed_each_other_end_the_search() {
    let ca = Party::ca("ca");
    let other = Party::ca("other");
    let leaf = Party::leaf(&["a.test"]).by(&ca, 90, 180);
    let tangle: Vec<_> = (0..20)
        .flat_map(|from| [ca.by(&other, from, 900), other.by(&ca, from, 900)])
        .collect();

    let path = Path::longest_lasting(&leaf, &tangle);

    assert!(path.chain().certificates().count() <= 16);
    assert_eq!(path.check(), Ok(()));
}
