//! Deleting what belongs to a certificate that has left the config: exactly that, and only what is unchanged.

use std::path::{Path, PathBuf};

use crate::delivery::output;
use crate::delivery::output::Found;
use crate::jobs::{Context, JobError, Messages};
use crate::model::{CertificateName, ChallengeResponse, Owned, Problem, Removal, TargetId};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;

/// Deletes outputs with `on_retire = "delete"`. Their services are owed a reload first, so that a crash loses none.
pub async fn retire(
    cx: &Context,
    managed: &ManagedCertificate,
    paths: &[PathBuf],
) -> Result<(), JobError> {
    let name = &managed.name;
    let mut unclaimed = Vec::new();
    for path in paths {
        unclaimed.extend((!super::rename::hand_over(cx, name, path).await?).then_some(path));
    }
    if !unclaimed.is_empty() {
        cx.store.owe_farewells(name).await?;
    }
    for path in unclaimed {
        if let Err(error) = delete_output(cx, name, path, false).await? {
            cx.delivery_failed(
                name,
                &PendingDelivery::cleanup(TargetId::Output(path.clone())),
                &error.to_string(),
            )
            .await?;
        }
    }
    let _ = cx.save_owned(name).await;
    Ok(())
}

/// Whatever cannot go stays entered, so that `files` lists it and a later `remove` finds it.
pub async fn remove(
    cx: &Context,
    managed: &ManagedCertificate,
    Removal { force }: Removal,
) -> Result<Messages, JobError> {
    let (name, record) = (&managed.name, cx.store.record(&managed.name));
    let mut said = Messages::default();
    for path in record.owned.outputs.keys() {
        if super::rename::hand_over(cx, name, path).await? {
            said.lines.push(format!(
                "left {}, which another certificate declares",
                path.display()
            ));
            continue;
        }
        match delete_output(cx, name, path, force).await? {
            Ok(was_there) => said
                .lines
                .extend(was_there.then(|| format!("deleted {}", path.display()))),
            Err(error) => said.problems.push(error.to_string()),
        }
    }

    let leftovers: Vec<ChallengeResponse> = record
        .owned
        .published
        .iter()
        .map(|published| published.response.clone())
        .collect();
    if force {
        cx.store.withdrawn(name, &leftovers).await?;
        said.lines.extend(
            leftovers
                .iter()
                .map(|leftover| format!("forgot {leftover}; delete it by hand")),
        );
    } else {
        let advice =
            format!("delete it by hand, then forget it with `certkeeper remove --force {name}`");
        said.problems.extend(
            leftovers
                .iter()
                .map(|leftover| format!("{leftover} could not be withdrawn; {advice}")),
        );
    }

    let folder = cx.state.folder(name);
    match cx.write_blocking(move || Ok(folder.delete(force)?)).await {
        Ok(result) => {
            said.lines.extend(
                result
                    .deleted
                    .iter()
                    .map(|path| format!("deleted {}", path.display())),
            );
            said.lines.extend(
                result
                    .foreign
                    .iter()
                    .map(|path| format!("left {}, which is not certkeeper's", path.display())),
            );
            said.problems
                .extend(result.changed.iter().map(|path| changed(name, path)));
        }
        Err(error) => said.problems.push(error.to_string()),
    }

    if said.problems.is_empty() {
        let folder = cx.state.folder(name);
        cx.write_blocking(move || Ok(folder.delete_last()?))
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
        cx.store.forget(name).await?;
        tracing::info!(certificate = name.as_str(), "removed");
    } else {
        cx.store.files_removed(name).await?;
        cx.save_owned(name)
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?;
    }
    Ok(said)
}

/// Says whether there was a file to delete.
async fn delete_output(
    cx: &Context,
    name: &CertificateName,
    path: &Path,
    force: bool,
) -> Result<Result<bool, Problem>, JobError> {
    let Some(owned) = cx.store.record(name).owned.outputs.get(path).cloned() else {
        return Ok(Ok(false));
    };
    let (target, refusal) = (path.to_owned(), changed(name, path));
    let result = cx
        .write_blocking(move || delete_owned(&target, &owned, force)?.ok_or(Problem::from(refusal)))
        .await;
    if let Ok(was_there) = result {
        let message = format!(
            "{} the output {}",
            if was_there { "deleted" } else { "forgot" },
            path.display()
        );
        cx.store.release_output(name, path, &message).await?;
    }
    Ok(result)
}

/// `None` if someone has changed it.
fn delete_owned(path: &Path, owned: &Owned, force: bool) -> Result<Option<bool>, Problem> {
    let found = output::digest_of(path)?;
    match found {
        Found::Nothing => {}
        Found::File { digest, .. } if owned.is_our_content(digest) => {}
        // The path was entered, but never written: what is there is someone else's.
        _ if owned.written.is_none() => return Ok(Some(false)),
        _ if force => {}
        _ => return Ok(None),
    }
    output::delete(path)?;
    for folder in owned.folders.iter().rev() {
        output::delete_folder(folder)?;
    }
    Ok(Some(found != Found::Nothing))
}

fn changed(name: &CertificateName, path: &Path) -> String {
    let path = path.display();
    format!(
        "{path} was changed since certkeeper wrote it, so it was left; delete it by hand, or with `certkeeper remove --force {name}`"
    )
}
