//! systemd's notify protocol, as in sd_notify(3): readiness, a status line, and the watchdog.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::engine::Handle;
use crate::model::text::one_line;

/// How often the status line is sent without news. Health also changes with the clock alone.
const STATUS_REFRESH: Duration = Duration::from_secs(60);
/// The least pause between two status lines, and between two tries at a socket that is full.
const PAUSE: Duration = Duration::from_millis(250);
/// A report covers every certificate. So that it stays cheap with many, the pause after a status
/// line is this many times as long as the line took to make.
const PAUSE_FACTOR: u32 = 20;
/// How long a socket that is full is tried. It can be so for a while, as when many units start at
/// once.
const SEND_LIMIT: Duration = Duration::from_secs(60);
/// The characters of a status line. systemd drops a message of more than 4096 bytes.
const STATUS_LIMIT: usize = 300;

/// Says that the daemon is ready, and keeps systemd informed from then on. Without systemd it
/// returns at once.
pub(super) async fn run(handle: Handle) {
    let manager = match ServiceManager::from_environment() {
        Ok(Some(manager)) => manager,
        Ok(None) => return,
        Err(error) => {
            tracing::warn!("cannot use NOTIFY_SOCKET: {error}");
            return;
        }
    };

    let ready = format!("READY=1\n{}", status_line(&handle));
    if let Err(error) = manager.send(&ready).await {
        tracing::warn!("cannot tell systemd that certkeeper is ready: {error}");
    }
    tokio::join!(
        keep_status(&manager, &handle),
        feed_watchdog(&manager, &handle)
    );
}

pub(super) fn stopping() {
    if let Ok(Some(manager)) = ServiceManager::from_environment() {
        let _ = manager.try_send("STOPPING=1\nSTATUS=stopping\n");
    }
}

async fn keep_status(manager: &ServiceManager, handle: &Handle) {
    loop {
        let _ = timeout(STATUS_REFRESH, handle.changed()).await;

        let began = Instant::now();
        let line = status_line(handle);
        let pause = PAUSE.max(began.elapsed() * PAUSE_FACTOR);

        // The next line makes up for one that is lost.
        let _ = manager.send(&line).await;
        sleep(pause).await;
    }
}

/// Each feeding takes a round trip through the engine's loop, so a stuck engine starves the
/// watchdog.
async fn feed_watchdog(manager: &ServiceManager, handle: &Handle) {
    let Some(limit) = sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()) else {
        return;
    };
    loop {
        handle.ping().await;
        let _ = manager.send("WATCHDOG=1\n").await;
        // The engine then has two thirds of the limit to answer.
        sleep(limit / 3).await;
    }
}

/// One line, since a second would be read as another assignment.
fn status_line(handle: &Handle) -> String {
    let report = handle.report();
    let verdict = if report.healthy {
        "healthy"
    } else {
        "not healthy"
    };
    let summary = one_line(&report.summary(), STATUS_LIMIT);
    format!("STATUS={verdict}: {summary}\n")
}

/// The `sd_notify` crate's sender knows no abstract sockets, and would block the runtime on a full
/// one.
struct ServiceManager {
    socket: UnixDatagram,
    address: SocketAddr,
}

impl ServiceManager {
    fn from_environment() -> io::Result<Option<Self>> {
        match std::env::var_os("NOTIFY_SOCKET") {
            Some(name) if !name.is_empty() => Self::at(&name).map(Some),
            _ => Ok(None),
        }
    }

    fn at(name: &OsStr) -> io::Result<Self> {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, address })
    }

    async fn send(&self, message: &str) -> io::Result<()> {
        let deadline = Instant::now() + SEND_LIMIT;
        loop {
            let sent = self.try_send(message);
            let is_full = matches!(&sent, Err(error) if error.kind() == ErrorKind::WouldBlock);
            if !is_full || Instant::now() >= deadline {
                return sent;
            }
            sleep(PAUSE).await;
        }
    }

    /// The socket is not connected, since systemd may make its own anew when it is upgraded.
    fn try_send(&self, message: &str) -> io::Result<()> {
        self.socket
            .send_to_addr(message.as_bytes(), &self.address)?;
        Ok(())
    }
}
