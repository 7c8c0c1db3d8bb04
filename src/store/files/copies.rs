//! `adopted/`: copies of other people's files that certkeeper replaced, kept where no server will
//! load them.

use std::path::{Path, PathBuf};

use super::{Folder, names_in, obstacles};
use crate::model::{Fingerprint, Timestamp};
use crate::os::file;
use crate::os::file::{Access, FileError};

/// For each file's name. Another program may overwrite one of our files again after every repair.
const KEPT_REPLACEMENTS: usize = 10;
/// The characters kept of a file's name. At four bytes each, they leave room for the suffixes.
const NAME_LIMIT: usize = 50;

impl Folder {
    /// Keeps what was at an adopted output's path.
    pub fn keep_copy(&self, of: &Path, bytes: &[u8], now: Timestamp) -> Result<PathBuf, FileError> {
        let name = format!("{}.{}{}", short_name(of), now.seconds(), suffix(bytes));
        self.write_copy(&name, bytes)
    }

    /// Keeps what someone put in the place of a file of ours, such as an emergency certificate. The
    /// same content is kept only once.
    pub fn keep_replacement(
        &self,
        of: &Path,
        bytes: &[u8],
        now: Timestamp,
    ) -> Result<PathBuf, FileError> {
        let folder = self.adopted();
        let prefix = format!("{}.replaced.", short_name(of));
        let suffix = suffix(bytes);

        let mut earlier: Vec<String> = names_in(&folder)?
            .filter_map(|name| name.into_string().ok())
            .filter(|name| name.starts_with(&prefix))
            .collect();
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

    fn write_copy(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, FileError> {
        let folder = self.adopted();
        self.create()?;
        obstacles::clear_for_folder(&folder)?;
        file::create_folder(&folder, 0o700)?;

        let copy = folder.join(name);
        obstacles::replace(&copy, bytes, Access::PRIVATE)?;
        Ok(copy)
    }
}

fn short_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.chars().take(NAME_LIMIT).collect()
}

fn suffix(bytes: &[u8]) -> String {
    format!(".{:.8}", Fingerprint::of(bytes).to_string())
}
