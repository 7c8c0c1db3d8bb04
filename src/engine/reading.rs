//! Answers to the requests that only read. They look at the files too, and change nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::request::{Files, History, Leftover, Outcome, OwnedFile, Request};
use super::roster::Roster;
use super::shared::Shared;
use crate::config::Config;
use crate::delivery::output::{self, Found};
use crate::health::{Conditions, Entry, Report, View};
use crate::model::{CertificateName, Consumer, Placement, Record, Revision, Timestamp};
use crate::plan::delivery::{self, Debt};
use crate::state::{StateDir, registry, snapshot};
use crate::steps::Managed;
use crate::steps::audit::Examiner;

impl Shared {
    /// Also says whether the files differ from the store, so that an engine can mend that at once.
    pub async fn read(&self, request: Request) -> (Outcome, bool) {
        let (names, config_errors) = match &request {
            Request::Status { names, config_errors } => (names.clone(), config_errors.clone()),
            Request::Files { names } => (names.clone(), Vec::new()),
            Request::History { name } => (vec![name.clone()], Vec::new()),
            _ => {
                let export = self.cx.store.export().await;
                return (
                    export.map_or_else(Outcome::problem, |it| Outcome { export: Some(it), ..Outcome::default() }),
                    false,
                );
            }
        };
        let selected = match self.roster().select(&names) {
            Ok(selected) => selected,
            Err(unknown) => return (Outcome::misuse(unknown), false),
        };
        let events = match &request {
            Request::History { name } => self.cx.store.history(name).await.unwrap_or_default(),
            _ => Vec::new(),
        };
        let (mut view, state, now) = (self.view(&selected), self.cx.state.clone(), self.cx.now());
        let answer = move || {
            let differs = correct(&mut view, &selected, Examiner::new(state.clone(), true, now));
            add_errors(&mut view.conditions, config_errors);
            let mut outcome = Outcome::default();
            match request {
                Request::Files { names } => outcome.files = Some(files(&state, &view, names.is_empty())?),
                Request::History { name } => {
                    let folder = state.folder(&name);
                    let revisions =
                        folder.revisions()?.into_iter().filter_map(|it| folder.load_public(it).ok()??.issued).collect();
                    let current =
                        view.certificates.get(&name).and_then(|entry| Some(entry.record.current.as_ref()?.revision));
                    outcome.history =
                        Some(History { revisions, current: current.unwrap_or(Revision::PLACEHOLDER), events });
                }
                _ => outcome.report = Some(view.report(now)),
            }
            Ok((outcome, differs))
        };
        self.cx.look(answer).await.unwrap_or_else(|error| (Outcome::problem(error), false))
    }
}

/// `status` without the store: from the snapshot, the public files, and the config if it can be read. It blocks.
pub fn status_from_outside(
    state: &StateDir,
    config: Option<Arc<Config>>,
    names: &[CertificateName],
    (errors, store_error): (Vec<String>, Option<String>),
    now: Timestamp,
) -> Result<Report, Box<Outcome>> {
    let mut view: View = snapshot::read(state).map_err(Outcome::problem)?.unwrap_or_default();
    view.conditions.looked_at = snapshot::written_at(state);
    view.conditions.keeper = view.conditions.keeper.filter(|keeper| state.lock_holder() == Some(keeper.pid));

    // A running daemon goes by its last good config, which the snapshot has.
    let managed = match config.filter(|_| view.conditions.keeper.is_none()) {
        Some(config) => {
            let mut known: Vec<_> =
                state.folders().unwrap_or_default().into_iter().map(|name| (name, Arc::default())).collect();
            known.retain(|(name, _)| !view.certificates.contains_key(name));
            known.extend(view.certificates.iter().map(|(name, entry)| (name.clone(), entry.record.clone())));
            let roster = Roster::new(config, known, None);
            view.conditions.config_errors = roster.config_errors();
            roster.managed
        }
        None => {
            let managed = |(name, entry): (&CertificateName, &Entry)| Managed {
                name: name.clone(),
                standing: entry.standing.clone(),
                certificate: None,
            };
            view.certificates.iter().map(managed).map(|managed| (managed.name.clone(), Arc::new(managed))).collect()
        }
    };
    let selected = super::roster::select(&managed, names).map_err(Outcome::misuse)?;
    let mut stored = std::mem::take(&mut view.certificates);
    for managed in &selected {
        let record = stored.remove(&managed.name).map(|entry| entry.record).unwrap_or_default();
        if !managed.standing.is_retired() || *record != Record::default() {
            view.certificates.insert(managed.name.clone(), Entry { standing: managed.standing.clone(), record });
        }
    }
    correct(&mut view, &selected, Examiner::new(state.clone(), false, now));
    add_errors(&mut view.conditions, errors);
    view.conditions.store_error = store_error.or(view.conditions.store_error.take());
    Ok(view.report(now))
}

