//! SIGTERM, SIGINT and SIGHUP, as something to await.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{SigId, flag, low_level};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Stop,
    Hangup,
}

/// While this lives, the signals are caught. Afterwards they end the process again.
pub struct Signals {
    stop: UnixStream,
    hangup: UnixStream,
    handlers: Vec<SigId>,
    is_dropped: Arc<AtomicBool>,
    defaults: Vec<SigId>,
}

/// The handlers that an earlier `Signals` left to stand in for the default action.
static DEFAULTS: std::sync::Mutex<Vec<SigId>> = std::sync::Mutex::new(Vec::new());

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (is_dropped, mut handlers, mut defaults) = (Arc::new(AtomicBool::new(false)), Vec::new(), Vec::new());
        let mut pipe = |signals: &[i32]| {
            let (read, write) = std::os::unix::net::UnixStream::pair()?;
            for signal in signals {
                defaults.push(flag::register_conditional_default(*signal, is_dropped.clone())?);
                handlers.push(low_level::pipe::register(*signal, write.try_clone()?)?);
            }
            read.set_nonblocking(true)?;
            UnixStream::from_std(read)
        };
        let (stop, hangup) = (pipe(&[SIGTERM, SIGINT])?, pipe(&[SIGHUP])?);
        unregister(&mut crate::host::sync::locked(&DEFAULTS));
        Ok(Self { stop, hangup, handlers, is_dropped, defaults })
    }

    /// Signals that arrive together count as one.
    pub async fn next(&mut self) -> Signal {
        let (mut stops, mut hangups) = ([0; 64], [0; 64]);
        tokio::select! {
            biased;
            _ = self.stop.read(&mut stops) => Signal::Stop,
            _ = self.hangup.read(&mut hangups) => Signal::Hangup,
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        unregister(&mut self.handlers);
        crate::host::sync::locked(&DEFAULTS).append(&mut self.defaults);
    }
}

/// Makes a write past `RLIMIT_FSIZE` an error like a full disk, instead of the end of the process.
pub fn survive_file_size_limit() {
    let _ = flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)));
}

fn unregister(handlers: &mut Vec<SigId>) {
    for handler in handlers.drain(..) {
        low_level::unregister(handler);
    }
}
