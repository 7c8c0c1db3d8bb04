//! The first line of each file that an import writes, which names where it came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::toml_text::comment_line;
use crate::import::link;
use crate::import::tree::{Entry, Tree};
use crate::model::CertificateName;
use crate::os::file;

/// No file that an import wrote grows beyond this.
const LIMIT: u64 = 1 << 20;

/// The first line of an imported file. By it, a second import knows the entry however the file was edited.
pub fn origin(tree: &Tree, entry: &Entry) -> String {
    format!("Imported from {}: {}", tree.client, entry.source.display())
}

/// That of the file which declares its linked paths.
pub(super) fn link_origin(tree: &Tree, entry: &Entry) -> String {
    format!("Linked from {}: {}", tree.client, entry.source.display())
}

pub fn first_line(path: &Path) -> Option<String> {
    Some(
        String::from_utf8(file::read(path, LIMIT).ok()?)
            .ok()?
            .trim_start_matches('\u{feff}')
            .lines()
            .next()?
            .into(),
    )
}

/// The files that imports wrote, by their first lines. It needs no config that loads.
pub struct Origins(BTreeMap<String, PathBuf>);

impl Origins {
    pub fn read(main: &Path) -> Self {
        let files = crate::config::conf_d(main)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        let files = files.filter(|path| path.extension().is_some_and(|it| it == "toml"));
        Self(
            files
                .filter_map(|path| Some((first_line(&path)?, path)))
                .collect(),
        )
    }

    pub fn link_file(&self, tree: &Tree, entry: &Entry) -> Option<&Path> {
        self.0
            .get(&comment_line(&link_origin(tree, entry)))
            .map(AsRef::as_ref)
    }

    /// The certificate that the entry became.
    pub fn name(&self, tree: &Tree, entry: &Entry) -> Option<CertificateName> {
        let linked = || {
            self.link_file(tree, entry)?
                .file_stem()?
                .to_str()?
                .strip_prefix("link.")?
                .parse()
                .ok()
        };
        let imported = || {
            self.0
                .get(&comment_line(&origin(tree, entry)))?
                .file_stem()?
                .to_str()?
                .parse()
                .ok()
        };
        linked()
            .or_else(|| link::linked_to(entry)?.file_name()?.to_str()?.parse().ok())
            .or_else(imported)
    }
}
