//! Writing a certificate's outputs: each path is entered as ours first, and all are staged before any is renamed.

mod recognize;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::{Certificate, Output};
use crate::delivery::output;
use crate::delivery::output::{Found, Material};
use crate::jobs::reconcile::inspector;
use crate::jobs::{Context, JobError, delivered};
use crate::model::{
    CertificateName, Fingerprint, Issued, Owned, Problem, Revision, TargetId, Timestamp,
};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::delivery::PendingDelivery;
use crate::store::db::Delivered;
use crate::store::files::{Folder, StateDir};

/// One output on its way.
struct Work {
    output: Output,
    pending: PendingDelivery,
    /// What is entered for the path, and for which certificate.
    owned: Option<(CertificateName, Owned)>,
    exists: bool,
    /// The content to write, `None` if it is there already, or why it cannot be written.
    content: Result<Option<Vec<u8>>, Problem>,
    note: String,
    /// A hook gave others access to the file that is about to be replaced.
    loses_access: bool,
}

pub async fn write(
    cx: &Context,
    managed: &ManagedCertificate,
    certificate: &Arc<Certificate>,
    deliveries_due: &[PendingDelivery],
) -> Result<(), JobError> {
    let (name, record, now) = (&managed.name, cx.store.record(&managed.name), cx.now());
    let deliveries_due: BTreeMap<_, _> = deliveries_due
        .iter()
        .map(|pending| (&pending.target, pending))
        .collect();
    let works = certificate.outputs.iter().filter_map(|output| {
        let pending =
            PendingDelivery::clone(deliveries_due.get(&TargetId::Output(output.path.clone()))?);
        let owner = cx.store.owner_of(&output.path);
        let owned = owner.and_then(|owner| {
            Some((
                owner.clone(),
                cx.store
                    .record(&owner)
                    .owned
                    .outputs
                    .get(&output.path)?
                    .clone(),
            ))
        });
        // What we wrote may only be out of reach, and come back beside a newer half.
        let exists = owned
            .as_ref()
            .is_some_and(|(_, owned)| owned.written.is_some());
        Some(Work {
            output: output.clone(),
            pending,
            owned,
            exists,
            content: Ok(None),
            note: String::new(),
            loses_access: false,
        })
    });
    let mut works: Vec<Work> = works.collect();

    let (state, declared, current) = (
        cx.state.clone(),
        certificate.clone(),
        record.current.clone(),
    );
    let prepare = move || {
        let material = material(&state, &declared, current.as_ref());
        for work in &mut works {
            work.content = material.clone().and_then(|material| {
                work.prepare(&declared, &material, &state.folder(&declared.name), now)
            });
        }
        Ok(works)
    };
    let mut works = cx
        .write_blocking(prepare)
        .await
        .map_err(String::from)
        .map_err(JobError::Disk)?;

    if works.iter().any(|work| matches!(work.content, Ok(Some(_)))) {
        let mut again: Vec<_> = certificate
            .services
            .iter()
            .map(|service| TargetId::Service(service.name.clone()))
            .collect();
        if works.iter().any(|work| work.loses_access) {
            again.extend(
                certificate
                    .deploy_hooks
                    .iter()
                    .map(|hook| TargetId::Hook(hook.fingerprint())),
            );
        }
        cx.store.owe(name, &again).await?;
    }
    enter(cx, name, &mut works).await?;
    cx.store
        .keep_services(name, inspector::services_to_keep(certificate))
        .await?;
    let has_both_halves = [true, false].iter().all(|is_key| {
        certificate
            .outputs
            .iter()
            .any(|output| output.format.is_half() && output.format.is_key() == *is_key)
    });
    let works = match cx.save_owned(name).await {
        Ok(()) => cx
            .write_blocking(move || Ok(commit(works, has_both_halves)))
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?,
        Err(error) => works
            .into_iter()
            .map(|work| Work {
                content: Err(error.clone()),
                ..work
            })
            .collect(),
    };

    let (mut written_files, mut deliveries) = (Vec::new(), Vec::new());
    for Work {
        output,
        pending,
        owned,
        content,
        note,
        ..
    } in works
    {
        match (content, owned) {
            (Ok(written), Some((_, owned))) => {
                let message = written.map(|_| format!("wrote {}{note}", output.path.display()));
                let in_use_until = record.current.as_ref().map(|current| current.not_after);
                deliveries.push(Delivered {
                    in_use_until,
                    message,
                    ..delivered(&pending)
                });
                written_files.push((
                    output.path,
                    Owned {
                        written: owned.writing,
                        writing: None,
                        ..owned
                    },
                ));
            }
            (content, _) => {
                cx.delivery_failed(
                    name,
                    &pending,
                    &content.err().map(String::from).unwrap_or_default(),
                )
                .await?
            }
        }
    }
    cx.store.own_outputs(name, &written_files).await?;
    cx.store.all_delivered(name, &deliveries).await?;
    // The copy from before already knows the new content as ours.
    let _ = cx.save_owned(name).await;
    Ok(())
}

