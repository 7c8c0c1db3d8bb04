//! The checks as the engine runs them, and their results in the terms of `plan::preflight`.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;

use super::finding::Subject;
use super::names::DeclaredName;
use super::run::CheckRun;
use super::suite::{self, Selection};
use super::{addresses, issuers, services};
use crate::config::Certificate;
use crate::model::{Identifier, Reload};
use crate::plan::preflight::hold::TestFailure;
use crate::plan::preflight::pid_files::PidFileSighting;
use crate::plan::preflight::round::{Observed, PidFile};
use crate::plan::preflight::{Depth, results};

/// Checks each certificate to its depth. The future is large, so it is boxed for the jobs that
/// hold it.
pub fn check(run: &CheckRun) -> BoxFuture<'_, ()> {
    Box::pin(check_to_depth(run))
}

async fn check_to_depth(run: &CheckRun) {
    for certificate in &run.certificates {
        for service in &certificate.services {
            services::look_for_pid_file(run, service).await;
        }
    }

    let mut in_full = run.certificates.clone();
    in_full.retain(|certificate| run.depth_of(&certificate.name) != Some(Depth::Baseline));
    issuers::check(run, &in_full).await;

    let names = DeclaredName::all_of(&run.certificates);
    let mut reachable = names.clone();
    reachable.retain(|name| is_as_the_ca_finds_it(run, name.certificate));

    let selection = Selection {
        names: &names,
        reachable: &reachable,
        dns01: &DeclaredName::all_of(&in_full),
        may_write_dns: &|certificate| may_write_dns(run, certificate),
        delivered: &in_full,
    };
    suite::check_certificates(run, &selection).await;
}

/// What `before` or `before_order` would change for the CA cannot be tested without them.
fn is_as_the_ca_finds_it(run: &CheckRun, certificate: &Certificate) -> bool {
    let challenge = &certificate.challenge;
    let is_server_stopped = run
        .background()
        .is_some_and(|options| options.is_server_stopped);
    challenge.before.is_none() && challenge.before_order.is_empty() && !is_server_stopped
}

fn may_write_dns(run: &CheckRun, certificate: &Certificate) -> bool {
    run.depth_of(&certificate.name) == Some(Depth::Full)
        && certificate.challenge.before_order.is_empty()
}

/// What the run has found about a certificate's next renewal.
pub fn observed(run: &CheckRun, certificate: &Certificate) -> BTreeMap<String, Observed> {
    let own = run.results_of(&Subject::of(certificate));
    let of_issuer = |name: &str| run.results_of(&Subject::Issuer(name.to_owned()));
    results::observed(certificate, own, of_issuer)
}

/// The pid files of the certificate's services.
pub fn pid_files(run: &CheckRun, certificate: &Certificate) -> Vec<PidFile> {
    let mut pid_files = Vec::new();
    for service in &certificate.services {
        if let Reload::Signal { pid_file, .. } = &service.reload {
            let verdict = run.cache.services.get(&service.name);
            pid_files.push(PidFile {
                service: service.name.clone(),
                path: pid_file.clone(),
                is_running: verdict.is_some_and(|verdict| verdict.is_ok()),
            });
        }
    }
    pid_files
}

/// `None` unless all of the certificate's services were looked at.
pub fn pid_file_sightings(
    run: &CheckRun,
    certificate: &Certificate,
) -> Option<Vec<PidFileSighting>> {
    let mut sightings = Vec::new();
    for service in &certificate.services {
        sightings.extend(run.cache.pid_files.get(&service.name)?);
    }
    Some(sightings)
}

/// See [`results::test_failures`].
pub fn test_failures(run: &CheckRun, certificate: &Certificate) -> Vec<TestFailure> {
    results::test_failures(run.results_of(&Subject::of(certificate)))
}

/// See [`results::optional_name_errors`]. `is_first` says that the certificate has never been
/// issued.
pub async fn optional_name_errors(
    run: &CheckRun,
    certificate: &Certificate,
    is_first: bool,
) -> BTreeMap<Identifier, Option<String>> {
    let own = run.results_of(&Subject::of(certificate));

    let mut elsewhere = BTreeSet::new();
    for name in &certificate.optional {
        if is_answered_elsewhere(run, DeclaredName { certificate, name }).await {
            elsewhere.insert(name.clone());
        }
    }
    results::optional_name_errors(certificate, &own, &elsewhere, is_first)
}

/// Whether a wrong answer at this name must have come from another host. Our own listener would
/// have given the right one.
async fn is_answered_elsewhere(run: &CheckRun, name: DeclaredName<'_>) -> bool {
    let resolved = run.resolve(name).await;
    let leads_here = resolved
        .addresses()
        .iter()
        .copied()
        .any(addresses::is_local);
    !leads_here || name.listener_port().is_some()
}
