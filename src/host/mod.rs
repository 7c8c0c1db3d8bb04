//! The operating system: the clock, files, processes, users and secrets.

pub mod crash;
pub mod file;
pub mod http;
pub mod process;
pub mod secret;
pub mod sync;
pub mod users;

use std::time::SystemTime;

use crate::model::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}
