//! `revoke`: when to tell which CA, and what follows for the record.

use std::time::Duration;

use super::happened_since;
use crate::config::{AcmeIssuer, Config, Issuer, IssuerKind};
use crate::model::order::RevocationReason;
use crate::model::{Draft, Endpoint, Issued, Problem, Record, Revision, Timestamp};
use crate::plan::Declaration;
use crate::plan::issuance::wishes::waive_windows;
use crate::plan::reconcile::ledger;

/// For a CA that has left the config, and so has no setting of its own. A revocation is one short
/// request.
const UNDECLARED_CA_TIMEOUT: Duration = Duration::from_secs(30);

/// Who is to hear of a revocation.
pub enum Revoker {
    Ca(Issuer),
    /// A local issuer publishes no revocation list.
    Nobody,
}

/// If so, the revocation must not wait for a replacement.
pub fn key_may_have_leaked(reason: RevocationReason) -> bool {
    matches!(
        reason,
        RevocationReason::KeyCompromise | RevocationReason::Unspecified
    )
}

/// The revision that this command has revoked already. Its replacement may be current by now, and
/// a request that is sent a second time must not revoke that too.
pub fn revoked_since(record: &Record, asked_at: Timestamp, now: Timestamp) -> Option<Revision> {
    let mut revoked = record.owned.revoked.iter();
    let (revision, _) = revoked.find(|(_, at)| happened_since(**at, asked_at, now))?;
    Some(*revision)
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

/// For the current revision, whose replacement must not wait for a reload window.
pub fn mark_revoked(
    draft: &mut Draft,
    declaration: Option<&Declaration>,
    revision: Revision,
    reason: RevocationReason,
) {
    ledger::revoked(draft, revision, reason.name());
    waive_windows(draft, declaration);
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
    use crate::plan::command::fixtures::{draft, is_window_waived, scene};
    use crate::plan::tests::HOUR;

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

    #[test]
    fn a_revocation_waives_the_windows_and_counts_for_a_command_that_began_before_it() {
        let scene = scene();
        let mut draft = draft(&scene);
        let reason = RevocationReason::Unspecified;
        mark_revoked(&mut draft, Some(scene.declaration()), Revision(1), reason);
        assert!(draft.is_revoked() && is_window_waived(&draft));

        let later = draft.now + HOUR;
        for (asked_at, expected) in [(scene.start, Some(Revision(1))), (later, None)] {
            assert_eq!(revoked_since(&draft, asked_at, later), expected);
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
