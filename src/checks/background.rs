//! The checks as the engine runs them, and their results in the terms of `plan::preflight`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::BoxFuture;

use super::finding::{Level, Subject, Verdict};
use super::names::DeclaredName;
use super::run::{CheckResult, CheckRun};
use super::suite::{self, Selection};
use super::{addresses, issuers};
use crate::config::Certificate;
use crate::model::preflight::{Check, Symptom};
use crate::model::{Identifier, Problem, Reload};
use crate::plan::preflight::Depth;
use crate::plan::preflight::hold::TestFailure;
use crate::plan::preflight::round::{Observed, PidFile, Weight};

/// Checks each certificate to its depth. The future is large, so it is boxed for the jobs that
/// hold it.
pub fn check(run: &CheckRun) -> BoxFuture<'_, ()> {
    Box::pin(check_to_depth(run))
}

async fn check_to_depth(run: &CheckRun) {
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

/// What the run has found about a certificate's next renewal, by [`Check::key`].
pub fn observed(run: &CheckRun, certificate: &Certificate) -> BTreeMap<String, Observed> {
    // The worst comes last, and so replaces the others of its key.
    let mut results = results_for_renewal(run, certificate);
    results.sort_by_key(|result| Reverse(result.verdict.level));

    let mut by_key = BTreeMap::new();
    for CheckResult { verdict, name, .. } in results {
        let check = verdict.check;
        let Some(weight) = Weight::of(check) else {
            continue;
        };
        let observed = observe(verdict, weight);

        // `ipv6` only ever reports failures, so it enters the baseline with the name's own test.
        if check.tests_reachability() && observed == Observed::Passed(weight) {
            let key = Check::Ipv6.key(name.as_ref());
            by_key.entry(key).or_insert(Observed::Passed(weight));
        }
        by_key.insert(check.key(name.as_ref()), observed);
    }
    by_key
}

/// The results that a renewal depends on.
fn results_for_renewal(run: &CheckRun, certificate: &Certificate) -> Vec<CheckResult> {
    let mut results = run.results_of(&Subject::of(certificate));

    // With a fallback, an issuer's trouble fails no renewal.
    if let [issuer] = &certificate.issuers[..] {
        let mut of_issuer = run.results_of(&Subject::Issuer(issuer.name.clone()));
        // A CA that does not answer is not this host's to fix.
        of_issuer.retain(|result| result.verdict.check != Check::Ca);
        results.extend(of_issuer);
    }

    // An optional name that fails is omitted, unless no other name is left.
    if certificate.request.names.len() != 1 {
        let is_optional = |name: &Identifier| certificate.optional.contains(name);
        results.retain(|result| !result.name.as_ref().is_some_and(is_optional));
    }
    results
}

fn observe(verdict: Verdict, weight: Weight) -> Observed {
    // These only warn where this host may be unable to tell, which the baseline settles.
    let warning_is_failure = verdict.check.tests_reachability() || verdict.check == Check::Ipv6;

    match verdict.level {
        Level::Unknown => Observed::Skipped,
        Level::Ok => Observed::Passed(weight),
        Level::Warning if !warning_is_failure => Observed::Passed(weight),
        Level::Warning | Level::Error => Observed::Failed {
            message: verdict.message,
            fix: verdict.fix.unwrap_or_default(),
            weight,
        },
    }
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

/// The errors that the CA's validation would meet too.
pub fn test_failures(run: &CheckRun, certificate: &Certificate) -> Vec<TestFailure> {
    let mut failures = Vec::new();
    for CheckResult {
        verdict,
        name,
        symptom,
    } in run.results_of(&Subject::of(certificate))
    {
        if let Some(symptom) = symptom
            && verdict.is_error()
        {
            failures.push(TestFailure {
                key: verdict.check.key(name.as_ref()),
                symptom,
                problem: Problem {
                    what: verdict.message,
                    fix: verdict.fix,
                },
            });
        }
    }
    failures
}

/// For each optional name: why it fails, if that is the name's own doing and not this host's.
/// `is_first` says that the certificate has never been issued.
pub async fn optional_name_errors(
    run: &CheckRun,
    certificate: &Certificate,
    is_first: bool,
) -> BTreeMap<Identifier, Option<String>> {
    let results = run.results_of(&Subject::of(certificate));

    // Where a required name does not resolve either, this host sees another DNS than the CA.
    let is_required = |name: &Identifier| !certificate.optional.contains(name);
    let sees_other_dns = results.iter().any(|result| {
        result.symptom == Some(Symptom::NoAddress)
            && result.verdict.is_error()
            && result.name.as_ref().is_some_and(is_required)
    });
    let reaches_some_name = results
        .iter()
        .any(|result| result.verdict.check.tests_reachability() && result.verdict.is_ok());

    let mut errors = BTreeMap::new();
    for name in &certificate.optional {
        let is_elsewhere = is_answered_elsewhere(run, DeclaredName { certificate, name }).await;
        let is_own_doing = |result: &CheckResult| match result.symptom {
            Some(Symptom::NoAddress) => result.verdict.is_error() && !sees_other_dns,
            Some(Symptom::WrongAnswer) => reaches_some_name || (is_first && is_elsewhere),
            Some(Symptom::NoConnection) => reaches_some_name,
            None => false,
        };

        let failure = results
            .iter()
            .filter(|result| result.name.as_ref() == Some(name))
            .find(|result| result.verdict.level <= Level::Warning && is_own_doing(result));
        errors.insert(
            name.clone(),
            failure.map(|result| result.verdict.message.clone()),
        );
    }
    errors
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
