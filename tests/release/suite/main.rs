//! Tests of what is released: the packages, and the upgrade from the release before. Run them with
//! `tests/release/run packages upgrade`.

#![allow(clippy::disallowed_names)]

#[path = "../../e2e/fleet/etcd.rs"]
pub mod etcd;
#[path = "../../e2e/harness/mod.rs"]
pub mod harness;
#[path = "../../e2e/fleet/scene.rs"]
pub mod scene;

mod ansible;
mod package;
mod rpm;
mod system;
mod units;
mod upgrade;

use std::path::{Path, PathBuf};

/// A file of the source tree.
fn source(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}
