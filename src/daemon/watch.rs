//! Noticing edits to the config.

pub async fn run(_: std::path::PathBuf, _: impl Fn()) {}
