//! SIGTERM, SIGINT and SIGHUP, as something to await.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{SigId, flag, low_level};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::procfs;
use super::sync::locked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Stop,
    Hangup,
}

/// While this lives, the signals are caught. Afterwards they end the process again.
pub struct Signals {
    stop: UnixStream,
    hangup: UnixStream,
    /// Without a writer, the pipe of an ignored signal would always be readable.
    _writers: Vec<std::os::unix::net::UnixStream>,
    handlers: Vec<SigId>,
    is_dropped: Arc<AtomicBool>,
    defaults: Vec<SigId>,
}

/// The handlers that an earlier `Signals` left to stand in for the default action.
static DEFAULTS: std::sync::Mutex<Vec<SigId>> = std::sync::Mutex::new(Vec::new());

/// Read before the first handler is set, which would hide them.
static IGNORED_AT_START: LazyLock<Vec<i32>> = LazyLock::new(|| {
    [SIGTERM, SIGINT, SIGHUP]
        .into_iter()
        .filter(|signal| procfs::is_ignored(*signal))
        .collect()
});

impl Signals {
    /// A signal that was ignored when the process started, as under `nohup`, stays ignored.
    pub fn catch() -> io::Result<Self> {
        Self::catch_also(&[])
    }

    /// To the daemon SIGHUP means "reload" and ends nothing, so it is caught under `nohup` too.
    pub fn catch_for_daemon() -> io::Result<Self> {
        Self::catch_also(&[SIGHUP])
    }

    fn catch_also(even_if_ignored: &[i32]) -> io::Result<Self> {
        let is_dropped = Arc::new(AtomicBool::new(false));
        let (mut handlers, mut defaults, mut writers) = (Vec::new(), Vec::new(), Vec::new());
        let mut pipe = |signals: &[i32]| {
            let (read, write) = std::os::unix::net::UnixStream::pair()?;
            for signal in signals {
                let was_ignored = IGNORED_AT_START.contains(signal);
                if !was_ignored {
                    defaults.push(flag::register_conditional_default(
                        *signal,
                        is_dropped.clone(),
                    )?);
                }
                if !was_ignored || even_if_ignored.contains(signal) {
                    handlers.push(low_level::pipe::register(*signal, write.try_clone()?)?);
                }
            }
            writers.push(write);
            read.set_nonblocking(true)?;
            UnixStream::from_std(read)
        };
        let (stop, hangup) = (pipe(&[SIGTERM, SIGINT])?, pipe(&[SIGHUP])?);
        unregister(&mut locked(&DEFAULTS));
        Ok(Self {
            stop,
            hangup,
            _writers: writers,
            handlers,
            is_dropped,
            defaults,
        })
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
        locked(&DEFAULTS).append(&mut self.defaults);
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
