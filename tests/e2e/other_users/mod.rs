//! Root in the folders of other users, secrets, and what else a host does to certkeeper. These tests need root.

mod backups;
mod full_disk;
mod links;
mod processes;
mod secrets;

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;

use crate::delivery::scene::require_root;
use crate::harness::*;

const NOBODY: u32 = 65534;

/// A new folder that belongs to `NOBODY`.
fn their_folder(host: &Host, name: &str) -> PathBuf {
    require_root();
    let path = host.path(name);
    fs::create_dir_all(&path).unwrap();
    chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
    path
}