impl Work {
    /// Decides whether the path may be written and with what, and fills in its entry for the ledger.
    fn prepare(
        &mut self,
        certificate: &Certificate,
        material: &Material,
        folder: &Folder,
        now: Timestamp,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let (name, output, path) = (&certificate.name, &self.output, self.output.path.display());
        let found = output::inspect(output)?;
        self.exists |= found != Found::Nothing;
        let digest = if let Found::File { digest, .. } = found {
            Some(digest)
        } else {
            None
        };
        let is_ours = self.owned.as_ref().is_some_and(|(owner, owned)| {
            let was_written = owner == name && (owned.written.is_some() || output.in_place);
            was_written || digest.is_some_and(|digest| owned.is_our_content(digest))
        });
        let bytes = output::render(output, material)?;
        let is_intact = digest
            .zip(self.owned.as_ref())
            .is_some_and(|(digest, (_, owned))| owned.is_our_content(digest));
        self.loses_access = matches!(
            found,
            Found::File {
                access_ok: false,
                ..
            }
        ) && is_intact
            && inspector::has_access_from_hook(certificate, output);
        let is_revision =
            |content: &[u8]| recognize::is_a_revision(output, content, folder, material);
        match &found {
            Found::Nothing => {}
            Found::File { .. } if is_ours && !is_intact => {
                let content = output::read(&output.path)?;
                if !content.is_empty() && !is_revision(&content)? {
                    let copy = folder.keep_replacement(&output.path, &content, now)?;
                    self.note = format!(
                        ", and kept the file that had replaced it as {}; to put files in by hand, first run `certkeeper pause {name}`",
                        copy.display()
                    );
                }
            }
            _ if is_ours => {}
            Found::File { .. } if output.adopt => {
                let copy = folder.keep_copy(&output.path, &output::read(&output.path)?, now)?;
                self.note = format!(", and kept the file that was there as {}", copy.display());
            }
            Found::Other(_) if output.adopt => {
                self.note = std::fs::read_link(&output.path)
                    .map(|to| format!(", in place of a link to {}", to.display()))
                    .unwrap_or_default();
            }
            // The store and the ledger may both be lost.
            Found::File { .. } if is_revision(&output::read(&output.path)?)? => {}
            Found::File { .. } | Found::Other(_) => {
                let what = if let Found::Other(what) = &found {
                    what
                } else {
                    "a file"
                };
                return Err(Problem::from(format!(
                    "{path} is {what} that certkeeper did not create, so it was left untouched; move it away, or set \
                     `adopt = true` on the output to take it over and keep a copy"
                )));
            }
        }

        let (owner, earlier) = self
            .owned
            .take()
            .unwrap_or((name.clone(), Owned::default()));
        let mut folders = earlier.folders.clone();
        folders.extend(
            output::missing_folders(&output.path)
                .into_iter()
                .filter(|folder| !earlier.folders.contains(folder)),
        );
        let writing = Fingerprint::of(&bytes);
        let owned = Owned {
            // An adopted or recognized file is ours from here on.
            written: digest
                .filter(|digest| !is_ours || earlier.is_our_content(*digest))
                .or(earlier.written),
            writing: Some(writing),
            delete_on_retire: output.delete_on_retire,
            folders,
            password_stamp: inspector::password_stamp(output),
            inode: earlier.inode,
        };
        self.owned = Some((owner, owned));
        Ok((found
            != Found::File {
                digest: writing,
                access_ok: true,
            })
        .then_some(bytes))
    }
}

