//! certkeeper as a systemd service and a package. `tests/systemd/run` does the rest, under a real systemd.

mod ansible;
mod edits;
mod notify;
mod package;
mod rpm;
mod system;
mod units;
mod unprivileged;

use std::path::{Path, PathBuf};

/// A file of the source tree.
fn source(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}
