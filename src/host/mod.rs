//! The operating system: the clock, files, processes, users and secrets.

pub mod crash;
pub mod file;
pub mod process;
pub mod secret;
pub mod users;

use std::time::SystemTime;

use crate::model::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}
