//! `revoke`: which certificates and keys it concerns, and which CA to tell.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::happened_since;
use crate::config::{AcmeIssuer, Config, Issuer, IssuerKind};
use crate::model::order::RevocationReason;
use crate::model::{
    Delivery, Endpoint, Fingerprint, Issued, Problem, Record, Revision, Revocations, Timestamp,
};

/// For a CA that has left the config, and so has no setting of its own. A revocation is one short
/// request.
const UNDECLARED_CA_TIMEOUT: Duration = Duration::from_secs(30);

/// Which of a section's certificates to revoke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// The current revision, what its targets still hold, and the fleet's certificate.
    InUse,
    Revision(Revision),
    Certificates(Vec<Fingerprint>),
}

pub struct Wish<'a> {
    pub selection: &'a Selection,
    pub reason: RevocationReason,
    pub asked_at: Timestamp,
}

/// A certificate of the section that is at hand: a kept revision, or the fleet's.
pub struct Candidate {
    pub issued: Issued,
    /// The fingerprint of its public key.
    pub key: Fingerprint,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Current,
    /// A target holds it, it is the fleet's too, or a host that lags may have it.
    Held,
    /// It is the fleet's, and has no revision here.
    Fleet,
    Unused,
}

/// What becomes of the key that was made ahead, when the current one is barred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextKeyFate {
    /// It lay beside the current one.
    Barred,
    /// DANE clients would accept no other.
    Used,
    /// DANE clients would not accept it yet, and nobody has said that the current key has leaked.
    NeedsReason,
}

/// Who is to hear of a revocation.
pub enum Revoker {
    Ca(Issuer),
    /// A local issuer publishes no revocation list.
    Nobody,
}

/// If so, the key is barred, and the revocation does not wait for a replacement.
pub fn key_may_have_leaked(reason: RevocationReason) -> bool {
    matches!(
        reason,
        RevocationReason::KeyCompromise | RevocationReason::Unspecified
    )
}

/// The candidates to revoke, the current one first. With a key go all of its valid certificates.
pub fn choose<'a>(
    candidates: &[&'a Candidate],
    wish: &Wish<'_>,
    list: &Revocations,
    now: Timestamp,
) -> Vec<&'a Candidate> {
    let is_since_asked = |time| happened_since(time, wish.asked_at, now);
    let is_just_revoked = |candidate: &Candidate| {
        let revoked_at = list.revoked_at(candidate.issued.fingerprint);
        revoked_at.is_some_and(is_since_asked)
    };
    let has_begun = candidates.iter().copied().any(is_just_revoked);

    let is_selected = |candidate: &Candidate| match wish.selection {
        // A request that is sent a second time must not revoke the replacement too.
        Selection::InUse if has_begun && is_since_asked(candidate.issued.obtained_at) => false,
        Selection::InUse => is_in_use(candidate, now) || is_just_revoked(candidate),
        Selection::Revision(revision) => {
            candidate.role != Role::Fleet && candidate.issued.revision == *revision
        }
        Selection::Certificates(wanted) => wanted.contains(&candidate.issued.fingerprint),
    };
    let has_leaked_key = |candidate: &Candidate| {
        let mut with_its_key = candidates.iter().filter(|other| other.key == candidate.key);
        key_may_have_leaked(wish.reason)
            && candidate.issued.not_after > now
            && with_its_key.any(|other| is_selected(other))
    };

    let mut chosen = candidates.to_vec();
    chosen.retain(|candidate| is_selected(candidate) || has_leaked_key(candidate));
    chosen.sort_by_key(|candidate| candidate.role);
    chosen
}

/// The role of a kept revision. A host that lags does not say which one it has, so any may be in use.
pub fn role(record: &Record, issued: &Issued, has_lagging_host: bool) -> Role {
    let current = record.current.as_ref();
    if current.is_some_and(|current| current.revision == issued.revision) {
        return Role::Current;
    }
    if has_lagging_host || is_held(record, issued.fingerprint, issued.not_after) {
        return Role::Held;
    }
    Role::Unused
}

/// Whether any target holds this certificate. Of a delivery by format 1, only the end is known.
fn is_held(record: &Record, certificate: Fingerprint, not_after: Timestamp) -> bool {
    let holds_it = |delivery: &Delivery| match delivery.certificate {
        Some(leaf) => leaf.fingerprint == certificate,
        None => delivery.in_use_until == Some(not_after),
    };
    record.deliveries.values().any(holds_it)
}

