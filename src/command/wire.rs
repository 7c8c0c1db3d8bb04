//! The control socket's messages: one line of JSON each.
//!
//! The owner of the state sends a `Hello`, the command sends its request, and the owner sends
//! `Reply`s until it has the outcome. Only processes of the same release get past the `Hello`, so
//! every other message may change freely.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::{CommandOutcome, Progress};

pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// A command of release 0.1.0 compares only this, and goes on if it is 1.
pub const PROTOCOL: u32 = 2;
/// What to do when a command and a daemon do not understand each other.
pub const RESTART_FIX: &str = "restart the daemon: `systemctl restart certkeeper`";
/// The owner speaks at least this often while it works, so that silence means it is stuck.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// Room for the status of 100,000 certificates.
const LINE_LIMIT: u64 = 2 << 30;
/// A socket's address holds 108 bytes.
const ADDRESS_LIMIT: usize = 100;

/// The owner's first line. `protocol`, `release` and `daemon` stay as they are in every release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub protocol: u32,
    pub release: String,
    pub daemon: bool,
    /// The owner's main config file.
    pub config: PathBuf,
    /// The caller was started by the owner, as a hook.
    pub from_hook: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Progress(Progress),
    Outcome(Box<CommandOutcome>),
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
    patience: Duration,
) -> io::Result<T> {
    let mut line = Vec::new();
    let mut stream = stream.take(LINE_LIMIT);
    timeout(patience, stream.read_until(b'\n', &mut line)).await??;
    if !line.ends_with(b"\n") {
        return Err(ErrorKind::UnexpectedEof.into());
    }

    serde_json::from_slice(&line).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// Fails at once, instead of waiting, if the listener's queue is full.
pub fn connect(address: &Path) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(address)?)?;
    UnixStream::from_std(socket.into())
}

/// A path that is too long for a socket's address is reached through its folder's descriptor.
pub fn with_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    if path.as_os_str().len() <= ADDRESS_LIMIT {
        return open(path);
    }
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return open(path);
    };

    let folder = File::open(folder)?;
    let short_folder = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
    open(&short_folder.join(name))
}
