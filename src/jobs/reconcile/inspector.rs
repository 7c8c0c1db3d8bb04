//! Comparing records with the files, inside the state directory and outside it. The files win.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use crate::config::{Certificate, Issuer, Output};
use crate::delivery::output;
use crate::delivery::output::Found;
use crate::jobs::{Context, JobError};
use crate::model::{
    CertificateName, Fingerprint, Problem, Record, ReissueReason, Reload, Secret, Service,
    TargetId, Timestamp,
};
use crate::os::file::Access;
use crate::os::sync::side_by_side;
use crate::os::users;
use crate::pki;
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::{Declaration, delivery};
use crate::store::db::StoreError;
use crate::store::files::{StateDir, SurveyAccess};

/// A certificate, and the record that its files are compared with.
pub type Subject = (Arc<Record>, Arc<ManagedCertificate>);

/// Reads the files of many certificates, and what they share only once. It blocks, and changes nothing.
#[derive(Clone)]
pub struct Inspector {
    state: StateDir,
    is_owner: bool,
    trusts_stamps: bool,
    now: Timestamp,
    bundles: HashMap<String, Option<(Fingerprint, String)>>,
}

/// A record as the files say that it should be.
pub struct Finding {
    pub record: Record,
    pub repairs: Vec<String>,
}

/// Corrects the records, and returns the certificates that it changed or could not check, with why not.
pub async fn reconcile(
    cx: &Context,
    certificates: Vec<Arc<ManagedCertificate>>,
) -> Vec<(CertificateName, Result<(), JobError>)> {
    let examiner = Inspector::new(cx.state.clone(), true, cx.now());
    let subjects: Vec<_> = certificates
        .into_iter()
        .map(|managed| (cx.store.record(&managed.name), managed))
        .collect();
    let findings = cx
        .read_blocking(move || Ok(examiner.examine_all(&subjects)))
        .await
        .unwrap_or_default();
    let stores = findings
        .into_iter()
        .map(|((seen, managed), finding)| async move {
            let name = managed.name.clone();
            let result = match finding {
                Ok(finding) => cx
                    .store
                    .reconcile(&name, &seen, &finding.record, &finding.repairs)
                    .await
                    .map_err(JobError::from),
                Err(error) => Err(JobError::Disk(error.to_string())),
            };
            (name, result)
        });
    let stores: Vec<_> = stores.collect();
    stream::iter(stores).buffer_unordered(256).collect().await
}

/// Reads the folder whatever its stamp says: an installation stamps it even if it holds a revision that the store missed.
pub async fn reconcile_one(cx: &Context, managed: &ManagedCertificate) -> Result<(), JobError> {
    // Another step of the same certificate may change the record while the files are read.
    for _ in 0..8 {
        cx.store.settle(&managed.name).await?;
        let (mut examiner, seen) = (
            Inspector::new(cx.state.clone(), true, cx.now()),
            cx.store.record(&managed.name),
        );
        let (subject, record) = (managed.clone(), seen.clone());
        examiner.trusts_stamps = false;
        let Some(finding) = cx
            .read_blocking(move || examiner.examine(&subject, &record))
            .await
            .map_err(String::from)
            .map_err(JobError::Disk)?
        else {
            return Ok(());
        };
        match cx
            .store
            .reconcile(&managed.name, &seen, &finding.record, &finding.repairs)
            .await
        {
            Err(StoreError::Outdated) => {}
            result => return Ok(result?),
        }
    }
    Err(StoreError::Outdated.into())
}

/// The fingerprint of the trust bundle that goes with a revision from `directory`.
pub fn trust(state: &StateDir, certificate: &Certificate, directory: &str) -> Option<Fingerprint> {
    state
        .trust_bundle(trusted_issuer(certificate, Some(directory))?)
        .ok()?
        .map(Fingerprint::of)
}

/// The issuer whose roots are delivered with the certificate. A local issuer's always are, since
/// services may read them in the state directory.
pub fn trusted_issuer<'a>(
    certificate: &'a Certificate,
    directory: Option<&str>,
) -> Option<&'a Issuer> {
    let issuers = &certificate.issuers;
    let issuer = issuers
        .iter()
        .find(|issuer| Some(issuer.directory().as_str()) == directory)
        .or(issuers.first())?;
    (issuer.is_local() || certificate.outputs.iter().any(Output::needs_roots)).then_some(issuer)
}

pub fn key_access(certificate: &Certificate) -> Result<Access, Problem> {
    certificate
        .group
        .as_deref()
        .map(users::group_id)
        .transpose()
        .map(Access::key)
}

/// Whether a command of the operator's runs after each renewal, and may give others access to the files.
fn has_hooks(certificate: &Certificate) -> bool {
    !certificate.deploy_hooks.is_empty()
        || certificate
            .services
            .iter()
            .any(|service| matches!(service.reload, Reload::Command(_)))
}

/// Without a declared `group`, the access that a hook gave to a group stays.
pub fn hooks_decide_key_access(certificate: &Certificate) -> bool {
    certificate.group.is_none() && has_hooks(certificate)
}

