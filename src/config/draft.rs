//! New files beside the main config, as `add` and `import` make them: checked together before any
//! is written, and never written over another.

use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::{fs, iter, process};

use super::{Config, Diagnostic, Loader, Rejected, conf_d, paths};
use crate::os::file::{self, Access, At, FileError};
use crate::os::users;

const FIRST_MAIN_FILE: &str =
    "# certkeeper's main config. The *.toml files in conf.d/ beside it are read too.\n";

/// Leaves room for suffixes within the longest name that a section may have.
const MAX_NAME_LENGTH: usize = 180;

/// The config that files are added to. On a fresh host it has no main file yet.
pub struct BaseConfig {
    pub config: Config,
    lacks_main_file: bool,
}

/// The config as it would be with some new files.
pub struct TrialConfig {
    pub config: Config,
    /// The mistakes that it does not have now, in any file.
    pub problems: Vec<Diagnostic>,
}

/// Files in the order in which they are to be written: each after those that it refers to.
#[derive(Clone, Default)]
pub struct NewFiles {
    pub files: Vec<NewFile>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct NewFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub mode: u32,
    /// The section that it is for, such as `certificate.web`.
    pub owner: String,
}

impl BaseConfig {
    pub fn load(main: &Path) -> Result<Self, Rejected> {
        let lacks_main_file = paths::is_missing(main);
        let mut loader = Loader::new(main);
        if lacks_main_file {
            loader = loader.with_file(main, Vec::new());
        }

        Ok(Self {
            config: loader.load()?,
            lacks_main_file,
        })
    }

    /// `conf.d/STEM.toml`.
    pub fn file_for(&self, stem: &str) -> PathBuf {
        conf_d(&self.config.path).join(format!("{stem}.toml"))
    }

    /// A path in the main file's folder.
    pub fn beside(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.config.path.with_file_name("").join(relative)
    }

    /// The main file, if it has yet to be written.
    pub fn missing_main_file(&self) -> Option<NewFile> {
        if !self.lacks_main_file {
            return None;
        }

        let path = self.config.path.clone();
        Some(NewFile::config(
            path,
            FIRST_MAIN_FILE.into(),
            "config".into(),
        ))
    }

    pub fn try_with<'a>(&self, files: impl IntoIterator<Item = &'a NewFile>) -> TrialConfig {
        let folder = conf_d(&self.config.path);
        let mut loader = Loader::new(&self.config.path);
        for file in files {
            // The others are secrets and scripts.
            if file.path.starts_with(&folder) {
                loader = loader.with_file(&file.path, file.bytes.clone());
            }
        }
        if let Some(main) = self.missing_main_file() {
            loader = loader.with_file(&main.path, main.bytes);
        }

        match loader.load() {
            Ok(config) => {
                let new = problems_of(&config).filter(|problem| !self.has_already(problem));
                let problems = new.cloned().collect();
                TrialConfig { config, problems }
            }
            Err(rejected) => TrialConfig {
                config: self.config.clone(),
                problems: rejected.problems,
            },
        }
    }

    /// Compares by line, since a message may list the very sections that new files add to.
    fn has_already(&self, problem: &Diagnostic) -> bool {
        problems_of(&self.config).any(|old| old.file == problem.file && old.line == problem.line)
    }

    /// Who must own the private files, where root writes them for a daemon that is not root.
    fn daemon_user(&self) -> Option<u32> {
        if !users::is_root() {
            return None;
        }

        let owner = fs::metadata(&self.config.state_dir).ok()?.uid();
        if owner == 0 { None } else { Some(owner) }
    }
}

impl NewFiles {
    /// Whether nothing is at this path, or will be.
    pub fn is_free(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_err() && !self.files.iter().any(|file| file.path == path)
    }

    /// Whether these bytes are at this path already, or will be.
    pub fn has(&self, path: &Path, bytes: &[u8]) -> bool {
        let is_same = |file: &NewFile| file.path == path && file.bytes == bytes;
        self.files.iter().any(is_same) || file_holds(path, bytes)
    }