/// Nothing is gained by revoking what has expired, unless its key is still the one to be used.
pub fn is_in_use(candidate: &Candidate, now: Timestamp) -> bool {
    match candidate.role {
        Role::Current => true,
        Role::Held | Role::Fleet => candidate.issued.not_after > now,
        Role::Unused => false,
    }
}

/// Whether the next key has to be announced in TLSA records, and whether it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Announcement {
    NotNeeded,
    Made,
    Missing,
}

/// For a `reason` that bars the key.
pub fn next_key_fate(reason: RevocationReason, announcement: Announcement) -> NextKeyFate {
    match (reason, announcement) {
        (RevocationReason::KeyCompromise, _) | (_, Announcement::NotNeeded) => NextKeyFate::Barred,
        (_, Announcement::Made) => NextKeyFate::Used,
        (_, Announcement::Missing) => NextKeyFate::NeedsReason,
    }
}

/// Whether the key of an open order lay beside the `current` key, and is barred with it. Once that
/// is barred, the order is for its replacement. A `key_file` may hold the operator's new key.
pub fn bars_pending_key(current: Fingerprint, has_key_file: bool, list: &Revocations) -> bool {
    !has_key_file && !list.is_barred(current)
}

/// The CA that issued a revision, whatever is declared now. One that has left the config is
/// reached with the system's trust.
pub fn revoker(issued: &Issued, config: &Config) -> Result<Revoker, Problem> {
    let scheme = issued.directory.split_once(':').map(|(scheme, _)| scheme);
    if scheme == Some("files") {
        return Err(Problem::new(
            "it came as a file, so only whoever issued it can revoke it",
        ));
    }

    let mut issuers = config.issuers.values();
    let declared = issuers.find(|issuer| issuer.directory() == issued.directory);
    match (declared, scheme) {
        (Some(issuer), _) if issuer.acme().is_some() => Ok(Revoker::Ca(Issuer::clone(issuer))),
        (Some(_), _) | (None, Some("local")) => Ok(Revoker::Nobody),
        (None, Some(_)) => Ok(Revoker::Ca(undeclared_ca(issued))),
        (None, None) => Err(Problem::new("it is not known which CA issued it")),
    }
}

