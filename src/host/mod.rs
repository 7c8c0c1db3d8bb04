//! The operating system: the clock, files, processes, users, secrets and the network.

pub mod crash;
pub mod file;
pub mod http;
pub(crate) mod open_files;
pub(crate) mod privileges;
pub mod process;
pub mod procfs;
pub(crate) mod safe_path;
pub mod secret;
pub(crate) mod signals;
pub(crate) mod stderr;
pub mod sync;
pub(crate) mod trust;
pub mod users;
pub mod witness;

use std::time::SystemTime;

use crate::model::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}
