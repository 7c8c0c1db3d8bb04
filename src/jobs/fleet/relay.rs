//! Answering a challenge on every host, since the CA comes through the load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::challenge::Lease;
use crate::config::{Certificate, Method};
use crate::fleet::layout::{Answer, RelayAck, RelayedChallenge};
use crate::fleet::{Held, Unconfirmed, WatchCache, layout};
use crate::jobs::issue::{challenges, ports};
use crate::jobs::reconcile::inspector;
use crate::jobs::{Context, Control, JobError};
use crate::model::{ChallengeKind, ChallengeResponse, Problem, text};
use crate::plan::certificate_set::ManagedCertificate;
use crate::plan::fleet::Link;

/// One question's answers, as this host serves them.
struct Served {
    placements: Vec<ChallengeResponse>,
    error: Option<String>,
    reply: Option<Held>,
}

/// Waits until every running host that declares the certificate serves the answers, or is overdue.
pub async fn ask(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
    answers: Vec<Answer>,
) -> Result<Option<Lease>, JobError> {
    let (name, prefix, us) = (
        &managed.name,
        layout::questions_of(&managed.name),
        cx.fleet.process(),
    );
    let others = |cache: &WatchCache| {
        let others = cache
            .processes()
            .filter(|it| *it != us && cache.declared_by(layout::host_of(it)).has(&prefix));
        others.map(String::from).collect::<BTreeSet<_>>()
    };
    let Some(settings) = cx.fleet.settings().filter(|_| !answers.is_empty()) else {
        return Ok(None);
    };
    let key = format!("{prefix}{:016x}", cx.effects.jitter().to_bits());
    let held = cx
        .fleet
        .hold((&key, &RelayedChallenge { answers }), &[], &control.cancel)
        .await?;
    let (asked, mut changes) = (cx.fleet.look(others), cx.fleet.changes_of(name));
    let reply =
        |cache: &WatchCache, process: &str| cache.get::<RelayAck>(&layout::reply(&key, process));
    let silent = |cache: &WatchCache| {
        let silent = cache
            .processes()
            .filter(|it| asked.contains(*it) && reply(cache, it).is_none());
        text::some_of(silent.map(layout::host_of), 5)
    };
    let all_reply = async {
        while !cx.fleet.look(silent).is_empty() {
            let _ = changes.changed().await;
        }
    };
    // By then, a host that has died is known to be gone.
    if control
        .unless_cancelled(tokio::time::timeout(settings.takeover_after, all_reply))
        .await?
        .is_err()
    {
        let silent = cx.fleet.look(silent);
        tracing::warn!(
            certificate = name.as_str(),
            "going on without word that its challenge is served by {silent}"
        );
    }
    for process in &asked {
        if let Some(error) = cx.fleet.look(|cache| reply(cache, process)?.error) {
            let (host, error) = (layout::host_of(process), text::one_line(&error, 500));
            tracing::warn!(
                certificate = name.as_str(),
                "{host} cannot serve its challenge: {error}"
            );
        }
    }
    Ok(Some(Arc::new(held)))
}

/// Serves other hosts' answers for as long as there are any.
pub async fn serve(
    cx: &Context,
    managed: &ManagedCertificate,
    control: &Control,
) -> Result<(), JobError> {
    let Some(certificate) = &managed.certificate else {
        return Ok(());
    };
    let (mut all, mut leases, mut changes) = (
        BTreeMap::<String, Served>::new(),
        None,
        cx.fleet.changes_of(&managed.name),
    );
    loop {
        let questions = cx.fleet.questions(&managed.name);
        // A host that has taken the order over asks for the very same answers.
        for (_, served) in all
            .extract_if(.., |key, _| !questions.contains(key))
            .collect::<Vec<_>>()
        {
            let is_needed = |response: &ChallengeResponse| {
                all.values()
                    .any(|other| other.placements.contains(response))
            };
            let spare: Vec<_> = served
                .placements
                .into_iter()
                .filter(|it| !is_needed(it))
                .collect();
            challenges::withdraw(cx, managed, control, &spare).await?;
        }
        if questions.is_empty() {
            return Ok(());
        }
        for key in questions {
            if !all.contains_key(&key) {
                let (mut placements, question) = (
                    Vec::new(),
                    cx.fleet.look(|cache| cache.get::<RelayedChallenge>(&key)),
                );
                let answers = question.map(|it| it.answers).unwrap_or_default();
                let publish = publish(
                    cx,
                    (managed, certificate),
                    &answers,
                    &mut placements,
                    &mut leases,
                );
                let error = control.unless_cancelled(publish).await?.err();
                error.iter().for_each(|error| {
                    tracing::warn!(
                        certificate = managed.name.as_str(),
                        "cannot answer for another host: {error}"
                    );
                });
                all.insert(
                    key.clone(),
                    Served {
                        placements,
                        error: error.map(String::from),
                        reply: None,
                    },
                );
            }
            let served = all.get_mut(&key).filter(|it| {
                it.reply
                    .as_ref()
                    .is_none_or(|reply| reply.lost.is_cancelled())
            });
            if let (Some(served), Link::Up { .. }) = (served, cx.fleet.link()) {
                served.reply.take();
                let (key, reply) = (
                    layout::reply(&key, &cx.fleet.process()),
                    RelayAck {
                        error: served.error.clone(),
                    },
                );
                let held: Result<Held, Unconfirmed> =
                    cx.fleet.hold((&key, &reply), &[], &control.cancel).await;
                served.reply = held.ok();
            }
        }
        let _ = control.unless_cancelled(changes.changed()).await?;
    }
}

/// In this host's own way. `placements` gets all that has to be withdrawn, also after an error.
async fn publish(
    cx: &Context,
    (managed, certificate): (&ManagedCertificate, &Certificate),
    answers: &[Answer],
    placements: &mut Vec<ChallengeResponse>,
    leases: &mut Option<Vec<Lease>>,
) -> Result<(), Problem> {
    for Answer {
        name,
        token,
        key_authorization,
        is_tls,
    } in answers
    {
        let (method, kind) = (
            certificate.challenge.method(name),
            if *is_tls {
                ChallengeKind::TlsAlpn01
            } else {
                ChallengeKind::Http01
            },
        );
        match method {
            _ if method.kind() != kind => {
                return Err(Problem::from(format!(
                    "it does not answer {kind} for {name}"
                )));
            }
            // That publishes for all hosts at once.
            Method::HttpCommand(_) => {}
            _ => placements.push(
                cx.solver
                    .locate(method, name, token, key_authorization)
                    .await?,
            ),
        }
    }
    if leases.is_none() && !placements.is_empty() {
        challenges::prepare(cx, certificate, false)
            .await
            .map_err(|fault| fault.message)?;
        *leases = Some(ports::listen(cx, certificate).await?);
    }
    let outside: Vec<_> = placements
        .iter()
        .filter(|it| it.is_outside())
        .cloned()
        .collect();
    if !outside.is_empty() {
        // A one-shot answers for certificates that it has not inspected, and must not overwrite their ledgers.
        inspector::reconcile_one(cx, managed)
            .await
            .map_err(|halt| halt.to_string())?;
        cx.store.publishing(&managed.name, 0, &outside).await?;
        cx.save_owned(&managed.name).await?;
    }
    for response in &*placements {
        cx.solver.publish(response).await?;
    }
    cx.solver.await_visible(placements).await
}
