//! What it means for a certificate if its chain ends before it does, or lacks an issuer.

use crate::model::{ChainFacts, ChainFlaw, Issued, Record, Timestamp};
use crate::pki::{self, Chain, Path, PathError};
use crate::plan::renewal::{self, Renewal};
use crate::plan::{Declaration, Facts};

/// Why a chain is not healthy, for `status`.
#[derive(Debug, PartialEq, Eq)]
pub struct Trouble {
    pub error: String,
    pub since: Timestamp,
}

/// `path` is the best one through the `stored` chain. A CA that sends a leaf alone is taken to sign
/// with its private root, but in files that a person has put together, the chain was forgotten.
pub fn facts(stored: &Chain, path: &Path, is_external: bool) -> ChainFacts {
    let lacks_issuer = matches!(path.check(), Err(PathError::MissingIssuer { .. }))
        || (path.is_bare() && is_external);
    let flaw = if lacks_issuer {
        Some(ChainFlaw::MissingIssuer {
            subject: stored.leaf().issuer.clone(),
        })
    } else {
        path.ends_early().map(|issuer| ChainFlaw::EndsEarly {
            subject: issuer.subject.clone(),
            at: issuer.not_after,
        })
    };

    ChainFacts {
        intermediates: pki::intermediates_digest(stored.issuers()),
        flaw: flaw.map(Box::new),
    }
}

/// When clients begin to refuse the current revision: at its own end, or at that of an issuer.
pub fn valid_until(record: &Record) -> Option<Timestamp> {
    match flaw(record) {
        Some(ChainFlaw::EndsEarly { at, .. }) => Some(*at),
        _ => Some(record.current.as_ref()?.not_after),
    }
}

/// For a revision that is about to be replaced: a target that goes on holding it has only until
/// its issuer ends, or lacks one.
pub fn note_flaw_in_holdings(record: &mut Record) {
    let Some(flaw) = flaw(record).cloned() else {
        return;
    };
    let leaf = record.installed_leaf();

    for delivery in record.deliveries.values_mut() {
        if delivery.certificate != leaf {
            continue;
        }
        match flaw {
            ChainFlaw::EndsEarly { at, .. } => {
                delivery.in_use_until = delivery.in_use_until.min(Some(at));
            }
            ChainFlaw::MissingIssuer { .. } => delivery.lacks_issuer = true,
        }
    }
}

/// The renewal that gets a new chain in time, if an issuer ends before the leaf.
pub fn renewal(declaration: &Declaration, record: &Record, current: &Issued) -> Option<Renewal> {
    let ChainFlaw::EndsEarly { at: end, .. } = *flaw(record)? else {
        return None;
    };
    let lifetime = current.lifetime();
    let pause = end.since(current.obtained_at) / 2;

    // The CA may send the same issuer again and again. So each try comes halfway to the end, and
    // once they would crowd, the next waits for the end itself.
    let is_repeat = current.early > 0;
    let at = if is_repeat && end <= current.obtained_at {
        current.obtained_at + lifetime / 10
    } else if is_repeat && pause < lifetime / 20 {
        end
    } else if renewal::is_held(declaration, record) {
        end - (lifetime / 10).min(pause)
    } else {
        end - (lifetime / 3).min(pause)
    };
    Some(Renewal {
        at,
        reason: "a certificate in its chain ends before it does",
        early: current.early.saturating_add(1),
    })
}

/// Clients refuse the current revision, since an issuer has expired.
pub fn expired(facts: &Facts<'_>) -> Option<Trouble> {
    match flaw(facts.record)? {
        ChainFlaw::EndsEarly { subject, at } if *at <= facts.now => Some(Trouble {
            error: format!("its issuer {subject} expired at {at}, so clients refuse it"),
            since: *at,
        }),
        _ => None,
    }
}

