//! Whether a certificate's outputs are ours to write, and can be written as declared.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::AccessFlags;

use super::exam::{Exam, on_disk};
use super::permissions::{Allowed, Keeper, WRITE};
use super::{Verdict, needs};
use crate::config::{Certificate, Output};
use crate::delivery::output;
use crate::delivery::output::Found;
use crate::model::{Fingerprint, Problem};
use crate::os::users;

const CHECK: &str = "output";
const OTHER_FIX: &str = "correct the output's `path`, or what is in its way";

pub async fn check(exam: &Exam, certificate: &Certificate) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    if certificate.group.is_some() {
        let (keeper, group) = (exam.keeper.clone(), certificate.group.clone());
        let given = on_disk(move || may_give(&keeper, None, group.as_deref())).await;
        verdicts.extend(
            given
                .err()
                .map(|error| Verdict::failed("group", &format!("the key's `group`: {error}"), "")),
        );
    }
    for output in &certificate.outputs {
        let path = output.path.display();
        if let Some(password) = &output.password {
            verdicts
                .extend(needs::secret(exam, &format!("the `password` of {path}"), password).await);
        }
        let (keeper, Output { owner, group, .. }) = (exam.keeper.clone(), output.clone());
        verdicts.push(
            match on_disk(move || may_give(&keeper, owner.as_deref(), group.as_deref())).await {
                Ok(()) => match check_path(exam, certificate, output).await {
                    Ok(verdict) => verdict,
                    Err(error) => {
                        let verdict = Verdict::failed(CHECK, &error.to_string(), OTHER_FIX);
                        let verdict = exam
                            .unless_denied(verdict, &output.path, AccessFlags::R_OK)
                            .await;
                        let ledger = exam
                            .state
                            .folder(&certificate.name)
                            .path()
                            .join("ledger.json");
                        exam.unless_denied(verdict, &ledger, AccessFlags::R_OK)
                            .await
                    }
                },
                Err(error) => {
                    Verdict::failed("group", &format!("cannot write {path}: {error}"), "")
                }
            },
        );
    }
    verdicts
}

async fn check_path(
    exam: &Exam,
    certificate: &Certificate,
    output: &Output,
) -> Result<Verdict, Problem> {
    let (declared, path) = (output.clone(), output.path.display());
    let found = on_disk(move || output::inspect(&declared)).await?;
    let (what, digest) = match &found {
        Found::Nothing => ("", None),
        Found::File { digest, .. } => ("a file", Some(*digest)),
        Found::Other(what) if what == "a symlink" && !output.in_place => (&**what, None),
        Found::Other(what) => {
            return Err(Problem::from(format!(
                "{path} is {what}; move it away, or choose another path"
            )));
        }
    };
    if found != Found::Nothing
        && !output.adopt
        && !is_ours(exam, certificate, output, digest).await?
    {
        return Err(Problem::from(format!(
            "{path} is {what} that certkeeper did not create, so it will not be written; move it away, or set \
             `adopt = true` on the output to take it over and keep a copy"
        )));
    }
    if output.in_place && digest.is_some() {
        let (keeper, file) = (exam.keeper.clone(), output.path.clone());
        on_disk(move || may_overwrite(&keeper, &file)).await?;
        return Ok(Verdict::ok(
            CHECK,
            format!("{path} can be written in place"),
        ));
    }
    Ok(super::needs::judge_folder(
        exam,
        CHECK,
        &path.to_string(),
        output.path.parent().unwrap_or(&output.path),
    )
    .await)
}

/// By the ledgers' plain files, since the store belongs to whoever holds the lock.
async fn is_ours(
    exam: &Exam,
    certificate: &Certificate,
    output: &Output,
    digest: Option<Fingerprint>,
) -> Result<bool, Problem> {
    let folder = exam.state.folder(&certificate.name);
    let ledger = on_disk(move || Ok(folder.ledger()?))
        .await?
        .unwrap_or_default();
    if let Some(owned) = ledger.outputs.get(&output.path) {
        return Ok(owned.written.is_some()
            || output.in_place
            || digest.is_some_and(|it| owned.is_our_content(it)));
    }
    // It may be passing from one certificate to another.
    let state = exam.state.clone();
    let read_all = on_disk(move || {
        let ledgers = state
            .folders()?
            .into_iter()
            .filter_map(|name| state.folder(&name).ledger().ok().flatten());
        Ok(Arc::new(
            ledgers.flat_map(|ledger| ledger.outputs).collect(),
        ))
    });
    let all = exam
        .once
        .owned_outputs
        .get((), async { read_all.await.unwrap_or_default() })
        .await;
    Ok(all
        .get(&output.path)
        .zip(digest)
        .is_some_and(|(owned, digest)| owned.is_our_content(digest)))
}

/// Whether the owner and group exist, and certkeeper may give them a file.
fn may_give(keeper: &Keeper, owner: Option<&str>, group: Option<&str>) -> Result<(), Problem> {
    let (owner_id, group_id) = (
        owner.map(users::user_id).transpose()?,
        group.map(users::group_id).transpose()?,
    );
    let user = &keeper.user;
    if user.id == 0 {
        Ok(())
    } else if let Some(owner) = owner.filter(|_| owner_id != Some(user.id)) {
        Err(Problem::from(format!(
            "certkeeper runs as {user}, who cannot give a file to {owner}; use `group` in place of `owner`"
        )))
    } else if let Some(group) =
        group.filter(|_| !group_id.is_some_and(|id| user.groups.contains(&id)))
    {
        Err(Problem::from(format!(
            "certkeeper runs as {user}, who is not in the group {group}; add it, or name the group in the unit's `SupplementaryGroups=`"
        )))
    } else {
        Ok(())
    }
}

fn may_overwrite(keeper: &Keeper, file: &Path) -> Result<(), Problem> {
    let path = file.display();
    let found = file
        .metadata()
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if found.nlink() > 1 {
        return Err(Problem::from(format!(
            "{path} has other hard links, which would get the content too; remove them, or drop `in_place`"
        )));
    }
    if nix::unistd::access(file, AccessFlags::W_OK) == Err(nix::errno::Errno::EROFS) {
        return Err(Problem::from(format!(
            "{path} is on a read-only file system; mount it for writing"
        )));
    }
    // Its owner can lift a mode that forbids writing.
    match found.uid() == keeper.user.id || keeper.user.may(file, WRITE) != Allowed::No {
        true => Ok(()),
        false => Err(Problem::from(format!(
            "{path} is not writable for {}, whom certkeeper runs as; give that user the file",
            keeper.user
        ))),
    }
}
