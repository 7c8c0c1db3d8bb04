//! Where config and state lie, and the one spelling of a path.

use std::ffi::OsStr;
use std::path::{self, Component, Path, PathBuf};
use std::{env, fs, io};

/// Where the file system standard puts a daemon's state.
const STATE_DIR: &str = "/var/lib/certkeeper";

/// The state directory of a config that names none.
pub fn default_state_dir() -> PathBuf {
    state_dir_from(env::var_os("STATE_DIRECTORY").as_deref())
}

/// systemd joins several directories with `:`.
fn state_dir_from(variable: Option<&OsStr>) -> PathBuf {
    if let Some(list) = variable
        && let Some(first) = env::split_paths(list).next()
        && let Ok(state_dir) = absolute(&first)
    {
        return state_dir;
    }
    STATE_DIR.into()
}

/// The webroot of the certificates that have `web_server`.
pub fn own_webroot(state_dir: &Path) -> PathBuf {
    state_dir.join("webroot")
}

/// The folder of further files beside a main file.
pub fn conf_d(main: &Path) -> PathBuf {
    main.with_file_name("conf.d")
}

/// Whether a file of this name in `conf.d/` is read. Most leftovers (`.swp`, `~`, `.dpkg-old`,
/// `.rpmnew`) are told by their ending; the rest by their start.
pub fn is_config_file(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.ends_with(b".toml") && !matches!(name.first(), Some(b'.' | b'#' | b'~'))
}

/// Whether two paths lead to one place, which need not exist yet.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let resolve = |path: &Path| {
        path.ancestors()
            .find_map(|start| resolve_links(start, path))
    };
    one == other || resolve(one).is_some_and(|one| Some(one) == resolve(other))
}

/// Whether it is certain that nothing is at this path, not even a link.
pub(super) fn is_missing(path: &Path) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// A path from the command line, made absolute. Links are resolved only up to its last `..`, since
/// only there do they change its meaning.
pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let up_to_last_climb = path.ancestors().find(|start| start.ends_with(".."));
    let resolved = up_to_last_climb.and_then(|start| resolve_links(start, &path));
    Ok(normalise(&resolved.unwrap_or(path)))
}

/// Without `.`, `..` and doubled slashes. Links are not followed: the path need not exist yet.
pub(super) fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                normal.pop();
            }
            other => normal.push(other),
        }
    }
    normal
}

/// `path`, with the links in its ancestor `start` resolved. `None` if that does not exist.
fn resolve_links(start: &Path, path: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(start).ok()?;
    Some(start.canonicalize().ok()?.join(rest))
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
        let default = Path::new("/var/lib/certkeeper");

        assert_eq!(state_dir_from(Some("/a:/b".as_ref())), Path::new("/a"));
        assert_eq!(state_dir_from(Some("".as_ref())), default);
        assert_eq!(state_dir_from(None), default);
    }
}