    /// Adds a secret or a script. Returns its path, which gets a number if it is taken.
    pub fn place(&mut self, mut file: NewFile) -> PathBuf {
        let preferred = file.path.clone();
        let mut number = 1_u64;

        while !self.has(&file.path, &file.bytes) {
            if self.is_free(&file.path) {
                self.files.push(file.clone());
                break;
            }
            number += 1;
            file.path = preferred.with_added_extension(number.to_string());
        }
        file.path
    }

    /// Each path with its owner, as `certkeeper files` is to list them.
    pub fn owners(&self) -> Vec<(PathBuf, String)> {
        self.files
            .iter()
            .map(|file| (file.path.clone(), file.owner.clone()))
            .collect()
    }

    /// Writes all the files, or takes back those that it wrote.
    pub fn write(&self, base: &BaseConfig) -> Result<(), FileError> {
        let mut created = Vec::new();
        for new in &self.files {
            match new.write(base) {
                Ok(true) => created.push(&new.path),
                Ok(false) => {}
                Err(error) => {
                    for path in created.into_iter().rev() {
                        // The first error is the one to report.
                        let _ = file::remove(path);
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

impl NewFile {
    /// Readable by all, as a monitoring user needs it to be.
    pub fn config(path: PathBuf, text: String, owner: String) -> Self {
        Self {
            path,
            bytes: text.into_bytes(),
            mode: 0o644,
            owner,
        }
    }

    /// Whether the file is there with exactly these bytes.
    pub fn is_written(&self) -> bool {
        file_holds(&self.path, &self.bytes)
    }

    /// Returns whether it created the file. The same bytes may be there already, from a second
    /// command that runs at the same time.
    pub fn write(&self, base: &BaseConfig) -> Result<bool, FileError> {
        file::create_folder(self.path.parent().unwrap_or(Path::new("/")), 0o755)?;

        let temporary =
            file::temporary_beside(&self.path).with_added_extension(process::id().to_string());
        let written = self.write_through(&temporary, base);
        let _ = fs::remove_file(&temporary);

        if let Err(error) = &written
            && error.kind() == ErrorKind::AlreadyExists
            && file_holds(&self.path, &self.bytes)
        {
            return Ok(false);
        }
        written?;

        file::sync_parent(&self.path)?;
        Ok(true)
    }

    fn write_through(&self, temporary: &Path, base: &BaseConfig) -> Result<(), FileError> {
        let access = Access {
            mode: self.mode,
            group: None,
        };
        let file = file::create(temporary, &self.bytes, access)?;

        let is_private = self.mode & 0o004 == 0;
        let owner = if is_private { base.daemon_user() } else { None };
        fchown(&file, owner, None).at("write", &self.path)?;
        file.sync_all().at("write", &self.path)?;

        // Unlike a rename, a hard link replaces nothing. But some file systems have none.
        match fs::hard_link(temporary, &self.path) {
            Err(_) if fs::symlink_metadata(&self.path).is_err() => {
                file::rename(temporary, &self.path)
            }
            linked => linked.at("create", &self.path),
        }
    }
}

/// `name`, `name-2`, `name-3` and so on.
pub fn numbered(name: &str) -> impl Iterator<Item = String> {
    let further = (2_u64..).map(move |number| format!("{name}-{number}"));
    iter::once(name.to_owned()).chain(further)
}

/// Foreign text as a section's name.
pub fn section_name(text: &str) -> String {
    let mut name = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !".-".contains(c),
        "_",
    );
    name.truncate(MAX_NAME_LENGTH);

    if name.is_empty() || name.starts_with(['.', '-']) {
        name.insert(0, '_');
    }
    name
}

fn problems_of(config: &Config) -> impl Iterator<Item = &Diagnostic> {
    config.set_aside.iter().flat_map(|file| &file.problems)
}

fn file_holds(path: &Path, bytes: &[u8]) -> bool {
    file::read(path, bytes.len() as u64).is_ok_and(|found| found == bytes)
}
