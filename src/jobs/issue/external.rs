//! A key or a certificate that somebody else provides, in `key_file` and `cert_file`. All functions
//! but `take_pair` block.

use std::path::Path;

use super::interrupt::{OrderInterrupt, RunResult};
use super::job::IssueJob;
use super::revision;
use crate::config::Certificate;
use crate::jobs::JobError;
use crate::model::order::IssuerError;
use crate::model::{Attempt, ExternalFiles, Fingerprint, Problem, Record, Request, Timestamp};
use crate::os::file;
use crate::pki::{self, Chain, Key};
use crate::plan::backoff::Cost;
use crate::plan::issuance::external::{self, UnfitCertificate};
use crate::plan::order::outcome::OrderOutcome;
use crate::store::files::Folder;

/// Far more than any key or chain needs.
const SIZE_LIMIT: u64 = 1 << 20;

/// Makes the external pair the attempt's revision.
pub async fn take_pair(job: IssueJob<'_>, attempt: &Attempt) -> Result<RunResult, JobError> {
    RunResult::of(copy_pair(job, attempt).await, |error| {
        OrderOutcome::Fail(error, Cost::Free)
    })
}

async fn copy_pair(job: IssueJob<'_>, attempt: &Attempt) -> Result<(), OrderInterrupt> {
    let certificate = job.certificate.clone();
    let record = job.record();
    let folder = job.folder();
    let now = job.cx.now();

    let begin = move || {
        let current = chain_in_use(&record, &folder)?;
        let (key, chain) = read_pair(&certificate, current.as_ref(), now)?;
        folder.refuse_compromised(key.fingerprint(), "key_file")?;
        folder.begin(&key)?;
        Ok(chain)
    };
    let chain = job
        .cx
        .write_blocking(begin)
        .await
        .map_err(IssuerError::local)?;

    let leaf = chain.leaf();
    let request = Request {
        names: leaf.names.clone(),
        key_type: leaf.key_type.unwrap_or_default(),
        ..Request::default()
    };
    let issuer = attempt.issuer.clone();
    let issued = leaf.issued(
        attempt.revision,
        request,
        issuer,
        attempt.directory.clone(),
        now,
    );
    revision::store(job, issued, chain).await
}

/// Notes in the record how the files differ from the current revision.
pub fn reconcile(record: &mut Record, certificate: &Certificate, folder: &Folder, now: Timestamp) {
    let files = match new_content(record, certificate, folder, now) {
        Ok(content) => content.map(ExternalFiles::New),
        Err(problem) => Some(ExternalFiles::Unfit(problem.to_string())),
    };
    external::record_files(record, files);
}

/// The fingerprint of what the files hold, if that is not the current revision.
fn new_content(
    record: &Record,
    certificate: &Certificate,
    folder: &Folder,
    now: Timestamp,
) -> Result<Option<Fingerprint>, Problem> {
    let Some(key_file) = &certificate.key_file else {
        return Ok(None);
    };
    let current = chain_in_use(record, folder)?;

    if certificate.cert_file.is_none() {
        let key = read_key(key_file)?;
        if current.is_some_and(|current| current.leaf().matches(&key)) {
            return Ok(None);
        }
        return Ok(Some(key.fingerprint()));
    }

    let (_, chain) = read_pair(certificate, current.as_ref(), now)?;
    if current.as_ref() == Some(&chain) {
        return Ok(None);
    }
    Ok(Some(Fingerprint::of(chain.fullchain_pem())))
}

pub fn read_key(path: &Path) -> Result<Key, Problem> {
    let pem = file::read(path, SIZE_LIMIT)?;
    Key::from_pem(&pem)
        .map_err(|error| Problem::from(error).context(format!("`key_file` {}", path.display())))
}

/// Reads only a pair that is fit to replace `current`.
fn read_pair(
    certificate: &Certificate,
    current: Option<&Chain>,
    now: Timestamp,
) -> Result<(Key, Chain), Problem> {
    let (Some(cert_file), Some(key_file)) = (&certificate.cert_file, &certificate.key_file) else {
        return Err(Problem::new("it has no `cert_file`"));
    };
    let key = read_key(key_file)?;
    let pem = file::read(cert_file, SIZE_LIMIT)?;

    let chain = fit_chain(&pem, &key, &certificate.request, current, now)
        .map_err(|problem| problem.context(format!("`cert_file` {}", cert_file.display())))?;
    Ok((key, chain))
}

/// The file may hold the key too, and its certificates in any order.
fn fit_chain(
    pem: &[u8],
    key: &Key,
    request: &Request,
    current: Option<&Chain>,
    now: Timestamp,
) -> Result<Chain, Problem> {
    let chain = Chain::of_key(pki::bundle(pem)?, key)?;
    chain.check(key, request)?;

    match external::check_replacement(&chain, current, now) {
        Ok(()) => Ok(chain),
        Err(error @ UnfitCertificate::ChainMissing) => {
            Err(Problem::new(error).with_fix("append its issuers"))
        }
        Err(error) => Err(Problem::new(error)),
    }
}

fn chain_in_use(record: &Record, folder: &Folder) -> Result<Option<Chain>, Problem> {
    let Some(current) = record.usable() else {
        return Ok(None);
    };

    Ok(folder
        .load_public(current.revision)?
        .map(|stored| stored.chain))
}
