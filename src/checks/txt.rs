//! Whether a `[dns.*]` section can write a record, have it seen, and remove it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::answers::new_token;
use super::exam::{Exam, on_disk};
use super::{Level, Subject, Verdict, each, needs};
use crate::config::{Certificate, Method};
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::model::{ChallengeResponse, Identifier, text};
use crate::os::sync::locked;

const CHECK: &str = "dns-01";
/// A person is waiting. A provider that takes longer gets a warning, not an error.
const PROPAGATION_LIMIT: Duration = Duration::from_secs(30);
/// Rights can be granted name by name, so a section with no more records than this has each tested.
/// A larger one has one tested in each zone.
const EACH_RECORD_UP_TO: usize = 20;
/// Providers limit their rate.
const WRITES_AT_ONCE: usize = 4;

/// A test record, and the certificates that go by its result.
type Trial<'a> = (ChallengeResponse, Vec<&'a Certificate>);

type MayWrite<'a> = &'a (dyn Fn(&Certificate) -> bool + Sync);

pub async fn check(exam: &Exam, names: &[(&Certificate, &Identifier)], may_write: MayWrite<'_>) {
    let mut sections: BTreeMap<&str, (&DnsSettings, Vec<_>)> = BTreeMap::new();
    for &(certificate, name) in names {
        if let Method::Dns(dns) = certificate.challenge.method(name) {
            sections
                .entry(&dns.name)
                .or_insert((dns, Vec::new()))
                .1
                .push((certificate, name));
        }
    }
    each(sections.values(), |(dns, names)| {
        check_section(exam, dns, names, may_write)
    })
    .await;
}

async fn check_section(
    exam: &Exam,
    dns: &DnsSettings,
    names: &[(&Certificate, &Identifier)],
    may_write: MayWrite<'_>,
) {
    let obstacles = obstacles(exam, dns).await;
    if !obstacles.is_empty() {
        return names.iter().for_each(|(certificate, _)| {
            exam.record(&Subject::of(certificate), obstacles.clone())
        });
    }
    let hurried = Arc::new(DnsSettings {
        resolvers: if exam.resolvers.is_empty() {
            &dns.resolvers
        } else {
            &exam.resolvers
        }
        .clone(),
        propagation_timeout: dns.propagation_timeout.min(PROPAGATION_LIMIT),
        propagation_delay: Duration::ZERO,
        ..dns.clone()
    });
    let test = |(response, certificates): Trial<'_>| {
        let subjects: Vec<_> = certificates
            .iter()
            .map(|certificate| Subject::of(certificate))
            .collect();
        async move {
            let verdict = write(exam, dns, &response, &subjects).await;
            subjects
                .iter()
                .for_each(|subject| exam.record(subject, [verdict.clone()]));
        }
    };
    let names: Vec<_> = names
        .iter()
        .copied()
        .filter(|(certificate, _)| may_write(certificate))
        .collect();
    let tests: Vec<_> = trials(exam, &hurried, &names)
        .await
        .into_iter()
        .map(test)
        .collect();
    stream::iter(tests)
        .buffer_unordered(WRITES_AT_ONCE)
        .collect()
        .await
}

/// What keeps any record from being tried.
async fn obstacles(exam: &Exam, dns: &DnsSettings) -> Vec<Verdict> {
    let (section, mut verdicts) = (format!("[dns.{}]", dns.name), Vec::new());
    match &dns.provider {
        DnsProvider::Command(command) => {
            verdicts.push(
                needs::command(
                    exam,
                    "command",
                    &format!("the `command` of {section}"),
                    command,
                )
                .await,
            );
        }
        DnsProvider::Rfc2136 { tsig: None, .. } => {}
        DnsProvider::Rfc2136 {
            tsig: Some(tsig), ..
        } => {
            verdicts.extend(
                needs::secret(
                    exam,
                    &format!("the TSIG `secret` of {section}"),
                    &tsig.secret,
                )
                .await,
            );
        }
        DnsProvider::Hosted { kind, secrets, .. } => {
            for (key, secret) in secrets {
                verdicts.extend(
                    needs::secret(exam, &format!("the `{key}` of {section}"), secret).await,
                );
            }
            if kind == "acme-dns" {
                let message = format!(
                    "no test record was written through {section}, since acme-dns cannot remove one"
                );
                verdicts.push(Verdict::unknown(
                    CHECK,
                    message,
                    "`certkeeper renew --dry-run` does write one",
                ));
            }
        }
    }
    verdicts.retain(|verdict| verdict.level != Level::Ok);
    verdicts
}

