//! The operating system: the clock, files, processes, users, secrets and the network.

pub mod crash;
pub mod file;
pub mod open_files;
pub mod privileges;
pub mod process;
pub mod procfs;
pub mod safe_path;
pub mod secret;
pub mod signals;
pub mod stderr;
pub mod sync;
pub mod users;

use std::time::SystemTime;

use crate::model::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}
