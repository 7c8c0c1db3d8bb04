//! Whether the files that somebody else provides may take the place of the current revision.

use crate::model::{ExternalFiles, Identifier, Problem, Record, Timestamp, text};
use crate::pki::{Chain, Leaf, Path, PathError, covers};

const NAMES_SHOWN: usize = 5;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnfitCertificate {
    #[error("the certificate expired at {0}")]
    Expired(Timestamp),
    #[error("the certificate is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error(transparent)]
    NoPath(#[from] PathError),
    #[error("it lacks a chain up to its issuer {issuer}, and the certificate in use has one")]
    ChainMissing { issuer: String },
    #[error("it is self-signed, and the certificate in use is from a CA")]
    SelfSigned,
    #[error("it does not cover {}, as the certificate in use does", text::some_of(.0, NAMES_SHOWN))]
    DropsNames(Vec<Identifier>),
}

impl From<UnfitCertificate> for Problem {
    fn from(error: UnfitCertificate) -> Self {
        let fix = match &error {
            UnfitCertificate::Expired(_) | UnfitCertificate::NotYetValid(_) => {
                return Self::new(error);
            }
            UnfitCertificate::NoPath(PathError::Expired { .. }) => {
                "give it the CA's present chain, or take out what is only a cross-signature"
            }
            UnfitCertificate::NoPath(_) => "give it the CA's present chain",
            UnfitCertificate::ChainMissing { .. } => "append its issuers",
            UnfitCertificate::SelfSigned => {
                "give it the CA's certificate, or declare this pair in a section of its own"
            }
            UnfitCertificate::DropsNames(_) => "if that is meant, list the new ones in `names`",
        };
        Self::new(error).with_fix(fix)
    }
}

/// The revision that given files are to replace.
#[derive(Clone, Copy)]
pub struct InUse<'a> {
    pub chain: &'a Chain,
    /// Whether it came from given files too. If not, an edit of the config has asked for a change.
    pub is_external: bool,
}

/// Of several certificates for one key: one that is valid now, and then the one that lasts longest.
pub fn choose_leaf(leaves: impl Iterator<Item = Leaf>, now: Timestamp) -> Option<Leaf> {
    leaves.max_by_key(|leaf| (check_dates(leaf, now).is_ok(), leaf.not_after))
}

/// `has_names` is whether the config declares the names, which the certificate is known to cover.
/// `roots` gives the self-signed certificates that clients are known to have.
pub fn check_replacement(
    new: &Path,
    in_use: Option<InUse<'_>>,
    has_names: bool,
    now: Timestamp,
    roots: impl FnOnce() -> Vec<Leaf>,
) -> Result<(), UnfitCertificate> {
    if in_use.is_some_and(|in_use| in_use.chain == new.chain()) {
        return Ok(());
    }

    let leaf = new.chain().leaf();
    check_dates(leaf, now)?;
    new.check()?;

    let Some(InUse { chain, is_external }) = in_use else {
        return Ok(());
    };
    if new.is_bare() && !chain.issuers().is_empty() {
        let issuer = leaf.issuer.clone();
        return Err(UnfitCertificate::ChainMissing { issuer });
    }
    if let Some(missing) = new.lacks(chain.issuers(), roots) {
        let issuer = missing.subject.clone();
        return Err(UnfitCertificate::ChainMissing { issuer });
    }
    if !is_external {
        return Ok(());
    }

    if leaf.is_self_signed() && !chain.leaf().is_self_signed() {
        return Err(UnfitCertificate::SelfSigned);
    }
    let mut dropped = chain.leaf().names.clone();
    dropped.retain(|name| !covers(&leaf.names, name));
    if !has_names && !dropped.is_empty() {
        return Err(UnfitCertificate::DropsNames(dropped));
    }
    Ok(())
}

fn check_dates(leaf: &Leaf, now: Timestamp) -> Result<(), UnfitCertificate> {
    if leaf.not_after <= now {
        return Err(UnfitCertificate::Expired(leaf.not_after));
    }
    if leaf.not_before.is_ahead_of(now) {
        return Err(UnfitCertificate::NotYetValid(leaf.not_before));
    }
    Ok(())
}

