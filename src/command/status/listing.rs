//! What `files` and `history` list.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::command::{Files, History, Leftover, OwnedFile};
use crate::health::View;
use crate::jobs::reconcile::owned;
use crate::model::{CertificateName, Event, Problem, Record, Revision, TargetId};
use crate::plan::delivery::{self, PendingDelivery};
use crate::store::db::Store;
use crate::store::files::{StateDir, registry};

/// How many events the history of the whole host shows.
const HOST_EVENTS: usize = 500;

/// The owner of a certificate's files is this, followed by its name.
const OWNER_PREFIX: &str = "certificate.";

/// One certificate's revisions and events. It blocks.
pub fn history(
    state: &StateDir,
    view: &View,
    name: &CertificateName,
    events: Vec<Event>,
) -> Result<History, Problem> {
    let folder = state.folder(name);
    let revisions = folder
        .revisions()?
        .into_iter()
        .filter_map(|revision| folder.load_public(revision).ok()??.issued)
        .collect();

    let entry = view.certificates.get(name);
    let current = entry.and_then(|entry| entry.record.current.as_ref());
    Ok(History {
        revisions,
        current: current.map_or(Revision::PLACEHOLDER, |current| current.revision),
        events,
    })
}

/// The latest events of all certificates, oldest first.
pub async fn host_history(store: &Store) -> Vec<(CertificateName, Event)> {
    let copied = copied_events(store).await;

    let mut events = Vec::new();
    let add = |name: CertificateName, event: Event| {
        let mut copies = copied.get(&name).into_iter().flatten();
        if !copies.any(|copy| copy.is_same_as(&event)) {
            events.push((name, event));
        }

        // This bounds the memory, and sorts only now and then.
        if events.len() > 2 * HOST_EVENTS {
            keep_latest(&mut events);
        }
    };
    // What cannot be read is left out.
    let _ = store.for_each_event(add).await;

    keep_latest(&mut events);
    events
}

/// For each certificate that was renamed, its successor's history, which has copies of its events.
async fn copied_events(store: &Store) -> HashMap<CertificateName, Vec<Event>> {
    let mut copied = HashMap::new();
    for (name, record) in store.records() {
        if let Some(successor) = &record.owned.renamed_to {
            copied.insert(name, store.history(successor).await.unwrap_or_default());
        }
    }
    copied
}

fn keep_latest(events: &mut Vec<(CertificateName, Event)>) {
    events.sort_by_key(|(_, event)| (event.at, event.number));
    events.drain(..events.len().saturating_sub(HOST_EVENTS));
}

/// The files and leftovers of the view's certificates. With `all`, also the files that belong to
/// no certificate. It blocks.
pub fn files(state: &StateDir, view: &View, all: bool) -> Result<Files, Problem> {
    let mut paths = Vec::new();
    if all {
        paths.extend(state.shared_files()?);
    }

    let mut leftovers = Vec::new();
    for (name, entry) in &view.certificates {
        let own = if view.conditions.unchecked.contains_key(name) {
            recorded_paths(state, name, &entry.record)
        } else {
            owned::paths(state, name, &entry.record)?
        };
        paths.extend(own.into_iter().map(|path| (path, owner(name))));
        leftovers.extend(leftover_responses(name, &entry.record));
        leftovers.extend(leftover_outputs(name, &entry.record));
    }

    for (path, owner) in registry::read(state)? {
        let name = owner.strip_prefix(OWNER_PREFIX);
        let is_selected = all || name.is_some_and(|name| view.certificates.contains_key(name));
        if is_selected && owned::exists(&path) {
            paths.push((path, owner));
        }
    }

    let mut files: Vec<_> = paths
        .into_iter()
        .map(|(path, owner)| OwnedFile {
            path: path.to_string_lossy().into_owned(),
            owner,
        })
        .collect();
    files.sort();
    Ok(Files { files, leftovers })
}

fn owner(name: &CertificateName) -> String {
    format!("{OWNER_PREFIX}{name}")
}

/// For a certificate whose files could hang if they were looked at.
fn recorded_paths(state: &StateDir, name: &CertificateName, record: &Record) -> Vec<PathBuf> {
    let mut paths: Vec<_> = record.owned.outputs.keys().cloned().collect();
    paths.push(state.folder(name).path().to_owned());
    paths
}

/// The challenge responses that could not be withdrawn.
fn leftover_responses(name: &CertificateName, record: &Record) -> impl Iterator<Item = Leftover> {
    record.owned.published.iter().filter_map(move |published| {
        let retry = published.retry.as_ref()?;
        Some(Leftover {
            owner: owner(name),
            what: published.response.to_string(),
            error: retry.error.clone(),
            fix: format!(
                "delete it by hand, then forget it with `certkeeper files --forget {name}`"
            ),
        })
    })
}

/// The outputs that could not be deleted.
fn leftover_outputs(name: &CertificateName, record: &Record) -> impl Iterator<Item = Leftover> {
    record.owned.outputs.keys().filter_map(move |path| {
        let cleanup = PendingDelivery::cleanup(TargetId::Output(path.clone()));
        let retry = delivery::retry_state(record, &cleanup.target)
            .filter(|retry| retry.inputs == cleanup.inputs)?;
        Some(Leftover {
            owner: owner(name),
            what: format!("the file {}", path.display()),
            error: retry.error.clone(),
            fix: format!(
                "delete it by hand; once {name} has left the config, `certkeeper remove --force \
                 {name}` forgets it"
            ),
        })
    })
}
