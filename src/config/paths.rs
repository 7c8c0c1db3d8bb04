//! Where config and state lie, and the one spelling of a path.

use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

/// The state directory of a config that names none. systemd joins several with `:`.
pub fn default_state_dir() -> PathBuf {
    state_dir_from(std::env::var_os("STATE_DIRECTORY").as_deref())
}

/// The webroot of the certificates that have `web_server`.
pub fn own_webroot(state_dir: &Path) -> PathBuf {
    state_dir.join("webroot")
}

/// The folder of further files beside a main file.
pub fn conf_d(main: &Path) -> PathBuf {
    main.with_file_name("conf.d")
}

/// Whether a file of this name in `conf.d/` is read.
/// Most leftovers (`.swp`, `~`, `.dpkg-old`, `.rpmnew`) are told by their ending; the rest by their start.
pub fn is_config_file(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(b".toml") && !matches!(name.first(), Some(b'.' | b'#' | b'~'))
}

/// Without `.`, `..` and doubled slashes. Links are not followed, since the path need not exist yet.
pub(super) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// A path from the command line, absolute. Links are resolved only up to its last `..`, where they change its meaning.
pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let climb = path.ancestors().find(|ancestor| ancestor.ends_with(".."));
    let resolved = climb.and_then(|climb| {
        Some(
            climb
                .canonicalize()
                .ok()?
                .join(path.strip_prefix(climb).ok()?),
        )
    });
    Ok(normalise(&resolved.unwrap_or(path)))
}

fn state_dir_from(variable: Option<&OsStr>) -> PathBuf {
    let first = variable.and_then(|list| std::env::split_paths(list).next());
    first
        .and_then(|path| absolute(&path).ok())
        .unwrap_or_else(|| "/var/lib/certkeeper".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_are_not_config() {
        for name in ["web.toml", "example.org.toml", "10 web.toml"] {
            assert!(is_config_file(name.as_ref()), "{name}");
        }
        for name in [
            ".web.toml",
            ".#web.toml",
            "#web.toml",
            "web.toml~",
            "web.toml.swp",
            "web.toml.dpkg-old",
            "toml",
        ] {
            assert!(!is_config_file(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn the_first_state_directory_counts() {
        assert_eq!(state_dir_from(Some("/a:/b".as_ref())), Path::new("/a"));
        assert_eq!(
            state_dir_from(Some("".as_ref())),
            Path::new("/var/lib/certkeeper")
        );
        assert_eq!(state_dir_from(None), Path::new("/var/lib/certkeeper"));
    }
}