/// Stores how the files differ from the current revision. A change to them ends the back-off.
pub fn record_files(record: &mut Record, files: Option<ExternalFiles>) {
    if record.external == files {
        return;
    }

    record.external = files;
    if let Some(failure) = &mut record.failure {
        failure.retry.clear_backoff();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Fingerprint;
    use crate::pki::{Party, day};
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn only_a_pair_that_is_no_worse_replaces_the_one_in_use() {
        use UnfitCertificate::*;

        let ca = Party::ca("ca");
        let site = Party::leaf(&["a.test"]);
        let root = ca.by(&ca, 0, 900);
        let bought = |party: &Party, from, to| vec![party.by(&ca, from, to), root.clone()];
        let current = Chain::from_certificates(bought(&site, 10, 150)).unwrap();
        let elsewhere = bought(&Party::leaf(&["b.test"]), 90, 180);
        let wider = bought(&Party::leaf(&["a.test", "b.test"]), 90, 180);
        let own = vec![site.by(&site, 90, 180)];
        let bare = vec![site.by(&ca, 90, 180)];
        let lapsed = vec![site.by(&ca, 90, 180), ca.by(&ca, 0, 99)];

        let subject = || "CN=ca".to_owned();
        let no_path = NoPath(PathError::Expired {
            subject: subject(),
            at: day(99),
        });
        let dropped = DropsNames(current.leaf().names.clone());
        // The files, whether one is in use and came from files, whether `names` is given.
        let cases = [
            (wider, Some(true), false, Ok(())),
            (bought(&site, 0, 99), None, false, Err(Expired(day(99)))),
            (
                bought(&site, 101, 180),
                None,
                false,
                Err(NotYetValid(day(101))),
            ),
            (lapsed, None, false, Err(no_path)),
            (bare.clone(), None, false, Ok(())),
            (
                bare,
                Some(false),
                false,
                Err(ChainMissing { issuer: subject() }),
            ),
            (own.clone(), None, false, Ok(())),
            (own.clone(), Some(false), false, Ok(())),
            (own, Some(true), true, Err(SelfSigned)),
            (elsewhere.clone(), Some(true), true, Ok(())),
            (elsewhere, Some(true), false, Err(dropped)),
        ];

        for (number, (files, in_use, has_names, expected)) in cases.into_iter().enumerate() {
            let new = Path::find(&files[0], &files[1..], day(100), Vec::new);
            let in_use = in_use.map(|is_external| InUse {
                chain: &current,
                is_external,
            });
            let result = check_replacement(&new, in_use, has_names, day(100), Vec::new);
            assert_eq!(result, expected, "case {number}");
        }
    }

    #[test]
    fn a_chain_may_be_shorter_than_the_one_in_use_only_below_a_known_root() {
        let [top, upper, lower] = ["top", "upper", "lower"].map(Party::ca);
        let site = Party::leaf(&["a.test"]);
        let leaf = site.by(&lower, 90, 180);
        let sub = lower.by(&upper, 0, 900);
        let root = upper.by(&upper, 0, 900);
        let missing = UnfitCertificate::ChainMissing {
            issuer: "CN=upper".into(),
        };
        // The last day of the upper intermediate in use, the new issuers, and the known roots.
        let cases = [
            (900, vec![sub.clone()], vec![], Err(missing)),
            (900, vec![sub.clone()], vec![root.clone()], Ok(())),
            (900, vec![sub.clone(), root], vec![], Ok(())),
            (120, vec![sub.clone()], vec![], Ok(())),
        ];

        for (number, (end, issuers, roots, expected)) in cases.into_iter().enumerate() {
            let current = vec![
                site.by(&lower, 10, 110),
                sub.clone(),
                upper.by(&top, 0, end),
            ];
            let current = Chain::from_certificates(current).unwrap();
            let in_use = InUse {
                chain: &current,
                is_external: true,
            };
            let new = Path::find(&leaf, &issuers, day(100), Vec::new);

            let result = check_replacement(&new, Some(in_use), true, day(100), || roots);
            assert_eq!(result, expected, "case {number}");
        }
    }

    #[test]
    fn of_several_certificates_for_the_key_the_valid_one_is_taken() {
        let ca = Party::ca("ca");
        let site = Party::leaf(&["a.test"]);
        let leaves = [(0, 99), (90, 180), (50, 120), (170, 260)];
        let leaves = leaves.map(|(from, to)| site.by(&ca, from, to));

        let chosen = choose_leaf(leaves.into_iter(), day(100)).unwrap();

        assert_eq!(chosen.not_after, day(180));
    }

    #[test]
    fn only_a_change_to_the_files_ends_the_back_off() {
        let new = ExternalFiles::New(Fingerprint::of("a pair"));
        for (files, is_cleared) in [(None, false), (Some(new), true)] {
            let mut scene = Scene::new(90 * DAY, "");
            scene.fail(DAY);

            record_files(&mut scene.record, files);
            assert_eq!(
                scene.record.failure.unwrap().retry.is_backoff_cleared(),
                is_cleared
            );
        }
    }
}
