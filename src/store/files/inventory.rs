//! Which files in the state directory are certkeeper's, and deleting those of one certificate.

use std::fs;
use std::path::{Path, PathBuf};

use super::compromised::COMPROMISED;
use super::layout::{Folder, KEY, LINKED, META, ORDER};
use super::{StateDir, obstacles, read_if_present, revision};
use crate::model::Revision;
use crate::os::file;
use crate::os::file::{At, FileError};

#[derive(Debug, Default)]
pub struct Deleted {
    pub deleted: Vec<PathBuf>,
    /// Ours, but changed by someone since.
    pub changed: Vec<PathBuf>,
    /// Not ours.
    pub foreign: Vec<PathBuf>,
}

impl StateDir {
    /// The files that belong to no certificate, each with its owner.
    pub fn shared_files(&self) -> Result<Vec<(PathBuf, String)>, FileError> {
        let mut files = Vec::new();
        let Some(entries) = file::if_present(fs::read_dir(self.path()).at("list", self.path()))?
        else {
            return Ok(files);
        };
        for entry in entries.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let bare = name.trim_start_matches('.').trim_end_matches(".tmp");
            let is_ours = [
                "accounts",
                "ca",
                "format",
                "lock",
                "status.json",
                "created.json",
                "alerts.json",
                "control.sock",
            ]
            .contains(&bare)
                || bare == super::snapshot::CHANGES
                || ["store", "reload-"]
                    .iter()
                    .any(|prefix| bare.starts_with(prefix));
            for path in if is_ours {
                walk(&entry.path())?
            } else {
                Vec::new()
            } {
                let issuer = path
                    .strip_prefix(self.path().join("ca"))
                    .ok()
                    .and_then(|rest| rest.iter().next());
                let owner = match issuer {
                    Some(issuer) => format!("issuer.{}", issuer.to_string_lossy()),
                    None if name == "accounts" => "accounts".into(),
                    None => "certkeeper".into(),
                };
                files.push((path, owner));
            }
        }
        Ok(files)
    }
}

impl Folder {
    /// The files and links in it that certkeeper made.
    pub fn files(&self) -> Result<Vec<PathBuf>, FileError> {
        let (mut files, revisions) = (walk(self.path())?, self.revisions()?);
        files.retain(|path| self.is_ours(path, &revisions));
        Ok(files)
    }

    /// Deletes what is ours and, without `force`, unchanged. The ledger stays: it says that a removal is under way.
    pub fn delete(&self, force: bool) -> Result<Deleted, FileError> {
        let mut result = Deleted::default();
        let (mut files, revisions) = (walk(self.path())?, self.revisions()?);
        // While `meta.json` is there, a removal that was cut off can still tell what is ours and what was changed.
        files.sort_by_key(|path| (path.ends_with(META), path.parent() != Some(self.path())));
        for path in files.into_iter().filter(|path| *path != self.ledger_file()) {
            let labels = revisions
                .iter()
                .find(|revision| path == self.revision(**revision).join(META));
            if !self.is_ours(&path, &revisions) {
                result.foreign.push(path);
            } else if let Some(revision) = labels {
                let is_needed = result
                    .changed
                    .iter()
                    .any(|changed| changed.parent() == path.parent());
                if !is_needed && self.delete_revision_folder(*revision)? {
                    result.deleted.push(path);
                }
            } else if !force && self.is_changed(&path)? {
                result.changed.push(path);
            } else if file::remove(&path)? {
                result.deleted.push(path);
            }
        }
        let inner = [
            self.next(),
            self.adopted(),
            self.path().join(".placeholder"),
        ];
        for folder in revisions
            .into_iter()
            .map(|revision| self.revision(revision))
            .chain(inner)
        {
            let _ = fs::remove_dir(folder);
        }
        Ok(result)
    }

    /// Deletes the ledger and the folder itself, if nothing else is in it.
    pub fn delete_last(&self) -> Result<(), FileError> {
        obstacles::remove(&self.ledger_file())?;
        match fs::remove_dir(self.path()) {
            Ok(()) => file::sync_parent(self.path()),
            Err(_) => Ok(()),
        }
    }

    fn is_ours(&self, path: &Path, revisions: &[Revision]) -> bool {
        let parts: Vec<&str> = path
            .strip_prefix(self.path())
            .into_iter()
            .flatten()
            .filter_map(|part| part.to_str())
            .collect();
        let bare = |name: &'_ str| {
            name.strip_prefix('.')
                .and_then(|it| it.strip_suffix(".tmp"))
                .unwrap_or(name)
                .to_owned()
        };
        let is_one_of = |name: &str, others: [&str; 2]| {
            LINKED
                .into_iter()
                .chain(others)
                .any(|ours| ours == bare(name))
        };
        match parts[..] {
            [name] => {
                is_one_of(name, ["current", "ledger.json"])
                    || [COMPROMISED, super::next_key::NEXT_KEY].contains(&&*bare(name))
            }
            ["adopted", _] => true,
            [".next" | ".placeholder", name] => is_one_of(name, [META, ORDER]),
            [folder, name] => {
                revision::number(Path::new(folder))
                    .is_some_and(|number| revisions.contains(&number))
                    && is_one_of(name, [META, ORDER])
            }
            _ => false,
        }
    }

    fn is_changed(&self, path: &Path) -> Result<bool, FileError> {
        let Some(parent) = path.parent() else {
            return Ok(false);
        };
        if parent == self.path() {
            return Ok(LINKED.iter().any(|name| path.ends_with(name)) && !path.is_symlink());
        }
        let Some(revision) = parent
            .file_name()
            .and_then(|name| revision::number(Path::new(name)))
        else {
            return Ok(false);
        };
        let Some(stored) = self
            .load(revision)?
            .filter(|stored| stored.issued.is_some())
        else {
            return Ok(false);
        };
        if path.ends_with(KEY) {
            return Ok(stored.key.is_none());
        }
        let expected = revision::contents(parent, None, &stored.chain)?
            .into_iter()
            .find(|(place, _)| place == path);
        Ok(match expected {
            Some((_, bytes)) => read_if_present(path)? != Some(bytes),
            None => false,
        })
    }
}

/// Every file and link at or under `path`, in order. Links are not followed.
pub fn walk(path: &Path) -> Result<Vec<PathBuf>, FileError> {
    let mut files = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        match file::if_present(fs::symlink_metadata(&path).at("read", &path))? {
            Some(found) if found.is_dir() => {
                let entries = file::if_present(fs::read_dir(&path).at("list", &path))?;
                pending.extend(
                    entries
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                );
            }
            Some(_) => files.push(path),
            None => {}
        }
    }
    files.sort();
    Ok(files)
}
