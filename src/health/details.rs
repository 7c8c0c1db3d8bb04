//! The facts about a certificate that change no verdict.

use super::Details;
use crate::config::well_known::is_staging;
use crate::model::TargetId;
use crate::plan::{Facts, keys, optional};

pub(super) fn of(facts: &Facts<'_>) -> Details {
    let (record, declaration) = (facts.record, facts.config_status.declaration());
    let current = record.current.as_ref();
    let consumers = || {
        declaration
            .into_iter()
            .flat_map(|it| &it.targets)
            .map(|(consumer, _)| consumer)
    };
    let output = |consumer: &TargetId| {
        if let TargetId::Output(path) = consumer {
            Some(path.display().to_string())
        } else {
            None
        }
    };
    let is_as_declared = declaration
        .zip(current)
        .is_some_and(|(declaration, current)| {
            let is_accounted_for = optional::missing(declaration, record)
                .all(|name| record.omitted.contains_key(name));
            declaration
                .difference(&current.directory, &current.request)
                .is_none()
                && is_accounted_for
                && record.external.is_none()
        });
    Details {
        current_names: current
            .map(|it| it.request.names.clone())
            .unwrap_or_default(),
        current_issuer: current.map(|it| it.issuer.clone()),
        as_declared: is_as_declared,
        shared: declaration.is_some_and(|it| it.sharing.is_some()),
        staging: current.is_some_and(|it| is_staging(&it.issuer, &it.directory)),
        services: declaration
            .into_iter()
            .flat_map(|it| it.services())
            .map(String::from)
            .collect(),
        outputs: consumers().filter_map(output).collect(),
        last_seen: record
            .deliveries
            .values()
            .filter_map(|delivery| delivery.seen_at)
            .max(),
        dropped_at: record.dropped_at,
    }
}

pub(super) fn notes(facts: &Facts<'_>) -> Vec<String> {
    let (record, mut notes) = (facts.record, Vec::new());
    let current = record.current.as_ref();
    if current.is_some_and(|it| is_staging(&it.issuer, &it.directory)) {
        notes.push("it is from a staging CA, which no browser trusts".into());
    }
    for (name, absence) in record.omitted.iter().take(10) {
        let is_kept = current.is_some_and(|it| it.request.names.contains(name));
        let fate = if is_kept {
            "will be dropped when the renewal can wait no longer"
        } else {
            "is left out"
        };
        notes.push(format!("{name} {fate}: {}", absence.error));
    }
    let has_tlsa = facts
        .config_status
        .declaration()
        .is_some_and(|it| it.has_tlsa);
    if let Some(key) = record
        .next_key
        .as_ref()
        .filter(|_| has_tlsa && !keys::is_announced(record, facts.now))
    {
        notes.push(match (&key.lack, key.announced) {
            (None, Some(wait)) => format!("its next key is announced, and may be used from {}", wait.until),
            (lack, _) => format!(
                "renewals keep the old key until the next is announced: {}; `certkeeper tlsa {}` prints the records",
                lack.as_deref().unwrap_or_default(),
                facts.name
            ),
        });
    }
    notes
}
