//! New files beside the main config: checked together before any is written, and never written over another.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use crate::config;
use crate::config::{Config, Diagnostic, Rejected};
use crate::os::file;
use crate::os::file::{Access, At, FileError};

const FIRST_MAIN_FILE: &str =
    "# certkeeper's main config. The *.toml files in conf.d/ beside it are read too.\n";

/// The config that files are added to. On a fresh host it has no main file yet.
pub struct Base {
    pub config: Config,
    is_new: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub struct NewFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub mode: u32,
    /// The section that it is for, such as `certificate.web`.
    pub owner: String,
}

/// Files in the order in which they are to be written: each after those that it refers to.
#[derive(Clone, Default)]
pub struct Draft {
    pub files: Vec<NewFile>,
}

/// The config as it would be with a draft.
pub struct Trial {
    pub config: Config,
    /// The mistakes that it does not have now, in any file.
    pub problems: Vec<Diagnostic>,
}

impl Base {
    pub fn load(main: &Path) -> Result<Self, Rejected> {
        let is_new =
            fs::symlink_metadata(main).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let overlay = Vec::from_iter(is_new.then(|| (main.to_owned(), String::new())));
        Ok(Self {
            config: config::load_with(main, &overlay)?,
            is_new,
        })
    }

    /// `conf.d/STEM.toml`.
    pub fn file_for(&self, stem: &str) -> PathBuf {
        config::conf_d(&self.config.path).join(format!("{stem}.toml"))
    }

    /// A path in the main file's folder.
    pub fn beside(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.config.path.with_file_name("").join(relative)
    }

    /// The main file, if it has yet to be written.
    pub fn missing_main_file(&self) -> Option<NewFile> {
        self.is_new.then(|| {
            NewFile::config(
                self.config.path.clone(),
                FIRST_MAIN_FILE.into(),
                "config".into(),
            )
        })
    }

    pub fn try_with<'a>(&self, files: impl IntoIterator<Item = &'a NewFile>) -> Trial {
        let folder = config::conf_d(&self.config.path);
        let overlay = |file: &NewFile| {
            (
                file.path.clone(),
                String::from_utf8_lossy(&file.bytes).into_owned(),
            )
        };
        let mut files: Vec<_> = files
            .into_iter()
            .filter(|file| file.path.starts_with(&folder))
            .map(overlay)
            .collect();
        files.extend(self.missing_main_file().as_ref().map(overlay));
        let config = match config::load_with(&self.config.path, &files) {
            Ok(config) => config,
            Err(rejected) => {
                return Trial {
                    config: self.config.clone(),
                    problems: rejected.problems,
                };
            }
        };
        // By place, since a message may list the very sections that the draft adds to.
        let is_old = |problem: &Diagnostic| {
            problems(&self.config).any(|old| old.file == problem.file && old.line == problem.line)
        };
        let problems = problems(&config)
            .filter(|problem| !is_old(problem))
            .cloned()
            .collect();
        Trial { config, problems }
    }

    /// Who needs to read the private files, where root writes them for a daemon that is not root.
    fn daemon_user(&self) -> Option<u32> {
        let owner = fs::metadata(&self.config.state_dir).ok()?.uid();
        (nix::unistd::geteuid().is_root() && owner != 0).then_some(owner)
    }
}

impl Draft {
    /// Whether nothing is at this path, or will be.
    pub fn is_free(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_err() && !self.files.iter().any(|file| file.path == path)
    }

    /// Whether these bytes are at this path already, or will be.
    pub fn has(&self, path: &Path, bytes: &[u8]) -> bool {
        self.files
            .iter()
            .any(|file| file.path == path && file.bytes == bytes)
            || holds(path, bytes)
    }

    /// Adds a secret or a script, and returns its path: the one wished for, or that with a number if it is taken.
    pub fn place(&mut self, mut file: NewFile) -> PathBuf {
        let wish = file.path.clone();
        for number in 2_u64.. {
            if self.has(&file.path, &file.bytes) {
                break;
            }
            if self.is_free(&file.path) {
                self.files.push(file.clone());
                break;
            }
            file.path = wish.with_added_extension(number.to_string());
        }
        file.path
    }

    /// What `certkeeper files` is to list.
    pub fn owners(&self) -> Vec<(PathBuf, String)> {
        self.files
            .iter()
            .map(|file| (file.path.clone(), file.owner.clone()))
            .collect()
    }

    /// Writes all the files, or takes back those that it wrote.
    pub fn write(&self, base: &Base) -> Result<(), FileError> {
        let mut written = Vec::new();
        for new in &self.files {
            match new.write(base) {
                Ok(true) => written.push(&new.path),
                Ok(false) => {}
                Err(error) => {
                    written
                        .iter()
                        .rev()
                        .for_each(|path| drop(file::remove(path)));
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

    /// Says whether it had to. The same bytes may be there from a second command that runs at the same time.
    pub fn write(&self, base: &Base) -> Result<bool, FileError> {
        file::create_folder(self.path.parent().unwrap_or(Path::new("/")), 0o755)?;
        let reader = base.daemon_user().filter(|_| self.mode & 0o004 == 0);
        let temporary =
            file::temporary_beside(&self.path).with_added_extension(std::process::id().to_string());
        let written = file::create(
            &temporary,
            &self.bytes,
            Access {
                mode: self.mode,
                group: None,
            },
        )
        .and_then(|file| {
            fchown(&file, reader, None)
                .and_then(|()| file.sync_all())
                .at("write", &self.path)
        })
        .and_then(|()| self.put_in_place(&temporary));
        let _ = fs::remove_file(&temporary);
        match written {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists && holds(&self.path, &self.bytes) =>
            {
                Ok(false)
            }
            written => written
                .and_then(|()| file::sync_parent(&self.path))
                .map(|()| true),
        }
    }

    /// Unlike a rename, a hard link replaces nothing. Some file systems have none.
    fn put_in_place(&self, temporary: &Path) -> Result<(), FileError> {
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
    (1_u64..).map(move |number| {
        if number == 1 {
            name.into()
        } else {
            format!("{name}-{number}")
        }
    })
}

/// Foreign text as a section's name. The length leaves room for suffixes.
pub fn section_name(text: &str) -> String {
    let allowed = |c: char| {
        if c.is_ascii_alphanumeric() || matches!(c, '.' | '-') {
            c
        } else {
            '_'
        }
    };
    let name: String = text.chars().map(allowed).take(180).collect();
    if name.is_empty() || name.starts_with(['.', '-']) {
        format!("_{name}")
    } else {
        name
    }
}

fn problems(config: &Config) -> impl Iterator<Item = &Diagnostic> {
    config.set_aside.iter().flat_map(|file| &file.problems)
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    file::read(path, bytes.len() as u64).is_ok_and(|found| found == bytes)
}
