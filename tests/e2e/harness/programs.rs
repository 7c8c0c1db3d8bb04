//! Finding the programs that `tests/provision` gets.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A command for one of the provisioned programs.
#[track_caller]
pub fn command(name: &str) -> Command {
    Command::new(program(name))
}

/// The absolute path of a program. A test whose program is missing fails; it is never skipped.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let found = search_path()
        .into_iter()
        .map(|dir| dir.join(name))
        .find(|path| path.is_file());
    let Some(path) = found else {
        panic!(
            "`{name}` is not installed: run the tests with tests/run, or run tests/provision first"
        );
    };
    std::path::absolute(path).unwrap()
}

/// The caches come first: they hold a Pebble only when the one on `PATH` is too old.
fn search_path() -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    dirs.extend(env::var_os("CERTKEEPER_TEST_CACHE").map(|cache| Path::new(&cache).join("bin")));
    dirs.push(Path::new(env!("CARGO_MANIFEST_DIR")).join(".cache/bin"));
    dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    dirs.extend(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from));
    // Debian keeps PostgreSQL's server programs off `PATH`.
    let versions = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    dirs.extend(versions.map(|version| version.path().join("bin")));
    dirs
}