/// Clients may refuse the current revision, or soon will.
pub fn risk(facts: &Facts<'_>) -> Option<Trouble> {
    let declaration = facts.config_status.declaration()?;
    let current = facts.record.current.as_ref()?;

    let (subject, end) = match flaw(facts.record)? {
        ChainFlaw::EndsEarly { subject, at } => (subject, *at),
        ChainFlaw::MissingIssuer { subject } => {
            return Some(Trouble {
                error: format!(
                    "its chain lacks its issuer {subject}, which is no root that this host \
                     trusts; append that certificate to `cert_file`"
                ),
                since: current.obtained_at,
            });
        }
    };

    // A person needs more notice than a renewal does.
    let (notice, fix) = if declaration.is_external {
        let notice = current
            .not_after
            .since(renewal::notice_at(declaration, current));
        (notice, "put the CA's new chain into `cert_file`")
    } else {
        let notice = renewal::critical_before(Some(declaration), current.lifetime());
        (notice, "no renewal has brought a chain that lasts longer")
    };
    let since = (end - notice).max(current.obtained_at);
    (end - notice <= facts.now).then(|| Trouble {
        error: format!("its issuer {subject} expires at {end}, before the certificate does; {fix}"),
        since,
    })
}

fn flaw(record: &Record) -> Option<&ChainFlaw> {
    record.chain.as_ref()?.flaw.as_deref()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::{Fingerprint, TargetId};
    use crate::plan::Due;
    use crate::plan::issuance::need;
    use crate::plan::tests::{DAY, Scene};

    /// A certificate for 90 days.
    fn with_issuer_until(end: Duration) -> Scene {
        let mut scene = Scene::new(90 * DAY, "");
        let flaw = ChainFlaw::EndsEarly {
            subject: "CN=sub".into(),
            at: scene.start + end,
        };
        scene.record.chain = Some(ChainFacts {
            intermediates: Fingerprint::default(),
            flaw: Some(Box::new(flaw)),
        });
        scene
    }

    #[test]
    fn a_target_that_holds_a_chain_without_its_issuer_is_marked() {
        let service = TargetId::Service("app".into());
        let missing = ChainFlaw::MissingIssuer {
            subject: "CN=sub".into(),
        };

        for (flaw, expected) in [(Some(missing), true), (None, false)] {
            let mut record = with_issuer_until(DAY).record;
            record.chain.as_mut().unwrap().flaw = flaw.map(Box::new);
            let leaf = record.installed_leaf();
            record
                .deliveries
                .entry(service.clone())
                .or_default()
                .certificate = leaf;

            note_flaw_in_holdings(&mut record);

            assert_eq!(record.deliveries[&service].lacks_issuer, expected);
        }
    }

    #[test]
    fn a_renewal_comes_before_an_issuer_ends_and_never_in_a_loop() {
        // The issuer's last day, the early renewals in a row so far, and the day of the renewal.
        let cases = [
            (89, 0, 59),
            (40, 0, 20),
            (40, 1, 20),
            (4, 0, 2),
            (4, 1, 4),
            (0, 0, 0),
            (0, 1, 9),
        ];
        for (end, early, expected) in cases {
            let mut scene = with_issuer_until(end * DAY);
            scene.current().early = early;

            let need = need(&scene.facts(Duration::ZERO), scene.declaration());
            assert_eq!(need.due, Due::At(scene.start + expected * DAY), "{end}");
            assert_eq!(need.early, early + 1);
        }
    }

    #[test]
    fn an_issuer_that_ends_early_is_a_risk_and_then_expired() {
        let scene = with_issuer_until(40 * DAY);
        assert_eq!(valid_until(&scene.record), Some(scene.start + 40 * DAY));

        for (day, is_risk, is_expired) in [(25, false, false), (26, true, false), (40, true, true)]
        {
            let facts = scene.facts(day * DAY);
            assert_eq!(risk(&facts).is_some(), is_risk, "day {day}");
            assert_eq!(expired(&facts).is_some(), is_expired, "day {day}");
        }
    }
}
