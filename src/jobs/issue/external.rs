//! A key or a certificate that somebody else provides, in `key_file` and `cert_file`. The reading blocks.

use std::path::Path;

use crate::config::Certificate;
use crate::model::extras::ExternalFiles;
use crate::model::{Fingerprint, Problem, Record, Timestamp};
use crate::os::file;
use crate::pki;
use crate::pki::{Chain, Key};
use crate::store::files::Folder;

const LIMIT: u64 = 1 << 20;

pub fn key(path: &Path) -> Result<Key, Problem> {
    Key::from_pem(&file::read(path, LIMIT)?)
        .map_err(|reason| format!("`key_file` {}: {reason}", path.display()))
        .map_err(Problem::from)
}

/// How the files differ from the current revision. A change to them ends the back-off.
pub fn correct(record: &mut Record, certificate: &Certificate, folder: &Folder, now: Timestamp) {
    let look = |key_file: &Path| {
        let current = in_use(record, folder)?;
        let Some(cert_file) = &certificate.cert_file else {
            let key = key(key_file)?;
            return Ok(current
                .is_none_or(|it| !it.leaf().matches(&key))
                .then(|| key.fingerprint()));
        };
        let (_, chain) = pair(certificate, (cert_file, key_file), current.as_ref(), now)?;
        Ok::<_, String>(
            (current.as_ref() != Some(&chain)).then(|| Fingerprint::of(chain.fullchain_pem())),
        )
    };
    let offer = certificate.key_file.as_deref().and_then(|it| {
        look(it).map_or_else(
            |error| Some(ExternalFiles::Unfit(error)),
            |new| new.map(ExternalFiles::New),
        )
    });
    if std::mem::replace(&mut record.external, offer) != record.external {
        record
            .failure
            .iter_mut()
            .for_each(|failure| failure.retry.clear_backoff());
    }
}

pub fn in_use(record: &Record, folder: &Folder) -> Result<Option<Chain>, Problem> {
    Ok(record
        .usable()
        .map(|current| folder.load_public(current.revision))
        .transpose()?
        .flatten()
        .map(|stored| stored.chain))
}

/// Only a pair that is fit to replace `current`. The file may hold the key too, and its certificates in any order.
pub fn pair(
    certificate: &Certificate,
    (cert_file, key_file): (&Path, &Path),
    current: Option<&Chain>,
    now: Timestamp,
) -> Result<(Key, Chain), Problem> {
    let (key, unfit) = (key(key_file)?, |reason: String| {
        format!("`cert_file` {}: {reason}", cert_file.display())
    });
    let chain = Chain::of_key(
        pki::bundle(&file::read(cert_file, LIMIT)?)
            .map_err(String::from)
            .map_err(unfit)?,
        &key,
    )
    .map_err(String::from)
    .map_err(unfit)?;
    chain
        .check(&key, &certificate.request)
        .map_err(String::from)
        .map_err(unfit)?;
    let (leaf, is_alone) = (chain.leaf(), |chain: &Chain| {
        chain.certificates().count() == 1
    });
    match current {
        Some(current) if *current == chain => {}
        _ if leaf.not_after <= now => {
            return Err(Problem::from(unfit(format!(
                "the certificate expired at {}",
                leaf.not_after
            ))));
        }
        _ if leaf.not_before.is_ahead_of(now) => {
            return Err(Problem::from(unfit(format!(
                "the certificate is not valid before {}",
                leaf.not_before
            ))));
        }
        Some(current) if is_alone(&chain) && !is_alone(current) && !leaf.is_issued_by(leaf) => {
            return Err(Problem::from(unfit(
                "it lacks a chain, and the certificate in use has one; append its issuers".into(),
            )));
        }
        _ => {}
    }
    Ok((key, chain))
}
