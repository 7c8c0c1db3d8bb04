//! systemd's notify protocol.

pub async fn run(_: crate::engine::Handle) {}

pub fn stopping() {}
