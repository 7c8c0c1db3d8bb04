//! The first line of each file that an import writes, which names where it came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::conf_d;
use crate::config::toml_text::comment_line;
use crate::import::link;
use crate::import::tree::{Tree, TreeEntry};
use crate::model::CertificateName;
use crate::os::file;

/// No file that an import wrote grows beyond this.
const SIZE_LIMIT: u64 = 1 << 20;

/// The files that imports wrote, by their first lines. It needs no config that loads.
pub struct Origins(BTreeMap<String, PathBuf>);

impl Origins {
    /// `main` is the path of the main config file.
    pub fn read(main: &Path) -> Self {
        let mut files = BTreeMap::new();
        let Ok(entries) = conf_d(main).read_dir() else {
            return Self(files);
        };

        for entry in entries.flatten() {
            let path = entry.path();
            if path
                .extension()
                .is_some_and(|extension| extension == "toml")
                && let Some(line) = first_line(&path)
            {
                files.insert(line, path);
            }
        }
        Self(files)
    }

    /// The file that declares the entry's linked paths.
    pub fn link_file(&self, tree: &Tree, entry: &TreeEntry) -> Option<&Path> {
        self.file_from(&link_origin(tree, entry))
    }

    /// The certificate that the entry became.
    pub fn name(&self, tree: &Tree, entry: &TreeEntry) -> Option<CertificateName> {
        if let Some(file) = self.link_file(tree, entry)
            && let Some(name) = name_in(file, "link.")
        {
            return Some(name);
        }
        if let Some(name) = symlinked_name(entry)
            && let Ok(name) = name.parse()
        {
            return Some(name);
        }
        name_in(self.file_from(&origin(tree, entry))?, "")
    }

    fn file_from(&self, origin: &str) -> Option<&Path> {
        self.0.get(&comment_line(origin)).map(PathBuf::as_path)
    }
}

/// The first line of an imported file. By it, a second import knows the entry however the file was
/// edited.
pub fn origin(tree: &Tree, entry: &TreeEntry) -> String {
    format!("Imported from {}: {}", tree.client, entry.source.display())
}

/// The first line of the file that declares the entry's linked paths.
pub fn link_origin(tree: &Tree, entry: &TreeEntry) -> String {
    format!("Linked from {}: {}", tree.client, entry.source.display())
}

/// The name of the certificate that the first release's symlinks lead to.
pub fn symlinked_name(entry: &TreeEntry) -> Option<String> {
    let folder = link::symlinked_folder(entry)?;
    folder.file_name()?.to_str().map(String::from)
}

pub fn first_line(path: &Path) -> Option<String> {
    let text = file::read_text(path, SIZE_LIMIT).ok()?;
    text.lines().next().map(String::from)
}

/// The name in a file name of the form `{prefix}NAME.toml`.
fn name_in(file: &Path, prefix: &str) -> Option<CertificateName> {
    let stem = file.file_stem()?.to_str()?;
    stem.strip_prefix(prefix)?.parse().ok()
}
