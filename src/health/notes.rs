//! What `status` points out about a certificate, though it changes no verdict.

use crate::config::well_known::is_staging;
use crate::model::{Record, text};
use crate::plan::{Declaration, Facts, keys, renewal};

/// How many omitted names get a note each. A certificate may have a hundred.
const OMITTED_SHOWN: usize = 10;
const BLIND_CHECKS_SHOWN: usize = 4;

pub(super) fn of(facts: &Facts<'_>) -> Vec<String> {
    let record = facts.record;
    let declaration = facts.config_status.declaration();

    let mut notes = stopped_services(record);
    if let Some(declaration) = declaration {
        notes.extend(placeholder(declaration, record));
        notes.extend(rollback(declaration, record));
        notes.extend(record.site_notes.iter().cloned());
    }
    notes.extend(blind_checks(record));
    notes.extend(missing_pid_files(record));

    if let Some(current) = &record.current {
        if current.not_before.is_ahead_of(facts.now) {
            notes.push("it is not valid yet by this host's clock, which is probably wrong".into());
        }
        if is_staging(&current.issuer, &current.directory) {
            notes.push("it is from a staging CA, which no browser trusts".into());
        }
    }

    notes.extend(omitted_names(record));
    if declaration.is_some_and(|declaration| declaration.has_tlsa) {
        notes.extend(next_key(facts));
    }
    notes
}

fn stopped_services(record: &Record) -> Vec<String> {
    let mut notes = Vec::new();
    for (target, delivery) in &record.deliveries {
        if !delivery.stopped {
            continue;
        }
        if let Some(service) = target.service() {
            notes.push(format!("{service} was not running, and was left stopped"));
        } else if let Some(address) = target.address() {
            notes.push(format!("unverified at {address}: its service is stopped"));
        }
    }
    notes
}

/// Once one of them is a risk, that says it.
fn missing_pid_files(record: &Record) -> Vec<String> {
    let checked = record.preflight.iter();
    let histories = checked
        .filter(|preflight| preflight.since().is_none())
        .flat_map(|preflight| &preflight.pid_file_histories);
    let problems = histories.filter_map(|history| history.problem());
    problems.map(|problem| problem.to_string()).collect()
}

fn placeholder(declaration: &Declaration, record: &Record) -> Option<String> {
    if record.current.is_some() || !declaration.placeholder {
        return None;
    }
    Some("a self-signed placeholder stands in for it".into())
}

fn rollback(declaration: &Declaration, record: &Record) -> Option<String> {
    if !renewal::is_held(declaration, record) {
        return None;
    }
    Some(
        "rolled back: it stays until `renew --force`, an edit, or the last tenth of its life"
            .into(),
    )
}

fn blind_checks(record: &Record) -> Option<String> {
    let blind = &record.preflight.as_ref()?.blind;
    if blind.is_empty() {
        return None;
    }
    Some(format!(
        "cannot tell from this host whether it will renew, so these checks do not count: {}",
        text::some_of(blind, BLIND_CHECKS_SHOWN)
    ))
}

fn omitted_names(record: &Record) -> impl Iterator<Item = String> {
    let shown = record.omitted.iter().take(OMITTED_SHOWN);
    shown.map(|(name, omitted)| {
        let current = record.current.as_ref();
        let fate = if current.is_some_and(|current| current.request.names.contains(name)) {
            "will be dropped when the renewal can wait no longer"
        } else {
            "is left out"
        };
        format!("{name} {fate}: {}", omitted.error)
    })
}

/// Says why renewals cannot take the next key yet.
fn next_key(facts: &Facts<'_>) -> Option<String> {
    let key = facts.record.next_key.as_ref()?;
    if keys::is_announced(facts.record, facts.now) {
        return None;
    }

    if let (None, Some(wait)) = (&key.lack, key.announced) {
        return Some(format!(
            "its next key is announced, and may be used from {}",
            wait.until
        ));
    }
    Some(format!(
        "renewals keep the old key until the next is announced: {}; `certkeeper tlsa {}` prints \
         the records",
        key.lack.as_deref().unwrap_or_default(),
        facts.name
    ))
}