/// The paths that `remove` would delete or forget.
pub(super) fn paths_of(state: &StateDir, name: &CertificateName, record: &Record) -> Result<Vec<PathBuf>, String> {
    let mut paths = state.folder(name).files()?;
    for (path, owned) in &record.ledger.outputs {
        let is_there = match output::digest_of(path) {
            Ok(Found::Nothing) => false,
            Ok(Found::File { digest, .. }) if owned.is_our_content(digest) => true,
            _ => owned.written.is_some(),
        };
        paths.extend(is_there.then(|| path.clone()));
        paths.extend(Some(output::temporary_beside(path)).filter(|temporary| exists(temporary)));
    }
    for published in &record.ledger.published {
        if let Placement::Webroot { path, .. } = &published.placement {
            paths.extend(exists(path).then(|| path.clone()));
        }
    }
    Ok(paths)
}

fn correct(view: &mut View, selected: &[Arc<Managed>], examiner: Examiner) -> bool {
    let seen = |name| view.certificates.get(name).map(|entry| entry.record.clone()).unwrap_or_default();
    let subjects: Vec<_> = selected.iter().map(|managed| (seen(&managed.name), managed.clone())).collect();
    let mut differs = false;
    for ((_, managed), finding) in examiner.examine_all(&subjects) {
        match finding {
            Ok(finding) => {
                differs = true;
                let entry = Entry { standing: managed.standing.clone(), record: Arc::new(finding.record) };
                view.certificates.insert(managed.name.clone(), entry);
            }
            Err(error) if examiner.is_owner() => {
                drop(view.conditions.errors.insert(format!("files {}", managed.name), error))
            }
            Err(_) => {}
        }
    }
    differs
}

fn add_errors(conditions: &mut Conditions, mut errors: Vec<String>) {
    errors.retain(|error| !conditions.config_errors.contains(error));
    conditions.config_errors.extend(errors);
}

fn files(state: &StateDir, view: &View, all: bool) -> Result<Files, String> {
    let mut owned = if all { state.shared_files()? } else { Vec::new() };
    let mut leftovers = Vec::new();
    for (name, Entry { record, .. }) in &view.certificates {
        let owner = format!("certificate.{name}");
        owned.extend(paths_of(state, name, record)?.into_iter().map(|path| (path, owner.clone())));
        let fix = format!(
            "delete it by hand; once {name} has left the config, `certkeeper remove --force {name}` forgets it"
        );
        let leftover =
            |what: String, error: &str| Leftover { owner: owner.clone(), what, error: error.into(), fix: fix.clone() };
        for published in &record.ledger.published {
            leftovers.extend(
                published.trouble.iter().map(|trouble| leftover(published.placement.to_string(), &trouble.error)),
            );
        }
        for path in record.ledger.outputs.keys() {
            let cleanup = Debt::cleanup(Consumer::Output(path.clone()));
            let trouble = delivery::trouble(record, &cleanup.consumer).filter(|trouble| trouble.about == cleanup.about);
            leftovers.extend(trouble.map(|trouble| leftover(format!("the file {}", path.display()), &trouble.error)));
        }
    }
    let is_selected = |owner: &str| {
        all || owner.strip_prefix("certificate.").is_some_and(|name| view.certificates.contains_key(name))
    };
    owned.extend(registry::read(state)?.into_iter().filter(|(path, owner)| is_selected(owner) && exists(path)));
    let mut files: Vec<_> =
        owned.into_iter().map(|(path, owner)| OwnedFile { path: path.to_string_lossy().into_owned(), owner }).collect();
    files.sort();
    Ok(Files { files, leftovers })
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
