//! One response's file, and the two folders between it and its webroot.
//!
//! A folder that certkeeper had to make goes with the last response in it. One that was there
//! stays as it was.

use std::collections::HashSet;
use std::io;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::contents;
use super::contents::Contents;
use crate::challenge::token;
use crate::model::Problem;
use crate::os::crash;
use crate::os::file::{At, FileError};
use crate::os::safe_path::{Dir, is_dead_end};

const OUTER: &str = ".well-known";
const INNER: &str = "acme-challenge";
/// Another ACME client may remove the empty folders between two of our steps.
const MAX_TRIES: usize = 3;

/// What this process has in one webroot.
#[derive(Default)]
pub struct WebrootUsage {
    tokens: HashSet<String>,
    owned: OwnedFolders,
}

impl WebrootUsage {
    pub fn is_idle(&self) -> bool {
        self.tokens.is_empty()
    }
}

/// Which of the two folders certkeeper has made.
#[derive(Clone, Copy, Default)]
struct OwnedFolders {
    outer: bool,
    inner: bool,
}

impl OwnedFolders {
    fn include(&mut self, other: Self) {
        self.outer |= other.outer;
        self.inner |= other.inner;
    }
}

pub struct ChallengeFile {
    webroot: PathBuf,
    token: String,
    key_authorization: String,
    /// As the stored response lists them. After a restart, nothing else knows whose they are.
    owned: OwnedFolders,
}

impl ChallengeFile {
    pub fn new(webroot: &Path, token: &str, key_authorization: &str) -> Self {
        Self {
            webroot: webroot.into(),
            token: token.into(),
            key_authorization: key_authorization.into(),
            owned: OwnedFolders::default(),
        }
    }

    /// From a stored response. `None` unless the path ends in the two folders and a token.
    pub fn from_path(path: &Path, key_authorization: &str, owned: &[PathBuf]) -> Option<Self> {
        let token = path.file_name()?.to_str()?;
        let webroot = path.parent()?.parent()?.parent()?;

        let mut file = Self::new(webroot, token, key_authorization);
        if !token::is_well_formed(token) || file.path() != path {
            return None;
        }

        file.owned = OwnedFolders {
            outer: owned.contains(&file.outer_path()),
            inner: owned.contains(&file.inner_path()),
        };
        Some(file)
    }

    pub fn webroot(&self) -> &Path {
        &self.webroot
    }

    pub fn path(&self) -> PathBuf {
        self.inner_path().join(&self.token)
    }

    fn outer_path(&self) -> PathBuf {
        self.webroot.join(OUTER)
    }

    fn inner_path(&self) -> PathBuf {
        self.outer_path().join(INNER)
    }

    /// The folders that are ours or are about to be, outermost first.
    pub fn folders_to_own(
        &self,
        root: &Dir,
        usage: &mut WebrootUsage,
    ) -> Result<Vec<PathBuf>, FileError> {
        let mut folders = Vec::new();
        if is_missing(root, Path::new(OUTER))? || usage.owned.outer {
            folders.push(self.outer_path());
        }
        if is_missing(root, &Path::new(OUTER).join(INNER))? || usage.owned.inner {
            folders.push(self.inner_path());
        }
        Ok(folders)
    }

    pub fn publish(&self, root: &Dir, usage: &mut WebrootUsage) -> Result<(), FileError> {
        usage.tokens.insert(self.token.clone());
        usage.owned.include(self.owned);

        let mut tries = 1;
        loop {
            match self.write(root, &mut usage.owned) {
                Err(error) if error.kind() == ErrorKind::NotFound && tries < MAX_TRIES => {
                    tries += 1;
                }
                written => return written,
            }
        }
    }

    fn write(&self, root: &Dir, owned: &mut OwnedFolders) -> Result<(), FileError> {
        let outer = enter_or_create(root, OUTER, &mut owned.outer, &self.outer_path())?;
        let inner = enter_or_create(&outer, INNER, &mut owned.inner, &self.inner_path())?;

        let path = self.path();
        match self.inspect(&inner)? {
            Contents::Complete => return Ok(()),
            Contents::Missing => {}
            Contents::Unfinished => {
                inner.remove_file(&self.token).at("replace", &path)?;
                crash::point();
            }
            Contents::Foreign => {
                let cause = Problem::new("something that certkeeper did not write is in its place")
                    .with_fix("move that away");
                return Err(io::Error::new(ErrorKind::AlreadyExists, cause)).at("create", &path);
            }
        }

        contents::create(&inner, &self.token, &self.key_authorization).at("write", &path)?;
        crash::point();
        Ok(())
    }

    pub fn withdraw(&self, root: &Dir, usage: &mut WebrootUsage) -> Result<(), FileError> {
        usage.tokens.remove(&self.token);
        usage.owned.include(self.owned);

        let outer = root.enter(OUTER)?;
        match outer.enter(INNER) {
            Ok(inner) => {
                self.delete(&inner)?;
                remove_if_owned(&outer, INNER, &mut usage.owned.inner, &self.inner_path())?;
            }
            Err(error) if is_dead_end(&error) => {}
            Err(error) => return Err(error),
        }
        remove_if_owned(root, OUTER, &mut usage.owned.outer, &self.outer_path())
    }

    fn delete(&self, inner: &Dir) -> Result<(), FileError> {
        if let Contents::Complete | Contents::Unfinished = self.inspect(inner)? {
            inner.remove_file(&self.token).at("delete", &self.path())?;
            crash::point();
        }
        Ok(())
    }

    fn inspect(&self, inner: &Dir) -> Result<Contents, FileError> {
        contents::inspect(inner, &self.token, &self.key_authorization).at("read", &self.path())
    }
}

fn is_missing(root: &Dir, below_root: &Path) -> Result<bool, FileError> {
    match root.enter(below_root) {
        Ok(_) => Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

fn enter_or_create(
    parent: &Dir,
    name: &str,
    is_owned: &mut bool,
    path: &Path,
) -> Result<Dir, FileError> {
    if parent.make_folder(name).at("create the folder", path)? {
        *is_owned = true;
        crash::point();
    }

    // A crash may have come before the mode was set.
    if *is_owned {
        parent.make_public(name).at("set the mode of", path)?;
    }
    parent.enter(name)
}

/// A folder that still holds something stays, and stays ours.
fn remove_if_owned(
    parent: &Dir,
    name: &str,
    is_owned: &mut bool,
    path: &Path,
) -> Result<(), FileError> {
    if *is_owned && parent.remove_folder(name).at("delete the folder", path)? {
        *is_owned = false;
        crash::point();
    }
    Ok(())
}
