//! Finds and reads the files of a config.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::assemble::Assembly;
use super::source::unreadable;
use super::{Config, Diagnostic, Rejected, conf_d, is_config_file, limits, paths, source};

/// Reads the main file and `conf.d/` beside it.
pub fn load(path: &Path) -> Result<Config, Rejected> {
    Loader::new(path).load()
}

/// Reads a config as it would be with some files that are not saved yet.
pub struct Loader {
    main: PathBuf,
    unsaved: Vec<(PathBuf, Vec<u8>)>,
}

impl Loader {
    pub fn new(main: &Path) -> Self {
        Self {
            main: main.to_owned(),
            unsaved: Vec::new(),
        }
    }

    /// As if a copy of `candidate` were saved at `path`.
    pub fn with_copy(mut self, path: &Path, candidate: &Path) -> Result<Self, Rejected> {
        let bytes = source::read(candidate).map_err(|error| unreadable(candidate, &error))?;
        self.unsaved.push((path.to_owned(), bytes));
        Ok(self)
    }

    pub fn load(self) -> Result<Config, Rejected> {
        let unsaved = self.unsaved.iter();
        load_over(
            &self.main,
            unsaved.map(|(path, bytes)| (path.as_path(), bytes.clone())),
        )
    }
}

#[deprecated(note = "use `Loader::new(path).with_copy(as_path, candidate)?.load()`")]
pub fn load_candidate(path: &Path, candidate: &Path, as_path: &Path) -> Result<Config, Rejected> {
    Loader::new(path).with_copy(as_path, candidate)?.load()
}

/// As if each text were saved at its path, to validate files before they are written.
pub fn load_with(path: &Path, files: &[(PathBuf, String)]) -> Result<Config, Rejected> {
    load_over(
        path,
        files
            .iter()
            .map(|(path, text)| (path.as_path(), text.clone().into_bytes())),
    )
}

/// Reads `text` as `config.toml` in `folder`, with no `conf.d/`.
pub fn parse(text: &str, folder: &Path) -> Result<Config, Rejected> {
    Assembly::new(&absolute(&folder.join("config.toml"))?, text.into()).finish()
}

/// Sets `conf.d/` aside if it has vanished while certificates that it declared are in no other file: a folder that
/// was moved, or is not mounted, must not retire them all. `has_declared` says whether any came from there. It blocks.
pub fn guard_folder(config: &mut std::sync::Arc<Config>, has_declared: impl FnOnce(&Path) -> bool) {
    let folder = conf_d(&config.path);
    if fs::symlink_metadata(&folder).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
        && has_declared(&folder)
    {
        let fix = "put it back; to retire the certificates that it declared, create it empty";
        let problems = vec![Diagnostic::in_file(
            &folder,
            "this folder has vanished",
            fix,
        )];
        std::sync::Arc::make_mut(config)
            .set_aside
            .push(super::SetAside {
                file: folder,
                certificates: Vec::new(),
                problems,
            });
    }
}

/// The files of `conf.d/` in name order, each with the content that stands in for it, if any.
type Listing = BTreeMap<OsString, Option<Vec<u8>>>;

fn load_over<'a>(
    path: &Path,
    overlays: impl IntoIterator<Item = (&'a Path, Vec<u8>)>,
) -> Result<Config, Rejected> {
    let path = absolute(path)?;
    let folder = conf_d(&path);
    let mut main = None;
    let mut listing = Listing::new();
    for (as_path, bytes) in overlays {
        let as_path = absolute(as_path)?;
        if is_same(&as_path, &path) {
            main = Some(bytes);
        } else {
            listing.insert(name_in(&folder, &as_path, &path)?, Some(bytes));
        }
    }

    let main = main
        .map_or_else(|| source::read(&path), Ok)
        .map_err(|error| unreadable_main(&path, &error))?;
    let mut room = limits::TOTAL_BYTES.saturating_sub(main.len());
    let mut assembly = Assembly::new(&path, main);
    if let Err(problem) = list(&folder, &mut listing) {
        assembly.add_unreadable(problem);
    }
    for (name, overlay) in listing {
        let file = folder.join(name);
        match overlay.map_or_else(|| source::read(&file), Ok) {
            Ok(bytes) if bytes.len() > room => {
                let message = format!(
                    "with this file, the config is larger than {} MiB",
                    limits::TOTAL_BYTES >> 20
                );
                assembly.add_unreadable(Diagnostic::in_file(
                    &file,
                    message,
                    "move what is repeated into a template",
                ));
            }
            Ok(bytes) => {
                room -= bytes.len();
                assembly.add(&file, bytes);
            }
            Err(error) if is_absent(&file, &error) => {}
            Err(error) => assembly.add_unreadable(unreadable(&file, &error)),
        }
    }
    assembly.finish()
}

fn list(folder: &Path, listing: &mut Listing) -> Result<(), Diagnostic> {
    let entries = match fs::read_dir(folder) {
        Err(error) if is_absent(folder, &error) => return Ok(()),
        entries => entries.map_err(|error| unreadable(folder, &error))?,
    };
    for entry in entries {
        let name = entry
            .map_err(|error| unreadable(folder, &error))?
            .file_name();
        if is_config_file(&name) {
            listing.entry(name).or_default();
        }
        if listing.len() > limits::FILES {
            // Which files were listed so far is chance, so none of them counts.
            listing.clear();
            let message = format!("holds more than {} config files", limits::FILES);
            return Err(Diagnostic::in_file(
                folder,
                message,
                "put several certificates in one file",
            ));
        }
    }
    Ok(())
}

/// A link that leads nowhere is not absent: it stands for something that should be there.
fn is_absent(path: &Path, error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound && !path.is_symlink()
}

fn unreadable_main(path: &Path, error: &io::Error) -> Diagnostic {
    let mut problem = unreadable(path, error);
    if is_absent(path, error) || path.is_dir() {
        problem.fix =
            "create it, or name the main config file with --config or $CERTKEEPER_CONFIG".into();
    }
    problem
}

/// The name in `conf.d/` of a file that is to be tried there.
fn name_in(folder: &Path, file: &Path, main: &Path) -> Result<OsString, Diagnostic> {
    let is_inside = file.parent().is_some_and(|parent| is_same(parent, folder));
    let name = file
        .file_name()
        .filter(|name| is_inside && is_config_file(name));
    name.map(ToOwned::to_owned).ok_or_else(|| {
        let fix = format!(
            "use {}, or a NAME.toml in {}",
            main.display(),
            folder.display()
        );
        Diagnostic::in_file(
            file,
            "a file at this path would not be read as part of the config",
            fix,
        )
    })
}

/// Whether two paths lead to one place, which need not exist yet.
pub fn is_same(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        path.ancestors().find_map(|known| {
            Some(
                known
                    .canonicalize()
                    .ok()?
                    .join(path.strip_prefix(known).ok()?),
            )
        })
    };
    a == b || resolve(a).is_some_and(|a| Some(a) == resolve(b))
}

fn absolute(path: &Path) -> Result<PathBuf, Diagnostic> {
    paths::absolute(path).map_err(|error| unreadable(path, &error))
}
