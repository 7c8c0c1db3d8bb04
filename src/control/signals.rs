//! SIGTERM, SIGINT and SIGHUP, as something to await.

pub use crate::host::signals::{Signal, Signals, survive_file_size_limit};
