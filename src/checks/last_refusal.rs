//! What the CA's last error adds to a test that passes from this host.

use super::finding::{Level, Subject, Verdict};
use super::limits::on_disk;
use super::run::CheckRun;
use crate::config::Certificate;
use crate::health::View;
use crate::model::preflight::{Check, FailedValidation, Symptom};
use crate::store::files::snapshot;

/// It goes by the results of the reachability tests, so it runs after them.
pub async fn check(run: &CheckRun) {
    let state = run.state.clone();
    let Ok(Some(view)) = on_disk(move || Ok(snapshot::read_latest::<View>(&state)?)).await else {
        return;
    };

    for certificate in &run.certificates {
        if let Some(refusal) = last_refusal(&view, certificate)
            && let Some(port) = reachable_port(run, certificate)
        {
            run.record(
                Subject::of(certificate),
                [explain(refusal, certificate, port)],
            );
        }
    }
}

/// Only for a certificate that is still failing.
fn last_refusal<'a>(view: &'a View, certificate: &Certificate) -> Option<&'a FailedValidation> {
    let record = &view.certificates.get(&certificate.name)?.record;
    record.failure.as_ref()?;
    record.preflight.as_ref()?.refusal.as_ref()
}

/// The port that the CA connects to, if every test of the certificate's names has passed.
fn reachable_port(run: &CheckRun, certificate: &Certificate) -> Option<u16> {
    let mut tests = run.results_of(&Subject::of(certificate));
    tests.retain(|result| result.verdict.check.tests_reachability());
    if !tests.iter().all(|test| test.verdict.is_ok()) {
        return None;
    }

    match tests.first()?.verdict.check {
        Check::Http01 => Some(80),
        _ => Some(443),
    }
}

fn explain(refusal: &FailedValidation, certificate: &Certificate, port: u16) -> Verdict {
    let FailedValidation {
        at, symptom, error, ..
    } = refusal;
    let what = match symptom {
        Symptom::NoConnection => "timed out or could not connect",
        Symptom::NoAddress => "found no address",
        Symptom::WrongAnswer => "got a wrong answer",
    };
    let to_check = match symptom {
        Symptom::NoConnection => &format!("the firewall and NAT for port {port}"),
        Symptom::NoAddress => "the name's public DNS records",
        Symptom::WrongAnswer => "that the name's public DNS records lead to this host",
    };

    let level = Level::error_or_warning(*symptom == Symptom::NoConnection);
    let message = format!("the CA {what} at {at}, but it works from this host ({error})");
    let name = &certificate.name;
    let fix = format!("check {to_check}; if that is fixed already, run `certkeeper renew {name}`");
    Verdict::new(level, Check::LastError, message, fix)
}