/// Enters the paths in the store, taking over those that another certificate no longer declares.
async fn enter(cx: &Context, name: &CertificateName, works: &mut [Work]) -> Result<(), JobError> {
    let entry = |work: &Work| Some((work.output.path.clone(), work.owned.as_ref()?.1.clone()));
    let entries: Vec<_> = works
        .iter()
        .filter(|work| work.content.is_ok())
        .filter_map(entry)
        .collect();
    cx.store.own_outputs(name, &entries).await?;
    for work in works.iter_mut().filter(|work| work.content.is_ok()) {
        let (path, Some((owner, _))) = (&work.output.path, &work.owned) else {
            continue;
        };
        if owner != name {
            cx.store
                .release_output(
                    owner,
                    path,
                    &format!("handed {} over to {name}", path.display()),
                )
                .await?;
            work.content = cx.save_owned(owner).await.and(work.content.clone());
        }
    }
    Ok(())
}

/// If half of a pair cannot be replaced, the other halves stay as they are too, and still match it.
fn commit(mut works: Vec<Work>, has_both_halves: bool) -> Vec<Work> {
    let mut staged = Vec::new();
    for work in &mut works {
        let inode = work.owned.as_ref().and_then(|(_, owned)| owned.inode);
        let bytes = work.content.as_ref().ok().and_then(Option::as_ref);
        let stage = bytes.map(|bytes| output::stage_over(&work.output, bytes, inode));
        if let (Some(Ok(staged)), Some((_, owned))) = (&stage, &mut work.owned) {
            owned.inode = staged.inode();
        }
        staged.push(stage.transpose().unwrap_or_else(|error| {
            work.content = Err(error);
            None
        }));
    }
    let is_half = |work: &Work| has_both_halves && work.exists && work.output.format.is_half();
    let stuck = works
        .iter()
        .find(|work| is_half(work) && work.content.is_err())
        .map(|work| work.output.path.clone());
    for (work, staged) in works.iter_mut().zip(staged) {
        let result = match (staged, &stuck) {
            (Some(_), Some(stuck)) if is_half(work) => Err(format!(
                "{} was not updated, so that it still matches {}",
                work.output.path.display(),
                stuck.display()
            )),
            (staged, _) => staged
                .map_or(Ok(()), output::Staged::commit)
                .map_err(String::from),
        };
        if let Err(error) = result {
            work.content = Err(Problem::from(error));
        }
    }
    works
}

fn material(
    state: &StateDir,
    certificate: &Certificate,
    current: Option<&Issued>,
) -> Result<Material, Problem> {
    let revision = current.map_or(Revision::PLACEHOLDER, |current| current.revision);
    let stored = state
        .folder(&certificate.name)
        .load(revision)?
        .and_then(Material::of_stored)
        .map(|it| (it.key, it.chain));
    let (key, chain) =
        stored.ok_or_else(|| format!("the files of revision {revision} are missing"))?;
    let issuer = inspector::trusted_issuer(
        certificate,
        current.map(|current| current.directory.as_str()),
    );
    let trust = issuer
        .map(|issuer| state.trust_bundle(issuer))
        .transpose()?
        .flatten();
    Ok(Material {
        key,
        chain,
        trust,
        alias: certificate.name.to_string(),
    })
}
