//! `adopted/`: copies of other people's files that certkeeper replaced, kept where no server will load them.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Folder, obstacles};
use crate::model::{Fingerprint, Timestamp};
use crate::os::file;
use crate::os::file::{Access, At, FileError};

/// For each file's name. Another program may overwrite one of our files again after every repair.
const KEPT_REPLACEMENTS: usize = 10;

impl Folder {
    /// Keeps what was at an adopted output's path.
    pub fn keep_copy(&self, of: &Path, bytes: &[u8], now: Timestamp) -> Result<PathBuf, FileError> {
        self.write_copy(
            &format!("{}.{}{}", short_name(of), now.seconds(), suffix(bytes)),
            bytes,
        )
    }

    /// Keeps what someone put in the place of a file of ours, such as an emergency certificate.
    pub fn keep_replacement(
        &self,
        of: &Path,
        bytes: &[u8],
        now: Timestamp,
    ) -> Result<PathBuf, FileError> {
        let (folder, prefix, suffix) = (
            self.adopted(),
            format!("{}.replaced.", short_name(of)),
            suffix(bytes),
        );
        let entries = file::if_present(fs::read_dir(&folder).at("list", &folder))?
            .into_iter()
            .flatten()
            .flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut earlier: Vec<_> = names.filter(|name| name.starts_with(&prefix)).collect();
        if let Some(same) = earlier.iter().find(|name| name.ends_with(&suffix)) {
            return Ok(folder.join(same));
        }
        let copy = self.write_copy(&format!("{prefix}{}{suffix}", now.millis()), bytes)?;
        earlier.sort();
        for name in earlier.iter().rev().skip(KEPT_REPLACEMENTS - 1) {
            obstacles::remove(&folder.join(name))?;
        }
        Ok(copy)
    }

    pub(super) fn adopted(&self) -> PathBuf {
        self.path().join("adopted")
    }

    fn write_copy(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, FileError> {
        let copy = self.adopted().join(name);
        self.create()?;
        obstacles::clear_for_folder(&self.adopted())?;
        file::create_folder(&self.adopted(), 0o700)?;
        obstacles::replace(&copy, bytes, Access::PRIVATE)?;
        Ok(copy)
    }
}

fn short_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .chars()
        .take(50)
        .collect()
}

fn suffix(bytes: &[u8]) -> String {
    format!(".{:.8}", Fingerprint::of(bytes).to_string())
}
