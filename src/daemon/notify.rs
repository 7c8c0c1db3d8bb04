//! systemd's notify protocol, as in sd_notify(3): readiness, a status line, and the watchdog.

use std::io;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::engine::Handle;
use crate::model::text::one_line;

/// Health also changes with the clock alone.
const STATUS_REFRESH: Duration = Duration::from_secs(60);
/// The least pause between two status lines, and between two tries at a socket that is full.
const PAUSE: Duration = Duration::from_millis(250);
/// Characters of a status line. systemd drops a message of more than 4096 bytes.
const STATUS_LIMIT: usize = 300;

/// Says that the daemon is ready, and keeps systemd informed from then on. Without systemd it returns at once.
pub async fn run(handle: Handle) {
    let manager = match Manager::from_environment() {
        Some(Ok(manager)) => manager,
        Some(Err(error)) => return tracing::warn!("cannot use NOTIFY_SOCKET: {error}"),
        None => return,
    };
    if let Err(error) = manager.send(&format!("READY=1\n{}", status(&handle))).await {
        tracing::warn!("cannot tell systemd that certkeeper is ready: {error}");
    }
    tokio::join!(
        keep_status(&manager, &handle),
        feed_watchdog(&manager, &handle)
    );
}

pub fn stopping() {
    if let Some(Ok(manager)) = Manager::from_environment() {
        let _ = manager.try_send("STOPPING=1\nSTATUS=stopping\n");
    }
}

async fn keep_status(manager: &Manager, handle: &Handle) {
    loop {
        let _ = timeout(STATUS_REFRESH, handle.changed()).await;
        let began = Instant::now();
        let line = status(handle);
        // A report covers every certificate, so with many it is made less often.
        let pause = PAUSE.max(began.elapsed() * 20);
        // The next line makes up for one that is lost.
        let _ = manager.send(&line).await;
        sleep(pause).await;
    }
}

/// Each feeding takes a round trip through the engine's loop, so a stuck engine starves the watchdog.
async fn feed_watchdog(manager: &Manager, handle: &Handle) {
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
fn status(handle: &Handle) -> String {
    let report = handle.report();
    let verdict = if report.healthy {
        "healthy"
    } else {
        "not healthy"
    };
    format!(
        "STATUS={verdict}: {}\n",
        one_line(&report.summary(), STATUS_LIMIT)
    )
}

/// The `sd_notify` crate's sender knows no abstract sockets, and would block the runtime on a full one.
struct Manager {
    socket: UnixDatagram,
    address: SocketAddr,
}

impl Manager {
    fn from_environment() -> Option<io::Result<Self>> {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())?;
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name),
            None => SocketAddr::from_pathname(&name),
        };
        Some(address.and_then(|address| {
            let socket = UnixDatagram::unbound()?;
            socket.set_nonblocking(true)?;
            Ok(Self { socket, address })
        }))
    }

    /// The socket can be full for a while, as when many units start at once.
    async fn send(&self, message: &str) -> io::Result<()> {
        let began = Instant::now();
        loop {
            match self.try_send(message) {
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock
                        && began.elapsed() < STATUS_REFRESH =>
                {
                    sleep(PAUSE).await;
                }
                sent => return sent,
            }
        }
    }

    /// Not connected, since systemd may make its socket anew when it is upgraded.
    fn try_send(&self, message: &str) -> io::Result<()> {
        self.socket
            .send_to_addr(message.as_bytes(), &self.address)
            .map(drop)
    }
}
