//! The checks that find what would make the next renewal fail. They place no order, make no account and reload
//! nothing. `doctor` runs them for an operator, and the engine for the early warning.

mod addresses;
mod answers;
pub mod background;
mod caa;
pub mod doctor;
mod exam;
mod fetch;
mod finding;
mod fleet;
mod issuers;
mod key_access;
mod last_refusal;
mod lookups;
mod memo;
mod needs;
mod outputs;
mod permissions;
mod persist;
mod ports;
mod reach;
mod services;
mod sites;
mod state;
mod txt;

use std::sync::Arc;

use futures_util::{StreamExt, stream};

pub use self::answers::AnswerLog;
pub use self::exam::{Background, Exam};
pub use self::finding::{Finding, Level, Report, Subject, Verdict};
use crate::challenge::Port;
use crate::config::{Certificate, Method};
use crate::model::Identifier;
use crate::model::preflight::Symptom;

/// Each takes a few sockets, and all together stay far below the usual limit of 1024 descriptors.
const AT_ONCE: usize = 32;

pub async fn check_all(exam: &Exam) {
    state::check(exam).await;
    tokio::join!(issuers::check(exam), fleet::check(exam));
    let with_acme = exam
        .certificates
        .iter()
        .filter(|certificate| has_acme(certificate));
    let names: Vec<_> = with_acme
        .flat_map(|certificate| {
            certificate
                .request
                .names
                .iter()
                .map(move |name| (&**certificate, name))
        })
        .collect();
    // Names are looked up first, so that a port is held for as short a time as can be: the daemon may need it.
    each(&names, |(certificate, name)| {
        check_in_dns(exam, certificate, name)
    })
    .await;
    tokio::join!(
        check_reach(exam, &names),
        txt::check(exam, &names, &|_| true),
        each(&exam.certificates, |certificate| check_delivery(
            exam,
            certificate
        )),
    );
    last_refusal::check(exam).await;
}

/// The certificates that need a listener whose port they cannot get, each with the reason.
pub async fn without_port(exam: &Exam) -> Vec<(crate::model::CertificateName, Verdict)> {
    let mut found = Vec::new();
    for port in [Port::Http, Port::TlsAlpn] {
        let needs_it = |it: &&Arc<Certificate>| {
            it.request
                .names
                .iter()
                .any(|name| port_of(it, name) == Some(port))
        };
        let users: Vec<_> = exam
            .certificates
            .iter()
            .filter(|it| has_acme(it))
            .filter(needs_it)
            .collect();
        if !users.is_empty() {
            let listener = ports::take(exam, port).await;
            for certificate in users {
                let errors = listener
                    .judge(exam, certificate)
                    .await
                    .into_iter()
                    .filter(|it| it.level == Level::Error);
                found.extend(errors.map(|verdict| (certificate.name.clone(), verdict)));
            }
        }
    }
    found
}

async fn check_reach(exam: &Exam, names: &[(&Certificate, &Identifier)]) {
    let (names, shared): (Vec<_>, Vec<_>) = names
        .iter()
        .copied()
        .partition(|(it, _)| fleet::answers_alone(it));
    for (certificate, name) in shared {
        if matches!(
            certificate.challenge.method(name).kind(),
            crate::model::ChallengeKind::Http01 | crate::model::ChallengeKind::TlsAlpn01
        ) {
            exam.record(&Subject::of(certificate), [fleet::untested()]);
        }
    }
    for port in [Port::Http, Port::TlsAlpn] {
        let users: Vec<_> = names
            .iter()
            .filter(|(certificate, name)| port_of(certificate, name) == Some(port))
            .collect();
        if !users.is_empty() {
            let listener = ports::take(exam, port).await;
            each(users, |(certificate, name)| {
                reach::by_listener(exam, certificate, name, &listener)
            })
            .await;
        }
    }
    each(&names, |(certificate, name)| {
        reach::by_webroot(exam, certificate, name)
    })
    .await;
}

async fn check_in_dns(exam: &Exam, certificate: &Certificate, name: &Identifier) {
    let (resolved, allowed) = tokio::join!(
        addresses::check(exam, certificate, name),
        caa::check(exam, certificate, name)
    );
    let outside = match certificate.challenge.method(name) {
        Method::Dns(_) | Method::DnsPersist => {
            "whether the CA sees the same DNS records as this host cannot be known from here"
        }
        _ => {
            "whether the CA sees the same DNS records, and gets through every firewall and NAT, cannot be known from here"
        }
    };
    let fix = "`--resolver` with a public resolver shows more of the CA's view, and `certkeeper renew --dry-run` all of it";
    exam.record_for(
        certificate,
        name,
        resolved
            .into_iter()
            .map(|verdict| (verdict, Some(Symptom::NoAddress))),
    );
    exam.record_for(
        certificate,
        name,
        allowed.into_iter().map(|verdict| (verdict, None)),
    );
    exam.record_for(
        certificate,
        name,
        persist::check(exam, certificate, name)
            .await
            .map(|verdict| (verdict, None)),
    );
    exam.record(
        &Subject::of(certificate),
        [Verdict::unknown("outside", outside, fix)],
    );
}

async fn check_delivery(exam: &Exam, certificate: &Arc<Certificate>) {
    let subject = Subject::of(certificate);
    exam.record(&subject, outputs::check(exam, certificate).await);
    exam.record(&subject, services::check(exam, certificate).await);
    exam.record(&subject, key_access::check(exam, certificate).await);
    exam.record(&subject, sites::check(exam, certificate).await);
}

fn has_acme(certificate: &Certificate) -> bool {
    certificate
        .issuers
        .iter()
        .any(|issuer| issuer.acme().is_some())
}

fn port_of(certificate: &Certificate, name: &Identifier) -> Option<Port> {
    match certificate.challenge.method(name) {
        Method::HttpListener => Some(Port::Http),
        Method::TlsAlpnListener => Some(Port::TlsAlpn),
        Method::Webroot(_) | Method::Dns(_) | Method::DnsPersist | Method::HttpCommand(_) => None,
    }
}

fn each<T, F: Future<Output = ()>>(
    items: impl IntoIterator<Item = T>,
    check: impl FnMut(T) -> F,
) -> impl Future<Output = ()> {
    stream::iter(items.into_iter().map(check).collect::<Vec<_>>())
        .buffer_unordered(AT_ONCE)
        .collect()
}
