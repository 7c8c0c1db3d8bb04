//! Signals: their names, and SIGTERM, SIGINT and SIGHUP as something to await.

use std::io;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use rustix::process::Signal as SystemSignal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{SigId, flag, low_level};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::procfs;
use super::sync::locked;

/// Read before the first handler is set, which would hide them.
static IGNORED_AT_START: LazyLock<Vec<i32>> = LazyLock::new(|| {
    [SIGTERM, SIGINT, SIGHUP]
        .into_iter()
        .filter(|signal| procfs::is_ignored(*signal))
        .collect()
});

/// The handlers that a dropped `Signals` has left to stand in for the default action.
static LEFT_BEHIND: Mutex<Vec<SigId>> = Mutex::new(Vec::new());

/// What a signal asks of certkeeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Stop,
    Hangup,
}

/// While this lives, the signals are caught. Afterwards they end the process again.
pub struct Signals {
    // Declared first, and so dropped first: a handler must not write to a closed pipe.
    _handlers: Handlers,
    stop: Pipe,
    hangup: Pipe,
}

impl Signals {
    /// A signal that was ignored when the process started, as under `nohup`, stays ignored.
    pub fn catch() -> io::Result<Self> {
        Self::catch_also(&[])
    }

    /// To the daemon SIGHUP means "reload" and ends nothing, so it is caught under `nohup` too.
    pub fn catch_for_daemon() -> io::Result<Self> {
        Self::catch_also(&[SIGHUP])
    }

    /// Signals that arrive together count as one.
    pub async fn next(&mut self) -> Signal {
        tokio::select! {
            biased;
            () = self.stop.wait() => Signal::Stop,
            () = self.hangup.wait() => Signal::Hangup,
        }
    }

    fn catch_also(even_if_ignored: &[i32]) -> io::Result<Self> {
        let stop = Pipe::new()?;
        let hangup = Pipe::new()?;

        let mut handlers = Handlers::default();
        for (signal, pipe) in [(SIGTERM, &stop), (SIGINT, &stop), (SIGHUP, &hangup)] {
            let was_ignored = IGNORED_AT_START.contains(&signal);
            if !was_ignored {
                handlers.restore_default_on_drop(signal)?;
            }
            if !was_ignored || even_if_ignored.contains(&signal) {
                handlers.forward(signal, pipe)?;
            }
        }
        unregister(&mut locked(&LEFT_BEHIND));

        Ok(Self {
            _handlers: handlers,
            stop,
            hangup,
        })
    }
}

/// A handler writes one byte here for each signal.
struct Pipe {
    reader: UnixStream,
    /// Kept also for an ignored signal: a pipe with no writer would always be readable.
    writer: StdUnixStream,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let (reader, writer) = StdUnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self {
            reader: UnixStream::from_std(reader)?,
            writer,
        })
    }

    async fn wait(&mut self) {
        let _ = self.reader.read(&mut [0; 64]).await;
    }
}

/// signal-hook cannot give a signal its default action back, so a second handler imitates it.
#[derive(Default)]
struct Handlers {
    forwarding: Vec<SigId>,
    /// These do nothing until `is_dropped` is set.
    defaults: Vec<SigId>,
    is_dropped: Arc<AtomicBool>,
}

impl Handlers {
    fn forward(&mut self, signal: i32, pipe: &Pipe) -> io::Result<()> {
        let handler = low_level::pipe::register(signal, pipe.writer.try_clone()?)?;
        self.forwarding.push(handler);
        Ok(())
    }

    fn restore_default_on_drop(&mut self, signal: i32) -> io::Result<()> {
        let handler = flag::register_conditional_default(signal, self.is_dropped.clone())?;
        self.defaults.push(handler);
        Ok(())
    }
}

impl Drop for Handlers {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::SeqCst);
        unregister(&mut self.forwarding);
        locked(&LEFT_BEHIND).append(&mut self.defaults);
    }
}

fn unregister(handlers: &mut Vec<SigId>) {
    for handler in handlers.drain(..) {
        low_level::unregister(handler);
    }
}

/// Makes a write past `RLIMIT_FSIZE` an error like a full disk, instead of the end of the process.
pub fn survive_file_size_limit() {
    let _ = flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)));
}

/// The name of a standard signal, such as `SIGHUP`.
pub fn name_of(number: i32) -> Option<&'static str> {
    // signal-hook lacks the two that only Linux has.
    match SystemSignal::from_named_raw(number)? {
        SystemSignal::POWER => Some("SIGPWR"),
        SystemSignal::STKFLT => Some("SIGSTKFLT"),
        _ => low_level::signal_name(number),
    }
}

/// The standard signal with this name, which is written as in `SIGHUP`.
pub fn by_name(name: &str) -> Option<SystemSignal> {
    const FIRST_REAL_TIME_SIGNAL: i32 = 32;

    (1..FIRST_REAL_TIME_SIGNAL)
        .find(|number| name_of(*number) == Some(name))
        .and_then(SystemSignal::from_named_raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_standard_signal_is_found_by_its_name() {
        for number in 1..32 {
            let name = name_of(number).unwrap();
            assert_eq!(by_name(name).unwrap().as_raw(), number);
        }
        assert_eq!(by_name("SIGHUP"), Some(SystemSignal::HUP));
        assert_eq!(by_name("HUP"), None);
    }
}
