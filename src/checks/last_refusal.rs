//! What the CA's last error adds to a test that passes from this host.

use super::exam::{Exam, on_disk};
use super::{Level, Subject, Verdict};
use crate::health::View;
use crate::model::preflight::{Refusal, Symptom};
use crate::store::files::snapshot;

pub async fn check(exam: &Exam) {
    let state = exam.state.clone();
    let Ok(Some(view)) = on_disk(move || Ok(snapshot::read_latest::<View>(&state)?)).await else {
        return;
    };
    for certificate in &exam.certificates {
        let record = view
            .certificates
            .get(&certificate.name)
            .map(|entry| &entry.record)
            .filter(|it| it.failure.is_some());
        let Some(Refusal {
            at, symptom, error, ..
        }) = record.and_then(|it| it.preflight.as_ref()?.refusal.as_ref())
        else {
            continue;
        };
        let (subject, is_reach) = (Subject::of(certificate), |check| {
            matches!(check, "http-01" | "tls-alpn-01")
        });
        let tests: Vec<_> = exam
            .noted(&subject)
            .into_iter()
            .map(|it| it.verdict)
            .filter(|it| is_reach(it.check))
            .collect();
        let Some(test) = tests
            .first()
            .filter(|_| tests.iter().all(|test| test.level == Level::Ok))
        else {
            continue;
        };
        let port = if test.check == "http-01" { 80 } else { 443 };
        let (level, what, fix) = match symptom {
            Symptom::NoConnection => (
                Level::Error,
                "timed out or could not connect",
                format!("check the firewall and NAT for port {port}"),
            ),
            Symptom::NoAddress => (
                Level::Warning,
                "found no address",
                "check the name's public DNS records".into(),
            ),
            Symptom::WrongAnswer => (
                Level::Warning,
                "got a wrong answer",
                "check that the name's public DNS records lead to this host".into(),
            ),
        };
        let message = format!("the CA {what} at {at}, but it works from this host ({error})");
        let fix = format!(
            "{fix}; if that is fixed already, run `certkeeper renew {}`",
            certificate.name
        );
        exam.record(&subject, [Verdict::new(level, "last-error", message, fix)]);
    }
}
