//! The facts about a certificate that change no verdict.

use super::certificate::Details;
use crate::config::well_known::is_staging;
use crate::model::{Record, Stage};
use crate::plan::{Declaration, Facts, optional};

pub(super) fn of(facts: &Facts<'_>) -> Details {
    let record = facts.record;
    let sightings = record.deliveries.iter().filter(|(target, delivery)| {
        target.stage() == Stage::Verify && delivery.in_use_until.is_some()
    });
    let mut details = Details {
        last_seen: sightings
            .filter_map(|(_, delivery)| delivery.checked_at)
            .max(),
        dropped_at: record.dropped_at,
        ..Details::default()
    };

    if let Some(current) = &record.current {
        details.current_names = current.request.names.clone();
        details.current_issuer = Some(current.issuer.clone());
        details.staging = is_staging(&current.issuer, &current.directory);
    }

    if let Some(declaration) = facts.config_status.declaration() {
        details.as_declared = is_as_declared(declaration, record);
        details.shared = declaration.sharing.is_some();
        details.services = declaration.services().map(String::from).collect();
        details.outputs = declaration
            .target_ids()
            .filter_map(|target| target.path())
            .map(|path| path.display().to_string())
            .collect();
    }
    details
}

/// An optional name that has been tried and omitted does not count as a difference.
fn is_as_declared(declaration: &Declaration, record: &Record) -> bool {
    let Some(current) = &record.current else {
        return false;
    };
    let difference = declaration.difference(&current.directory, &current.request);
    difference.is_none()
        && record.external.is_none()
        && optional::missing(declaration, record).all(|name| record.omitted.contains_key(name))
}
