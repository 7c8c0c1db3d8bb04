//! Whether the files that somebody else provides may take the place of the current revision.

use crate::model::{ExternalFiles, Record, Timestamp};
use crate::pki::Chain;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnfitCertificate {
    #[error("the certificate expired at {0}")]
    Expired(Timestamp),
    #[error("the certificate is not valid before {0}")]
    NotYetValid(Timestamp),
    #[error("it lacks a chain, and the certificate in use has one")]
    ChainMissing,
}

pub fn check_replacement(
    new: &Chain,
    current: Option<&Chain>,
    now: Timestamp,
) -> Result<(), UnfitCertificate> {
    if current == Some(new) {
        return Ok(());
    }

    let leaf = new.leaf();
    if leaf.not_after <= now {
        return Err(UnfitCertificate::Expired(leaf.not_after));
    }
    if leaf.not_before.is_ahead_of(now) {
        return Err(UnfitCertificate::NotYetValid(leaf.not_before));
    }

    let has_issuers = |chain: &Chain| chain.certificates().count() > 1;
    if current.is_some_and(has_issuers) && !has_issuers(new) && !leaf.is_issued_by(leaf) {
        return Err(UnfitCertificate::ChainMissing);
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
    use crate::model::{Fingerprint, KeyType};
    use crate::pki::{Key, Root};
    use crate::plan::tests::{DAY, Scene};

    #[test]
    fn only_a_valid_certificate_with_its_chain_replaces_another() {
        let scene = Scene::new(90 * DAY, "");
        let request = scene.attempt().request;
        let root = Root::generate("test", scene.start - 9 * DAY, 999 * DAY).unwrap();
        let csr = Key::generate(KeyType::EcdsaP256)
            .unwrap()
            .csr(&request)
            .unwrap();
        let pem = root.sign(&csr, &request, scene.start, 90 * DAY).unwrap();
        let leaf = Chain::from_pem(pem.as_bytes()).unwrap().leaf().clone();
        let full = Chain::from_certificates(vec![leaf.clone(), root.leaf().clone()]).unwrap();
        let bare = Chain::of(leaf.clone());
        let later = scene.start + 91 * DAY;
        let cases = [
            (None, scene.start, Ok(())),
            (None, later, Err(UnfitCertificate::Expired(leaf.not_after))),
            (
                None,
                scene.start - DAY,
                Err(UnfitCertificate::NotYetValid(leaf.not_before)),
            ),
            (
                Some(&full),
                scene.start,
                Err(UnfitCertificate::ChainMissing),
            ),
            (Some(&bare), later, Ok(())),
        ];

        for (current, now, expected) in cases {
            assert_eq!(check_replacement(&bare, current, now), expected);
        }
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