/// The same for an output that declares no access of its own. Nobody but one group may have gained a right.
pub fn has_access_from_hook(certificate: &Certificate, output: &Output) -> bool {
    let default = if output.format.holds_key() {
        Access::PRIVATE
    } else {
        Access::PUBLIC
    }
    .mode;
    let is_undeclared = output.owner.is_none() && output.group.is_none() && output.mode == default;
    is_undeclared
        && has_hooks(certificate)
        && output
            .path
            .symlink_metadata()
            .is_ok_and(|found| found.mode() & 0o7777 & !(default | 0o040) == 0)
}

/// A lost store has forgotten what the services have. It is no newer than what the files have, and so ends no later.
fn assume_in_use(record: &mut Record, declaration: &Declaration) {
    let Some(end) = record
        .current
        .as_ref()
        .filter(|current| !current.adopted)
        .map(|it| it.not_after)
    else {
        return;
    };
    for (consumer, _) in declaration
        .targets
        .iter()
        .filter(|(it, _)| matches!(it, TargetId::Service(_) | TargetId::Verify(_)))
    {
        let delivery = record.deliveries.entry(consumer.clone()).or_default();
        // It may end much sooner, so the reload cannot wait for a window.
        delivery.is_urgent |=
            delivery.in_use_until.is_none() && matches!(consumer, TargetId::Service(_));
        delivery.in_use_until.get_or_insert(end);
    }
}

pub fn services_to_keep(certificate: &Certificate) -> &[Arc<Service>] {
    if certificate
        .outputs
        .iter()
        .any(|output| output.delete_on_retire)
    {
        &certificate.services
    } else {
        &[]
    }
}

pub fn password_stamp(output: &Output) -> Option<Fingerprint> {
    let Some(Secret::File(path)) = &output.password else {
        return None;
    };
    let found = std::fs::metadata(path).ok()?;
    Some(Fingerprint::of(format!(
        "{} {} {}",
        found.ino(),
        found.mtime(),
        found.mtime_nsec()
    )))
}

impl Inspector {
    /// Anyone but the owner is not held to what they cannot read.
    pub fn new(state: StateDir, is_owner: bool, now: Timestamp) -> Self {
        Self {
            state,
            is_owner,
            trusts_stamps: true,
            now,
            bundles: HashMap::new(),
        }
    }

    pub fn is_owner(&self) -> bool {
        self.is_owner
    }

    /// Those whose record is wrong, or whose files cannot be read.
    pub fn examine_all(&self, subjects: &[Subject]) -> Vec<(Subject, Result<Finding, Problem>)> {
        side_by_side(subjects, |share| {
            let mut examiner = self.clone();
            share
                .iter()
                .filter_map(|it| Some((it.clone(), examiner.examine(&it.1, &it.0).transpose()?)))
                .collect()
        })
    }

    /// `None` if the record is right, or if a reader who is not the owner may not see the folder.
    pub fn examine(
        &mut self,
        managed: &ManagedCertificate,
        seen: &Record,
    ) -> Result<Option<Finding>, Problem> {
        let (folder, declaration) = (
            self.state.folder(&managed.name),
            managed.config_status.declaration(),
        );
        let mut finding = Finding {
            record: seen.clone(),
            repairs: Vec::new(),
        };
        if !self.trusts_stamps
            || seen.attempt.is_some()
            || seen.stamp.is_none()
            || seen.stamp != folder.stamp()
        {
            let exact = managed
                .certificate
                .as_ref()
                .filter(|certificate| !hooks_decide_key_access(certificate));
            let access = match self.is_owner {
                true => {
                    SurveyAccess::Owner(exact.and_then(|certificate| key_access(certificate).ok()))
                }
                false => SurveyAccess::Public,
            };
            let source = declaration.and_then(|declaration| declaration.sources.first());
            let survey = match folder.survey(seen, access) {
                Err(error) if !self.is_owner && error.kind() == ErrorKind::PermissionDenied => {
                    return Ok(None);
                }
                survey => survey?,
            };
            let is_pending = declaration.is_some_and(|declaration| {
                delivery::owed(declaration, seen)
                    .iter()
                    .any(|pending| pending.target == TargetId::Files)
            });
            finding.repairs = survey.awaiting_installation(is_pending).correct(
                &mut finding.record,
                source,
                self.now,
            );
        }
        match (&managed.certificate, declaration) {
            (Some(certificate), Some(declaration)) if finding.record != Record::default() => {
                follow_config(&mut finding.record, certificate, declaration);
                if seen.current.is_none() {
                    assume_in_use(&mut finding.record, declaration);
                }
                finding
                    .record
                    .omitted
                    .retain(|name, _| certificate.optional.contains(name));
                finding.record.next_key.take_if(|_| !certificate.next_key);
                if self.is_owner
                    || certificate
                        .key_file
                        .as_ref()
                        .is_none_or(|path| std::fs::File::open(path).is_ok())
                {
                    crate::jobs::issue::external::correct(
                        &mut finding.record,
                        certificate,
                        &folder,
                        self.now,
                    );
                }
                self.check_trust(&mut finding.record, certificate);
                self.check_outputs(&mut finding, certificate, declaration);
                crate::jobs::deliver::sites::correct(
                    &mut finding.record,
                    certificate,
                    &self.state,
                    self.now,
                );
            }
            _ => finding.repairs.clear(),
        }
        Ok((finding.record != *seen).then_some(finding))
    }

