//! The operating system: the clock, files, processes, users, secrets and the network.

pub mod crash;
pub mod file;
pub mod http;
pub(crate) mod open_files;
pub mod process;
pub mod procfs;
pub mod secret;
pub mod sync;
pub mod users;
pub mod witness;

use std::time::SystemTime;

use crate::model::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}