async fn trials<'a>(
    exam: &Exam,
    dns: &Arc<DnsSettings>,
    names: &[(&'a Certificate, &Identifier)],
) -> Vec<Trial<'a>> {
    let mut by_name: BTreeMap<String, (&Identifier, Vec<&Certificate>)> = BTreeMap::new();
    for &(certificate, name) in names {
        by_name
            .entry(name.base())
            .or_insert((name, Vec::new()))
            .1
            .push(certificate);
    }
    let is_by_zone = by_name.len() > EACH_RECORD_UP_TO;
    let trials = Mutex::new(BTreeMap::<String, Trial>::new());
    let enter = async |(name, certificates): (&Identifier, Vec<&'a Certificate>)| {
        let token = new_token();
        match exam
            .answers
            .solvers
            .locate(Method::Dns(dns), name, &token, &token)
            .await
        {
            Ok(response) => {
                let ChallengeResponse::Txt { fqdn, zone, .. } = &response else {
                    return;
                };
                let key = match zone {
                    _ if !is_by_zone => fqdn.clone(),
                    Some(zone) => zone.clone(),
                    None => exam
                        .lookups
                        .zone(&dns.resolvers, fqdn)
                        .await
                        .unwrap_or_default(),
                };
                locked(&trials)
                    .entry(key)
                    .or_insert((response, Vec::new()))
                    .1
                    .extend(certificates);
            }
            Err(error) => {
                let verdict = Verdict::failed(
                    CHECK,
                    &error.to_string(),
                    "correct the name, or the CNAME at `_acme-challenge`",
                );
                certificates.iter().for_each(|certificate| {
                    exam.record(&Subject::of(certificate), [verdict.clone()])
                });
            }
        }
    };
    each(by_name.into_values(), &enter).await;
    std::mem::take(&mut *locked(&trials))
        .into_values()
        .collect()
}

async fn write(
    exam: &Exam,
    dns: &DnsSettings,
    response: &ChallengeResponse,
    subjects: &[Subject],
) -> Verdict {
    let (section, fqdn) = (&dns.name, fqdn_of(response).unwrap_or_default());
    if dns.sequential && is_in_use(exam, subjects).await {
        let message = format!(
            "no test record was written at {fqdn}, since it could replace that of a renewal"
        );
        return Verdict::unknown(
            CHECK,
            message,
            "run this again when the renewal has finished",
        );
    }
    let visible = exam
        .answers
        .solvers
        .await_visible(std::slice::from_ref(response));
    let wrote = format!("[dns.{section}] wrote a test record at {fqdn}");
    let Some(Subject::Certificate(owner)) = subjects.first() else {
        return Verdict::ok(CHECK, wrote);
    };
    match exam.answers.showing(owner, response, visible).await {
        Err(error) => {
            let fix = format!(
                "check the credentials in [dns.{section}], and that they may change TXT records at that name"
            );
            Verdict::error(CHECK, error.to_string(), fix)
        }
        Ok(Ok(())) if dns.propagation_timeout.is_zero() => Verdict::ok(CHECK, wrote),
        Ok(Ok(())) => Verdict::ok(CHECK, format!("{wrote}, and it was seen in DNS")),
        Ok(Err(error)) => {
            let error = error.to_string();
            let message = format!(
                "{wrote}, but {}",
                error
                    .split_once("; ")
                    .map_or(&*error, |(message, _)| message)
            );
            let fix = format!(
                "check that the zone is delegated to this provider, and `resolvers` in [dns.{section}]"
            );
            match dns.propagation_timeout > PROPAGATION_LIMIT {
                true => {
                    let patience = text::span(dns.propagation_timeout);
                    Verdict::warning(
                        CHECK,
                        message,
                        format!(
                            "a renewal waits {patience}; unless the provider is just slow, {fix}"
                        ),
                    )
                }
                false => Verdict::error(CHECK, message, fix),
            }
        }
    }
}

/// Whether one of the certificates has a TXT record published.
async fn is_in_use(exam: &Exam, subjects: &[Subject]) -> bool {
    let folder = |subject: &Subject| match subject {
        Subject::Certificate(name) => Some(exam.state.folder(name)),
        _ => None,
    };
    let folders: Vec<_> = subjects.iter().filter_map(folder).collect();
    let look = move || {
        let ledgers = folders
            .iter()
            .filter_map(|folder| folder.ledger().ok().flatten());
        Ok(ledgers
            .flat_map(|ledger| ledger.published)
            .any(|published| fqdn_of(&published.response).is_some()))
    };
    on_disk(look).await.unwrap_or(false)
}

fn fqdn_of(response: &ChallengeResponse) -> Option<&str> {
    if let ChallengeResponse::Txt { fqdn, .. } = response {
        Some(fqdn)
    } else {
        None
    }
}
