//! What `files` and `history` list. All of this blocks.

use crate::command::{Files, History, Leftover, OwnedFile};
use crate::health::{Entry, View};
use crate::jobs::reconcile::owned;
use crate::model::{CertificateName, Event, Problem, Revision, TargetId};
use crate::plan::delivery;
use crate::plan::delivery::PendingDelivery;
use crate::store::files::{StateDir, registry};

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
        .filter_map(|it| folder.load_public(it).ok()??.issued)
        .collect();
    let current = view
        .certificates
        .get(name)
        .and_then(|entry| Some(entry.record.current.as_ref()?.revision));
    Ok(History {
        revisions,
        current: current.unwrap_or(Revision::PLACEHOLDER),
        events,
    })
}

/// Cuts the host's history to its latest events, oldest first, once it has `slack` times too many.
pub fn keep_latest(events: &mut Vec<(CertificateName, Event)>, slack: usize) {
    const SHOWN: usize = 500;
    if slack == 1 || events.len() > slack * SHOWN {
        events.sort_by_key(|(_, event)| (event.at, event.number));
        events.drain(..events.len().saturating_sub(SHOWN));
    }
}

/// With `all`, also the files that belong to no certificate.
pub fn files(state: &StateDir, view: &View, all: bool) -> Result<Files, Problem> {
    let mut owned = if all {
        state.shared_files()?
    } else {
        Vec::new()
    };
    let mut leftovers = Vec::new();
    for (name, Entry { record, .. }) in &view.certificates {
        let owner = format!("certificate.{name}");
        let paths = match view.conditions.unchecked.contains_key(name) {
            // Looking at them could hang.
            true => record
                .owned
                .outputs
                .keys()
                .cloned()
                .chain([state.folder(name).path().to_owned()])
                .collect(),
            false => owned::paths(state, name, record)?,
        };
        owned.extend(paths.into_iter().map(|path| (path, owner.clone())));
        let fix =
            format!("delete it by hand, then forget it with `certkeeper files --forget {name}`");
        let leftover = |what: String, error: &str| Leftover {
            owner: owner.clone(),
            what,
            error: error.into(),
            fix: fix.clone(),
        };
        for published in &record.owned.published {
            leftovers.extend(
                published
                    .retry
                    .iter()
                    .map(|trouble| leftover(published.response.to_string(), &trouble.error)),
            );
        }
        for path in record.owned.outputs.keys() {
            let cleanup = PendingDelivery::cleanup(TargetId::Output(path.clone()));
            let trouble = delivery::trouble(record, &cleanup.target)
                .filter(|trouble| trouble.inputs == cleanup.inputs);
            let fix = format!(
                "delete it by hand; once {name} has left the config, `certkeeper remove --force {name}` forgets it"
            );
            let what = format!("the file {}", path.display());
            leftovers.extend(trouble.map(|trouble| Leftover {
                fix,
                ..leftover(what, &trouble.error)
            }));
        }
    }
    let is_selected = |owner: &str| {
        all || owner
            .strip_prefix("certificate.")
            .is_some_and(|name| view.certificates.contains_key(name))
    };
    owned.extend(
        registry::read(state)?
            .into_iter()
            .filter(|(path, owner)| is_selected(owner) && owned::exists(path)),
    );
    let mut files: Vec<_> = owned
        .into_iter()
        .map(|(path, owner)| OwnedFile {
            path: path.to_string_lossy().into_owned(),
            owner,
        })
        .collect();
    files.sort();
    Ok(Files { files, leftovers })
}