fn undeclared_ca(issued: &Issued) -> Issuer {
    let endpoint = Endpoint {
        directory: issued.directory.clone(),
        ca_file: None,
        account_key_file: None,
        proxy: None,
        timeout: UNDECLARED_CA_TIMEOUT,
    };
    Issuer {
        name: issued.issuer.clone(),
        kind: IssuerKind::Acme(Box::new(AcmeIssuer::at(endpoint))),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config;
    use crate::plan::command::fixtures::scene;
    use crate::plan::tests::{DAY, HOUR};

    #[test]
    fn the_ca_that_issued_a_revision_is_told() {
        let text = "[issuer.renamed]\ndirectory = 'https://a.test/'\naccept_terms = true";
        let config = config::parse(text, Path::new("/etc")).unwrap();
        let cases = [
            ("https://a.test/", "renamed"),
            ("https://gone.test/", "a"),
            ("local:gone", "nobody"),
            ("files:", "refused"),
            ("", "refused"),
        ];

        for (directory, expected) in cases {
            let issued = Issued {
                directory: directory.into(),
                ..scene().record.current.unwrap()
            };
            let told = match revoker(&issued, &config) {
                Ok(Revoker::Ca(issuer)) => issuer.name,
                Ok(Revoker::Nobody) => "nobody".into(),
                Err(_) => "refused".into(),
            };
            assert_eq!(told, expected, "{directory}");
        }
    }

    /// Revision 1 has expired, 2 has the key of 4, a service holds 3, and 4 is current.
    fn candidates() -> Vec<Candidate> {
        let scene = scene();
        let rows = [
            (1, "reused", Role::Held, DAY),
            (2, "reused", Role::Unused, 90 * DAY),
            (3, "held", Role::Held, 90 * DAY),
            (4, "reused", Role::Current, 90 * DAY),
            (5, "fleet", Role::Fleet, 90 * DAY),
        ];
        let candidate = |(number, key, role, lifetime): (u8, &str, Role, Duration)| Candidate {
            issued: Issued {
                revision: Revision(number.into()),
                fingerprint: Fingerprint::of([number]),
                not_after: scene.start + lifetime,
                ..scene.record.current.clone().unwrap()
            },
            key: Fingerprint::of(key),
            role,
        };
        rows.map(candidate).into()
    }

    fn chosen(candidates: &[Candidate], wish: &Wish<'_>, list: &Revocations) -> Vec<u64> {
        let candidates: Vec<_> = candidates.iter().collect();
        let chosen = choose(&candidates, wish, list, wish.asked_at + HOUR);
        let number = |candidate: &Candidate| candidate.issued.revision.0;
        chosen.into_iter().map(number).collect()
    }

    #[test]
    fn what_is_in_use_is_revoked_and_with_a_key_all_of_its_certificates() {
        use RevocationReason::{Superseded, Unspecified};

        let third = Selection::Certificates(vec![Fingerprint::of([3])]);
        let cases = [
            (Selection::InUse, Superseded, &[4, 3, 5][..]),
            (Selection::InUse, Unspecified, &[4, 3, 5, 2]),
            (Selection::Revision(Revision(2)), Superseded, &[2]),
            (Selection::Revision(Revision(2)), Unspecified, &[4, 2]),
            (Selection::Revision(Revision(5)), Unspecified, &[]),
            (third, Unspecified, &[3]),
        ];

        for (selection, reason, expected) in cases {
            let wish = Wish {
                selection: &selection,
                reason,
                asked_at: scene().start + 2 * DAY,
            };
            let chosen = chosen(&candidates(), &wish, &Revocations::default());
            assert_eq!(chosen, expected, "{selection:?}, {reason:?}");
        }
    }

    #[test]
    fn every_kept_revision_counts_as_held_while_another_host_lags() {
        let record = scene().record;
        let current = record.current.clone().unwrap();
        let other = Issued {
            revision: current.revision.next(),
            fingerprint: Fingerprint::of("another"),
            not_after: current.not_after + DAY,
            ..current.clone()
        };
        let cases = [
            (&current, true, Role::Current),
            (&other, false, Role::Unused),
            (&other, true, Role::Held),
        ];

        for (issued, has_lagging_host, expected) in cases {
            assert_eq!(role(&record, issued, has_lagging_host), expected);
        }
    }

    #[test]
    fn a_request_that_is_sent_again_spares_the_replacement() {
        let asked_at = scene().start + 2 * DAY;
        let mut candidates = candidates();
        candidates.truncate(4);
        candidates[2].role = Role::Unused;
        candidates[3].issued.obtained_at = asked_at + HOUR / 2;
        let wish = Wish {
            selection: &Selection::InUse,
            reason: RevocationReason::Superseded,
            asked_at,
        };

        for (revoked_at, expected) in [(asked_at, [3]), (asked_at - HOUR, [4])] {
            let mut list = Revocations::default();
            list.revoke(Fingerprint::of([3]), asked_at + DAY, revoked_at);
            assert_eq!(chosen(&candidates, &wish, &list), expected);
        }
    }

    #[test]
    fn the_next_key_is_barred_too_unless_that_stops_mail_for_no_stated_leak() {
        use RevocationReason::{KeyCompromise, Unspecified};

        let cases = [
            (Unspecified, Announcement::NotNeeded, NextKeyFate::Barred),
            (Unspecified, Announcement::Made, NextKeyFate::Used),
            (Unspecified, Announcement::Missing, NextKeyFate::NeedsReason),
            (KeyCompromise, Announcement::Made, NextKeyFate::Barred),
            (KeyCompromise, Announcement::Missing, NextKeyFate::Barred),
        ];
        for (reason, announcement, expected) in cases {
            assert_eq!(next_key_fate(reason, announcement), expected);
        }
    }

    #[test]
    fn the_key_of_an_open_order_is_barred_too_unless_it_is_the_replacement() {
        let mut list = Revocations::default();
        list.bar(Fingerprint::of("barred"), scene().start);
        let cases = [
            ("good", false, true),
            ("good", true, false),
            ("barred", false, false),
        ];

        for (current, has_key_file, expected) in cases {
            let is_barred = bars_pending_key(Fingerprint::of(current), has_key_file, &list);
            assert_eq!(is_barred, expected, "{current}, {has_key_file}");
        }
    }

    #[test]
    fn a_key_counts_as_leaked_unless_the_reason_says_otherwise() {
        let cases = [
            ("unspecified", true),
            ("key-compromise", true),
            ("affiliation-changed", false),
            ("superseded", false),
            ("cessation-of-operation", false),
        ];

        for (reason, expected) in cases {
            assert_eq!(
                key_may_have_leaked(reason.parse().unwrap()),
                expected,
                "{reason}"
            );
        }
    }
}
