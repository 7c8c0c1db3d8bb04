//! The control socket's messages: one line of JSON each.

use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Outcome, Progress};

/// Rises only when a message changes so that an older release would misread it.
pub const PROTOCOL: u32 = 1;
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The owner speaks at least this often while it works, so that silence means it is stuck.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// Room for the export of 100,000 certificates.
const LINE_LIMIT: u64 = 2 << 30;

/// The owner's first line. `protocol` and `release` stay as they are in every release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    pub release: String,
    pub daemon: bool,
    pub config: PathBuf,
    /// The caller was started by the owner, as a hook.
    pub from_hook: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Progress(Progress),
    Outcome(Box<Outcome>),
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

/// A line that was cut off counts as the end of the stream.
pub async fn receive<T: DeserializeOwned>(
    stream: &mut (impl AsyncBufRead + Unpin),
    timeout: Duration,
) -> io::Result<T> {
    let mut line = Vec::new();
    tokio::time::timeout(
        timeout,
        stream.take(LINE_LIMIT).read_until(b'\n', &mut line),
    )
    .await??;
    match line.ends_with(b"\n") {
        true => serde_json::from_slice(&line)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error)),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// A socket's address holds about 100 bytes, so a longer path is reached through its folder's descriptor.
pub fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(folder), Some(name), true) = (
        path.parent(),
        path.file_name(),
        path.as_os_str().len() > 100,
    ) else {
        return open(path);
    };
    let folder = std::fs::File::open(folder)?;
    open(
        &Path::new("/proc/self/fd")
            .join(folder.as_raw_fd().to_string())
            .join(name),
    )
}
