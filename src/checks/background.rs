//! The checks as the engine runs them: through its solvers, with each test answer in a certificate's ledger.

use std::collections::BTreeMap;

use super::exam::{Background, Noted};
use super::{
    Exam, Level, Subject, Verdict, check_delivery, check_in_dns, check_reach, each, has_acme,
    issuers, txt,
};
use crate::config::Certificate;
use crate::model::Identifier;
use crate::model::preflight::Symptom;
use crate::plan::preflight::{Depth, Observed, Weight};

pub async fn check(exam: &Exam, background: &Background) {
    let depth = |certificate: &Certificate| background.depths.get(&certificate.name).copied();
    let in_full: Vec<_> = exam
        .certificates
        .iter()
        .filter(|it| depth(it) != Some(Depth::Baseline))
        .cloned()
        .collect();
    issuers::check_those_of(exam, &in_full).await;
    let with_acme = exam
        .certificates
        .iter()
        .filter(|certificate| has_acme(certificate));
    let names: Vec<_> = with_acme
        .flat_map(|it| it.request.names.iter().map(move |name| (&**it, name)))
        .collect();
    // What `before` or `before_order` would change for the CA cannot be tested without them.
    let is_testable = |certificate: &Certificate| {
        let challenge = &certificate.challenge;
        challenge.before.is_none()
            && challenge.before_order.is_empty()
            && !background.is_server_stopped
    };
    let testable: Vec<_> = names
        .iter()
        .copied()
        .filter(|(certificate, _)| is_testable(certificate))
        .collect();
    let by_dns: Vec<_> = names
        .iter()
        .copied()
        .filter(|(it, _)| depth(it) != Some(Depth::Baseline))
        .collect();
    let may_write = |certificate: &Certificate| {
        depth(certificate) == Some(Depth::Full { writes_dns: true })
            && certificate.challenge.before_order.is_empty()
    };
    each(&names, |(certificate, name)| {
        check_in_dns(exam, certificate, name)
    })
    .await;
    tokio::join!(
        check_reach(exam, &testable),
        txt::check(exam, &by_dns, &may_write),
        each(&in_full, |certificate| check_delivery(exam, certificate)),
    );
}

/// What the exam has found about a certificate, by check.
pub fn observed(exam: &Exam, certificate: &Certificate) -> BTreeMap<String, Observed> {
    let mut noted = exam.noted(&Subject::of(certificate));
    // With a fallback, an issuer's trouble fails no renewal. A CA that does not answer is not this host's to fix.
    if let [issuer] = &certificate.issuers[..] {
        noted.extend(
            exam.noted(&Subject::Issuer(issuer.name.clone()))
                .into_iter()
                .filter(|it| it.verdict.check != "ca"),
        );
    }
    // An optional name that fails is left out, which fails no renewal.
    noted.retain(|noted| {
        noted
            .name
            .as_ref()
            .is_none_or(|name| !certificate.optional.contains(name))
            || certificate.request.names.len() == 1
    });
    noted.sort_by_key(|noted| std::cmp::Reverse(noted.verdict.level));
    let mut observed = BTreeMap::new();
    for Noted {
        name,
        verdict:
            Verdict {
                level,
                check,
                message,
                fix,
            },
        ..
    } in noted
    {
        let key = |check: &str| {
            name.as_ref()
                .map_or(check.to_owned(), |name| format!("{check} {name}"))
        };
        let weight = match check {
            // The inspection keeps `web-server` up to date.
            "outside" | "verify" | "clock" | super::sites::CHECK => continue,
            "resolve" | "http-01" | "tls-alpn-01" | "ipv6" => Weight::Relative,
            _ => Weight::Certain,
        };
        let is_reach = matches!(check, "http-01" | "tls-alpn-01");
        let result = match level {
            Level::Unknown => Observed::Skipped,
            Level::Error => Observed::Failed {
                message,
                fix: fix.unwrap_or_default(),
                weight,
            },
            Level::Warning if is_reach || check == "ipv6" => Observed::Failed {
                message,
                fix: fix.unwrap_or_default(),
                weight,
            },
            Level::Ok | Level::Warning => Observed::Passed(weight),
        };
        if is_reach && result == Observed::Passed(weight) {
            observed
                .entry(key("ipv6"))
                .or_insert(Observed::Passed(weight));
        }
        // The worst comes last.
        observed.insert(key(check), result);
    }
    observed
}

/// For each optional name that was tested: why it fails, if that is the name's own doing and not this host's.
pub async fn absences(
    exam: &Exam,
    certificate: &Certificate,
    is_first: bool,
) -> BTreeMap<Identifier, Option<String>> {
    let noted = exam.noted(&Subject::of(certificate));
    let errors = |name: &Identifier| {
        let name = Some(name.clone());
        noted.iter().filter(move |it| {
            it.name == name && it.symptom.is_some() && it.verdict.level <= Level::Warning
        })
    };
    let has_no_address = |name| {
        errors(name)
            .any(|it| it.symptom == Some(Symptom::NoAddress) && it.verdict.level == Level::Error)
    };
    // Where a required name does not resolve either, this host sees another DNS than the CA.
    let is_blind = certificate
        .request
        .names
        .iter()
        .any(|name| !certificate.optional.contains(name) && has_no_address(name));
    let is_reached = noted.iter().any(|it| {
        matches!(it.verdict.check, "http-01" | "tls-alpn-01") && it.verdict.level == Level::Ok
    });
    let mut absences = BTreeMap::new();
    for name in &certificate.optional {
        let resolved = exam
            .lookups
            .resolve(exam.resolvers_for(certificate), name)
            .await;
        let is_elsewhere = !resolved
            .addresses()
            .iter()
            .any(|it| super::addresses::is_local(*it))
            || super::port_of(certificate, name).is_some();
        let is_own = |it: &&Noted| match it.symptom {
            Some(Symptom::NoAddress) => it.verdict.level == Level::Error && !is_blind,
            Some(Symptom::WrongAnswer) => is_reached || (is_first && is_elsewhere),
            _ => is_reached,
        };
        absences.insert(
            name.clone(),
            errors(name)
                .find(is_own)
                .map(|it| it.verdict.message.clone()),
        );
    }
    absences
}

/// Our own test's error, if it fails in this way. `is_blind` tells the checks that fail here in any case.
pub fn failure_like(
    exam: &Exam,
    certificate: &Certificate,
    symptom: Symptom,
    is_blind: impl Fn(&str) -> bool,
) -> Option<Verdict> {
    let is_alike = |noted: &Noted| {
        let key = noted
            .name
            .as_ref()
            .map(|name| format!("{} {name}", noted.verdict.check));
        noted.symptom == Some(symptom)
            && noted.verdict.level == Level::Error
            && !key.is_some_and(|key| is_blind(&key))
    };
    exam.noted(&Subject::of(certificate))
        .into_iter()
        .find(is_alike)
        .map(|noted| noted.verdict)
}

impl Exam {
    pub fn check_in_background(&self) -> futures_util::future::BoxFuture<'_, ()> {
        Box::pin(async move {
            if let Some(background) = &self.background {
                check(self, background).await;
            }
        })
    }
}