    fn check_trust(&mut self, record: &mut Record, certificate: &Certificate) {
        let Some(current) = &record.current else {
            return;
        };
        let Some(issuer) = trusted_issuer(certificate, Some(&current.directory)) else {
            record.trust = None;
            return;
        };
        let read = || {
            self.state
                .trust_bundle(issuer)
                .ok()
                .flatten()
                .map(|pem| (Fingerprint::of(&pem), pem))
        };
        let Some((trust, pem)) = self.bundles.entry(issuer.name.clone()).or_insert_with(read)
        else {
            return;
        };
        if record.trust == Some(*trust) {
            return;
        }
        if issuer.is_local()
            && issuer.directory() == current.directory
            && record.reissue_reason != Some(ReissueReason::KeyLost)
        {
            let Ok(Some(stored)) = self
                .state
                .folder(&certificate.name)
                .load_public(current.revision)
            else {
                return;
            };
            let roots = pki::bundle(pem.as_bytes()).unwrap_or_default();
            let is_trusted = roots
                .iter()
                .any(|root| stored.chain.leaf().is_issued_by(root));
            record.reissue_reason =
                (!is_trusted && current.not_after > self.now).then_some(ReissueReason::RootLost);
        }
        record.trust = Some(*trust);
        record.changed_at = self.now;
    }

    fn check_outputs(
        &self,
        Finding { record, repairs }: &mut Finding,
        certificate: &Certificate,
        declaration: &Declaration,
    ) {
        if certificate.outputs.is_empty()
            || record
                .owned
                .pause
                .is_some_and(|it| it.until.is_none_or(|until| until > self.now))
        {
            return;
        }
        let owed: HashSet<_> = delivery::owed(declaration, record)
            .into_iter()
            .map(|pending| pending.target)
            .collect();
        for output in &certificate.outputs {
            let consumer = TargetId::Output(output.path.clone());
            let Some(delivery) = record
                .deliveries
                .get_mut(&consumer)
                .filter(|it| it.done.is_some())
            else {
                continue;
            };
            if owed.contains(&consumer) {
                continue;
            }
            let owned = record.owned.outputs.get(&output.path);
            let flaw = match output::inspect(output) {
                Ok(Found::Nothing) => "was deleted",
                Ok(Found::File { digest, .. })
                    if !owned.is_some_and(|owned| owned.is_our_content(digest)) =>
                {
                    "was altered"
                }
                Ok(Found::File {
                    access_ok: false, ..
                }) if !has_access_from_hook(certificate, output) => "had the wrong owner or mode",
                Ok(Found::Other(_)) => "was replaced",
                _ if !self.is_owner => continue,
                Err(_) => "cannot be read",
                Ok(_)
                    if owned
                        .is_some_and(|owned| owned.password_stamp != password_stamp(output)) =>
                {
                    "has a new password"
                }
                Ok(_) => continue,
            };
            delivery.done = None;
            record.changed_at = self.now;
            repairs.push(format!("the output {} {flaw}", output.path.display()));
        }
    }
}

/// Forgets the consumers that have left the config, but not the files that they left behind.
fn follow_config(record: &mut Record, certificate: &Certificate, declaration: &Declaration) {
    if record.source.as_deref() != Some(&certificate.file) {
        record.source = Some(certificate.file.to_path_buf());
    }
    record.owned.removal = None;
    record.fleet.take_if(|_| declaration.sharing.is_none());
    let is_unproven = record
        .current
        .as_ref()
        .is_some_and(|current| current.adopted);
    let to_do = certificate.to_do.renewal.first().filter(|_| is_unproven);
    let to_do = to_do.map(|item| format!("{item} (see {})", certificate.file.display()));
    if record.preflight.as_ref().and_then(|it| it.to_do.as_ref()) != to_do.as_ref() {
        record.preflight.get_or_insert_default().to_do = to_do;
    }
    if !record.owned.outputs.is_empty() && record.owned.services != services_to_keep(certificate) {
        record.owned.services = services_to_keep(certificate).to_vec();
        // The ledger's plain copy is now out of date, which only a full survey finds.
        record.stamp = None;
    }
    let is_to_be_deleted = |consumer: &TargetId| match consumer {
        TargetId::Output(path) => record
            .owned
            .outputs
            .get(path)
            .is_some_and(|owned| owned.delete_on_retire),
        _ => false,
    };
    record
        .deliveries
        .retain(|consumer, _| declaration.has(consumer) || is_to_be_deleted(consumer));
}
